"""The report's section for a model that reads spectrograms: a few inputs, each beside its evidence."""

import io
from typing import Any

import numpy as np

from hkm.auto.previews import Spectrogram
from hkm.data.batches import as_batch
from hkm.report.charts import data_address
from hkm.report.evaluation import TestData
from hkm.report.evidence import evidence_figure
from hkm.runtime.source import take

_MOST_SHOWN = 4
_MOST_SAMPLES = 1e6  # in all that are shown, since the evidence for one takes some hundreds of predictions


def spectrogram_section(model: Any, X: Any, test: TestData | None) -> dict[str, Any] | None:
    """Of the test inputs that were missed most, or else of training inputs `X` from all through the set."""
    X = X if test is None else test.X
    if X is None or not model.holds_examples_ or not isinstance(model.previews(X, np.arange(1))[0], Spectrogram):
        return None
    X = as_batch(X)
    if test is None:
        rows = np.unique(np.linspace(0, len(X) - 1, _MOST_SHOWN).astype(int))
    else:
        rows = np.argsort(-test.evaluation.misses, kind="stable")[:_MOST_SHOWN]
    rows = rows[np.cumsum([preview.samples.size for preview in model.previews(X, rows)]) <= _MOST_SAMPLES]
    if not len(rows):
        return None
    names = None if test is None else test.names
    panels = [
        (row, f"{f'example {row}' if names is None else names[row]}: {_said(model, one)}", one.evidence)
        for row, one in zip(rows, model.explain(take(X, rows), count=0))
    ]
    file = io.BytesIO()
    with evidence_figure(model, X, panels, None) as figure:
        figure.savefig(file, format="png")
    return {"picture": data_address("image/png", file.getvalue()), "tested": test is not None}


def _said(model: Any, explanation: Any) -> str:
    if explanation.rival is None:
        return f"{explanation.prediction:.4g}"
    if model.output_count > 1:
        return f"{model.classes_[0]} is {'present' if explanation.prediction else 'absent'}"
    return f"{explanation.prediction} rather than {explanation.rival}"
