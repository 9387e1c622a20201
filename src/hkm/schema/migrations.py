"""From each format to the next. Model files and pickles take the same steps, a record at a time."""

from collections.abc import Callable
from dataclasses import dataclass
from math import inf
from typing import Any

from hkm.schema.records import FORMAT


@dataclass(frozen=True)
class Change:
    """In the named `records`, or in all for None, `convert` turns the `old` fields' values into the `new` ones'."""

    records: tuple[str, ...] | None
    old: tuple[str, ...]
    new: tuple[str, ...]
    convert: Callable[..., tuple[Any, ...]]

    def concerns(self, record: str) -> bool:
        return self.records is None or record in self.records


def renamed(records: tuple[str, ...] | None, old: str, new: str) -> Change:
    return Change(records, (old,), (new,), lambda content: (content,))


def added(record: str, **contents: Any) -> Change:
    return Change((record,), (), tuple(contents), lambda: tuple(contents.values()))


def dropped(records: tuple[str, ...], old: str) -> Change:
    return Change(records, (old,), (), lambda _: ())


# The changes that lead from each format to the next. Their numbers are those of the old format, and never change.
STEPS: dict[int, tuple[Change, ...]] = {
    1: (
        Change(
            ("HKMClassifier", "KernelRidgeClassifier", "HyperBFClassifier"),
            old=("sharpness_",),
            new=("temperature_",),
            convert=lambda sharpness: (1 / sharpness if sharpness else inf,),
        ),
        added("Scaler", step=1 / 12),
        added("SeriesIntake", clip=1e9),
        added("NumberColumn", mark=2**0.5, clip=1e6),
        added("LabelColumn", mark=2**0.5),
        renamed(None, "_sklearn_output_config", "output_config"),
        renamed(("ImageFiles",), "_files", "files"),
        dropped(("KNNClassifier", "KNNDensity"), "_search"),
    ),
}


def migrate(record: str, fields: dict[str, Any], version: int) -> dict[str, Any]:
    """The `fields` of a record of format `version`, as the present format has them."""
    fields = dict(fields)
    for step in range(version, FORMAT):
        for change in STEPS[step]:
            if change.concerns(record) and all(name in fields for name in change.old):
                contents = change.convert(*(fields.pop(name) for name in change.old))
                fields.update(zip(change.new, contents, strict=True))
    return fields
