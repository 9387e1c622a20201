"""Which method a head's size and the memory budget allow, and how many features and centres it can have."""

from bisect import bisect_left
from math import sqrt

import numpy as np

from hkm.auto.scaler import tile_side
from hkm.machines.task import Task
from hkm.machines.triangle import triangle_bytes
from hkm.runtime.resources import check_room, current

GRAM_MOST = 12_000  # examples whose whole Gram matrix is factored; with more, iterating is quicker

# Shares of the memory budget.
_MODEL_SHARE = 0.3  # for the rows of a large head's sum, so that the budget bounds a model and a prediction too
_SPARE_SHARE = 0.13  # for a preconditioner or batches of rows, and the tiles in hand
_SQUARES_SHARE = 0.25  # for the inverse root and the normal equations of the centres that all examples are fitted on

_MOST_CENTERS = 10_000  # of those, whatever the budget, since each example costs their square
_FEWEST_ROWS = _FEWEST_COLUMNS = 2000  # a budget that holds fewer is refused, for the model would be much the worse
_COLUMNS_PER_ROW = 0.15  # the budget goes to more rows only while they keep so many features
_TILE_BYTES = 2e6  # that tiles take, however small the budget
_LINEAR_BYTES = 5.5  # for each entry of a linear head's normal equations, with the batches beside them


def gram_fits(task: Task, width: float) -> bool:
    """Whether all rows, their Gram matrix and its factor can be held."""
    return len(task) <= GRAM_MOST and _gram_bytes(len(task), width) + _target_bytes(task) <= current().memory


def held_rows(task: Task, width: int) -> int:
    """How many rows can be kept in the model, with their kernel matrix held as a triangle of bytes."""
    return bisect_left(range(1, len(task) + 1), True, key=lambda count: _row_room(task, count) < count * width)


def held_type(task: Task, count: int, width: int) -> type:
    """The type of that triangle's entries: two bytes if there is room, which is as good as exact."""
    return np.int16 if _row_room(task, count, np.int16) >= count * width else np.int8


def held_bytes(count: int, dtype: type = np.int8) -> float:
    """The size of that triangle."""
    return triangle_bytes(count, tile_side(count, 0), dtype)


def center_count() -> int:
    """The most centres on which any number of examples can be fitted."""
    return int(min(_MOST_CENTERS, sqrt(_SQUARES_SHARE * current().memory / 8)))


def head_columns(task: Task, wanted: float, *, linear: bool = False) -> float:
    """The `wanted` number of features, or fewer if the budget is better spent on examples."""
    if gram_fits(task, wanted):
        return wanted
    if linear:
        return min(wanted, sqrt(current().memory / _LINEAR_BYTES))
    rows = bisect_left(range(2, len(task) + 1), True, key=lambda n: _row_room(task, n) < _COLUMNS_PER_ROW * n**2) + 1
    return min(wanted, max(_row_room(task, rows) / rows, _FEWEST_COLUMNS))


def check_head_room(task: Task, width: float, *, least: float | None = None) -> None:
    """Refuse a head on about `width` features if it cannot keep to the memory budget, even with the `least` width."""

    def needed(width: float) -> float:
        rows = _FEWEST_ROWS * width
        some = max(rows / _MODEL_SHARE, (rows + held_bytes(_FEWEST_ROWS)) / (1 - _SPARE_SHARE) + _TILE_BYTES)
        return min(_gram_bytes(len(task), width), some) + _target_bytes(task)

    if least is None or needed(least) > current().memory:
        check_room(f"A model of {len(task):,} examples", needed(width), "lower the effort or use fewer examples")


def _gram_bytes(count: int, width: float) -> float:
    return 1.2 * count * width + 14 * count**2


def _target_bytes(task: Task) -> int:
    return 4 * task.targets.nbytes


def _row_room(task: Task, count: int, dtype: type = np.int8) -> float:
    """The bytes that are left for the features of `count` rows, beside their triangle."""
    memory = current().memory
    return min(
        _MODEL_SHARE * memory,
        (1 - _SPARE_SHARE) * (memory - _target_bytes(task) - _TILE_BYTES) - held_bytes(count, dtype),
    )
