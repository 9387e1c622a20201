"""Outlines of what matters in some examples: `fit(..., masks=)`."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from PIL import Image

from hkm.data.pictures import Picture
from hkm.runtime.errors import InputError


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
        outlined = np.array([mask is not None and mask.any() for mask in map(masks.get, range(len(sides)))])
        if not outlined.any():
            raise InputError("The masks outline nothing: each is None or 0 all over. Leave them out.")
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
        if mask.dtype.kind == "f" and np.isnan(mask).any():
            raise InputError(f"Mask {row} holds NaN. Write 0 outside the outline, and None for an input that has none.")
        mask = np.asarray(mask.reshape(*sides, -1).any(axis=-1))
        return mask if self.extents is None else mask[tuple(slice(*ends) for ends in self.extents[row])]
