"""`hkm evaluate`."""

import warnings
from collections import Counter
from typing import TYPE_CHECKING, Any

from hkm.cli.inputs import Reader, inputs_for, load_predictor, need_labels, reads_data
from hkm.cli.options import DataPaths, Json, ModelPath
from hkm.cli.terminal import print_facts, print_json, print_table
from hkm.runtime.errors import InputError

if TYPE_CHECKING:
    from hkm.io.data import Data

_CONFUSIONS_SHOWN = 15


@reads_data
def evaluate(read: Reader, model: ModelPath, data: DataPaths, as_json: Json = False) -> None:
    """Score a model on labelled data: overall, per class, and what it confuses."""
    from hkm.report.figures import number_text

    estimator = load_predictor(model)
    labelled = read(data, like=estimator)
    need_labels(labelled, data)
    figures = figures_for(estimator, labelled)
    if as_json:
        print_json(figures)
        return
    print_facts({"Examples": f"{figures['examples']:,}", **headline(figures)})
    if "per_class" in figures:
        _print_classes(figures)
    elif "per_target" in figures:
        print()
        rows = [[name, *map(number_text, own.values())] for name, own in figures["per_target"].items()]
        print_table([["Target", "RMSE", "MAE", "R2"], *rows])


def figures_for(model: Any, data: "Data") -> dict[str, Any]:
    from hkm.machines.classification import class_figures
    from hkm.machines.regression import regression_figures

    assert data.y is not None
    if hasattr(model, "classes_"):
        _check_classes(model.classes_.tolist(), data.y.tolist())
    with inputs_for(model, data) as X:
        predicted = model.predict(X)
    if hasattr(model, "classes_"):
        return class_figures(data.y, predicted, model.classes_)
    return regression_figures(data.y, predicted, data.reading.targets)


def headline(figures: dict[str, Any], prefix: str = "") -> dict[str, str]:
    from hkm.report.figures import number_text

    if "accuracy" in figures:
        lines = {"accuracy": f"{figures['accuracy']:.1%}", "balanced accuracy": f"{figures['balanced_accuracy']:.1%}"}
    else:
        lines = {"RMSE": number_text(figures["rmse"]), "MAE": number_text(figures["mae"]), "R2": f"{figures['r2']:.4f}"}
    return {prefix + label if prefix else label[0].upper() + label[1:]: text for label, text in lines.items()}


def _check_classes(classes: list[Any], labels: list[Any]) -> None:
    from hkm.data.names import listed

    known = set(classes)
    unknown = Counter(label for label in labels if label not in known)
    if unknown.total() == len(labels):
        raise InputError(f"None of the labels {listed(list(unknown))} is among the model's classes, {listed(classes)}.")
    if unknown:
        message = f"The model has no class {listed(list(unknown))}, so {unknown.total():,} examples count as errors."
        warnings.warn(message, stacklevel=2)


def _print_classes(figures: dict[str, Any]) -> None:
    def percent(share: float | None) -> str:
        return "-" if share is None else f"{share:.1%}"

    rows = [
        [name, f"{own['examples']:,}", *(percent(own[key]) for key in ("recall", "precision", "f1"))]
        for name, own in figures["per_class"].items()
    ]
    print()
    print_table([["Class", "Examples", "Recall", "Precision", "F1"], *rows])
    if confusions := figures["confusions"]:
        shown = [[f"{pair['true']} -> {pair['predicted']}", f"{pair['count']:,}"] for pair in confusions]
        if rest := confusions[_CONFUSIONS_SHOWN:]:
            shown[_CONFUSIONS_SHOWN:] = [[f"{len(rest):,} rarer pairs", f"{sum(pair['count'] for pair in rest):,}"]]
        print()
        print_table([["Confusions (true -> predicted)", "Count"], *shown])
