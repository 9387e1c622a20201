"""Examples that people should look at: doubtful training labels, and mistakes on test data."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from hkm.auto.previews import Cells, Preview
from hkm.data.batches import as_batch
from hkm.data.images import LazyImages
from hkm.report.evaluation import Evaluation
from hkm.report.figures import label_text, number_text
from hkm.report.pictures import thumbnail

_ACROSS, _MOST_SUSPECTS = 8, 32
_MOST_MISTAKES = 24
_SMALL_SIDE, _LARGE_SIDE = 128, 512  # pixels; a mistake is shown large enough to judge


def suspects(model: Any, X: Any, names: Sequence[str] | None) -> dict[str, Any]:
    """Whole rows of the most suspicious training examples."""
    audit = model.audit_labels(X)
    rows = audit.rows[: np.clip(-(-audit.likely // _ACROSS) * _ACROSS, _ACROSS, _MOST_SUSPECTS)]
    previews = [None] * len(rows) if X is None else model.previews(X, rows)
    shown = [
        {
            "name": f"example {row}" if names is None else names[row],
            "given": label_text(model, audit.given[place]),
            "suggested": label_text(model, audit.suggested[place]),
            "likely": place < audit.likely,
            **views(previews[place], _SMALL_SIDE),
        }
        for place, row in enumerate(rows)
    ]
    return {"likely": audit.likely, "judged": len(audit.rows), "suspects": shown}


def mistakes(model: Any, X: Any, names: Sequence[str] | None, tested: Evaluation) -> dict[str, Any]:
    """The test inputs that the model got most badly wrong."""
    if names is None and isinstance(files := as_batch(X), LazyImages):
        names = files.names
    rows = np.argsort(-tested.misses, kind="stable")[:_MOST_MISTAKES]
    rows = rows[tested.misses[rows] > 0]
    shown = [
        {
            "name": f"example {row}" if names is None else names[row],
            "given": label_text(model, tested.given[row]),
            "predicted": label_text(model, tested.predicted[row]),
            "chance": None if tested.confidence is None else tested.confidence[row],
            **views(preview, _LARGE_SIDE),
        }
        for row, preview in zip(rows, model.previews(X, rows) if len(rows) else [])
    ]
    return {"count": np.count_nonzero(tested.misses), "of": len(tested.misses), "shown": shown}


def views(preview: Preview | None, side: int) -> dict[str, Any]:
    cells = preview.cells if isinstance(preview, Cells) else ()
    return {"picture": thumbnail(preview, side), "cells": [(name, _cell_text(cell)) for name, cell in cells]}


def _cell_text(cell: object) -> str:
    if isinstance(cell, float | np.floating):
        return number_text(float(cell), 5)
    return "empty" if cell is None else str(cell)
