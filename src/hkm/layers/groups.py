"""Finite groups that act orthogonally on images, signals and vectors."""

import re
from dataclasses import KW_ONLY
from math import prod
from typing import Any

import numpy as np
from scipy import ndimage

from hkm.layers.base import Shape
from hkm.runtime.errors import InputError
from hkm.runtime.values import Value, frozen_array, value

MAX_TURNS = 360
MAX_GIVEN = 1024

_GEOMETRIC = r"flips?|reverse|[cd][1-9]\d{0,5}"
_NAMES = "'flip', 'flips', 'c4', 'd4', any 'cN' or 'dN', 'shifts', 'reverse' and 'negate'"


@value
class Group(Value):
    """A finite group of transforms of images, signals or vectors. Give exactly one of the three arguments.

    Given elements act on the flattened input or, if that is their size, on its positions. They must be closed under
    composition.

    Parameters
    ----------
    name : str, optional
        "flip" (left-right), "flips" (both axes), "cN" (N turns), "dN" (turns and mirrors), "shifts" (cyclic), "reverse"
        or "negate". "shifts" and "negate" join another with "+", as in "reverse+negate". Turns other than quarter turns
        are interpolated, and so approximate.
    permutations : array of shape (elements, d), optional
        All the elements. A row p sends x to x[p].
    matrices : array of shape (elements, d, d), optional
        All the elements, each orthogonal. A matrix M sends x to M @ x.

    Examples
    --------
    >>> from hkm.layers import Group
    >>> Group("d4").order((8, 8, 3))
    8
    >>> Group(permutations=[[0, 1, 2], [1, 0, 2]]).order((3,))
    2
    """

    name: str | None = None
    _: KW_ONLY
    permutations: np.ndarray | None = None
    matrices: np.ndarray | None = None

    def __post_init__(self) -> None:
        if sum(part is not None for part in (self.name, self.permutations, self.matrices)) != 1:
            raise InputError("A Group takes one of a name, permutations= and matrices=.")
        if self.name is not None:
            _check_name(self.name)
        elif self.permutations is not None:
            self._set(permutations=_checked_permutations(self.permutations))
        else:
            self._set(matrices=_checked_matrices(self.matrices))

    def __repr__(self) -> str:
        return f"Group({self.name!r})" if self.name else super().__repr__()

    @property
    def factors(self) -> tuple[str, ...]:
        """The names that this group joins; none for a given group."""
        return tuple(self.name.split("+")) if self.name else ()

    @property
    def exact(self) -> bool:
        """False if some element interpolates."""
        return all(4 % _turns(factor) == 0 for factor in self.factors)

    @property
    def rigid(self) -> bool:
        """Whether every element only turns or mirrors the grid of positions, exactly."""
        return self.exact and len(self.factors) == 1 and self.name not in ("shifts", "negate")

    def order(self, shape: Shape) -> int:
        """The number of elements, having checked that the group can act on items of this shape.

        Parameters
        ----------
        shape : tuple of int
            The shape of one item, with its channels last.

        Returns
        -------
        int
            The group's order, which for "shifts" depends on the shape.

        Examples
        --------
        >>> from hkm.layers import Group
        >>> Group("shifts+negate").order((10, 2))
        20
        """
        given = self.permutations if self.matrices is None else self.matrices
        if given is None:
            return prod(_factor_order(factor, shape) for factor in self.factors)
        if given.shape[1] not in (prod(shape), prod(shape[:-1])):
            raise InputError(f"The group acts on {given.shape[1]} numbers, but the input has shape {shape}.")
        return len(given)

    def act(self, batch: np.ndarray, element: int) -> np.ndarray:
        """Transform every item by one element.

        Parameters
        ----------
        batch : ndarray of shape (n, *shape)
            Items with their channels last.
        element : int
            The element's number, from 0. In a named group 0 is the identity.

        Returns
        -------
        ndarray of shape (n, *shape)
            The transformed items. It may be a view of `batch`.

        Examples
        --------
        >>> import numpy as np
        >>> from hkm.layers import Group
        >>> Group("shifts").act(np.array([[1, 2, 3]]), 1)
        array([[3, 1, 2]])
        """
        if self.permutations is not None:
            cells = batch.reshape(len(batch), self.permutations.shape[1], -1)
            return cells[:, self.permutations[element]].reshape(batch.shape)
        if self.matrices is not None:
            cells = batch.reshape(len(batch), self.matrices.shape[1], -1)
            return (self.matrices[element].astype(batch.dtype) @ cells).reshape(batch.shape)
        for factor in self.factors:
            element, own = divmod(element, _factor_order(factor, batch.shape[1:]))
            batch = _act(factor, batch, own)
        return batch

    def orbit(self, batch: np.ndarray) -> np.ndarray:
        """Every transform of every item.

        Parameters
        ----------
        batch : ndarray of shape (n, *shape)
            Items with their channels last.

        Returns
        -------
        ndarray of shape (n, order, *shape)
            The transforms, numbered as for `act`.

        Examples
        --------
        >>> import numpy as np
        >>> from hkm.layers import Group
        >>> Group("reverse").orbit(np.array([[1, 2, 3]])).tolist()
        [[[1, 2, 3], [3, 2, 1]]]
        """
        return np.stack([self.act(batch, element) for element in range(self.order(batch.shape[1:]))], axis=1)


def as_group(given: Any) -> Group:
    """Return a name or a Group as a Group."""
    if not isinstance(given, str | Group):
        raise InputError(f"group must be a name such as 'd4' or a Group; got {given!r:.80}.")
    return given if isinstance(given, Group) else Group(given)


def plain_group(given: Any) -> str | Group:
    """Return a checked group in the form that layers hold: its name if it has one."""
    group = as_group(given)
    return group.name or group


def _check_name(name: Any) -> None:
    factors = name.split("+") if isinstance(name, str) else [""]
    others = [factor for factor in factors if factor not in ("shifts", "negate")]
    if len(set(factors)) < len(factors) or len(others) > 1 or (others and not re.fullmatch(_GEOMETRIC, others[0])):
        raise InputError(f"There is no group {name!r:.80}. The groups are {_NAMES}.")
    if others and _turns(others[0]) > MAX_TURNS:
        raise InputError(f"The group {name!r} has too many turns; the limit is {MAX_TURNS}.")


def _turns(factor: str) -> int:
    return int(factor[1:]) if factor[1:].isdecimal() else 1


def _factor_order(factor: str, shape: Shape) -> int:
    if factor == "negate":
        return 2
    if factor == "shifts":
        return prod(shape[:-1] or shape)
    if factor == "reverse":
        if len(shape) > 2:
            raise InputError("The group 'reverse' is for signals and vectors. For images use 'flip' or 'flips'.")
        return 2
    if len(shape) != 3:
        raise InputError(f"The group {factor!r} is for images (height, width, channels); the input has shape {shape}.")
    if _turns(factor) > 2 and shape[0] != shape[1]:
        raise InputError(f"The group {factor!r} needs a square, not {shape[0]}x{shape[1]}. 'flips' does not.")
    return {"flip": 2, "flips": 4}.get(factor) or _turns(factor) * (2 if factor[0] == "d" else 1)


def _act(factor: str, batch: np.ndarray, element: int) -> np.ndarray:
    if element == 0:
        return batch
    if factor == "negate":
        return -batch
    if factor == "reverse":
        return batch[:, ::-1]
    if factor == "shifts":
        extent = batch.shape[1:-1] or batch.shape[1:]
        return np.roll(batch, np.unravel_index(element, extent), tuple(range(1, 1 + len(extent))))
    turns = 2 if factor == "flips" else _turns(factor)
    mirrored, turn = divmod(element, turns)
    quarters, rest = divmod(4 * turn, turns)
    batch = np.rot90(batch[:, :, ::-1] if mirrored else batch, quarters, axes=(1, 2))
    return ndimage.rotate(batch, 90 * rest / turns, (1, 2), reshape=False, order=1, mode="mirror") if rest else batch


def _checked_permutations(given: Any) -> np.ndarray:
    rows = frozen_array("permutations", given)
    if rows.ndim != 2 or not (np.sort(rows, axis=1) == np.arange(rows.shape[1])).all():
        raise InputError("permutations must be rows that each hold the numbers 0 to d - 1 once.")
    permutations = frozen_array("permutations", rows, dtype=np.int64)
    x, y = np.random.default_rng(0).normal(size=(2, rows.shape[1]))
    _check_closed("permutations", x[permutations], y[np.argsort(permutations, axis=1)], y, tolerance=1e-12)
    return permutations


def _checked_matrices(given: Any) -> np.ndarray:
    matrices = frozen_array("matrices", given, dtype=np.float64)
    square = matrices.ndim == 3 and matrices.shape[1] == matrices.shape[2]
    if not square or not np.allclose(matrices @ matrices.transpose(0, 2, 1), np.eye(matrices.shape[1]), atol=1e-5):
        raise InputError("matrices must be orthogonal, in an array of shape (elements, d, d).")
    x, y = np.random.default_rng(0).normal(size=(2, matrices.shape[1]))
    _check_closed("matrices", matrices @ x, y @ matrices, y, tolerance=1e-5)
    return matrices


def _check_closed(name: str, moved: np.ndarray, read: np.ndarray, y: np.ndarray, *, tolerance: float) -> None:
    """For random x and y, with rows g x in `moved` and y g in `read`, y g h x stands for the product g h.

    In a group every row of that multiplication table lists the elements once, and so does the list of y g x.
    """
    if len(moved) > MAX_GIVEN:
        raise InputError(f"A group of {name} can have at most {MAX_GIVEN} elements; got {len(moved)}.")
    elements = np.sort(moved @ y)
    if len(np.unique(moved.round(6) + 0.0, axis=0)) < len(moved):
        raise InputError(f"The {name} list an element twice.")
    if not np.allclose(np.sort(read @ moved.T, axis=1), elements, rtol=0, atol=10 * tolerance * moved.shape[1]):
        raise InputError(
            f"The {name} are not closed: composing two of them gives one that is not listed. List every element "
            "of the group, the identity included."
        )
