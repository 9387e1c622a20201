"""`hkm evaluate`."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Annotated, Any

from typer import Option

from hkm.cli.detect import evaluate_detector, move_threshold, print_figures, refuse_options
from hkm.cli.inputs import Reader, inputs_for, is_detector, load_automatic, load_predictor, need_labels, reads_data
from hkm.cli.options import DataPaths, FalseAlarms, Json, ModelPath, Normal, Recall
from hkm.cli.recall import move_operating_point
from hkm.cli.stress import check_stress, print_stress, stress_facts, stressed
from hkm.cli.terminal import print_facts, print_json, print_table
from hkm.report.figures import choice_title, metric_texts, number_text

if TYPE_CHECKING:
    from hkm.io.data import Data
    from hkm.report.evaluation import Evaluation

_CONFUSIONS_SHOWN = 15


@reads_data
def evaluate(
    read: Reader,
    model: ModelPath,
    data: DataPaths,
    recall: Recall = None,
    false_alarms: FalseAlarms = None,
    normal: Normal = None,
    stress: Annotated[
        bool, Option("--stress", help="Also score images or series under ordinary drifts, such as blur or noise.")
    ] = False,
    as_json: Json = False,
) -> None:
    """Score a model on labelled data: overall, per class, and what it confuses."""
    needs = "--recall" if recall else "--stress" if stress else None
    estimator = load_automatic(model, needs, detectors=not recall) if needs else load_predictor(model)
    if stress:
        check_stress(estimator)
    if is_detector(estimator):
        move_threshold(estimator, false_alarms)
        figures, X, given = evaluate_detector(read, estimator, data, normal or ())
    else:
        refuse_options({"--false-alarms": false_alarms, "--normal": normal}, "is for a detector, from hkm fit --detect")
        move_operating_point(estimator, recall)
        labelled = read(data, like=estimator)
        need_labels(labelled, data)
        result = evaluated(estimator, labelled)
        figures, X, given = result.figures, labelled.X, result.given
    drifted = stressed(estimator, X, given) if stress else None
    if as_json:
        print_json(figures if drifted is None else {**figures, "stress": stress_facts(drifted)})
        return
    (print_figures if is_detector(estimator) else _print_figures)(figures)
    if drifted is not None:
        print_stress(drifted, ".3f" if "r2" in figures else ".1%")


def evaluated(model: Any, data: "Data") -> "Evaluation":
    from hkm.report.evaluation import evaluation

    with inputs_for(model, data) as X:
        return evaluation(model, X, data.y, data.reading.targets)


def headline(figures: Mapping[str, Any], prefix: str = "") -> dict[str, str]:
    return {choice_title(prefix + title): text for title, text in metric_texts(figures).items()}


def _print_figures(figures: dict[str, Any]) -> None:
    print_facts({"Examples": f"{figures['examples']:,}", **headline(figures)})
    if "per_class" in figures:
        _print_classes(figures)
    elif "per_target" in figures:
        print()
        rows = [[name, *map(number_text, own.values())] for name, own in figures["per_target"].items()]
        print_table([["Target", "RMSE", "MAE", "R2"], *rows])


def _print_classes(figures: dict[str, Any]) -> None:
    def percent(share: float | None) -> str:
        return "-" if share is None else f"{share:.1%}"

    rows = [
        [name, f"{own['examples']:,}", *(percent(own[key]) for key in ("recall", "precision", "f1"))]
        for name, own in figures["per_class"].items()
    ]
    print()
    print_table([["Class" if "confusions" in figures else "Tag", "Examples", "Recall", "Precision", "F1"], *rows])
    if confusions := figures.get("confusions"):
        shown = [[f"{pair['true']} -> {pair['predicted']}", f"{pair['count']:,}"] for pair in confusions]
        if rest := confusions[_CONFUSIONS_SHOWN:]:
            shown[_CONFUSIONS_SHOWN:] = [[f"{len(rest):,} rarer pairs", f"{sum(pair['count'] for pair in rest):,}"]]
        print()
        print_table([["Confusions (true -> predicted)", "Count"], *shown])
