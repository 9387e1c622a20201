"""The range of a model's training images, by which an input on another scale is known."""

import warnings
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from hkm.runtime.codec import stored
from hkm.runtime.errors import InputError

_BYTE = 255
_TEN_BITS = 1000  # a peak above it is that of a sensor with ten bits or more
_PLAINLY = 8  # times: scales this far apart are different ones
_FAINT = 50  # times below the training peak
_BRIGHT = 3  # times above it, in the root of the mean square
_OVERSHOOT = 2  # times 255, to which floats that were made from bytes may go
_NEGATIVE_SHARE = 0.25  # of an image's peak, below zero, shows that it was centred
_NOISE = 1000  # times below the faintest training images, a negative pixel is only noise
_FAINTEST_SHARE = 0.05  # of the training images
_UNIT_PEAK, _BYTE_PEAK = 0.25, 32  # the least peaks that show floats to be on the scale 0 to 1, and 0 to 255
_FLAT = 10  # times less than the training's least deviation, a band's whole range is nothing
_PROBES = 4  # pixels along each side that are looked at first


@stored
@dataclass(frozen=True)
class Range:
    """The types and values that the training images had."""

    dtypes: tuple[str, ...]
    lowest: float
    peak: float  # the largest magnitude
    faint_peak: float  # that of an image among the faintest
    least_deviations: np.ndarray | None = None  # of each band within an image that is not blank, if they were stored

    def check(self, name: str, image: np.ndarray, low: float, high: float) -> str | None:
        """Refuse an image on another scale. For one that may just be unusually dark or bright, return a warning."""
        peak, dtype = max(-low, high), image.dtype.name
        far_below = peak < min(self.peak / _FAINT, self.faint_peak / _PLAINLY)
        faint = peak > 0 and (far_below or (peak <= 1 and self.faint_peak >= _PLAINLY))
        ceiling = _BRIGHT * self.peak
        bright = peak > ceiling > 0 and np.mean(np.square(image, dtype=np.float64)) > ceiling**2
        signed = self.lowest >= 0 and low < -_NEGATIVE_SHARE * peak and peak > self.faint_peak / _NOISE
        if not (faint or bright or signed or self._other_depth(image.dtype, peak)):
            return None
        found = f"{name} has values from {low:.4g} to {high:.4g} ({dtype})"
        seen = f"{self.lowest:.4g} to {self.peak:.4g} ({', '.join(self.dtypes)})"
        fits_lesser_scale = (peak <= 1 and self.peak >= _PLAINLY) or (peak <= _BYTE and self.peak > _TEN_BITS)
        rescaled_floats = image.dtype.kind == "f" and (bright or signed or fits_lesser_scale)
        if dtype in self.dtypes and not rescaled_floats:
            return f"Some images are far outside the training range, {seen}: {found}. Check their scale and exposure."
        raise InputError(f"{found}, but the model was fitted on {seen}. Bring the images to the same range.")

    def _other_depth(self, dtype: np.dtype, peak: float) -> bool:
        """Bytes against more bits, of which a sensor may use only ten."""
        if self.dtypes == ("uint8",):
            return peak > _BYTE * (_OVERSHOOT if dtype.kind == "f" else 1)
        were_whole = all("int" in each for each in self.dtypes)
        return dtype == np.uint8 and self.peak > _BYTE * (1 if were_whole else _OVERSHOOT)


def probes(images: np.ndarray) -> np.ndarray:
    """A few pixels (n, pixels, bands) from all over each image, by which most images pass a check cheaply."""
    down, across = (max(1, side // _PROBES) for side in images.shape[1:3])
    return images[:, down // 2 :: down, across // 2 :: across].reshape(len(images), -1, images.shape[3])


def empty_band(images: np.ndarray, least_deviations: np.ndarray, gains: np.ndarray | None) -> tuple[int, int] | None:
    """The first image and band that shows nothing, though it always did in training and another band does.

    `gains` (n, bands) are those that the images have lost, if any.
    """
    flat, gains = least_deviations / _FLAT, np.ones((len(images), 1)) if gains is None else gains
    for row in np.flatnonzero((gains * np.ptp(probes(images), axis=1) < flat).any(axis=1)):
        ranges = gains[row] * np.ptp(images[row], axis=(0, 1))
        if (ranges < flat).any() and (ranges > 2 * least_deviations)[least_deviations > 0].any():
            return int(row), int(np.argmax(ranges < flat))
    return None


def fit_range(name: Callable[[int], str], dtypes: np.ndarray, lowest: float, peaks: np.ndarray) -> Range:
    """The range of images with these types and peaks, which must be one that they share."""

    def both(small: int, large: int) -> str:
        return ", and ".join(f"{name(at)} is {dtypes[at]} up to {peaks[at]:.4g}" for at in (small, large))

    by_type = {str(dtype): int(np.argmax(np.where(dtypes == dtype, peaks, -1))) for dtype in np.unique(dtypes)}
    small, large = (pick(by_type.values(), key=peaks.__getitem__) for pick in (min, max))
    if 0 < _PLAINLY * peaks[small] < peaks[large]:
        raise InputError(f"The images have different ranges: {both(small, large)}. Bring them to the same one.")
    small = int(np.argmax(np.where(peaks <= 1, peaks, 0)))
    some_are_units = "float" in dtypes[small] and _UNIT_PEAK < peaks[small] <= 1
    if some_are_units and peaks[peaks > 1].min(initial=peaks[large]) > _BYTE_PEAK:
        warnings.warn(f"The images seem to have different ranges: {both(small, large)}.", stacklevel=2)
    lit = peaks[peaks > 0]
    return Range(
        tuple(by_type), lowest, float(peaks.max()), float(np.quantile(lit, _FAINTEST_SHARE)) if len(lit) else 0.0
    )
