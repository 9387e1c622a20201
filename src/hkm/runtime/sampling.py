"""Seeds, and rows drawn at random.

An estimator turns its `random_state` into one whole number with `seed_of`, and hands that down. Each step then
starts a stream of its own from it, so a step that is added or skipped changes no other step's draws.
"""

from typing import TypeAlias

import numpy as np

from hkm.runtime.errors import InputError, check_count

Seed: TypeAlias = int | np.random.Generator
RandomState: TypeAlias = int | np.random.RandomState | np.random.Generator | None

_SEED_LIMIT = 2**31 - 1  # a drawn seed fits an int32 on every platform


def seed_of(random_state: RandomState) -> int:
    """A whole number for a `random_state`. As in scikit-learn, None draws it from NumPy's global generator."""
    if random_state is None:
        return int(np.random.randint(_SEED_LIMIT))
    if isinstance(random_state, np.random.RandomState):
        return int(random_state.randint(_SEED_LIMIT))
    if isinstance(random_state, np.random.Generator):
        return int(random_state.integers(_SEED_LIMIT))
    return check_count("random_state", random_state, least=0, most=2**32 - 1)


def generator(random_state: RandomState) -> np.random.Generator:
    """A stream of random numbers for a `random_state`. A Generator is returned as it is, so its stream goes on."""
    if random_state is None or isinstance(random_state, np.random.RandomState):
        random_state = seed_of(random_state)
    try:
        return np.random.default_rng(random_state)
    except (TypeError, ValueError):
        raise InputError(f"random_state must be a whole number of at least 0, or None; got {random_state!r}.") from None


def draw_rows(rows: int | np.ndarray, most: int, seed: Seed = 0) -> np.ndarray:
    """Up to `most` of `rows` without replacement, sorted so that they are read in order.

    `rows` is an array of indices, or their count. Unlike a stride, a draw follows no period in the data.
    """
    count = len(rows) if isinstance(rows, np.ndarray) else rows
    return np.sort(generator(seed).choice(rows, min(most, count), replace=False))


def shuffle_rows(rows: int | np.ndarray, seed: Seed = 0, *, most: int | None = None) -> np.ndarray:
    """`rows` in random order, cut to the first `most`. For one seed, a shorter result is the start of a longer one."""
    return generator(seed).permutation(rows)[:most]
