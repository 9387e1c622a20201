"""The parts of the report that depend on the task."""

from typing import Any

import numpy as np
from sklearn.metrics import average_precision_score, roc_auc_score

from hkm.machines.classification import class_figures, reliability
from hkm.machines.regression import regression_figures
from hkm.machines.tags import tag_figures
from hkm.report import charts

# As many as stay legible: a side of the matrix, rows of a table, pairs of charts, and curves in one chart.
_MATRIX_MOST, _CLASSES_SHOWN, _TARGETS_SHOWN, _CURVES_SHOWN = 26, 30, 6, len(charts.PALETTE)
_RECALLS = (0.5, 0.7, 0.8, 0.9, 0.95, 0.99)


def label_sections(model: Any) -> dict[str, Any]:
    """For classes or tags: the figures of each, the calibration, and what other thresholds would give."""
    task, chances, classes = model.training_.judged, model.validation_predictions_.values, model.classes_
    given, predicted, matrix, confusions = model.labels_of(task.answers), model.predictions_of(chances), None, None
    if model.tagged:
        each = list(tag_figures(given, predicted, classes.tolist()).items())
        both = np.column_stack([1 - chances.ravel(), chances.ravel()])
        counts, stated, found = reliability(both, given.ravel())
    else:
        figures = class_figures(given, predicted, classes)
        each, confusions = list(figures["per_class"].items()), figures["confusions"][:_CLASSES_SHOWN]
        counts, stated, found = reliability(chances, task.answers)
        if len(classes) <= _MATRIX_MOST:
            matrix = (task.targets.T @ (predicted[:, None] == classes)).astype(int).tolist()
    if len(each) > _CLASSES_SHOWN:
        each = sorted(each, key=lambda pair: 2 if pair[1]["recall"] is None else pair[1]["recall"])[:_CLASSES_SHOWN]
    return {
        "names": classes.tolist(),
        "matrix": matrix,
        "confusions": confusions,
        "each": each,
        "calibration_error": np.average(np.abs(stated - found), weights=counts),
        "reliability": charts.reliability_chart(counts, stated, found),
        "set_size": model.sets_of(chances, 0.9, False).sum(axis=1).mean(),
        "ranking": _ranking(model, chances),
    }


def _ranking(model: Any, chances: np.ndarray) -> dict[str, Any] | None:
    """Curves and thresholds for the labels whose recall is set, and then for the hardest."""
    task, names, points = model.training_.judged, model.classes_.tolist(), model.operating_points_
    if not len(ranked := task.ranked_labels(names)):
        return None
    labels = [names.index(name) for name in points]
    if not labels or len(ranked) > 1:
        labels += sorted(set(ranked.tolist()) - set(labels), key=lambda at: _precision(task, chances, at))
    labels = labels[:_CURVES_SHOWN]
    pairs = [(task.targets[:, label], chances[:, label]) for label in labels]
    shown = [
        {
            "name": names[label],
            "colour": colour,
            "auc": roc_auc_score(*pair, sample_weight=task.weights),
            "average_precision": _precision(task, chances, label),
        }
        for label, pair, colour in zip(labels, pairs, charts.PALETTE)
    ]
    tables = []
    for name in list(points)[:_CURVES_SHOWN] or [names[labels[0]]]:
        rows = {recall: model.operating_point_for(name, recall) for recall in _RECALLS}
        rows |= {points[name].wanted: points[name]} if name in points else {}
        tables.append({"name": name, "rows": [rows[recall] for recall in sorted(rows)], "used": points.get(name)})
    return {
        "labels": shown,
        "all_shown": len(labels) >= len(ranked),
        "roc": charts.roc_chart(pairs, task.weights),
        "precision_recall": charts.precision_recall_chart(pairs, task.weights),
        "thresholds": tables,
    }


def _precision(task: Any, chances: np.ndarray, label: int) -> float:
    return float(average_precision_score(task.targets[:, label], chances[:, label], sample_weight=task.weights))


def target_sections(model: Any) -> list[dict[str, Any]]:
    """For each target of a regression: its figures, and charts of its predictions and errors."""
    predicted = model.validation_predictions_.values
    given = model.labels_of(model.training_.judged.answers).reshape(len(predicted), -1).T
    numbered = ["the target"] if len(given) == 1 else [f"target {number + 1}" for number in range(len(given))]
    names = getattr(getattr(model, "reading_", None), "targets", ()) or numbered
    return [
        {
            "name": name,
            **regression_figures(truth, guess, ()),
            "within": np.quantile(np.abs(truth - guess), 0.9),
            "agreement": charts.agreement_chart(truth, guess),
            "errors": charts.errors_chart(truth - guess),
        }
        for name, truth, guess in zip(names[:_TARGETS_SHOWN], given, predicted.reshape(len(predicted), -1).T)
    ]
