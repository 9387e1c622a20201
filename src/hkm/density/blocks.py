"""How an item is cut into blocks, and blocks into ever smaller pieces, as arrays of places in the flat item."""

from math import ceil, prod, sqrt

import numpy as np

Shape = tuple[int, ...]


def cut(shape: Shape, count: int, levels: int) -> np.ndarray:
    """Places (blocks, pieces, ..., cells) with an axis of pieces for each level below the top, and -1 for padding.

    `shape` is (length, channels) or (height, width, channels). There are `count` blocks, or one per position if
    that is fewer. Each level halves every axis that is still longer than one.
    """
    places = np.arange(prod(shape)).reshape(-1, *shape[-2:])
    blocks = _blocks(places, min(count, prod(shape[:-1])))
    size = np.max([block.shape for block in blocks], axis=0)
    cells = np.stack([_padded(block, size) for block in blocks])
    for _ in range(levels - 1):
        cells = _halve(cells)
    return cells.reshape(*cells.shape[:-3], -1)


def _blocks(places: np.ndarray, count: int) -> list[np.ndarray]:
    """Bands of blocks that are as square and as equal as may be."""
    height, width = places.shape[:2]
    square = round(sqrt(count * height / width))
    fewest, most = ceil(count / width), min(height, count)  # no block may be narrower or lower than one position
    bands = int(np.clip(square, fewest, most))
    shares = [len(band) for band in np.array_split(np.arange(count), bands)]
    return [
        block
        for band, share in zip(np.array_split(places, bands), shares)
        for block in np.array_split(band, share, axis=1)
    ]


def _padded(cells: np.ndarray, size: np.ndarray) -> np.ndarray:
    return np.pad(cells, [(0, more) for more in size - cells.shape], constant_values=-1)


def _halve(cells: np.ndarray) -> np.ndarray:
    """(..., height, width, channels) to (..., pieces, half height, half width, channels)."""
    *outer, height, width, channels = cells.shape
    down, across = min(height, 2), min(width, 2)
    tall, wide = ceil(height / 2), ceil(width / 2)
    cells = _padded(cells, np.array([*outer, down * tall, across * wide, channels]))
    cells = cells.reshape(*outer, down, tall, across, wide, channels).swapaxes(-4, -3)
    return cells.reshape(*outer, down * across, tall, wide, channels)
