"""Where in an input the evidence lies.

The parts of an input are revealed one at a time, from a blank to the whole, and each is credited with the change in
the score. The credits add up to the score less the blank's, under any head. Their mean over several orders, each also
taken backwards, estimates the Shapley values.
"""

from collections.abc import Callable

import numpy as np

from hkm.runtime.sampling import generator, shuffle_rows
from hkm.runtime.source import Mapped, Source

ORDERS = 2  # for a grid, whose every step costs a pass through the network

# From an input's number to its parts' credits (*parts, outputs) and the blank's scores (outputs,).
Evidence = Callable[[int], tuple[np.ndarray, np.ndarray]]
Scores = Callable[[np.ndarray], np.ndarray]


def grid_credits(scores: Callable[[Source], np.ndarray], item: np.ndarray, most: int) -> tuple[np.ndarray, np.ndarray]:
    """The parts are the cells of an even grid over `item`, at `most` so many to a side. A blank is all zeros."""
    cells = [min(side, most) for side in item.shape[:-1]]
    blends = [blend(count, side) for count, side in zip(cells, item.shape)]

    def masked(shown: np.ndarray) -> np.ndarray:
        masks = shown.reshape(-1, *cells).astype(np.float32)
        for shares in blends:
            masks = np.tensordot(masks, shares, (1, 0))
        return masks[..., None] * item

    def masked_scores(shown: np.ndarray) -> np.ndarray:
        return scores(Mapped(masked, shown, item.shape))

    credits, blank = shapley_credits(masked_scores, int(np.prod(cells)), ORDERS, level=True)
    return credits.reshape(*cells, -1), blank


def shapley_credits(scores: Scores, parts: int, orders: int, *, level: bool = False) -> tuple[np.ndarray, np.ndarray]:
    """Each part's credit and the blank's scores, given the `scores` of Boolean rows that say which parts are shown.

    With `level`, what any part would earn at a turn is shared among all the parts.

    Scores often leap as an input leaves the blank or becomes whole. With few orders, that leap would go to the few
    parts that come first or last, which are the same for every input.
    """
    rng = generator(0)
    turns = np.array([shuffle_rows(parts, rng) for _ in range(orders)])
    turns = np.vstack([turns, parts - 1 - turns])
    shown = turns[:, None] < np.arange(parts + 1)[:, None]
    paths = scores(shown.reshape(-1, parts)).reshape(len(turns), parts + 1, -1)
    steps = np.diff(paths, axis=1)
    if level:
        usual = np.median(steps, axis=0)
        steps += usual.mean(axis=0) - usual
    return np.take_along_axis(steps, turns[:, :, None], axis=1).mean(axis=0), paths[0, 0]


def blend(cells: int, length: int) -> np.ndarray:
    """Each cell's share (cells, length) of each position. Cells fade into each other, so that a mask adds no edge."""
    positions = (np.arange(length) + 0.5) * cells / length - 0.5
    return np.array([np.interp(positions, np.arange(cells), row) for row in np.eye(cells)], np.float32)
