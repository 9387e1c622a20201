"""`hkm fit`."""

import time
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Option

import hkm
from hkm.cli.describe import description, print_description
from hkm.cli.evaluate import figures_for, headline
from hkm.cli.inputs import Reader, check_output, load_automatic, need_labels, reads_data
from hkm.cli.options import Backbone, Classify, DataPaths, Effort, Json, Kind, LeaveOutBy, Report, Seed
from hkm.cli.terminal import print_json
from hkm.cli.training import fitted, item_names, read_labelled
from hkm.runtime.errors import InputError, check_choice

if TYPE_CHECKING:
    from hkm.io.data import Reading


@reads_data
def fit(
    read: Reader,
    data: DataPaths,
    output: Annotated[Path, Option("--output", "-o", metavar="MODEL", help="The model file to write.")],
    test: Annotated[
        list[Path] | None, Option(metavar="DATA", help="Labelled data on which to score the new model.")
    ] = None,
    symmetry: Annotated[
        str, Option(metavar="GROUP", help="none, flip, flips, c4, d4, shifts, reverse, negate...")
    ] = "auto",
    effort: Effort = "medium",
    balance: Annotated[bool, Option("--balance", help="Weigh rare classes up.")] = False,
    like: Annotated[Path | None, Option(metavar="MODEL", help="Reuse this model's network and settings.")] = None,
    backbone: Backbone = None,
    leave_out_by: LeaveOutBy = None,
    report: Report = None,
    keep_examples: Annotated[
        bool, Option("--examples/--no-examples", help="Keep the examples' features, which explain and --novelty need.")
    ] = True,
    kind: Kind = "auto",
    classify: Classify = None,
    seed: Seed = 0,
    as_json: Json = False,
) -> None:
    """Fit a model to labelled images, series or rows, and save it."""
    check_output(output, [*data, *(test or ())], "a model file")
    if report is not None:
        if report.resolve() == output.resolve():
            raise InputError(f"The model and the report cannot both be {output}. Give --report another name.")
        check_output(report, [*data, *(test or ()), *filter(None, [like])], "HTML")
    check_choice("--effort", effort, ("low", "medium", "high"))
    earlier = None if like is None else load_automatic(like, "--like")
    train = read_labelled(read, data, leave_out_by, kind=kind, classify=classify, like=_settings_of(earlier))
    if balance and not train.reading.classify:
        raise InputError("--balance weighs classes, but this is a regression. Drop it, or pass --classify.")
    held_out = None
    if test:  # read now, so that a mistake in it costs no fit
        held_out = read(test, like=train, target=None, id=None, part=None)
        need_labels(held_out, test)

    parameters = {"symmetry": symmetry, "effort": effort, "backbone": backbone, "keep_examples": keep_examples}
    started = time.perf_counter()
    model = fitted(train, earlier, **parameters, **({"class_weight": "balanced"} if balance else {}), random_state=seed)
    seconds = time.perf_counter() - started
    hkm.save(model, output)

    try:
        figures = None if held_out is None else figures_for(model, held_out)
    except InputError as error:
        raise InputError(f"The model is saved as {output}, but --test failed. {error}") from None
    if report is not None:
        from hkm.report.page import write_report

        tested = None if figures is None else figures.get("accuracy", figures.get("r2"))
        write_report(model, report, X=train.X, names=item_names(train), test_score=tested)
    facts = description(model)
    if as_json:
        print_json({**facts, "file": output, "seconds": seconds, **({"test": figures} if figures else {})})
    else:
        scores = {} if figures is None else headline(figures, "Test ")
        print_description(facts, {**scores, "Time": f"{seconds:.1f} s", "Saved": output, "Report": report})


def _settings_of(model: Any) -> "Reading | None":
    """New data for an old model's network shares its kind, rate and windows, but has columns and labels of its own."""
    from hkm.io.data import Reading

    if model is None:
        return None
    return replace(getattr(model, "reading_", Reading(model.kind_)), table=None, classify=None)
