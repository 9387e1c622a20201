"""Where in an input the evidence lies.

The parts of an input are revealed one at a time, from a blank to the whole, and each is credited with the change in
the score. The credits add up to the score less the blank's, under any head. Their mean over several orders, each also
taken backwards, estimates the Shapley values.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from hkm.auto.network_model import NetworkModel
from hkm.runtime.source import Mapped
from hkm.runtime.tiles import stack_tiles

IMAGE_CELLS, SERIES_CELLS = 6, 24
_ORDERS = 2
_TABLE_PASSES = 256

Credits = Callable[[int], tuple[np.ndarray, np.ndarray]]


def evidence_of(model: Any, X: Any) -> Credits:
    """A function from an input's number to its parts' credits (*parts, outputs) and the blank's scores."""
    if isinstance(model, NetworkModel):
        inputs = model.inputs(X)
        return lambda row: _of_cells(model, np.asarray(inputs[row : row + 1][0]))
    encoded = model.encoding.encode(X).astype(np.float64)
    return lambda row: _of_columns(model, encoded[row])


def _of_cells(model: NetworkModel, item: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The parts are the cells of an even grid, and a blank has the training mean everywhere."""
    cells = [min(side, IMAGE_CELLS if item.ndim == 3 else SERIES_CELLS) for side in item.shape[:-1]]
    blends = [_blend(count, side) for count, side in zip(cells, item.shape)]

    def features(shown: np.ndarray) -> np.ndarray:
        masks = shown.reshape(-1, *cells).astype(np.float32)
        for blend in blends:
            masks = np.tensordot(masks, blend, (1, 0))
        return model.compute(masks[..., None] * item)

    def scores(shown: np.ndarray) -> np.ndarray:
        return model.head.scores(Mapped(features, shown, model.head.scaler.mean.shape))

    credits, blank = _credits(scores, int(np.prod(cells)), _ORDERS, level=True)
    return credits.reshape(*cells, -1), blank


def _of_columns(model: Any, encoded: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """A blank has each number's median, and none of a column's categories."""
    encoding, solution = model.encoding, model.solution
    each = np.zeros((encoding.count, len(solution.intercept)))
    if not encoding.columns:
        return each, solution.intercept

    def scores(shown: np.ndarray) -> np.ndarray:
        def work(span: slice) -> np.ndarray:
            return solution.predict_kernel(model.norm.kernel, model.norm(encoded * shown[span][:, encoding.sources]))

        return stack_tiles(work, (len(shown), each.shape[1]), 256, dtype=np.float64)

    count = len(encoding.columns)
    credits, blank = _credits(scores, count, int(np.clip(_TABLE_PASSES // (2 * count), 1, 16)))
    each[[column.position for column in encoding.columns]] = credits
    return each, blank


def _credits(
    scores: Callable[[np.ndarray], np.ndarray], parts: int, orders: int, *, level: bool = False
) -> tuple[np.ndarray, np.ndarray]:
    """With `level`, what any part would earn at a turn is shared among all the parts.

    Scores often leap as an input leaves the blank or becomes whole. With few orders, that leap would go to the few
    parts that come first or last, which are the same for every input.
    """
    rng = np.random.default_rng(0)
    turns = np.array([rng.permutation(parts) for _ in range(orders)])
    turns = np.vstack([turns, parts - 1 - turns])
    shown = turns[:, None] < np.arange(parts + 1)[:, None]
    paths = scores(shown.reshape(-1, parts)).reshape(len(turns), parts + 1, -1)
    steps = np.diff(paths, axis=1)
    if level:
        usual = np.median(steps, axis=0)
        steps += usual.mean(axis=0) - usual
    return np.take_along_axis(steps, turns[:, :, None], axis=1).mean(axis=0), paths[0, 0]


def _blend(cells: int, length: int) -> np.ndarray:
    """Each cell's share (cells, length) of each position. Cells fade into each other, so that a mask adds no edge."""
    positions = (np.arange(length) + 0.5) * cells / length - 0.5
    return np.array([np.interp(positions, np.arange(cells), row) for row in np.eye(cells)], np.float32)
