"""Frozen records that print, compare and hash by content, arrays included."""

from dataclasses import MISSING, Field, dataclass, field, fields
from typing import Any, TypeVar, dataclass_transform

import numpy as np

from hkm.runtime.errors import InputError
from hkm.schema.binding import set_state, stored

Class = TypeVar("Class", bound=type)


class Value:
    """Base of the classes that `@value` makes."""

    def _set(self, **checked: Any) -> None:
        """Put checked arguments in their usual form; for `__post_init__` only."""
        for name, content in checked.items():
            object.__setattr__(self, name, content)

    def _fields(self) -> tuple[Field[Any], ...]:
        return fields(self)  # type: ignore[arg-type]

    def _key(self) -> tuple[Any, ...]:
        return (type(self), *(_hashable(getattr(self, part.name)) for part in self._fields()))

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Value) and self._key() == other._key()

    def __hash__(self) -> int:
        return hash(self._key())

    def __deepcopy__(self, memo: dict[int, Any]) -> "Value":
        return self

    def __setstate__(self, state: dict[str, Any]) -> None:
        set_state(self, state)
        for content in state.values():
            if isinstance(content, np.ndarray):
                content.flags.writeable = False

    def __repr__(self) -> str:
        shown = []
        for part in self._fields():
            content = getattr(self, part.name)
            if part.default is MISSING:
                shown.append(_brief(content))
            elif isinstance(content, np.ndarray) or content != part.default:
                shown.append(f"{part.name}={_brief(content)}")
        return f"{type(self).__name__}({', '.join(shown)})"


@dataclass_transform(frozen_default=True, eq_default=False, field_specifiers=(field,))
def value(cls: Class) -> Class:
    """Make a subclass of `Value` a frozen dataclass that JSON and model files can hold."""
    dataclass(frozen=True, eq=False, repr=False)(cls)
    return stored(cls)


def frozen_array(name: str, given: Any, *, dtype: Any = None) -> np.ndarray:
    """A read-only copy of finite numbers: float32 if they came so, else float64, unless `dtype` is given."""
    try:
        array = np.array(given, dtype or (np.float32 if getattr(given, "dtype", None) == np.float32 else np.float64))
    except (TypeError, ValueError, OverflowError):
        raise InputError(f"{name} must be an array of numbers; got {type(given).__name__}.") from None
    if not array.size or not np.isfinite(array).all():
        raise InputError(f"{name} must hold finite numbers, and at least one.")
    array.flags.writeable = False
    return array


def _hashable(content: Any) -> Any:
    if isinstance(content, np.ndarray):
        return content.shape, content.dtype.str, content.tobytes()
    return tuple(map(_hashable, content)) if isinstance(content, tuple | list) else content


def _brief(content: Any) -> str:
    return f"<array {'x'.join(map(str, content.shape))}>" if isinstance(content, np.ndarray) else repr(content)
