"""Windows as sparse matrices on the pairs p * cells + q of one axis, whose transposes pass a gradient back."""

import numpy as np
from scipy import sparse

from hkm.kernels.exact.steps import Window


def diagonal_pairs(length: int) -> np.ndarray:
    """The pairs p = q."""
    return np.arange(length) * (length + 1)


def pair_matrix(window: Window | None, pairs: np.ndarray, length: int) -> sparse.csr_array:
    """(len(pairs), length²): what each of the output `pairs` reads of an input that has `length` cells."""
    readers, read, weights = window.reads(pairs) if window else (np.arange(len(pairs)), pairs, np.ones(len(pairs)))
    return sparse.csr_array((weights, (readers, read)), shape=(len(pairs), length * length))
