"""`hkm fit`."""

import time
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Option

import hkm
from hkm.cli.describe import description, print_description
from hkm.cli.detect import figure_lines, fit_detector, refuse_options
from hkm.cli.evaluate import evaluated, headline
from hkm.cli.inputs import Reader, check_output, is_detector, load_automatic, need_labels, reads_data
from hkm.cli.options import (
    Backbone,
    Classify,
    DataPaths,
    Effort,
    FalseAlarms,
    Json,
    Kind,
    LeaveOutBy,
    Normal,
    Recall,
    Report,
    Seed,
    Tags,
)
from hkm.cli.recall import wanted_recall
from hkm.cli.terminal import print_json
from hkm.cli.training import fitted, read_labelled, read_outlines
from hkm.runtime.errors import InputError, check_choice

if TYPE_CHECKING:
    from hkm.io.data import Data, Reading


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
    gain: Annotated[
        str, Option(metavar="CHOICE", help="ignore or keep a factor on each band or channel: exposure, tint, loudness.")
    ] = "auto",
    effort: Effort = "medium",
    resolution: Annotated[
        str, Option(metavar="PIXELS", help="Images: the side of a square with as many pixels as are read.")
    ] = "auto",
    masks: Annotated[
        Path | None, Option(metavar="FOLDER", help="Images: outlines of what is to be found, named like their images.")
    ] = None,
    balance: Annotated[bool, Option("--balance", help="Weigh rare classes up.")] = False,
    like: Annotated[Path | None, Option(metavar="MODEL", help="Reuse this model's network and settings.")] = None,
    backbone: Backbone = None,
    leave_out_by: LeaveOutBy = None,
    ordered_by: Annotated[
        str | None, Option(metavar="COLUMN", help="A column of dates or times: judge the model on later examples only.")
    ] = None,
    recall: Recall = None,
    detect: Annotated[bool, Option("--detect", help="Learn from good examples alone, and flag anything else.")] = False,
    false_alarms: FalseAlarms = None,
    normal: Normal = None,
    known_bad: Annotated[
        list[Path] | None, Option(metavar="DATA", help="Detectors: bad examples, which only judge the detector.")
    ] = None,
    report: Report = None,
    keep_examples: Annotated[
        bool, Option("--examples/--no-examples", help="Keep the examples' features, which explain and --novelty need.")
    ] = True,
    kind: Kind = "auto",
    classify: Classify = None,
    tags: Tags = False,
    seed: Seed = 0,
    as_json: Json = False,
) -> None:
    """Fit a model to labelled images, series or rows, or a detector to good ones, and save it."""
    from hkm.cli.order import read_order
    from hkm.io.data import item_names
    from hkm.report.evaluation import TestData

    check_output(output, [*data, *(test or ()), *(known_bad or ())], "a model file")
    if report is not None:
        if report.resolve() == output.resolve():
            raise InputError(f"The model and the report cannot both be {output}. Give --report another name.")
        check_output(report, [*data, *(test or ()), *(known_bad or ()), *filter(None, [like])], "HTML")
    check_choice("--effort", effort, ("low", "medium", "high"))
    check_choice("--gain", gain, ("auto", "ignore", "keep"))
    parameters: dict[str, Any] = {
        "symmetry": symmetry,
        "gain": gain,
        "effort": effort,
        "resolution": int(resolution) if resolution.isdecimal() else resolution,
        "backbone": backbone,
        "keep_examples": keep_examples,
    }
    if detect:
        supervised = {"--balance": balance, "--like": like, "--ordered-by": ordered_by, "--recall": recall}
        supervised |= {"--regress": classify is False, "--tags": tags, "--masks": masks}
        refuse_options(supervised, "does not go with --detect, which learns from good examples alone")
        model, seconds, figures = fit_detector(
            read,
            data,
            output,
            {**parameters, "random_state": seed},
            kind=kind,
            false_alarms=false_alarms,
            normal=normal or (),
            known_bad=known_bad or (),
            test=test or (),
            leave_out_by=leave_out_by,
            report=report,
        )
        _print_fit(model, seconds, figures, output, report, as_json)
        return
    refuse_options({"--false-alarms": false_alarms, "--normal": normal, "--known-bad": known_bad}, "goes with --detect")
    earlier = None if like is None else load_automatic(like, "--like")
    train = read_labelled(read, data, leave_out_by, kind=kind, classify=classify, tags=tags, like=_settings_of(earlier))
    parameters |= _class_parameters(train, balance, recall)
    outlines = None if masks is None else read_outlines(masks, train)
    order = None if ordered_by is None else read_order(read, data, train, ordered_by)
    held_out = None
    if test:  # read now, so that a mistake in it costs no fit
        held_out = read(test, like=train, target=None, id=None, part=None)
        need_labels(held_out, test)

    started = time.perf_counter()
    model = fitted(train, earlier, order, outlines, **parameters, random_state=seed)
    seconds = time.perf_counter() - started
    hkm.save(model, output)

    try:
        tested = None if held_out is None else TestData(held_out.X, item_names(held_out), evaluated(model, held_out))
    except InputError as error:
        raise InputError(f"The model is saved as {output}, but --test failed. {error}") from None
    if report is not None:
        from hkm.report.page import write_page

        write_page(model, report, train.X, item_names(train), None, tested)
    _print_fit(model, seconds, None if tested is None else tested.evaluation.figures, output, report, as_json)


def _print_fit(
    model: Any, seconds: float, figures: dict[str, Any] | None, output: Path, report: Path | None, as_json: bool
) -> None:
    facts = description(model)
    if as_json:
        print_json({**facts, "file": output, "seconds": seconds, **({"test": figures} if figures else {})})
    else:
        scores = {} if figures is None else (figure_lines if is_detector(model) else headline)(figures, "Test ")
        print_description(facts, {**scores, "Time": f"{seconds:.1f} s", "Saved": output, "Report": report})


def _class_parameters(train: "Data", balance: bool, recall: list[str] | None) -> dict[str, Any]:
    """Those that only a classifier has."""
    import numpy as np

    tags, classify = train.reading.tags, train.reading.classify
    if balance and tags:
        raise InputError("--balance weighs classes, and tags are none. To find more of a rare tag, use --recall.")
    if balance and not classify:
        raise InputError("--balance weighs classes, but this is a regression. Drop it, or pass --classify.")
    wanted = wanted_recall(recall, (tags or np.unique(train.y).tolist()) if classify else None)
    return {"class_weight": "balanced" if balance else None, "recall": wanted} if classify else {}


def _settings_of(model: Any) -> "Reading | None":
    """New data for an old model's network shares its kind, rate and windows, but has columns and labels of its own."""
    from hkm.io.data import Reading

    if model is None:
        return None
    return replace(getattr(model, "reading_", Reading(model.kind_)), table=None, classify=None, tags=None)
