"""The terms in which stored things are declared."""

from dataclasses import dataclass
from typing import Any

FORMAT = 2


@dataclass(frozen=True)
class Field:
    """One stored value. `default` stands in where an older file lacks it.

    `attribute` is its name in the class, if that is not its stored name.
    """

    meaning: str
    default: Any = ...
    attribute: str | None = None

    @property
    def has_default(self) -> bool:
        return self.default is not ...


class Record:
    """A stored name, what it stands for, and its fields: each a `Field`, or just its meaning.

    A dataclass declares all its fields. An estimator declares its fitted attributes; its parameters are public names,
    and are stored under those.

    >>> Record("Ruler", "Measures lengths", step="The distance between marks", unit=Field("Its unit", default="mm"))
    Record('Ruler', fields=['step', 'unit'])
    """

    def __init__(self, name: str, meaning: str, /, **fields: str | Field) -> None:
        self.name, self.meaning = name, meaning
        self.fields = {key: Field(field) if isinstance(field, str) else field for key, field in fields.items()}

    def __repr__(self) -> str:
        return f"Record({self.name!r}, fields={list(self.fields)})"


@dataclass(frozen=True)
class Area:
    """Records that belong together. Importing the `modules` defines their classes."""

    title: str
    modules: tuple[str, ...]
    records: tuple[Record, ...]
    in_model_files: bool = True  # otherwise they are only pickled
