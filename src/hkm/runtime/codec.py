"""Objects to JSON trees and back, for network descriptions and model files.

Only classes marked `@stored` are written or built, by the name of their record, so a tree holds no import path and
reading one runs no foreign code. A dataclass is `{"type": name, field: ...}`. An estimator or a kernel is
`{"type": name, "parameters": {...}, "fitted": {...}}`. `hkm.schema` declares the names and the fields.
"""

import math
import warnings
from collections.abc import Mapping, Sequence
from itertools import pairwise
from typing import Any

import numpy as np

from hkm.runtime.errors import InputError, suggest
from hkm.schema.binding import BINDINGS, Binding, attributes_of, binding_of, find_binding, stored
from hkm.schema.records import FORMAT

__all__ = ["decode", "encode", "stored"]

# From this many on, strings go into tensors. The header of a model file is limited to 100 MB, and is slow to parse.
_MANY_TEXTS = 256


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
        items = _encode_items(thing, arrays, where)
        return items if isinstance(thing, tuple) else {"type": "list", "items": items}
    if isinstance(thing, dict):
        return {"type": "dict", "items": encode(tuple(thing.items()), arrays, where)}
    if isinstance(thing, np.random.RandomState):
        return {"type": "RandomState", "state": encode(thing.get_state(), arrays, where)}
    binding = binding_of(type(thing))
    if binding is None or not binding.in_model_files:
        raise InputError(
            f"Cannot store {where or 'this object'}: {thing!r:.80} is not one of hkm's own values, and hkm's files "
            "hold no code. Use pickle for it."
        )
    if not binding.has_parameters:
        fields = {name: getattr(thing, attribute) for name, attribute in binding.attributes.items()}
        return {"type": binding.record.name, **each(fields)}
    parameters = thing.get_params(deep=False)
    fitted = _fitted(binding, {name: part for name, part in attributes_of(thing).items() if name not in parameters})
    return {"type": binding.record.name, "parameters": each(parameters), "fitted": each(fitted)}


def decode(tree: Any, arrays: Mapping[str, np.ndarray] | None = None, version: int = FORMAT) -> Any:
    """The inverse of `encode`, for a tree of format `version`."""
    try:
        return _decode(tree, arrays or {}, version)
    except InputError:
        raise
    except (TypeError, ValueError, LookupError, AttributeError, OverflowError, RecursionError) as error:
        raise InputError(f"The description is not valid: {error}.") from None


def _fitted(binding: Binding, attributes: dict[str, Any]) -> dict[str, Any]:
    """The declared attributes, by their stored names. A class with no record keeps all but its routing requests."""
    fields = {name: attributes[attribute] for name, attribute in binding.attributes.items() if attribute in attributes}
    others = [name for name in attributes if name not in binding.stored_names]
    if not binding.declared:
        return fields | {name: attributes[name] for name in others if name != "_metadata_request"}
    if public := [name for name in others if not name.startswith("_")]:
        warnings.warn(
            f"A model file has no place for {', '.join(public)} of this {binding.cls.__name__}, so that is left out. "
            "Pickle keeps every attribute.",
            stacklevel=4,
        )
    return fields


def _encode_items(items: Sequence[Any], arrays: dict[str, np.ndarray] | None, where: str) -> Any:
    if arrays is None or len(items) < _MANY_TEXTS or not all(isinstance(item, str) for item in items):
        return [encode(item, arrays, where) for item in items]
    text = np.frombuffer("".join(items).encode("utf-8", "surrogatepass"), np.uint8)  # file names may hold surrogates
    lengths = np.fromiter(map(len, items), np.uint32, len(items))
    return {"type": "texts", "utf8": encode(text, arrays, where), "lengths": encode(lengths, arrays, where)}


def _decode_texts(utf8: np.ndarray, lengths: np.ndarray) -> tuple[str, ...]:
    text = utf8.tobytes().decode("utf-8", "surrogatepass")
    return tuple(text[start:stop] for start, stop in pairwise([0, *np.cumsum(lengths).tolist()]))


def _encode_array(array: np.ndarray, arrays: dict[str, np.ndarray] | None, where: str) -> dict[str, Any]:
    if arrays is not None and array.dtype.kind in "biuf":
        name = next((name for name, known in arrays.items() if known is array), f"{len(arrays)}:{where}")
        arrays[name] = array
        return {"type": "array", "name": name}
    flat: np.ndarray = array.ravel().astype(np.int64) if array.dtype.kind in "mM" else array.ravel()
    flat = np.char.decode(flat, "latin-1") if array.dtype.kind == "S" else flat
    dtype = array.dtype.kind if array.dtype.kind in "SU" else str(array.dtype)
    items = _encode_items(flat.tolist(), arrays, where)
    return {"type": "array", "dtype": dtype, "shape": list(array.shape), "items": items}


def _decode_array(parts: dict[str, Any]) -> np.ndarray:
    dtype = np.dtype(parts["dtype"])
    if dtype.kind not in "biufOUSmM" or dtype.itemsize > 16:
        raise ValueError(f"arrays of {dtype} are not stored")
    items = [item.encode("latin-1") for item in parts["items"]] if dtype.kind == "S" else parts["items"]
    return (np.fromiter(items, object) if dtype.kind == "O" else np.array(items, dtype)).reshape(parts["shape"])


def _decode(tree: Any, arrays: Mapping[str, np.ndarray], version: int) -> Any:
    def each(parts: dict[str, Any]) -> dict[str, Any]:
        return {name: _decode(part, arrays, version) for name, part in parts.items() if name != "type"}

    if isinstance(tree, list):
        return tuple(_decode(item, arrays, version) for item in tree)
    if not isinstance(tree, dict):
        return tree
    match tree.get("type"):
        case None:
            raise InputError(f'Every object in the description needs a "type"; one has only {list(tree)}.')
        case "array":
            return arrays[tree["name"]] if "name" in tree else _decode_array(each(tree))
        case "scalar":
            return _decode(tree["of"], arrays, version)[0]
        case "float":
            return float(tree["text"])
        case "list":
            return list(_decode(tree["items"], arrays, version))
        case "texts":
            return _decode_texts(**each(tree))
        case "dict":
            return dict(_decode(tree["items"], arrays, version))
        case "RandomState":
            generator = np.random.RandomState()
            generator.set_state(_decode(tree["state"], arrays, version))
            return generator
    binding = find_binding(name := tree["type"])
    if binding is None or not binding.in_model_files:
        raise InputError(
            f"This version of hkm has no {name!r}.{suggest(name, BINDINGS)} If another package defines it, import "
            "that first."
        )
    if not binding.has_parameters:
        return binding.cls(**binding.to_attributes(each(tree), version))
    return _estimator(binding, each(tree["parameters"]), each(tree.get("fitted", {})), version)


def _estimator(binding: Binding, parameters: dict[str, Any], fitted: dict[str, Any], version: int) -> Any:
    # Format 1 also held whatever a user had set on an estimator, and gives it back.
    if binding.declared and version == FORMAT and (unknown := sorted(fitted.keys() - binding.fields.keys())):
        raise InputError(f"This version of hkm has no {', '.join(unknown)} in a {binding.record.name}. Upgrade hkm.")
    estimator = binding.cls(**parameters)
    vars(estimator).update(binding.to_attributes(fitted, version))
    return estimator
