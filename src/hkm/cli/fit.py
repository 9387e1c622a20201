"""`hkm fit`."""

import time
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Option

import hkm
from hkm.cli.describe import description, print_description
from hkm.cli.evaluate import figures_for, headline
from hkm.cli.inputs import Reader, check_output, load_predictor, need_labels, reads_data
from hkm.cli.options import DataPaths, Effort, Json
from hkm.cli.terminal import print_json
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
    backbone: Annotated[
        str | None, Option(metavar="NAME", help="A pretrained network: its Hugging Face name, or a folder.")
    ] = None,
    kind: Annotated[str, Option("--kind", metavar="KIND", help="image, series or table.")] = "auto",
    classify: Annotated[
        bool | None, Option("--classify/--regress", help="Predict classes, or amounts.", show_default=False)
    ] = None,
    seed: Annotated[int, Option(metavar="N", min=0, help="The seed of every random choice.")] = 0,
    as_json: Json = False,
) -> None:
    """Fit a model to labelled images, series or rows, and save it."""
    check_output(output, [*data, *(test or ())])
    check_choice("--effort", effort, ("low", "medium", "high"))
    earlier = None if like is None else load_predictor(like)
    train = read(data, kind=kind, classify=classify, like=_settings_of(earlier, like))
    need_labels(train, data)
    if balance and not train.reading.classify:
        raise InputError("--balance weighs classes, but this is a regression. Drop it, or pass --classify.")
    held_out = None
    if test:  # read now, so that a mistake in it costs no fit
        held_out = read(test, like=train, target=None, id=None, part=None)
        need_labels(held_out, test)

    estimator = hkm.HKMClassifier if train.reading.classify else hkm.HKMRegressor
    model = estimator(kind=train.kind, symmetry=symmetry, effort=effort, backbone=backbone, random_state=seed)
    model.set_params(**({"class_weight": "balanced"} if balance else {}))
    started = time.perf_counter()
    model.fit(train.X, train.y, groups=train.groups, like=earlier)
    seconds = time.perf_counter() - started
    model.reading_ = train.reading
    hkm.save(model, output)

    try:
        figures = None if held_out is None else figures_for(model, held_out)
    except InputError as error:
        raise InputError(f"The model is saved as {output}, but --test failed. {error}") from None
    facts = description(model)
    if as_json:
        print_json({**facts, "file": output, "seconds": seconds, **({"test": figures} if figures else {})})
    else:
        scores = {} if figures is None else headline(figures, "Test ")
        print_description(facts, {**scores, "Time": f"{seconds:.1f} s", "Saved": output})


def _settings_of(model: Any, path: Path | None) -> "Reading | None":
    """New data for an old model's network shares its kind, rate and windows, but has columns and labels of its own."""
    from hkm.io.data import Reading

    if model is None:
        return None
    if not hasattr(model, "kind_"):
        raise InputError(f"--like needs a model from hkm fit, but {path} holds a {type(model).__name__}.")
    return replace(getattr(model, "reading_", Reading(model.kind_)), table=None, classify=None)
