"""`--label`: a class, a tag or a target, as typed."""

from collections.abc import Sequence
from typing import Any

from hkm.runtime.errors import InputError


def output_named(typed: str, labels: Sequence[Any]) -> int:
    """The place among `labels` of the one that is written so."""
    from hkm.data.names import listed

    texts = [str(label) for label in labels]
    if typed not in texts:
        raise InputError(f"--label must be one of {listed(texts, most=20)}; got {typed!r}.")
    return texts.index(typed)
