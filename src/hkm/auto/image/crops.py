"""Shifted and zoomed copies of images. They form no finite group, so a head has to learn them from examples."""

from functools import partial

import numpy as np

from hkm.auto.image.intake import resize
from hkm.runtime.sampling import generator
from hkm.runtime.source import Mapped, Source

_LEAST_SHIFT = 0.1  # of a side: a window moves so far either way even if it then overhangs, where the image is mirrored


def with_crops(inputs: Source, detailed: Source, least: float, copies: int, seed: int) -> Source:
    """`inputs`, and after them `copies` rounds of crops, whose sides are from `least` of the image's to all of it.

    The crops are cut from `detailed`, which holds the same images at the same or a larger size.
    """
    rng, count = generator(seed), len(inputs)
    # Each image has a crop from every stretch of that range.
    turns = rng.permuted(np.tile(np.arange(copies), (count, 1)), axis=1).T
    sides = least + (1 - least) * (turns + rng.random(turns.shape)).reshape(-1, 1) / max(copies, 1)
    starts = (1 - sides) / 2 + np.maximum((1 - sides) / 2, _LEAST_SHIFT) * rng.uniform(-1, 1, (len(sides), 2))
    pixels = np.array(detailed.shape[1:3])
    windows = np.rint(np.stack([starts * pixels, np.maximum(sides * pixels, 1)], axis=2)).astype(np.intp)
    return Mapped(partial(_read, inputs, detailed, windows), np.arange(count * (1 + copies)), inputs.shape[1:])


def crop_text(least: float, copies: int) -> str:
    """The choice, for people."""
    kind = "shifted" if least == 1 else f"shifted and cropped to {least:.0%} of the side or more"
    return f"{copies} of each image, {kind}"


def _read(inputs: Source, detailed: Source, windows: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """`windows` has a first pixel and a length for each crop and axis."""
    count, size = len(inputs), (inputs.shape[1], inputs.shape[2])
    batch, own = np.empty((len(rows), *inputs.shape[1:]), np.float32), rows < count
    if own.any():
        batch[own] = inputs[rows[own]]
    if not own.all():
        for place, image in zip(np.flatnonzero(~own), detailed[rows[~own] % count]):
            spans = zip(windows[rows[place] - count], image.shape)
            down, across = (_mirrored(start, length, side) for (start, length), side in spans)
            batch[place] = resize(image[np.ix_(down, across)][None], size)[0]
    return batch


def _mirrored(start: int, length: int, side: int) -> np.ndarray:
    """So many pixels' indices, turned back at the edges."""
    places = np.arange(start, start + length) % (2 * side)
    return np.minimum(places, 2 * side - 1 - places)
