"""Outlines of what matters in some examples: `fit(..., masks=)`."""

import warnings
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from PIL import Image

from hkm.data.pictures import Picture
from hkm.runtime.errors import InputError

_NEARLY_ALL = 0.9  # of an input; a thing that large needs no outline


@dataclass(frozen=True)
class Masks:
    """A mask or None for each input, read again whenever it is needed. Whatever is not 0 is inside.

    `sides` holds each input's own height and width, or its length. `outlined` marks those with anything inside.
    `extents`, if given, are the parts of the inputs to which the masks are cut.
    """

    given: Any
    sides: Sequence[Sequence[int]]
    outlined: np.ndarray
    extents: Sequence[Sequence[tuple[int, int]]] | None = None

    @classmethod
    def checked(cls, given: Any, sides: Sequence[Sequence[int]]) -> "Masks":
        """Every mask is read once, so that a mistake in one costs no fit."""
        if isinstance(given, str | bytes | dict) or not hasattr(given, "__len__") or not hasattr(given, "__getitem__"):
            raise InputError(f"masks must be a list with an array or None for each input; got {given!r:.80}.")
        if len(given) != len(sides):
            raise InputError(f"There are {len(given):,} masks for {len(sides):,} inputs. Write None for a missing one.")
        masks = cls(getattr(given, "iloc", given), sides, np.zeros(0, bool))
        shares = np.array([0 if mask is None else mask.mean() for mask in map(masks.get, range(len(sides)))])
        if not (outlined := shares > 0).any():
            raise InputError("The masks outline nothing: each is None or 0 all over. Leave them out.")
        if (usual := np.median(shares[outlined])) > _NEARLY_ALL:
            warnings.warn(
                f"The usual mask covers {usual:.1%} of its input. If the masks are inverted, write 0 (black) outside.",
                stacklevel=2,
            )
        return replace(masks, outlined=outlined)

    def get(self, row: int) -> np.ndarray | None:
        """Truth values, of the input's own size."""
        if (given := self.given[row]) is None:
            return None
        mask = Picture(given).shown() if isinstance(given, Image.Image) else np.asarray(given)
        sides = tuple(map(int, self.sides[row]))
        if mask.dtype.kind not in "biuf" or mask.shape[: len(sides)] != sides or mask.ndim > len(sides) + 1:
            raise InputError(
                f"Mask {row} must be an array of numbers or truth values of its input's size, {sides}; got "
                f"{mask.dtype} of shape {mask.shape}."
            )
        mask = inside(mask.reshape(*sides, -1), f"Mask {row}")
        return mask if self.extents is None else mask[tuple(slice(*ends) for ends in self.extents[row])]


def inside(values: np.ndarray, name: str) -> np.ndarray:
    """Where any band of `values` (..., bands) is not 0. A last band that is opaque all over is only an alpha."""
    if values.dtype.kind == "f" and np.isnan(values).any():
        raise InputError(f"{name} holds NaN. Write 0 outside the outline.")
    if values.shape[-1] in (2, 4) and values[..., -1].min() == values.max() > 0:
        values = values[..., :-1]
    found = (values != 0).max(axis=-1)
    if found.all() and (values != values.reshape(-1, values.shape[-1])[0]).any():
        raise InputError(f"{name} has nothing black or 0, so its outside is unknown. Write 0 outside the outline.")
    return found
