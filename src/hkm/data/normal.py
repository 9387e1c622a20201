"""Which labels mean that an example is good."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from hkm.data.names import listed, name_key
from hkm.runtime.errors import InputError, suggest

NORMAL_WORDS = ("good", "normal", "ok", "pass", "healthy")
EVERY = "all"


def are_normal(labels: Any, named: Sequence[str], known: Sequence[str], option: str) -> np.ndarray:
    """Whether each label is one of those `named` with `option`; or, if none is, a `known` one or a usual word."""
    classes, codes = np.unique(np.asarray(labels).astype(str), return_inverse=True)
    keys = [name_key(label) for label in classes]
    if list(named) == [EVERY] and EVERY not in keys:
        return np.ones(len(codes), bool)
    for name in named:
        if name_key(name) not in keys:
            hint = suggest(name, classes) or f" The labels are {listed(classes.tolist())}."
            raise InputError(f"{option} {name} is not among the labels.{hint}")
    normal = np.isin(keys, [name_key(name) for name in named or (*known, *NORMAL_WORDS)])
    if not normal.any() and not known:
        raise InputError(
            f"Which of {listed(classes.tolist())} are good? Name each with {option}, or say {option} {EVERY}."
        )
    return normal[codes]
