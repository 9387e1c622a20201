"""The report on a fitted model: one HTML page that needs no other file."""

import os
from collections.abc import Sequence
from importlib import resources
from typing import Any

import numpy as np
from jinja2 import Environment, StrictUndefined
from sklearn.utils.validation import check_is_fitted

import hkm
from hkm.auto.kinds import kind_named
from hkm.auto.previews import Cells, Preview
from hkm.auto.trust.methods import Diagnosed
from hkm.machines.classification import Classification, class_figures, reliability
from hkm.machines.regression import regression_figures
from hkm.report import charts
from hkm.report.figures import choice_title, number_text
from hkm.report.pictures import templates, thumbnail
from hkm.runtime.atomic import check_writable, replacing
from hkm.runtime.errors import InputError, check_number

_MATRIX_MOST, _CLASSES_SHOWN, _TARGETS_SHOWN = 26, 30, 6
_SUSPECTS = 8, 32


def write_report(
    model: Any,
    path: str | os.PathLike[str],
    *,
    X: Any = None,
    names: Sequence[str] | None = None,
    test_score: float | None = None,
) -> None:
    """Write what the left-out examples say of a model, as one HTML page that needs no other file.

    Parameters
    ----------
    model : HKMClassifier or HKMRegressor
        A fitted model.
    path : str or path-like
        The file to write.
    X : array-like, list, data frame or image files, optional
        The training inputs, from which the suspicious ones are pictured.
    names : sequence of str, optional
        A name for each training example, if the model has none or others.
    test_score : float, optional
        An accuracy or R² on separate data, to show beside the estimate.

    Examples
    --------
    >>> import pathlib, tempfile
    >>> from sklearn.datasets import load_iris
    >>> X, y = load_iris(return_X_y=True)
    >>> model = hkm.HKMClassifier(effort="low").fit(X, y)
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     write_report(model, page := pathlib.Path(folder) / "report.html", X=X)
    ...     "Estimated accuracy" in page.read_text("utf-8")
    True
    """
    if not isinstance(model, Diagnosed):
        raise InputError(f"A report is for an HKMClassifier or an HKMRegressor; got {model!r:.80}.")
    check_is_fitted(model, "model_")
    check_writable(path)
    if names is not None and len(names) != len(model.training_):
        raise InputError(f"names needs one for each of {len(model.training_):,} examples; got {len(names):,}.")
    if test_score is not None and check_number("test_score", test_score) > 1:
        raise InputError(f"test_score is an accuracy or an R², so at most 1; got {test_score!r}.")
    names = model.example_names_ if names is None else list(names)
    environment = Environment(autoescape=True, undefined=StrictUndefined, trim_blocks=True, lstrip_blocks=True)
    environment.filters["f"] = lambda value, form: "-" if value is None else format(value, form)
    environment.filters["number_text"] = number_text
    environment.filters["choice_title"] = choice_title
    template = environment.from_string(resources.files(__package__).joinpath("page.html").read_text("utf-8"))
    page = template.render(_contents(model, X, names), test_score=test_score)
    with replacing(path) as draft:
        draft.write_text(page, "utf-8", errors="replace")


def _contents(model: Any, X: Any, names: Sequence[str] | None) -> dict[str, Any]:
    training = model.training_
    rows, scores = training.left_out.rows, training.left_out.scores
    given = model.labels_of(training.answers[rows])
    return {
        "model": model,
        "version": hkm.__version__,
        "kind": kind_named(model.kind_),
        "judged": len(rows),
        "grouped": training.groups is not None,
        "classes": _classes(model, given, scores) if hasattr(model, "classes_") else None,
        "targets": None if hasattr(model, "classes_") else _targets(model, given, model.labels_of(scores)),
        "curve": _curve(model),
        "symmetries": model.model_.symmetry_trials,
        "templates": templates(model.network_),
        "labels": _labels(model, X, names),
    }


def _classes(model: Any, given: np.ndarray, scores: np.ndarray) -> dict[str, Any]:
    classes, codes = model.classes_, model.training_.answers[model.training_.left_out.rows]
    chances = Classification.probabilities(scores, model.temperature_)
    figures, matrix = class_figures(given, classes[scores.argmax(axis=1)], classes), None
    if len(classes) <= _MATRIX_MOST:
        matrix = np.zeros((len(classes), len(classes)), np.int64)
        np.add.at(matrix, (codes, scores.argmax(axis=1)), 1)
    each = list(figures["per_class"].items())
    if len(each) > _CLASSES_SHOWN:
        each = sorted(each, key=lambda pair: 2 if pair[1]["recall"] is None else pair[1]["recall"])[:_CLASSES_SHOWN]
    counts, stated, found = reliability(chances, codes)
    return {
        "names": classes.tolist(),
        "matrix": None if matrix is None else matrix.tolist(),
        "confusions": figures["confusions"][:_CLASSES_SHOWN],
        "each": each,
        "calibration_error": np.average(np.abs(stated - found), weights=counts),
        "reliability": charts.reliability_chart(counts, stated, found),
        "set_size": model.sets_of(chances, 0.9, False).sum(axis=1).mean(),
    }


def _targets(model: Any, given: np.ndarray, predicted: np.ndarray) -> list[dict[str, Any]]:
    given, predicted = given.reshape(len(given), -1).T, predicted.reshape(len(given), -1).T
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
        for name, truth, guess in zip(names[:_TARGETS_SHOWN], given, predicted)
    ]


def _curve(model: Any) -> dict[str, Any] | None:
    if not model.holds_examples_:
        return None
    counts, scores = model.learning_curve()
    if len(counts) < 2:
        return None
    return {
        "chart": charts.curve_chart(counts, scores, model.validation_interval_, hasattr(model, "classes_")),
        "from": counts[-2],
        "gain": scores[-1] - scores[-2],
        "doublings": np.log2(counts[-1] / counts[-2]),
    }


def _labels(model: Any, X: Any, names: Sequence[str] | None) -> dict[str, Any]:
    def text(label: Any) -> str:
        return str(label) if hasattr(model, "classes_") else "; ".join(map(number_text, np.ravel(label)[:4]))

    audit = model.audit_labels(X)
    rows = audit.rows[: np.clip(-(-audit.likely // _SUSPECTS[0]) * _SUSPECTS[0], *_SUSPECTS)]
    previews = [None] * len(rows) if X is None else model.previews(X, rows)
    suspects = [
        {
            "name": f"example {row}" if names is None else names[row],
            "given": text(audit.given[place]),
            "suggested": text(audit.suggested[place]),
            "likely": place < audit.likely,
            "picture": thumbnail(previews[place]),
            "cells": _cells(previews[place]),
        }
        for place, row in enumerate(rows)
    ]
    return {"likely": audit.likely, "judged": len(audit.rows), "suspects": suspects}


def _cells(preview: Preview | None) -> list[tuple[str, str]]:
    def text(cell: object) -> str:
        if isinstance(cell, float | np.floating):
            return number_text(float(cell), 5)
        return "empty" if cell is None else str(cell)

    return [(name, text(cell)) for name, cell in preview.cells] if isinstance(preview, Cells) else []
