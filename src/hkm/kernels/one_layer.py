"""Kernels of one layer of templates, after Anselmi et al. (2015). Each reads an input of any shape as one vector."""

import warnings
from math import exp, lgamma, pi, sqrt
from typing import Any

import numpy as np

from hkm.kernels.averaging import prepare_pooled, preserved
from hkm.kernels.base import Kernel, check_widths
from hkm.kernels.distances import squared_distances
from hkm.layers.base import Shape
from hkm.layers.groups import Group
from hkm.runtime.arrays import float_array
from hkm.runtime.codec import stored
from hkm.runtime.errors import InputError, check_choice, check_count, check_number
from hkm.runtime.jit import jit

_MERGE_COST = 200.0  # arithmetic operations that a step of a merge is worth, as it branches and uses no vectors


class _OfProducts(Kernel):
    """A function of x · y, |x|² and |y|²."""

    def _formula(self, products: np.ndarray, left: np.ndarray, right: np.ndarray) -> np.ndarray:
        raise NotImplementedError

    def block(self, A: np.ndarray, B: np.ndarray) -> np.ndarray:
        check_widths(A, B)
        with np.errstate(all="ignore"):
            return _finite(self, self._formula(A @ B.T, np.vecdot(A, A)[:, None], np.vecdot(B, B)))

    def block_diag(self, A: np.ndarray) -> np.ndarray:
        with np.errstate(all="ignore"):
            return _finite(self, self._formula(*[np.vecdot(A, A)] * 3))


def _finite(kernel: Kernel, entries: np.ndarray) -> np.ndarray:
    if not np.isfinite(entries).all():
        raise InputError(f"{type(kernel).__name__} overflows {entries.dtype} on these inputs. Scale them down.")
    return entries


@stored
class Polynomial(_OfProducts):
    """k(x, y) = (x · y / scale² + offset)^degree.

    Parameters
    ----------
    degree : int, default=2
        The power, from 1 to 1,000.
    scale : float, default=1.0
        A length, in the units of the inputs.
    offset : float, default=1.0
        At least 0. With 0 there are no terms of lower degree.

    Examples
    --------
    >>> Polynomial(degree=3)([[1.0, 2.0]], [[1.0, 0.0]])
    array([[8.]])
    """

    def __init__(self, *, degree: int = 2, scale: float = 1.0, offset: float = 1.0) -> None:
        self.degree = degree
        self.scale = scale
        self.offset = offset

    def prepare(self, X: Any) -> np.ndarray:
        check_count("degree", self.degree, most=1000)
        check_number("offset", self.offset, least=0)
        return super().prepare(X) / check_number("scale", self.scale, above=0)

    def _formula(self, products: np.ndarray, left: np.ndarray, right: np.ndarray) -> np.ndarray:
        return (products + float(self.offset)) ** int(self.degree)


@stored
class ArcCosine(_OfProducts):
    """k(x, y) = E relu(t · x + b) relu(t · y + b), for t ~ N(0, w_std² I) and b ~ N(0, b_std²).

    That is half the arc-cosine kernel of order 1 of (w_std x, b_std) and (w_std y, b_std).

    Parameters
    ----------
    w_std : float, default=1.0
        The deviation of each entry of a template t. It is not divided by the root of their number.
    b_std : float, default=0.0
        The deviation of the bias b.

    Examples
    --------
    >>> ArcCosine()([[1.0, 0.0]], [[1.0, 0.0], [0.0, 1.0], [-1.0, 0.0]]).round(4)
    array([[0.5   , 0.1592, 0.    ]])
    """

    def __init__(self, *, w_std: float = 1.0, b_std: float = 0.0) -> None:
        self.w_std = w_std
        self.b_std = b_std

    def prepare(self, X: Any) -> np.ndarray:
        rows = super().prepare(X) * check_number("w_std", self.w_std, least=0)
        return np.pad(rows, ((0, 0), (0, 1)), constant_values=check_number("b_std", self.b_std, least=0))

    def block(self, A: np.ndarray, B: np.ndarray) -> np.ndarray:
        check_widths(A[:, 1:], B[:, 1:])
        return super().block(A, B)

    def _formula(self, products: np.ndarray, left: np.ndarray, right: np.ndarray) -> np.ndarray:
        size = np.sqrt(left) * np.sqrt(right)
        cosine = np.clip(products / np.maximum(size, np.finfo(size.dtype).tiny), -1, 1)
        return size / (2 * pi) * (np.sqrt((1 - cosine) * (1 + cosine)) + np.arccos(-cosine) * cosine)


@stored
class StepKernel(Kernel):
    """k(x, y) = p - E max(t · x, t · y): the kernel of units that step up at a threshold anywhere in [-p, p].

    For random templates t this is p minus a multiple of |x - y|. For given ones, `GroupAverage` merges sorted
    projections, at a cost that grows with the group's order and not with its square.

    Parameters
    ----------
    p : float, default=1.0
        The reach of the thresholds. Inputs too long for it get a warning.
    templates : "sphere", "gaussian" or array-like of shape (count, ...), default="sphere"
        t is uniform at the norm `w_std`, or N(0, w_std² I), or each row of the array, unscaled.
    w_std : float, default=1.0
        The size of random templates.

    Examples
    --------
    >>> StepKernel(templates=[[1.0, 0.0], [0.0, 1.0]])([[0.5, 0.0]], [[0.0, 0.25]])
    array([[0.625]])
    """

    def __init__(self, *, p: float = 1.0, templates: Any = "sphere", w_std: float = 1.0) -> None:
        self.p = p
        self.templates = templates
        self.w_std = w_std

    def prepare(self, X: Any) -> np.ndarray:
        rows = super().prepare(X)
        if not isinstance(self.templates, str):
            return self.projections(rows, None)
        size, w_std = rows.shape[1], check_number("w_std", self.w_std, least=0)
        if check_choice("templates", self.templates, ("sphere", "gaussian")) == "sphere":
            norm, mean_projection = w_std, w_std * exp(lgamma(size / 2) - lgamma((size + 1) / 2)) / sqrt(pi)
        else:
            norm, mean_projection = w_std * sqrt(size), w_std * sqrt(2 / pi)
        self._check_reach(norm * sqrt(np.einsum("ij,ij->i", rows, rows, dtype=np.float64).max()) / 2)
        return rows * (mean_projection / 2)

    def projections(self, items: np.ndarray, group: Group | None) -> np.ndarray:
        """(items, templates, order): each item's products with the orbit of each given template, sorted."""
        templates, rows = float_array("templates", self.templates, dtype=items.dtype), items.reshape(len(items), -1)
        if templates[0].size != rows.shape[1]:
            raise InputError(f"Each template holds {templates[0].size} numbers, but each input {rows.shape[1]}.")
        templates = templates.reshape(-1, *items.shape[1:])
        copies = (group.act(templates, g) for g in range(group.order(items.shape[1:]))) if group else [templates]
        with np.errstate(all="ignore"):
            products = _finite(self, np.stack([rows @ copy.reshape(len(copy), -1).T for copy in copies], axis=2))
        products.sort(axis=2)
        self._check_reach(float(products.max()))
        return products

    def _check_reach(self, needed: float) -> None:
        if needed > check_number("p", self.p, above=0) * (1 + 1e-6):
            warnings.warn(
                f"StepKernel(p={self.p:g}) may not be positive semidefinite on inputs this long. Raise p to at least "
                f"{needed:.3g}, or scale them down.",
                stacklevel=2,
            )

    def block(self, A: np.ndarray, B: np.ndarray) -> np.ndarray:
        if A.ndim == 2:
            check_widths(A, B)
            return _finite(self, float(self.p) - np.sqrt(squared_distances(A, B)))
        dtype = np.result_type(A, B)
        return (self.p - _mean_maxima(np.require(A, dtype, ["C", "W"]), np.require(B, dtype, ["C", "W"]))).astype(dtype)

    def block_diag(self, A: np.ndarray) -> np.ndarray:
        if A.ndim == 2:
            return np.full(len(A), self.p, A.dtype)
        ranks = (2 * np.arange(A.shape[2]) + 1) / A.shape[2] ** 2
        return (self.p - (A @ ranks).mean(axis=1)).astype(A.dtype)

    def cost(self, A: np.ndarray) -> float:
        return super().cost(A) if A.ndim == 2 else _MERGE_COST * A[0].size


@jit()
def _mean_maxima(A: np.ndarray, B: np.ndarray) -> np.ndarray:
    """The mean of max(u, v) over templates and over u and v in two sorted lists. A tie counts once, for u."""
    means, order = np.empty((len(A), len(B))), A.shape[2]
    for a in range(len(A)):
        for b in range(len(B)):
            total = 0.0
            for template in range(A.shape[1]):
                i = j = 0
                while i < order or j < order:
                    u = A[a, template, i] if i < order else np.inf
                    v = B[b, template, j] if j < order else np.inf
                    first = j == order or u < v
                    total += u * j if first else v * i
                    i, j = i + first, j + (not first)
            means[a, b] = total / (A.shape[1] * order * order)
    return means


@preserved.register
def _(kernel: _OfProducts, group: Group, shape: Shape) -> bool:
    return True


@preserved.register
def _(kernel: StepKernel, group: Group, shape: Shape) -> bool:
    return isinstance(kernel.templates, str)


@prepare_pooled.register
def _(kernel: StepKernel, items: np.ndarray, group: Group) -> Any:
    return None if isinstance(kernel.templates, str) else kernel.projections(items, group)
