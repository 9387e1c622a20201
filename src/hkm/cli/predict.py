"""`hkm predict`."""

from itertools import chain
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Option

from hkm.cli.detect import detector_columns, move_threshold, refuse_options
from hkm.cli.inputs import Reader, check_output, in_batches, is_detector, load_automatic, load_predictor, reads_data
from hkm.cli.options import CsvOutput, DataPaths, FalseAlarms, ModelPath, Recall
from hkm.cli.recall import move_operating_point
from hkm.cli.scenes import ScenePicture, tile_columns
from hkm.cli.startup import import_lightly
from hkm.runtime.errors import InputError

if TYPE_CHECKING:
    from hkm.io.data import Data

Columns = list[tuple[str, Any]]


@reads_data
def predict(
    read: Reader,
    model: ModelPath,
    data: DataPaths,
    output: CsvOutput = None,
    proba: Annotated[bool, Option("--proba", help="Add each class's probability.")] = False,
    coverage: Annotated[
        float | None, Option(metavar="SHARE", help="Add sets or intervals that hold the truth this often, such as 0.9.")
    ] = None,
    per_class: Annotated[bool, Option("--per-class", help="Reach that coverage within every class.")] = False,
    novelty: Annotated[bool, Option("--novelty", help="Add how unlike the training data each is, 0 to 100.")] = False,
    recall: Recall = None,
    false_alarms: FalseAlarms = None,
    picture: Annotated[
        Path | None, Option(metavar="FILE", help="With --window, draw a scene's predictions: a .png, or a .tif map.")
    ] = None,
) -> None:
    """Write a CSV with a prediction for each file, row, window or tile."""
    import_lightly()
    from hkm.auto.trust.conformal import check_coverage
    from hkm.io.writing import write_csv

    if output is not None:
        check_output(output, [model, *data], "CSV")
    options = {"--novelty": novelty, "--coverage": coverage is not None, "--recall": recall}
    needs = next((option for option, given in options.items() if given), None)
    estimator = load_predictor(model) if needs is None else load_automatic(model, needs)
    if is_detector(estimator):
        refuse_options({"--proba": proba}, f"is for a classifier, but {model} is a detector, which gives a score")
        move_threshold(estimator, false_alarms)
    else:
        refuse_options({"--false-alarms": false_alarms}, "is for a detector, from hkm fit --detect")
    if coverage is not None:
        check_coverage(coverage, "--coverage")
    if per_class and (coverage is None or not hasattr(estimator, "classes_")):
        raise InputError("--per-class goes with --coverage, for a model that predicts classes.")
    if proba and not hasattr(estimator, "predict_proba"):
        raise InputError(f"--proba gives the probabilities of classes, but {model} is a regression.")
    move_operating_point(estimator, recall)
    items = read(data, like=estimator, labels=False)
    drawing = None if picture is None else ScenePicture(picture, estimator, items, [model, *data])

    def answers(X: Any) -> Columns:
        if is_detector(estimator):
            return detector_columns(estimator, X)
        unlike = [("novelty", estimator.novelty(X).round(2).tolist())] if novelty else []
        if hasattr(estimator, "classes_"):
            return [*_classes(estimator, X, proba, coverage, per_class), *unlike]
        return [*_targets(estimator, X, coverage), *unlike]

    with in_batches(estimator, items, answers, "Predicting") as batches:
        batches = batches if drawing is None else map(drawing.noted, batches)
        first = next(batches)
        titles, names = zip(*identities(items))
        rows = (row for columns in chain([first], batches) for row in zip(*(cells for _, cells in columns)))
        write_csv(output, [*titles, *(title for title, _ in first)], (who + row for who, row in zip(zip(*names), rows)))
    if drawing is not None:
        drawing.write()


def identities(data: "Data") -> Columns:
    columns: Columns = [(data.named_by, data.names)]
    if data.starts is not None and data.starts.ndim == 2:
        columns += tile_columns(data)
    elif data.starts is not None:
        columns.append(("start", data.starts.tolist()))
        if data.reading.rate:
            columns.append(("seconds", (data.starts / data.reading.rate).round(6).tolist()))
    return columns


def prediction_texts(model: Any, X: Any) -> list[Any]:
    """A cell for each input that says what is predicted."""
    if is_detector(model):
        return detector_columns(model, X)[0][1]
    if hasattr(model, "classes_"):
        return _classes(model, X, False, None, False)[0][1]
    return [";".join(f"{number:.6g}" for number in row) for row in model.predict(X).reshape(len(X), -1)]


def _targets(model: Any, X: Any, coverage: float | None) -> Columns:
    predicted = model.predict(X).reshape(len(X), -1)
    parts = {"prediction": predicted}
    if coverage is not None:
        bounds = model.predict_interval(X, coverage).reshape(len(X), -1, 2)
        parts |= {"lower": bounds[..., 0], "upper": bounds[..., 1]}
    if predicted.shape[1] == 1:
        return [(title, part[:, 0].tolist()) for title, part in parts.items()]
    targets = getattr(getattr(model, "reading_", None), "targets", ()) or range(1, predicted.shape[1] + 1)
    return [
        (f"{title}_{name}", part[:, at].tolist()) for at, name in enumerate(targets) for title, part in parts.items()
    ]


def _classes(model: Any, X: Any, proba: bool, coverage: float | None, per_class: bool) -> Columns:
    chances, classes = model.predict_proba(X), model.classes_
    predicted = model.predictions_of(chances) if hasattr(model, "predictions_of") else classes[chances.argmax(axis=1)]
    cells = predicted.tolist() if predicted.ndim == 1 else [";".join(map(str, classes[tags > 0])) for tags in predicted]
    columns: Columns = [("prediction", cells)]
    if coverage is not None:
        sets = zip((-chances).argsort(axis=1, kind="stable"), model.sets_of(chances, coverage, per_class))
        columns.append(("set", ("|".join(map(str, classes[order[held[order]]])) for order, held in sets)))
    if proba:
        columns += [(f"p_{name}", map(_six_digits, column)) for name, column in zip(classes.tolist(), chances.T)]
    return columns


def _six_digits(number: float) -> float:
    return float(f"{number:.6g}")
