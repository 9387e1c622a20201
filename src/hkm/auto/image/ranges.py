"""The range of a model's training images, by which an input on another scale is known."""

import warnings
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from hkm.runtime.codec import stored
from hkm.runtime.errors import InputError

_BYTE = 255


@stored
@dataclass(frozen=True)
class Range:
    """The types and values that the training images had."""

    dtypes: tuple[str, ...]
    lowest: float
    peak: float  # the largest magnitude
    faint_peak: float  # that of an image among the faintest

    def check(self, name: str, image: np.ndarray, low: float, high: float) -> None:
        """Refuse an image on another scale. One that may just be unusually dark or bright gets a warning."""
        peak, dtype = max(-low, high), image.dtype.name
        faint = 0 < peak < min(self.peak / 50, self.faint_peak / 8) or (0 < peak <= 1 and self.faint_peak >= 8)
        bright = peak > 3 * self.peak > 0 and np.mean(np.square(image, dtype=np.float64)) > 9 * self.peak**2
        signed = self.lowest >= 0 and low < -0.25 * peak and peak > self.faint_peak / 1000
        if not (faint or bright or signed or self._other_depth(image.dtype, peak)):
            return
        seen = f"{self.lowest:.4g} to {self.peak:.4g} ({', '.join(self.dtypes)})"
        fits_lesser_scale = (peak <= 1 and self.peak >= 8) or (peak <= _BYTE and self.peak > 1000)
        if dtype in self.dtypes and (image.dtype.kind != "f" or not (bright or signed or fits_lesser_scale)):
            warnings.warn(f"Some images are far outside the training range, {seen}.", stacklevel=2)
            return
        raise InputError(
            f"{name} has values from {low:.4g} to {high:.4g} ({dtype}), but the model was fitted on {seen}. "
            "Bring the images to the same range."
        )

    def _other_depth(self, dtype: np.dtype, peak: float) -> bool:
        """Bytes against more bits, of which a sensor may use only ten. Floats made from bytes may overshoot."""
        if self.dtypes == ("uint8",):
            return peak > _BYTE * (2 if dtype.kind == "f" else 1)
        return dtype == np.uint8 and self.peak > _BYTE * (1 if all("int" in each for each in self.dtypes) else 2)


def fit_range(name: Callable[[int], str], dtypes: np.ndarray, lowest: float, peaks: np.ndarray) -> Range:
    """The range of images with these types and peaks, which must be one that they share."""

    def both(small: int, large: int) -> str:
        return ", and ".join(f"{name(at)} is {dtypes[at]} up to {peaks[at]:.4g}" for at in (small, large))

    by_type = {str(dtype): int(np.argmax(np.where(dtypes == dtype, peaks, -1))) for dtype in np.unique(dtypes)}
    small, large = (pick(by_type.values(), key=peaks.__getitem__) for pick in (min, max))
    if 0 < 8 * peaks[small] < peaks[large]:
        raise InputError(f"The images have different ranges: {both(small, large)}. Bring them to the same one.")
    small = int(np.argmax(np.where(peaks <= 1, peaks, 0)))
    if "float" in dtypes[small] and 0.25 < peaks[small] <= 1 and peaks[peaks > 1].min(initial=peaks[large]) > 32:
        warnings.warn(f"The images seem to have different ranges: {both(small, large)}.", stacklevel=2)
    lit = peaks[peaks > 0]
    return Range(tuple(by_type), lowest, float(peaks.max()), float(np.quantile(lit, 0.05)) if len(lit) else 0.0)
