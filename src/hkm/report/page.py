"""The report on a fitted model: one HTML page that needs no other file."""

import os
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
from sklearn.utils.validation import check_is_fitted

import hkm
from hkm.auto.detection.estimator import HKMDetector
from hkm.auto.kinds import kind_named
from hkm.auto.trust.methods import Diagnosed
from hkm.io.data import Data, item_names
from hkm.report import charts
from hkm.report.detector import tested_on, write_detector_page
from hkm.report.evaluation import TestData, evaluation
from hkm.report.figures import column_importances, metric_texts
from hkm.report.galleries import mistakes, suspects
from hkm.report.html import write_html
from hkm.report.maps import maps_section
from hkm.report.pictures import templates
from hkm.report.sections import label_sections, target_sections
from hkm.report.spectrograms import spectrogram_section
from hkm.report.stress import stress_section
from hkm.runtime.atomic import check_writable
from hkm.runtime.errors import InputError, check_number


def write_report(
    model: Any,
    path: str | os.PathLike[str],
    *,
    X: Any = None,
    names: Sequence[str] | None = None,
    test_score: float | None = None,
    test: Iterable[Any] | None = None,
) -> None:
    """Write what the left-out examples say of a model, as one HTML page that needs no other file.

    Parameters
    ----------
    model : HKMClassifier, HKMRegressor or HKMDetector
        A fitted model.
    path : str or path-like
        The file to write.
    X : array-like, list, data frame or image files, optional
        The training inputs, from which the suspicious ones are pictured. Without `test`, drifts are tried on some.
    names : sequence of str, optional
        A name for each training example, if the model has none or others.
    test_score : float, optional
        An accuracy or R² on separate data, to show beside the estimate.
    test : tuple of (X, y), or a result of `hkm.read`, optional
        Separate labelled data. Its figures are shown, and its worst mistakes pictured. A detector's labels are 1 and
        -1, or words, of which "good", "normal", "ok", "pass" and "healthy" are normal.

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
    if not isinstance(model, Diagnosed | HKMDetector):
        raise InputError(f"A report is for an HKMClassifier, an HKMRegressor or an HKMDetector; got {model!r:.80}.")
    check_is_fitted(model, "model_")
    check_writable(path)
    if names is not None and len(names) != model.n_examples_:
        raise InputError(f"names needs one for each of {model.n_examples_:,} examples; got {len(names):,}.")
    if test_score is not None and check_number("test_score", test_score) > 1:
        raise InputError(f"test_score is an accuracy or an R², so at most 1; got {test_score!r}.")
    if test is not None and not isinstance(test, Data) and not (isinstance(test, tuple | list) and len(test) == 2):
        raise InputError(f"test must be a pair (X, y) or a result of hkm.read; got {test!r:.80}.")
    X_test, y_test = (None, None) if test is None else test
    test_names = item_names(test) if isinstance(test, Data) else None
    names = model.example_names_ if names is None else list(names)
    if isinstance(model, HKMDetector):
        if test_score is not None:
            raise InputError("A detector has no accuracy or R² to show. Give its test data as test=(X, y).")
        write_detector_page(
            model, path, X, names, None if test is None else tested_on(model, X_test, y_test, test_names)
        )
        return
    tested = None if test is None else TestData(X_test, test_names, evaluation(model, X_test, y_test))
    write_page(model, path, X, names, test_score, tested)


def write_page(
    model: Any,
    path: str | os.PathLike[str],
    X: Any,
    names: Sequence[str] | None,
    test_score: float | None,
    test: TestData | None,
) -> None:
    """`write_report` for checked arguments, and test data that has been evaluated."""
    tested = None if test is None else {"metrics": metric_texts(test.evaluation.figures), **mistakes(model, *test)}
    if test is not None and test_score is None:
        test_score = test.evaluation.score
    contents = {**_contents(model, X, names), "stress": stress_section(model, X, test)}
    contents["spectrograms"] = spectrogram_section(model, X, test)
    contents["maps"] = maps_section(model, X, names, test)
    write_html("page.html", {**contents, "test_score": test_score, "test": tested}, path)


def _contents(model: Any, X: Any, names: Sequence[str] | None) -> dict[str, Any]:
    labelled = hasattr(model, "classes_")
    return {
        "model": model,
        "version": hkm.__version__,
        "kind": kind_named(model.kind_),
        "judged": len(model.training_.left_out.rows),
        "unseen": _unseen(model),
        "metrics": metric_texts(model.validation_metrics_),
        "classes": label_sections(model) if labelled else None,
        "targets": None if labelled else target_sections(model),
        "importances": list(column_importances(model).items()),
        "curve": _curve(model),
        "symmetries": model.model_.symmetry_trials,
        "templates": templates(model.network_),
        "labels": suspects(model, X, names),
    }


def _unseen(model: Any) -> str:
    """What the fit that predicted an example had seen."""
    if model.training_.stretches is not None:
        return "only earlier examples"
    if model.training_.groups is None:
        return "only others"
    return "nothing of its group" + (" or its copies" if "copies" in model.choices_ else "")


def _curve(model: Any) -> dict[str, Any] | None:
    if not model.holds_examples_:
        return None
    counts, scores = model.learning_curve()
    if len(counts) < 2:
        return None
    low, high = np.add(model.validation_interval_, scores[-1] - model.validation_score_)
    return {
        "chart": charts.curve_chart(counts, scores, (low, high), hasattr(model, "classes_")),
        "from": counts[-2],
        "to": counts[-1],
        "gain": scores[-1] - scores[-2],
        "doublings": np.log2(counts[-1] / counts[-2]),
    }
