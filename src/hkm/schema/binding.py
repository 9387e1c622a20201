"""Ties classes to their records, and pickles their instances by those.

A pickle of one of hkm's objects names `rebuild`, a record and a format, and no class. Its state is a dict of the stored
fields, and of whatever else was set on the object. A `cached_property` is never stored or pickled.
"""

import dataclasses
import inspect
from collections.abc import Callable
from copy import deepcopy
from functools import cached_property, partial
from importlib import import_module
from pickle import UnpicklingError
from typing import Any, SupportsIndex, TypeVar, overload

from hkm.schema.areas import AREA_OF, AREAS, RECORDS, SETTINGS
from hkm.schema.migrations import migrate
from hkm.schema.records import FORMAT, Field, Record

Class = TypeVar("Class", bound=type)

FORMAT_KEY = "_hkm_format"  # in a pickle's state. Format 1 has none
BINDINGS: dict[str, "Binding"] = {}


class Binding:
    """A class and its record. One that is not `declared` has the class's own names, and migrates as its base."""

    def __init__(self, cls: type, record: Record, *, declared: bool) -> None:
        self.cls, self.record, self.declared = cls, record, declared
        self.base: Binding | None = None if declared else getattr(cls, "_binding", None)
        self.has_parameters = hasattr(cls, "get_params") and not dataclasses.is_dataclass(cls)
        self.fields = record.fields | (SETTINGS if self.has_parameters else {})
        self.attributes = {name: field.attribute or name for name, field in self.fields.items()}
        self.stored_names = {attribute: name for name, attribute in self.attributes.items()}

    @property
    def in_model_files(self) -> bool:
        area = AREA_OF.get(self.record.name)
        return area is None or area.in_model_files

    def to_attributes(self, fields: dict[str, Any], version: int) -> dict[str, Any]:
        """An instance's attributes, from stored fields of format `version`. Undeclared ones keep their names."""
        if self.base is not None and self.base.declared:
            return self.base.to_attributes(fields, version)
        fields = migrate(self.record.name, fields, version)
        unfitted = self.has_parameters and not any(name.endswith("_") for name in fields)
        for name, field in self.fields.items():
            if name not in fields and field.has_default and not unfitted:
                fields[name] = deepcopy(field.default)
        return {self.attributes.get(name, name): content for name, content in fields.items()}

    @cached_property
    def argument_defaults(self) -> dict[str, Callable[[], Any]]:
        """What the constructor would give to arguments that an older pickle lacks, since unpickling bypasses it."""
        if dataclasses.is_dataclass(self.cls):
            return {
                field.name: partial(deepcopy, field.default) if factory is dataclasses.MISSING else factory
                for field in dataclasses.fields(self.cls)
                if (factory := field.default_factory) is not dataclasses.MISSING
                or field.default is not dataclasses.MISSING
            }
        arguments = inspect.signature(self.cls).parameters.values() if self.has_parameters else ()
        return {each.name: partial(deepcopy, each.default) for each in arguments if each.default is not each.empty}


@overload
def stored(record: Class) -> Class: ...


@overload
def stored(record: str | Record) -> Callable[[Class], Class]: ...


def stored(record: Any) -> Any:
    """Let model files hold instances of a dataclass or of a scikit-learn parameter object, and pickle them alike.

    `@stored("Name")` binds one of hkm's classes to that record in `hkm.schema.areas`, and a bare `@stored` to the
    record of its own name. Another package gives its record itself: `@stored(Record(...))`. A layer or a kernel needs
    no record, since its name and its arguments are public.
    """
    if isinstance(record, type):
        return _bind(RECORDS.get(record.__name__), record)
    return partial(_bind, RECORDS[record] if isinstance(record, str) else record)


def binding_of(cls: type) -> Binding | None:
    """The binding of this very class, not of a base."""
    return vars(cls).get("_binding")


def find_binding(name: str) -> Binding | None:
    """The binding of a stored name. No more of hkm is imported than it takes to find it."""
    for area in [AREA_OF[name]] if name in AREA_OF else AREAS:
        for module in area.modules:
            if name not in BINDINGS:
                import_module(module)
    return BINDINGS.get(name)


def is_cache(cls: type, attribute: str) -> bool:
    return isinstance(getattr(cls, attribute, None), cached_property)


def attributes_of(thing: Any) -> dict[str, Any]:
    """All that is set on `thing`, but for its caches."""
    if not hasattr(thing, "__dict__"):
        return {field.name: getattr(thing, field.name) for field in dataclasses.fields(thing)}
    return {name: content for name, content in vars(thing).items() if not is_cache(type(thing), name)}


def drop_caches(thing: Any) -> None:
    """Forget every `cached_property`, as an estimator must when it is fitted again."""
    for name in [name for name in vars(thing) if is_cache(type(thing), name)]:
        del vars(thing)[name]


def rebuild(name: str, version: int) -> Any:
    """An empty instance for a record, which pickle then fills. Pickles name this function, so it never moves."""
    _check_version(version)
    if (binding := find_binding(name)) is None:
        raise UnpicklingError(f"This version of hkm has no {name!r}. Upgrade hkm.")
    return object.__new__(binding.cls)


def get_state(thing: Any) -> dict[str, Any]:
    """The `__getstate__` of stored classes."""
    names = thing._binding.stored_names
    return {names.get(name, name): content for name, content in attributes_of(thing).items()} | {FORMAT_KEY: FORMAT}


def set_state(thing: Any, state: dict[str, Any] | list[Any]) -> None:
    """The `__setstate__` of stored classes."""
    binding: Binding = getattr(thing, "_binding", None) or Binding(type(thing), Record("", ""), declared=False)
    # In format 1, a dataclass with slots gave its fields in order.
    fields = dict(zip(binding.fields, state)) if isinstance(state, list) else dict(state)
    _check_version(version := fields.pop(FORMAT_KEY, 1))
    attributes = binding.to_attributes(fields, version)
    for name, default in binding.argument_defaults.items():
        if name not in attributes and not isinstance(getattr(type(thing), name, None), property):
            attributes[name] = default()
    if hasattr(thing, "__dict__"):
        vars(thing).update({name: content for name, content in attributes.items() if not is_cache(type(thing), name)})
    else:
        for name, content in attributes.items():
            object.__setattr__(thing, name, content)


def _reduce(thing: Any, protocol: SupportsIndex) -> Any:
    """A class from another package is pickled by its path, since nothing else would import it."""
    binding = binding_of(type(thing))
    if binding is None or not _is_ours(binding.cls):
        return object.__reduce_ex__(thing, protocol)
    return rebuild, (binding.record.name, FORMAT), thing.__getstate__()


def _check_version(version: int) -> None:
    if version > FORMAT:
        raise UnpicklingError(f"This pickle has format {version}; this hkm reads formats up to {FORMAT}. Upgrade hkm.")


def _is_ours(cls: type) -> bool:
    return cls.__module__.startswith("hkm.")


def _bind(record: Record | None, cls: Class) -> Class:
    binding = Binding(cls, record or _own_record(cls), declared=record is not None)
    name = binding.record.name
    earlier = BINDINGS.get(name, binding)
    if earlier.cls.__module__ != cls.__module__ or (name in RECORDS and not _is_ours(cls)):
        raise TypeError(f"two stored classes are named {name}")
    if dataclasses.is_dataclass(cls):
        _check_fields(binding)
    BINDINGS[name] = binding
    cls._binding = binding  # type: ignore[attr-defined]
    for method, function in (("__getstate__", get_state), ("__setstate__", set_state), ("__reduce_ex__", _reduce)):
        source = getattr(getattr(cls, method, None), "__module__", None)
        if source in (None, "dataclasses", "sklearn.base"):  # a class's own way is left alone
            setattr(cls, method, function)
    return cls


def _own_record(cls: type) -> Record:
    names = [field.name for field in dataclasses.fields(cls)] if dataclasses.is_dataclass(cls) else []
    return Record(cls.__name__, "", **dict.fromkeys(names, Field("")))


def _check_fields(binding: Binding) -> None:
    present = {field.name for field in dataclasses.fields(binding.cls)}
    declared = set(binding.stored_names)
    if present != declared:
        raise TypeError(
            f"{binding.cls.__name__} and its record {binding.record.name!r} disagree. Only the class has "
            f"{sorted(present - declared)}, and only the record has {sorted(declared - present)}. hkm's own records "
            "are in hkm/schema/areas/, and docs/format.md says how to add or rename a field."
        )
