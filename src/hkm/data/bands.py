"""Arrays of pixels made uniform, whatever file they came from: within the limits, upright, opaque, with no holes."""

from collections.abc import Iterable

import numpy as np

from hkm.runtime.errors import InputError

MAX_BANDS = 1024
MAX_PIXELS = 250_000_000
GREY_OR_COLOUR = (1, 3)  # the numbers of bands that may stand for each other
CUT_IT = "Cut it into tiles, as --window does with a tiled TIFF of any size."

_USUAL_NODATA = (-9999, -32768, -32767, -99999, -999999, -(2**31))


def size_fault(height: int, width: int, bands: int) -> str | None:
    """What is wrong with an image of this size, to follow its name; None if nothing is."""
    if not height * width * bands:
        return "is empty: it has no pixels."
    if height * width > MAX_PIXELS:
        return f"has {width:,} x {height:,} pixels, and the limit is {MAX_PIXELS:,}. {CUT_IT}"
    if bands > MAX_BANDS:
        return f"has {bands:,} bands, and the limit is {MAX_BANDS:,}."
    return None


def upright(pixels: np.ndarray, orientation: int) -> np.ndarray:
    """Apply an EXIF orientation, 1 to 8."""
    pixels = pixels.swapaxes(0, 1) if orientation > 4 else pixels
    return pixels[:: -1 if orientation in (3, 4, 7, 8) else 1, :: -1 if orientation in (2, 3, 6, 7) else 1]


def full_scale(dtype: np.dtype) -> float:
    return 1.0 if dtype.kind == "f" else np.iinfo(dtype).max


def alpha_holds_data(alphas: Iterable[np.ndarray]) -> bool:
    """Whether bands that are marked as alpha are measurements, as TIFF writers mark any fourth band.

    What true alpha shows is mostly solid; infrared or a stain is not.
    """
    counts = [(np.count_nonzero(band), np.count_nonzero(band == full_scale(band.dtype))) for band in alphas]
    return any(shown > 2 * solid for shown, solid in counts) or not np.any(counts)


def opaque(pixels: np.ndarray, *, premultiplied: bool = False) -> np.ndarray:
    """Drop the last band, alpha, by laying the image on white; on black if white would hide all that is drawn."""
    colours, white = pixels[..., :-1], full_scale(pixels.dtype)
    if pixels[..., -1].min() >= white:
        return colours
    if not pixels[..., -1].any():  # a blank canvas, or a screenshot whose alpha was never set
        return colours if np.ptp(colours, axis=(0, 1)).any() else np.full_like(colours, white)
    alpha = pixels[..., -1:].astype(np.float32) / white
    shown = colours if premultiplied else colours * alpha
    on_white = _as_type(shown + (1 - alpha) * white, pixels.dtype)
    return _as_type(shown, pixels.dtype) if on_white.min() >= white else on_white


def holes_in(pixels: np.ndarray, nodata: float) -> np.ndarray:
    # Tags often hold a float's no-data value to six digits only.
    with np.errstate(all="ignore"):
        is_float = pixels.dtype.kind == "f"
        return np.isclose(pixels, nodata, rtol=2e-6, atol=0, equal_nan=True) if is_float else pixels == nodata


def filled(pixels: np.ndarray, nodata: float | None, name: str) -> np.ndarray:
    """Give no-data pixels the mean of their band, and refuse the holes that nobody declared."""
    if nodata is not None:
        holes = holes_in(pixels, nodata)
        if holes.all(axis=(0, 1)).any():
            raise InputError(f"{name} has a band with nothing but the no-data value {nodata:g}. Leave it out.")
        if holes.any():
            means = pixels.mean(axis=(0, 1), dtype=np.float64, where=~holes)
            pixels = np.where(holes, _as_type(means, pixels.dtype), pixels)
    if pixels.dtype.kind in "if":
        _refuse_holes(pixels, name)
    return pixels


def _refuse_holes(pixels: np.ndarray, name: str) -> None:
    low, high = float(pixels.min()), float(pixels.max())
    if np.isnan(low):
        raise InputError(f"{name} holds NaN pixels. If they mark missing data, pass --nodata nan.")
    if np.isinf(low) or np.isinf(high):
        raise InputError(f"{name} holds infinite pixels.")
    if (low in _USUAL_NODATA or low < -1e30) and not np.any((low < pixels) & (pixels < low / 2)):
        raise InputError(
            f"{name} holds {low:.10g}, far below its other pixels. If it marks missing data, pass --nodata={low:.10g}."
        )


def _as_type(values: np.ndarray, dtype: np.dtype) -> np.ndarray:
    return (values if dtype.kind == "f" else np.rint(values)).astype(dtype)
