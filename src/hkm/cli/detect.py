"""What the commands do for a detector: `fit --detect`, and its part in `predict`, `evaluate` and `info`."""

import time
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import hkm
from hkm.cli.inputs import Reader, need_labels
from hkm.cli.terminal import print_facts, print_table, say
from hkm.report.figures import choice_title, number_text
from hkm.runtime.errors import InputError

if TYPE_CHECKING:
    import numpy as np

    from hkm.io.data import Data
    from hkm.report.detector import Tested

_LOOKED_AT = 100_000  # cells of a column that may be labels
_STRETCHES = 10  # of a single recording, which are left out in turn since neighbouring windows are alike


def refuse_options(given: Mapping[str, Any], reason: str) -> None:
    """`given` has each option's value, which is None or False if it was left out."""
    for option, value in given.items():
        if value is not None and value is not False:
            raise InputError(f"{option} {reason}.")


def move_threshold(model: Any, false_alarms: float | None) -> None:
    from hkm.auto.detection.estimator import checked_false_alarms

    if false_alarms is not None:
        model.set_false_alarms(checked_false_alarms(false_alarms, "--false-alarms"))


def fit_detector(
    read: Reader,
    data: Sequence[Path],
    output: Path,
    parameters: dict[str, Any],
    *,
    kind: str,
    false_alarms: float | None,
    normal: Sequence[str],
    known_bad: Sequence[Path],
    test: Sequence[Path],
    leave_out_by: str | None,
    report: Path | None,
) -> tuple[Any, float, dict[str, Any] | None]:
    """Fit and save a detector. It comes with the seconds that it took, and any figures on the `test` data."""
    import numpy as np

    from hkm.auto.detection.estimator import checked_false_alarms
    from hkm.io.data import item_names
    from hkm.report.detector import Tested, write_detector_page

    if false_alarms is not None:
        parameters = {**parameters, "false_alarms": checked_false_alarms(false_alarms, "--false-alarms")}
    good, bad = _good_and_bad(_read_training(read, data, normal, leave_out_by, kind), normal)
    normal_labels = () if good.y is None else tuple(np.unique(good.y.astype(str)).tolist())
    if known_bad and bad is not None:
        raise InputError(f"{data[0]} has bad examples of its own. Put those of --known-bad among them, or in --test.")
    later = {"like": good, "target": None, "id": None, "part": None}
    if known_bad:  # read now, so that a mistake in it costs no fit
        bad = read(known_bad, **later, labels=False)
    held_out = None
    if test:
        held_out = read(test, **{**later, "like": replace(good, y=None)}, classify=True)
        need_labels(held_out, test)
        is_normal = _are_normal(held_out, () if normal_labels else normal, normal_labels)

    started = time.perf_counter()
    model = hkm.HKMDetector(kind=good.kind, **parameters)
    model.fit(good.X, known_bad=None if bad is None else bad.X, groups=_groups(good))
    seconds = time.perf_counter() - started
    model.reading_, model.normal_labels_ = replace(good.reading, classify=True), normal_labels
    model.example_names_ = item_names(good) if model.keep_examples else None
    hkm.save(model, output)

    try:
        tested = None if held_out is None else _tested(model, held_out, is_normal)
    except InputError as error:
        raise InputError(f"The model is saved as {output}, but --test failed. {error}") from None
    if report is not None:
        scores = model.known_bad_scores_
        judges = None if bad is None else Tested(bad.X, item_names(bad), None, np.zeros(len(scores), bool), scores)
        write_detector_page(model, report, good.X, item_names(good), tested, judges)
    return model, seconds, None if tested is None else tested.figures(model.offset_)


def _read_training(read: Reader, paths: Sequence[Path], normal: Sequence[str], by: str | None, kind: str) -> "Data":
    """The subfolders of a folder that is all good are not classes."""
    from hkm.cli.groups import read_grouped

    how: dict[str, Any] = {"kind": kind, "classify": True, "labels": not _all_good(paths, normal)}
    return read(paths, **how) if by is None else read_grouped(read, paths, by, needs_labels=False, **how)


def _all_good(paths: Sequence[Path], normal: Sequence[str]) -> bool:
    """Whether these are folders that their names, or `--normal all`, call good."""
    from hkm.data.names import name_key
    from hkm.data.normal import EVERY, NORMAL_WORDS

    called_good = not normal and all(name_key(path.absolute().name) in NORMAL_WORDS for path in paths)
    return all(map(Path.is_dir, paths)) and (called_good or list(normal) == [EVERY])


def _good_and_bad(data: "Data", normal: Sequence[str]) -> tuple["Data", "Data | None"]:
    """A single class is good, whatever its name."""
    import numpy as np

    from hkm.data.names import listed
    from hkm.data.normal import EVERY

    if data.y is None:
        if set(normal) - {EVERY}:
            raise InputError("--normal names a label, but this data has none. Name their column with --target.")
        _warn_of_labels(data.X)
        return data, None
    is_normal = _are_normal(data, normal or [EVERY] * (len(np.unique(data.y)) == 1), ())
    if is_normal.all():
        return data, None
    good, bad = (_part(data, np.flatnonzero(rows)) for rows in (is_normal, ~is_normal))
    say(
        f"Learning from the {len(good.y):,} examples of {listed(np.unique(good.y).tolist())}. The {len(bad.y):,} of "
        f"{listed(np.unique(bad.y).tolist())} only judge the detector."
    )
    return good, bad


def _warn_of_labels(X: Any) -> None:
    from hkm.data.batches import is_frame
    from hkm.data.names import name_key
    from hkm.data.normal import NORMAL_WORDS

    for name, cells in X.select_dtypes(exclude="number").items() if is_frame(X) else ():
        words = {name_key(str(cell)) for cell in cells.dropna().head(_LOOKED_AT)}
        if len(words) > 1 and not words.isdisjoint(NORMAL_WORDS):
            say(f"Every row is taken as good, but {name!r} looks like labels. If so, give --target {name!r}.")


def _part(data: "Data", rows: "np.ndarray") -> "Data":
    from hkm.runtime.source import take

    parts = {name: getattr(data, name) for name in ("X", "y", "names", "groups", "starts")}
    return replace(data, **{name: take(part, rows) for name, part in parts.items() if part is not None})


def _groups(data: "Data") -> "np.ndarray | None":
    import numpy as np

    if data.groups is None or data.starts is None or len(np.unique(data.groups)) > 1:
        return data.groups
    say(f"All windows come from one file, so {_STRETCHES} stretches of it are left out in turn.")
    return np.arange(len(data.groups)) * _STRETCHES // len(data.groups)


def _are_normal(data: "Data", normal: Sequence[str], known: Sequence[str]) -> "np.ndarray":
    from hkm.data.normal import are_normal

    if data.y.ndim > 1:
        raise InputError("A detector takes one label for each example. Give one --target.")
    return are_normal(data.y, normal, known, "--normal")


def _tested(model: Any, data: "Data", is_normal: "np.ndarray") -> "Tested":
    from hkm.io.data import item_names
    from hkm.report.detector import Tested

    return Tested(data.X, item_names(data), data.y, is_normal, model.score_samples(data.X))


def evaluate_detector(
    read: Reader, model: Any, paths: Sequence[Path], normal: Sequence[str]
) -> tuple[dict[str, Any], Any, "np.ndarray"]:
    """The figures, the inputs, and what `predict` should say of each."""
    import numpy as np

    data = read(paths, like=model, classify=True, labels=not _all_good(paths, normal))
    if _all_good(paths, normal):
        data = replace(data, y=np.full(len(data.X), "good", object))
    need_labels(data, paths)
    is_normal = _are_normal(data, normal, model.normal_labels_)
    return _tested(model, data, is_normal).figures(model.offset_), data.X, np.where(is_normal, 1, -1)


def figure_lines(figures: dict[str, Any], prefix: str = "") -> dict[str, str]:
    from hkm.report.detector import figure_texts

    return {choice_title(prefix + title): text for title, text in figure_texts(figures).items()}


def print_figures(figures: dict[str, Any]) -> None:
    print_facts({"Examples": f"{figures['examples']:,}", **figure_lines(figures)})
    rows = [
        [label, "normal" if own["normal"] else "anomaly", f"{own['examples']:,}", f"{own['flagged']:.1%}"]
        for label, own in figures["per_class"].items()
    ]
    print()
    print_table([["Label", "Counts as", "Examples", "Flagged"], *rows], left=2)


def detector_columns(model: Any, X: Any) -> list[tuple[str, Any]]:
    scores = model.score_samples(X).tolist()
    verdicts = ["normal" if score >= model.offset_ else "anomaly" for score in scores]
    return [("prediction", verdicts), ("score", [float(f"{score:.6g}") for score in scores])]


def detector_facts(model: Any) -> dict[str, Any]:
    return {
        "task": "detection",
        "false_alarms": model.false_alarms_,
        "false_alarm_interval": model.false_alarm_interval_,
        "threshold": model.offset_,
        "normal": model.normal_labels_ or None,
        "known_bad": len(model.known_bad_scores_),
        "validation_metrics": model.validation_metrics_,
        "warnings": model.cautions(),
    }


def detector_lines(facts: Mapping[str, Any]) -> dict[str, str]:
    """The left-out false alarms are those that were asked for, so they are not shown twice."""
    low, high = facts["false_alarm_interval"]
    metrics = {key: figure for key, figure in facts["validation_metrics"].items() if key != "false_alarms"}
    return {
        "Threshold": f"a score below {number_text(facts['threshold'])} is an anomaly",
        "False alarms": f"{facts['false_alarms']:.1%} (95% interval {low:.1%} to {high:.1%})",
        **({"Known bad": f"{facts['known_bad']:,}", **figure_lines(metrics)} if metrics else {}),
    }
