"""The report's section for a model that searches its inputs: a few of them, each under its map."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from hkm.auto.previews import Picture
from hkm.data.batches import as_batch
from hkm.report.evaluation import TestData
from hkm.report.overlays import overlay
from hkm.report.pictures import thumbnail
from hkm.runtime.sampling import draw_rows
from hkm.runtime.source import take

_LOCATED, _SHOWN = 64, 12  # inputs; with a defect in one of eight, most of those shown then have one
_SIDE = 512  # pixels


def maps_section(model: Any, X: Any, names: Sequence[str] | None, test: TestData | None) -> dict[str, Any] | None:
    """The highest peaks among some test inputs, or else among some of the training inputs `X`."""
    X, names = (X, names) if test is None else (test.X, test.names)
    if X is None or not model.model_.searches:
        return None
    X = as_batch(X)
    rows = draw_rows(len(X), _LOCATED)
    maps = model.locate(take(X, rows))
    outputs = [model.sought_output(found) for found in maps]
    peaks = np.array([found.values[..., output].max() for found, output in zip(maps, outputs)])
    places = _in_turn(peaks, outputs)[:_SHOWN]
    shown = [
        {
            "name": f"example {rows[place]}" if names is None else names[rows[place]],
            "label": model.map_labels[outputs[place]],
            "peak": peaks[place],
            "picture": thumbnail(Picture(overlay(preview, maps[place], outputs[place], model.full_evidence)), _SIDE),
        }
        for place, preview in zip(places, model.previews(X, rows[places]))
    ]
    return {"shown": shown, "located": len(rows), "tested": test is not None, "long": len(maps[0].edges) == 1}


def _in_turn(peaks: np.ndarray, outputs: Sequence[int]) -> np.ndarray:
    """Each output's highest peak, then each one's second, and so on."""
    ranks = [np.count_nonzero(np.equal(outputs, output) & (peaks > peak)) for output, peak in zip(outputs, peaks)]
    return np.lexsort((-peaks, ranks))
