"""`hkm explain`."""

from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Option

from hkm.cli.inputs import Reader, check_output, inputs_for, load_automatic, reads_data
from hkm.cli.labels import output_named
from hkm.cli.options import DataPaths, Json, Label, ModelPath
from hkm.cli.terminal import print_json, print_table, printable
from hkm.runtime.errors import InputError

if TYPE_CHECKING:
    import numpy as np

    from hkm.auto.trust.explanation import Explanation

_PARTS_SHOWN = 4


@reads_data
def explain(
    read: Reader,
    model: ModelPath,
    data: DataPaths,
    count: Annotated[int, Option(metavar="N", min=0, help="Training examples to list on each side.")] = 3,
    label: Label = None,
    evidence: Annotated[bool, Option(help="Find where the evidence lies, which takes most of the time.")] = True,
    plot: Annotated[Path | None, Option(metavar="FILE", help="Draw the evidence: a .png, .svg or .pdf.")] = None,
    as_json: Json = False,
) -> None:
    """Show the training examples that weigh most for and against each prediction, and where its evidence lies."""
    from hkm.io.data import item_names

    if plot is not None:
        from hkm.report.density import figure_format
        from hkm.report.evidence import MOST_PANELS, plot_evidence

        figure_format(plot)
        check_output(plot, [model, *data])
    estimator = load_automatic(model, "hkm explain")
    items = read(data, like=estimator, labels=False)
    names = item_names(items)
    targets = estimator.classes_.tolist() if hasattr(estimator, "classes_") else items.reading.targets
    outputs, asked = range(estimator.output_count), None
    if label is not None:
        place = output_named(label, estimator.map_labels)
        outputs = outputs if len(outputs) == 1 else range(place, place + 1)
        asked = estimator.map_labels[place] if hasattr(estimator, "classes_") else None
    if plot is not None and (not evidence or len(names) * len(outputs) > MOST_PANELS):
        raise InputError(
            f"--plot draws the evidence of at most {MOST_PANELS} predictions; there are {len(names) * len(outputs):,}."
            if evidence
            else "--plot draws the evidence, so it cannot go with --no-evidence."
        )
    with inputs_for(estimator, items) as X:
        each = {at: estimator.explain(X, count=count, evidence=evidence, output=at, label=asked) for at in outputs}
    about = {at: f" ({targets[at] if targets else at + 1})" if estimator.output_count > 1 else "" for at in outputs}
    found = [(row, name + about[output], each[output][row]) for row, name in enumerate(names) for output in outputs]
    columns = None
    if hasattr(estimator, "n_features_in_"):
        columns = list(map(str, getattr(estimator, "feature_names_in_", range(1, estimator.n_features_in_ + 1))))
    if plot is not None:
        plot_evidence(
            estimator, X, [(row, _headline(name, one), one.evidence) for row, name, one in found], columns, plot
        )
    if as_json:
        print_json([{"name": name, **asdict(one), **_by_column(one, columns)} for _, name, one in found])
        return
    for _, name, one in found:
        _print(name, one, columns)


def _by_column(one: "Explanation", columns: list[str] | None) -> dict[str, Any]:
    return {} if columns is None or one.evidence is None else {"evidence": dict(zip(columns, one.evidence))}


def _headline(name: str, one: "Explanation") -> str:
    from hkm.report.figures import number_text

    if one.label is not None:
        return f"{name}: {one.prediction}; {one.label} has a lead of {one.score:.2f}"
    return (
        f"{name}: {number_text(one.score, 5)}"
        if one.rival is None
        else f"{name}: {one.prediction}, {one.score:.2f} ahead of {one.rival}"
    )


def _print(name: str, one: "Explanation", columns: list[str] | None) -> None:
    from hkm.report.figures import number_text

    print(printable(_headline(name, one)))
    sides = ("  raises", "  lowers") if one.rival is None else ("  for", "  against")
    rows = [
        [
            side,
            each.name or f"example {each.index}",
            number_text(each.label, 5) if one.rival is None else each.label,
            number_text(each.part, 3, "+"),
        ]
        for side, examples in zip(sides, (one.supporting, one.opposing))
        for each in examples
    ]
    if rows:
        print_table(rows, left=3)
    if one.evidence is not None:
        print(printable(f"  evidence: {_strongest(one.evidence, columns)}"))
    if one.blank is not None:  # where a blank scores as well as the input, the evidence is all against
        start = number_text(one.blank, 5) if one.rival is None else f"a lead of {one.blank:.2f}"
        print(f"  counted from a blank input, which gets {start}")
    print()


def _strongest(evidence: "np.ndarray", columns: list[str] | None) -> str:
    import numpy as np

    from hkm.report.figures import number_text

    def part(place: int) -> str:
        if columns is not None:
            return columns[place]
        if evidence.ndim == 1:
            return f"{place / len(evidence):.0%} to {(place + 1) / len(evidence):.0%} of the way"
        row, column = divmod(place, evidence.shape[1])
        return f"cell {row + 1} down, {column + 1} across"

    places = [place for place in np.argsort(-np.abs(evidence), axis=None)[:_PARTS_SHOWN] if evidence.flat[place]]
    grid = f" (of {evidence.shape[0]} x {evidence.shape[1]} cells)" if evidence.ndim == 2 else ""
    credits = (f"{part(place)} {number_text(evidence.flat[place], 3, '+')}" for place in places)
    return ("; ".join(credits) or "none") + grid
