"""The report on a detector, and its figures on labelled data."""

import os
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from matplotlib.axes import Axes

import hkm
from hkm.auto.detection.threshold import detection_figures, threshold_for
from hkm.auto.kinds import kind_named
from hkm.auto.previews import Cells, Picture
from hkm.data.batches import as_batch
from hkm.data.images import LazyImages
from hkm.data.labels import check_length
from hkm.data.normal import NORMAL_WORDS, are_normal
from hkm.report.charts import PALETTE, chart
from hkm.report.galleries import views
from hkm.report.html import write_html
from hkm.report.overlays import overlay
from hkm.runtime.errors import InputError
from hkm.runtime.source import take

_SHOWN = 8  # examples in a gallery
_SIDE = 384  # pixels
_SHARES = (0.01, 0.02, 0.05, 0.1, 0.2)  # of false alarms, whose thresholds are listed
_BINS = 40


class Tested(NamedTuple):
    """Labelled inputs, whether each is `normal`, and their `score_samples`."""

    X: Any
    names: Sequence[str] | None
    labels: Any
    normal: np.ndarray
    scores: np.ndarray

    def figures(self, offset: float) -> dict[str, Any]:
        flagged = self.scores < offset
        per_class = {
            label: {"examples": int(own.sum()), "normal": bool(self.normal[own][0]), "flagged": flagged[own].mean()}
            for label in np.unique(self.labels).tolist()
            for own in [self.labels == label]
        }
        shares = detection_figures(-self.scores[self.normal], -self.scores[~self.normal], -offset)
        return {"examples": len(flagged), **shares, "per_class": per_class}


def tested_on(model: Any, X: Any, y: Any, names: Sequence[str] | None) -> Tested:
    """`y` is as `predict` gives it, or has words for labels."""
    X, labels = as_batch(X), np.asarray(y)
    check_length("y", y, len(X))
    if labels.ndim == 1 and labels.dtype.kind in "if" and np.isin(labels, (1, -1)).all():
        labels, normal = np.where(labels > 0, "normal", "anomaly"), labels > 0
    elif labels.ndim == 1 and (model.normal_labels_ or labels.dtype.kind in "UO"):
        normal = are_normal(labels, (), (*model.normal_labels_, *NORMAL_WORDS), "")
    else:
        normal = np.zeros(0, bool)
    if not normal.any() and not np.array_equal(labels, np.full(len(X), "anomaly")):
        raise InputError("A detector's test labels are 1 for normal and -1 for an anomaly, or words such as 'good'.")
    return Tested(X, names, labels, normal, model.score_samples(X))


def figure_texts(figures: dict[str, Any]) -> dict[str, str]:
    """Those that are defined, under their names."""
    texts = {"false alarms": f"{figures['false_alarms']:.1%}"} if "false_alarms" in figures else {}
    if "recall" in figures:
        low, high = figures["recall_interval"]
        texts["anomalies found"] = f"{figures['recall']:.1%} (95% interval {low:.1%} to {high:.1%})"
    if "auc" in figures:
        texts |= {"AUC": f"{figures['auc']:.3f}", "average precision": f"{figures['average_precision']:.3f}"}
    return texts


def write_detector_page(
    model: Any,
    path: str | os.PathLike[str],
    X: Any,
    names: Sequence[str] | None,
    test: Tested | None,
    known_bad: Tested | None = None,
) -> None:
    """`X` and `names` are those of the good training examples, if they are at hand."""
    if X is not None and len(X := as_batch(X)) != model.n_examples_:
        raise InputError(f"X must be the {model.n_examples_:,} training examples; got {len(X):,}.")
    good, bad = model.validation_scores_, model.known_bad_scores_
    sets = {"Good, left out": good, "Known bad": bad}
    oddest = good.argsort(kind="stable")[:_SHOWN]
    galleries = [
        {
            "title": "The oddest good examples",
            "text": "Each was scored by a memory that had not seen it. A bad one among them teaches the detector to "
            "pass its like, so remove it and fit again.",
            "shown": _shown(model, X, names, model.validation_rows_[oddest], good[oddest], located=False),
        }
    ]
    if known_bad is not None:
        galleries += _galleries(model, known_bad, "among the known bad")
    if test is not None:
        sets |= {"Test, good": test.scores[test.normal], "Test, bad": test.scores[~test.normal]}
        galleries += _galleries(model, test, "in the test data")
        bad = bad if len(bad) else test.scores[~test.normal]
    sets = {title: scores for title, scores in sets.items() if len(scores)}
    contents = {
        "model": model,
        "version": hkm.__version__,
        "kind": kind_named(model.kind_),
        "left_out": model.validation_metrics_,
        "test": None if test is None else test.figures(model.offset_),
        "figure_texts": figure_texts,
        "chart": _score_chart(list(sets.values()), model.offset_),
        "legend": list(zip(sets, PALETTE)),
        "thresholds": [_at_share(share, good, bad) for share in sorted({*_SHARES, model.false_alarms_})],
        "galleries": galleries,
    }
    write_html("detector.html", contents, path)


def _at_share(share: float, good: np.ndarray, bad: np.ndarray) -> dict[str, Any]:
    offset = -threshold_for(-good, share)
    return {"share": share, "offset": offset, "recall": np.mean(bad < offset) if len(bad) else None}


def _galleries(model: Any, tested: Tested, where: str) -> list[dict[str, Any]]:
    order = tested.scores.argsort(kind="stable")
    normal, flagged = tested.normal[order], tested.scores[order] < model.offset_
    found = order[~normal & flagged]
    spread = found[np.linspace(0, len(found) - 1, min(len(found), _SHOWN)).astype(int)]
    groups = (
        ("Anomalies found", found, spread, "From the plainest to the faintest."),
        ("Anomalies missed", order[~normal & ~flagged], order[~normal & ~flagged][::-1], "The most normal come first."),
        ("False alarms", order[normal & flagged], order[normal & flagged], "The oddest come first."),
    )
    return [
        {
            "title": f"{title} {where}: {len(every):,}",
            "text": text,
            "shown": _shown(model, tested.X, tested.names, rows[:_SHOWN], tested.scores[rows[:_SHOWN]], located=True),
        }
        for title, every, rows, text in groups
        if len(every)
    ]


def _shown(
    model: Any, X: Any, names: Sequence[str] | None, rows: np.ndarray, scores: np.ndarray, *, located: bool
) -> list[dict[str, Any]]:
    """A training example has no map to show, since the memory holds it."""
    names = X.names if names is None and isinstance(X, LazyImages) else names
    previews: list[Any] = [None] * len(rows) if X is None else model.previews(X, rows)
    if located and not isinstance(previews[0], Cells):
        maps = model.locate(take(X, rows))
        previews = [Picture(overlay(each, found, 0, model.full_evidence)) for each, found in zip(previews, maps)]
    return [
        {"name": f"example {row}" if names is None else names[row], "score": score, **views(preview, _SIDE)}
        for row, score, preview in zip(rows, scores, previews)
    ]


@chart
def _score_chart(axes: Axes, sets: list[np.ndarray], offset: float) -> None:
    """Good scores spread over a few units and bad ones over hundreds, so the far ones share the first bar."""
    highest = max(scores.max() for scores in sets)
    lowest = min(offset - 1, max(min(scores.min() for scores in sets), offset - 3 * (highest - offset) - 1))
    edges = np.linspace(lowest, max(highest, offset + 1), _BINS + 1)
    for scores, colour in zip(sets, PALETTE):
        shares = np.histogram(np.maximum(scores, lowest), edges)[0] / len(scores)
        axes.stairs(shares, edges, color=colour, fill=True, alpha=0.25)
        axes.stairs(shares, edges, color=colour, linewidth=1.2)
    axes.axvline(offset, color="black", linewidth=1, linestyle="--")
    axes.set(xlabel="Score (higher is more normal)", ylabel="Share of the examples")
