"""`hkm predict`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Option

from hkm.cli.inputs import Reader, check_output, inputs_for, load_predictor, reads_data
from hkm.cli.options import DataPaths, ModelPath
from hkm.runtime.errors import InputError

if TYPE_CHECKING:
    from hkm.io.data import Data


@reads_data
def predict(
    read: Reader,
    model: ModelPath,
    data: DataPaths,
    output: Annotated[
        Path | None, Option("--output", "-o", metavar="FILE", help="The CSV to write. [default: standard output]")
    ] = None,
    proba: Annotated[bool, Option("--proba", help="Add each class's probability.")] = False,
) -> None:
    """Write a CSV with a prediction for each file, row or window."""
    from hkm.io.writing import write_csv

    if output is not None:
        check_output(output, [model, *data])
    estimator = load_predictor(model)
    if proba and not hasattr(estimator, "predict_proba"):
        raise InputError(f"--proba gives the probabilities of classes, but {model} predicts amounts.")
    items = read(data, like=estimator, labels=False)
    with inputs_for(estimator, items) as X:
        answers = _probabilities(estimator, X) if proba else _predictions(estimator, X)
    columns = [*_identities(items), *answers]
    write_csv(output, [title for title, _ in columns], zip(*(cells for _, cells in columns)))


def _identities(data: "Data") -> list[tuple[str, Any]]:
    columns: list[tuple[str, Any]] = [(data.named_by, data.names)]
    if data.starts is not None:
        columns.append(("start", data.starts.tolist()))
        if data.reading.rate:
            columns.append(("seconds", (data.starts / data.reading.rate).round(6).tolist()))
    return columns


def _predictions(model: Any, X: Any) -> list[tuple[str, Any]]:
    predicted = model.predict(X)
    if predicted.ndim == 1 or predicted.shape[1] == 1:
        return [("prediction", predicted.ravel().tolist())]
    targets = getattr(getattr(model, "reading_", None), "targets", ()) or range(1, predicted.shape[1] + 1)
    return [(f"prediction_{target}", column.tolist()) for target, column in zip(targets, predicted.T)]


def _probabilities(model: Any, X: Any) -> list[tuple[str, Any]]:
    chances = model.predict_proba(X)
    each = [(f"p_{name}", map(_six_digits, column)) for name, column in zip(model.classes_.tolist(), chances.T)]
    return [("prediction", model.classes_[chances.argmax(axis=1)].tolist()), *each]


def _six_digits(number: float) -> float:
    return float(f"{number:.6g}")
