"""Hierarchical vector quantisation."""

from collections.abc import Sequence
from math import prod
from typing import Self

import numpy as np
from numpy.typing import ArrayLike
from scipy import special
from sklearn.base import BaseEstimator, TransformerMixin
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted

from hkm.density.base import check_item_shape, items
from hkm.density.blocks import cut
from hkm.density.codebook import expand, learn
from hkm.features.kmeans import nearest
from hkm.kernels.distances import squared_distances
from hkm.layers.network import check_shape
from hkm.runtime.codec import stored
from hkm.runtime.errors import InputError, check_count, check_number
from hkm.runtime.on_disk import in_parts
from hkm.runtime.sampling import RandomState, draw_rows, generator
from hkm.runtime.tiles import rows_per_tile, stack_tiles

_TRAINING_ROWS = 1 << 16  # 256 for each of a block's words, which places them well
_MOST_WORDS = 256  # a code is one byte
_MOST_PARTS = 1 << 16  # so that a spelling takes two bytes at most
_MOST_LEVELS = 8  # each halves the pieces, so these reach single positions in blocks 128 long
_TILE_ROWS = 1024  # so that a few thousand small items already keep several threads busy
_ROUNDING_SHARE = 1e-3  # of the squared error, that storing the parts in a narrower type may add


@stored
class HVQ(TransformerMixin, BaseEstimator):
    """Each item becomes `code_bytes` bytes: one word, out of `words`, for each of that many blocks.

    Words are not stored as numbers. Each is spelled in halves (quarters for images) taken from at most `parts`
    pieces that all blocks share, and with more `levels` those are spelled in turn.

    Parameters
    ----------
    code_bytes : int, default=16
        The blocks that an item is cut into, and so the bytes of its code.
    levels : int, default=2
        The depth of the hierarchy. With 1 the words are plain centres: flat vector quantisation.
    words : int, default=256
        The most words for each block, up to 256.
    parts : int, default=256
        The most shared entries at each lower level.
    input_shape : tuple of int, default=None
        The shape of an item, such as (length, channels) for signals with several channels. Without it, 2-D input
        is vectors or signals, 3-D is grey images and 4-D is images with channels last.
    random_state : int, RandomState or None, default=0
        Seeds the first words and parts.

    Attributes
    ----------
    parts_ : ndarray
        The numbers of the lowest level: (n_parts, n_cells), or (n_blocks, n_words, n_cells) for one level.
    spellings_ : list of ndarray
        For each level above it, from the top down: the entries of the level below that spell each of its own.
    codebook_bytes_ : int
        The size of all those arrays.

    Examples
    --------
    >>> a, b = [1.0, 2.0, 3.0], [9.0, 7.0, 8.0]
    >>> hvq = HVQ(code_bytes=1).fit([a + a, a + b, b + a, b + b])
    >>> hvq.parts_.size, hvq.spellings_[0].size, hvq.decode(hvq.encode([a + b])).tolist() == [a + b]
    (6, 8, True)
    """

    def __init__(
        self,
        *,
        code_bytes: int = 16,
        levels: int = 2,
        words: int = 256,
        parts: int = 256,
        input_shape: Sequence[int] | None = None,
        random_state: RandomState = 0,
    ) -> None:
        self.code_bytes = code_bytes
        self.levels = levels
        self.words = words
        self.parts = parts
        self.input_shape = input_shape
        self.random_state = random_state

    def fit(self, X: ArrayLike, y: object = None) -> Self:
        """Learn `parts_` and `spellings_`, from at most 65,536 of the items.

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
        check_count("code_bytes", self.code_bytes)
        check_count("levels", self.levels, most=_MOST_LEVELS)
        words = check_count("words", self.words, most=_MOST_WORDS)
        parts = check_count("parts", self.parts, most=_MOST_PARTS)
        X, rng = items(self, X, reset=True), generator(self.random_state)
        self.item_shape_, self.dtype_ = X.shape[1:], X.dtype.name
        if len(X) > _TRAINING_ROWS:
            X = X[draw_rows(len(X), _TRAINING_ROWS, rng)]
        self.spellings_, numbers, error = learn(X.reshape(len(X), -1), self._cells(), words, parts, rng)
        self.parts_ = _narrowest(numbers.astype(X.dtype), error)
        return self

    @property
    def codebook_bytes_(self) -> int:
        """The size of every array that decoding needs, as the model file holds them."""
        check_is_fitted(self)
        return sum(array.nbytes for array in (self.parts_, *self.spellings_))

    @in_parts
    def encode(self, X: ArrayLike) -> np.ndarray:
        """The nearest word for each block.

        Parameters
        ----------
        X : array-like of shape (n_samples, ...)
            Items shaped like those given to `fit`.

        Returns
        -------
        ndarray of shape (n_samples, code_bytes)
            The codes, as uint8.
        """
        X, blocks = self._flat(X), self._blocks()

        def work(span: slice) -> np.ndarray:
            codes = np.zeros((span.stop - span.start, self.code_bytes), np.uint8)
            for block, (places, words) in enumerate(blocks):
                codes[:, block] = nearest(X[span].take(places, axis=1), words)
            return codes

        rows = rows_per_tile(X[0].nbytes, most=_TILE_ROWS)
        return stack_tiles(work, (len(X), self.code_bytes), rows, dtype=np.uint8, label="Encoding")

    def decode(self, codes: ArrayLike) -> np.ndarray:
        """The items that `codes` stand for.

        Parameters
        ----------
        codes : array-like of shape (n_samples, code_bytes)
            Whole numbers, as `encode` gives them.

        Returns
        -------
        ndarray of shape (n_samples, ...)
            Items in the shape and the units of those given to `fit`.
        """
        blocks, codes = self._blocks(), np.asarray(codes)
        count = len(blocks[0][1])
        if codes.ndim != 2 or codes.shape[1] != self.code_bytes or codes.dtype.kind not in "iu":
            raise InputError(
                f"codes must be whole numbers of shape (n, {self.code_bytes}); got {codes.dtype} of {codes.shape}."
            )
        if codes.size and not 0 <= codes.min() <= codes.max() < count:
            raise InputError(f"This model's codes run from 0 to {count - 1}; got {codes.min()} to {codes.max()}.")
        X = np.empty((len(codes), prod(self.item_shape_)), self.dtype_)
        for chosen, (places, words) in zip(codes.T, blocks):
            X[:, places] = words[chosen]
        return X.reshape(len(codes), *self.item_shape_)

    @in_parts
    def soft_encode(self, X: ArrayLike, scale: float) -> np.ndarray:
        """Normalised Gaussian units: softmax(-|x - word|² / (2 scale²)) over each block's words.

        Parameters
        ----------
        X : array-like of shape (n_samples, ...)
            Items shaped like those given to `fit`.
        scale : float
            The units' width, in those of `X`. As it tends to 0, the result tends to the one-hot form of `encode`.

        Returns
        -------
        ndarray of shape (n_samples, n_blocks, n_words)
            Shares that sum to 1 in each block.
        """
        X, blocks, scale = self._flat(X), self._blocks(), check_number("scale", scale, above=0)

        def work(span: slice) -> np.ndarray:
            batch = X[span].astype(np.float64)
            squares = np.stack([squared_distances(batch[:, places], words) for places, words in blocks], axis=1)
            excess = squares - squares.min(axis=2, keepdims=True)
            with np.errstate(over="ignore"):  # two divisions, since scale² itself may round to zero
                return special.softmax(-excess / scale / scale / 2, axis=2)

        shape = (len(X), len(blocks), len(blocks[0][1]))
        return stack_tiles(work, shape, rows_per_tile(8 * (prod(shape[1:]) + X.shape[1])), dtype=X.dtype)

    def transform(self, X: ArrayLike) -> np.ndarray:
        """`encode`, for pipelines.

        Parameters
        ----------
        X : array-like of shape (n_samples, ...)
            Items shaped like those given to `fit`.

        Returns
        -------
        ndarray of shape (n_samples, code_bytes)
            The codes, as uint8.
        """
        return self.encode(X)

    def inverse_transform(self, X: ArrayLike) -> np.ndarray:
        """`decode`, for pipelines.

        Parameters
        ----------
        X : array-like of shape (n_samples, code_bytes)
            Codes, as `transform` gives them.

        Returns
        -------
        ndarray of shape (n_samples, ...)
            The decoded items.
        """
        return self.decode(X)

    def score(self, X: ArrayLike, y: object = None) -> float:
        """How well the codes of `X` restore it.

        Parameters
        ----------
        X : array-like of shape (n_samples, ...)
            Items shaped like those given to `fit`.
        y : None
            Ignored, and there for pipelines.

        Returns
        -------
        float
            Minus the mean squared error, so that higher is better.
        """
        decoded = self.decode(self.encode(X))
        return -float(np.mean(np.square(decoded - np.asarray(X, np.float64))))

    def get_feature_names_out(self, input_features: ArrayLike | None = None) -> np.ndarray:
        """The names of the columns of `transform`: "hvq0", "hvq1" and so on."""
        check_is_fitted(self)
        return np.array([f"hvq{block}" for block in range(self.code_bytes)], object)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.transformer_tags.preserves_dtype = []
        return tags

    def _flat(self, X: ArrayLike) -> np.ndarray:
        X = check_item_shape(items(self, X, reset=False), self.item_shape_)
        return X.reshape(len(X), -1)

    def _cells(self) -> np.ndarray:
        """The places in the flat item of each block's pieces, as `cut` gives them."""
        item = self.item_shape_
        if self.input_shape is None:
            if len(item) > 3:
                raise InputError(f"HVQ takes vectors, signals or images; got items of shape {item}.")
            shape = item if len(item) == 3 else (*item, 1)
        else:
            shape = check_shape(self.input_shape)
            if item not in (shape, (prod(shape),)) and (*item, 1) != shape:
                raise InputError(f"input_shape is {shape}, but the items have shape {item}.")
            shape = shape if len(shape) > 1 else (*shape, 1)
        return cut(shape, self.code_bytes, self.levels)

    def _blocks(self) -> list[tuple[np.ndarray, np.ndarray]]:
        """For each block, its places in the flat item and the numbers that its words put there."""
        check_is_fitted(self)
        table = expand(self.spellings_, self.parts_.astype(self.dtype_))
        cells = self._cells().reshape(len(table), -1)
        return [(places[places >= 0], words[:, places >= 0]) for places, words in zip(cells, table)]


def _narrowest(parts: np.ndarray, error: float) -> np.ndarray:
    """`parts` in the smallest float type whose rounding is nothing beside the mean squared `error`."""
    for dtype in (np.float16, np.float32):
        with np.errstate(over="ignore"):
            narrow = parts.astype(dtype)
        if np.mean(np.square(narrow - parts, dtype=np.float64)) <= _ROUNDING_SHARE * error:
            return narrow
    return parts
