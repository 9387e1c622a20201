"""Objects to JSON trees and back, for network descriptions and model files.

Only classes marked `@stored` are written or built, by their bare name, so a tree holds no import path and
reading one runs no foreign code. A dataclass is `{"type": name, field: ...}`. An estimator or a kernel is
`{"type": name, "parameters": {...}, "fitted": {...}}`, where "fitted" is every other attribute but the
`cached_property` ones. Those names are therefore part of the file format.
"""

import math
from collections.abc import Mapping
from dataclasses import fields, is_dataclass
from functools import cached_property
from typing import Any, TypeVar

import numpy as np

from hkm.runtime.errors import InputError, suggest

Class = TypeVar("Class", bound=type)

_CLASSES: dict[str, type] = {}


def stored(cls: Class) -> Class:
    """Let JSON trees hold instances of a dataclass or of a scikit-learn parameter object."""
    if _CLASSES.setdefault(cls.__name__, cls).__module__ != cls.__module__:
        raise TypeError(f"two stored classes are named {cls.__name__}")
    _CLASSES[cls.__name__] = cls
    return cls


def encode(thing: Any, arrays: dict[str, np.ndarray] | None = None, where: str = "") -> Any:
    """The JSON tree of `thing`. Numeric arrays are added to `arrays` and named in the tree, or else written out."""

    def each(parts: Mapping[str, Any]) -> dict[str, Any]:
        return {name: encode(part, arrays, f"{where}.{name}".lstrip(".")) for name, part in parts.items()}

    if isinstance(thing, np.ndarray):
        return _encode_array(thing, arrays, where)
    if isinstance(thing, np.datetime64 | np.timedelta64):
        return {"type": "scalar", "of": _encode_array(np.array([thing]), None, where)}
    if isinstance(thing, np.generic):
        thing = thing.item()
    if isinstance(thing, float) and not math.isfinite(thing):
        return {"type": "float", "text": repr(thing)}
    if thing is None or isinstance(thing, bool | int | float | str):
        return thing
    if isinstance(thing, list | tuple):
        items = [encode(item, arrays, where) for item in thing]
        return items if isinstance(thing, tuple) else {"type": "list", "items": items}
    if isinstance(thing, dict):
        return {"type": "dict", "items": encode(tuple(thing.items()), arrays, where)}
    if isinstance(thing, np.random.RandomState):
        return {"type": "RandomState", "state": encode(thing.get_state(), arrays, where)}
    cls = type(thing)
    if _CLASSES.get(cls.__name__) is not cls:
        raise InputError(
            f"Cannot store {where or 'this object'}: {thing!r:.80} is not one of hkm's own values, and hkm's files "
            "hold no code. Use pickle for it."
        )
    if is_dataclass(thing):
        return {"type": cls.__name__, **each({part.name: getattr(thing, part.name) for part in fields(thing)})}
    parameters = thing.get_params(deep=False)
    fitted = {
        name: part
        for name, part in vars(thing).items()
        if name not in parameters and not isinstance(getattr(cls, name, None), cached_property)
    }
    return {"type": cls.__name__, "parameters": each(parameters), "fitted": each(fitted)}


def decode(tree: Any, arrays: Mapping[str, np.ndarray] | None = None) -> Any:
    """The inverse of `encode`."""
    try:
        return _decode(tree, arrays or {})
    except InputError:
        raise
    except (TypeError, ValueError, LookupError, AttributeError, OverflowError, RecursionError) as error:
        raise InputError(f"The description is not valid: {error}.") from None


def _encode_array(array: np.ndarray, arrays: dict[str, np.ndarray] | None, where: str) -> dict[str, Any]:
    if arrays is not None and array.dtype.kind in "biuf":
        name = next((name for name, known in arrays.items() if known is array), f"{len(arrays)}:{where}")
        arrays[name] = array
        return {"type": "array", "name": name}
    flat: np.ndarray = array.ravel().astype(np.int64) if array.dtype.kind in "mM" else array.ravel()
    flat = np.char.decode(flat, "latin-1") if array.dtype.kind == "S" else flat
    dtype = array.dtype.kind if array.dtype.kind in "SU" else str(array.dtype)
    items = encode(tuple(flat.tolist()), None, where)
    return {"type": "array", "dtype": dtype, "shape": list(array.shape), "items": items}


def _decode_array(parts: dict[str, Any]) -> np.ndarray:
    dtype = np.dtype(parts["dtype"])
    if dtype.kind not in "biufOUSmM" or dtype.itemsize > 16:
        raise ValueError(f"arrays of {dtype} are not stored")
    items = [item.encode("latin-1") for item in parts["items"]] if dtype.kind == "S" else parts["items"]
    return (np.fromiter(items, object) if dtype.kind == "O" else np.array(items, dtype)).reshape(parts["shape"])


def _decode(tree: Any, arrays: Mapping[str, np.ndarray]) -> Any:
    def each(parts: dict[str, Any]) -> dict[str, Any]:
        return {name: _decode(part, arrays) for name, part in parts.items() if name != "type"}

    if isinstance(tree, list):
        return tuple(_decode(item, arrays) for item in tree)
    if not isinstance(tree, dict):
        return tree
    match tree.get("type"):
        case None:
            raise InputError(f'Every object in the description needs a "type"; one has only {list(tree)}.')
        case "array":
            return arrays[tree["name"]] if "name" in tree else _decode_array(each(tree))
        case "scalar":
            return _decode(tree["of"], arrays)[0]
        case "float":
            return float(tree["text"])
        case "list":
            return list(_decode(tree["items"], arrays))
        case "dict":
            return dict(_decode(tree["items"], arrays))
        case "RandomState":
            generator = np.random.RandomState()
            generator.set_state(_decode(tree["state"], arrays))
            return generator
        case name if name not in _CLASSES:
            raise InputError(f"This version of hkm has no {name!r}.{suggest(name, _CLASSES)}")
    cls = _CLASSES[tree["type"]]
    if is_dataclass(cls):
        return cls(**each(tree))
    thing = cls(**each(tree["parameters"]))
    vars(thing).update(each(tree.get("fitted", {})))
    return thing
