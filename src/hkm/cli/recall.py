"""`--recall CLASS=SHARE`."""

from collections.abc import Sequence
from typing import Any

from hkm.cli.terminal import say
from hkm.runtime.errors import InputError, suggest


def wanted_recall(given: Sequence[str] | None, classes: Sequence[Any] | None) -> dict[Any, float] | None:
    """The estimator's `recall`, with its keys as `classes` has them. Those are None for a regression."""
    from hkm.data.names import listed, match_names

    if not given:
        return None
    if classes is None:
        raise InputError("--recall sets a threshold for a class, but this is a regression.")
    names = [str(each) for each in classes]
    wanted: dict[Any, float] = {}
    for text in given:
        name, _, number = (part.strip() for part in text.rpartition("="))
        try:
            share = float(number.removesuffix("%").replace(",", ".")) / (100 if number.endswith("%") else 1)
        except ValueError:
            share = 0
        if not name or not 0 < share <= 1:
            raise InputError(f"--recall takes a class and a share, such as {names[-1]}=0.9; got {text!r}.")
        (place,) = match_names([name], names)
        if place is None:
            raise InputError(f"--recall names {name!r}, but the classes are {listed(names)}.{suggest(name, names)}")
        if wanted.setdefault(classes[place], share) != share:
            raise InputError(f"--recall gives two shares for {name!r}. Keep one.")
    return wanted


def move_operating_point(model: Any, given: Sequence[str] | None) -> None:
    """For this run only; the model's file stays as it is."""
    if given:
        wanted = wanted_recall(given, model.classes_.tolist() if hasattr(model, "classes_") else None)
        if getattr(model, "tagged", False):  # tags do not compete, so the others keep their thresholds
            wanted = {tag: point.wanted for tag, point in model.operating_points_.items()} | (wanted or {})
        model.set_recall(wanted)
        for label, point in model.operating_points_.items():
            say(f"Threshold for {label}: {point_text(vars(point))}.")


def point_text(point: dict[str, Any]) -> str:
    low, high = point["recall_interval"]
    return (
        f"probability {point['threshold']:.3g} finds {point['recall']:.1%} (95% interval {low:.0%} to {high:.0%}), "
        f"with false alarms on {point['false_alarms']:.1%} of the others "
        f"and a precision of {point['precision']:.1%}"
    )
