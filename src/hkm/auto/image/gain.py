"""A probe's images without their gain."""

import numpy as np

from hkm.auto.image.intake import ImageIntake
from hkm.runtime.tiles import map_tiles, spans


def without_gain(intakes: dict[str, ImageIntake], sample: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """A `sample` that has passed the one of `fit_intakes` that keeps gain, nearly as the other would give it; and each
    image's gains (n, bands)."""
    kept, ignored = intakes["keep"], intakes["ignore"]
    unmixing, out = np.linalg.pinv(kept.mixing.astype(np.float64)), np.empty_like(sample)
    # NumPy adds a whole row far faster than a few bands at a time.
    kept_row, ignored_row = (np.tile(each.offset, (sample.shape[2], 1)) for each in (kept, ignored))

    def convert(span: slice) -> np.ndarray | None:
        levelled, gains = ignored.levelled(sample[span] @ unmixing + kept_row)
        out[span] = (levelled - ignored_row) @ ignored.mixing
        return gains

    return out, np.concatenate(list(map_tiles(convert, spans(len(sample), 8))))
