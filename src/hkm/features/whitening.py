"""Whitening that commutes with a group: moments are averaged over it, and the symmetric root is taken."""

from collections.abc import Sequence
from typing import Self

import numpy as np
from numpy.typing import ArrayLike
from scipy import linalg
from sklearn.base import BaseEstimator, OneToOneFeatureMixin, TransformerMixin
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted

from hkm.features.inputs import check_items
from hkm.layers import Group
from hkm.layers.base import Shape
from hkm.layers.groups import as_group
from hkm.layers.network import check_shape
from hkm.runtime.blas import blas_threads
from hkm.runtime.codec import stored
from hkm.runtime.errors import InputError, check_number
from hkm.runtime.on_disk import in_parts
from hkm.runtime.resources import check_room
from hkm.runtime.tiles import rows_per_tile, spans, stack_tiles

_SUMMED_ROWS = 2048  # centred in float64 at a time, so that no copy of all rows is made
_TILE_ROWS = 256  # each meets the whole matrix, so few rows already make a large product
_BYTES_PER_ENTRY = 40  # of the covariance: five float64 copies while it is averaged and decomposed


def moments(rows: np.ndarray, shape: Shape, group: Group | None) -> tuple[np.ndarray, np.ndarray]:
    """The mean and covariance of `rows`, which are flattened items of `shape`, and of all their transforms."""

    def moved(vectors: np.ndarray, element: int) -> np.ndarray:
        return group.act(vectors.reshape(-1, *shape), element).reshape(vectors.shape) if group else vectors

    order = group.order(shape) if group else 1
    plain_mean = rows.mean(axis=0, dtype=np.float64)
    mean = np.mean([moved(plain_mean, element) for element in range(order)], axis=0)
    plain, covariance = np.zeros((2, len(mean), len(mean)))
    for span in spans(len(rows), _SUMMED_ROWS):
        centred = rows[span] - mean
        plain += centred.T @ centred
    for element in range(order):
        covariance += moved(moved(plain, element).T, element)
    return mean, covariance / (order * len(rows))


def inverse_root(covariance: np.ndarray, shrink: float) -> np.ndarray:
    """(C + shrink * mean eigenvalue)^(-1/2), the symmetric root."""
    spectrum, vectors = linalg.eigh(covariance, driver="evd")
    spectrum = np.maximum(spectrum, 0)
    return (vectors / np.sqrt(spectrum + (shrink * spectrum.mean() or 1.0))) @ vectors.T


@stored
class ZCA(OneToOneFeatureMixin, TransformerMixin, BaseEstimator):
    """Whiten whole inputs, keeping their shape, so that transforming by `group` before or after is the same.

    A flattened input x becomes (x - mean) @ (C + shrink * mean eigenvalue)^(-1/2), for the covariance C.

    Parameters
    ----------
    group : str or Group, default=None
        The mean and the covariance are averaged over its transforms.
    shrink : float, default=0.1
        The share of the mean eigenvalue that is added to all, so that faint directions are not blown up.
    input_shape : tuple of int, default=None
        The shape of one item, for flattened rows and for 3-D data that are signals rather than grey images.

    Attributes
    ----------
    mean_ : ndarray of shape (size,)
        The mean of the flattened items, each of `size` numbers.
    matrix_ : ndarray of shape (size, size)
        The symmetric whitening matrix.

    Examples
    --------
    >>> X = np.random.default_rng(0).normal(size=(500, 2)) @ [[2, 1], [0, 1]]
    >>> white = ZCA(shrink=1e-9).fit_transform(X)
    >>> np.allclose(white.T @ white / 500, np.eye(2))
    True
    """

    def __init__(
        self, *, group: str | Group | None = None, shrink: float = 0.1, input_shape: Sequence[int] | None = None
    ) -> None:
        self.group = group
        self.shrink = shrink
        self.input_shape = input_shape

    def fit(self, X: ArrayLike, y: object = None) -> Self:
        """Find the mean and the whitening matrix.

        Parameters
        ----------
        X : array-like of shape (n_samples, ...)
            Rows, signals or images of finite numbers.
        y : None
            Ignored, and there for pipelines.

        Returns
        -------
        self
            The fitted estimator.
        """
        shrink = check_number("shrink", self.shrink, above=0)
        group = None if self.group is None else as_group(self.group)
        X = check_items(self, X, reset=True)
        size = X[0].size
        signals = group is not None and "reverse" in group.factors
        shape = (*X.shape[1:], 1) if X.ndim == 3 and not signals else X.shape[1:]
        shape = shape if self.input_shape is None else check_shape(self.input_shape)
        if np.prod(shape) != size:
            raise InputError(f"input_shape is {shape}, but the items have shape {X.shape[1:]}.")
        check_room(
            f"Whitening inputs of {size:,} numbers",
            _BYTES_PER_ENTRY * size**2,
            "shrink them or whiten patches with PatchNorm",
        )
        with blas_threads():
            self.mean_, covariance = moments(X.reshape(len(X), size), shape, group)
            self.matrix_ = inverse_root(covariance, shrink)
        self.item_shape_ = X.shape[1:]
        return self

    @in_parts
    def transform(self, X: ArrayLike) -> np.ndarray:
        """Whiten each item.

        Parameters
        ----------
        X : array-like of shape (n_samples, ...)
            Items shaped like those given to `fit`.

        Returns
        -------
        ndarray
            In the shape of `X`; float32 if that is, and otherwise float64.
        """
        check_is_fitted(self)
        X = check_items(self, X, reset=False)
        if X.shape[1:] != self.item_shape_:
            raise InputError(f"This ZCA was fitted on items of shape {self.item_shape_}; got {X.shape[1:]}.")
        flat = X.reshape(len(X), -1)
        rows = rows_per_tile(8 * flat.shape[1], most=_TILE_ROWS)
        white = stack_tiles(lambda span: (flat[span] - self.mean_) @ self.matrix_, flat.shape, rows, dtype=X.dtype)
        return white.reshape(X.shape)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.three_d_array = True
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        return tags
