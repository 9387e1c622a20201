"""Rows that repeat others, and whether they are copies or observations.

However copies are found, the result is their `originals`: for each row, the first that it copies, or else itself.
"""

import numpy as np

from hkm.runtime.sampling import generator
from hkm.runtime.tiles import rows_per_tile, spans

# So few distinct inputs are all that there are, and recur in new data: the first count always, the second if each
# is seen _OFTEN times on average.
_VERY_FEW, _FEW, _OFTEN = 20, 100, 5
_DISAGREEMENT = 0.1  # of that between unrelated rows; repeats that disagree more were measured separately


def first_equal(rows: np.ndarray) -> np.ndarray:
    """The originals of items (n, ...) of numbers, by equality. Rows are hashed a tile at a time, and never copied."""
    tiles = spans(len(rows), rows_per_tile(32 * max(rows[:1].size, 1)))
    factors = generator(0).integers(2**64, size=2 * rows[:1].size, dtype=np.uint64)
    hashes = np.zeros(len(rows), np.uint64)
    for span in tiles:
        hashes[span] = _words(rows[span]) @ factors
    _, firsts, places = np.unique(hashes, return_index=True, return_inverse=True)
    originals = firsts[places]
    for span in tiles:
        alike = span.start + np.flatnonzero(originals[span] < np.arange(span.start, span.stop))
        collided = alike[np.any(_words(rows[alike]) != _words(rows[originals[alike]]), axis=1)]
        originals[collided] = collided
    return originals


def _words(rows: np.ndarray) -> np.ndarray:
    """The bits of each row's numbers, 32 at a time."""
    numbers = np.add(rows, 0.0, dtype=np.float64, order="C")  # which turns -0.0 into 0.0
    return numbers.reshape(len(rows), int(np.prod(rows.shape[1:]))).view(np.uint32)


def copied_examples(inputs: np.ndarray, targets: np.ndarray) -> np.ndarray:
    """The originals of labelled examples, given those of their `inputs` alone.

    A copy, as from a bootstrap or oversampling, foretells its original exactly and says nothing new. But where there
    are few distinct inputs, or equal inputs often differ in their targets, repeats are observations and none is a copy.
    """
    count = len(inputs)
    own = np.arange(count)
    repeats = np.count_nonzero(inputs < own)
    distinct = count - repeats
    if not repeats or distinct < _VERY_FEW or distinct < min(_FEW, count / _OFTEN):
        return own
    answers = first_equal(targets)
    unrelated = 1 - np.sum((np.bincount(answers) / count) ** 2)
    if np.count_nonzero(answers != answers[inputs]) > _DISAGREEMENT * unrelated * repeats:
        return own
    return first_equal(np.column_stack([inputs, answers]))
