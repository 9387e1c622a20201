"""The first HW module for sound and vibration.

Its templates are a tapered complex wave of each frequency k / size. The squared modulus of a dot product forgets the
wave's phase, and so a small shift in time; triangular weights then pool neighbouring frequencies into bands:

    out[t, b] = log(floor + sum_k weights[k, b] |sum_j taper[j] x[t stride + j - before] exp(-2 pi i j k / size)|²)
"""

from dataclasses import KW_ONLY
from functools import lru_cache

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from scipy import fft

from hkm.layers.base import PlainLayer, Shape
from hkm.layers.windows import MAX_CELLS, PADDINGS, Axis, place
from hkm.runtime.errors import InputError, check_choice, check_count, check_number
from hkm.runtime.values import value

MAX_BANDS = 4096

_BLOCK = 1 << 17  # samples of frames that are transformed at a time, so that they stay in cache
_PAD_MODES = {"zero": "constant", "circular": "wrap", "reflect": "reflect"}
_BISECTIONS = 60  # halve a bracket down to the precision of float64


@value
class FilterBank(PlainLayer):
    """A log spectrogram: Gabor templates, their squared modulus, pooling into bands, and a logarithm, by FFT.

    It turns a signal (length, channels) into a picture (frames, bands, channels), with the lowest band first. The
    lowest bands are 1 / `size` cycles a sample apart, the finest that the window resolves, and higher ones widen in
    proportion to their frequency, as on the mel scale. There a change of pitch or speed is a shift along the bands.
    No sample rate is needed. White noise of variance v has the power v in every band.

    Parameters
    ----------
    size : int
        The length of the Hann window, in samples: at least 4.
    bands : int, default=64
        The number of bands. At `size` / 2 they are evenly spaced, and more only interpolate.
    stride : int, optional
        The samples from one frame to the next. By default it is half of `size`.
    padding : {"same", "valid", "circular", "reflect"}, default="reflect"
        What lies beyond the ends: zeros, nothing, the opposite end or a mirror image. All but "valid" give
        ceil(length / stride) frames.
    floor : float, default=1e-6
        Above 0. It is added to the power, so that silence has a logarithm. The default lies 60 dB under a signal of
        variance 1.

    Examples
    --------
    >>> import numpy as np
    >>> from hkm.layers import FilterBank
    >>> bank = FilterBank(256, bands=40)
    >>> picture = bank(np.sin(2 * np.pi * 0.1 * np.arange(4096)).reshape(1, -1, 1))
    >>> picture.shape
    (1, 32, 40, 1)
    >>> float(bank.frequencies[picture[0, 9].argmax()].round(2))
    0.1
    """

    size: int
    bands: int = 64
    stride: int | None = None
    _: KW_ONLY
    padding: str = "reflect"
    floor: float = 1e-6

    def __post_init__(self) -> None:
        self._set(size=check_count("size", self.size, least=4, most=MAX_CELLS))
        self._set(bands=check_count("bands", self.bands, most=MAX_BANDS))
        if self.stride is not None:
            self._set(stride=check_count("stride", self.stride, most=MAX_CELLS))
        check_choice("padding", self.padding, PADDINGS)
        self._set(floor=check_number("floor", self.floor, least=float(np.finfo(np.float32).tiny)))

    @property
    def frequencies(self) -> np.ndarray:
        """The centre of each band, in cycles a sample. Times the sample rate, they are in hertz."""
        return _corners(self.size, self.bands)[1:-1] / self.size

    @property
    def taper(self) -> np.ndarray:
        """The Hann window (size,), with a norm of 1."""
        hann = np.sin(np.pi * (np.arange(self.size) + 0.5) / self.size) ** 2
        return hann / np.sqrt(np.sum(hann**2))

    @property
    def weights(self) -> np.ndarray:
        """Each frequency's share (size // 2 + 1, bands) of each band."""
        return _weights(self.size, self.bands)

    def axis(self, shape: Shape) -> Axis:
        if len(shape) != 2:
            raise InputError(f"{self!r} needs a signal (length, channels); got shape {shape}.")
        return place(self, shape, self.size, self.stride or self.size // 2, self.padding, 1)[0]

    def output_shape(self, shape: Shape, width: int) -> Shape:
        return (self.axis(shape).out, self.bands, shape[1])

    def __call__(self, batch: np.ndarray) -> np.ndarray:
        axis, dtype = self.axis(batch.shape[1:]), np.result_type(batch, np.float32)
        count, length, channels = batch.shape
        after = max((axis.out - 1) * axis.stride + self.size - axis.before - length, 0)
        lines = batch.swapaxes(1, 2).reshape(-1, length)
        lines = np.pad(lines, ((0, 0), (axis.before, after)), _PAD_MODES[axis.edge])  # type: ignore[call-overload]
        frames = sliding_window_view(lines, self.size, axis=1)[:, :: axis.stride][:, : axis.out]
        taper, weights = self.taper.astype(dtype), self.weights.astype(dtype)
        power = np.empty((len(lines), axis.out, self.bands), dtype)
        along = max(1, _BLOCK // self.size)
        across = max(1, along // axis.out)
        for line in range(0, len(lines), across):
            for frame in range(0, axis.out, along):
                block = slice(line, line + across), slice(frame, frame + along)
                waves = fft.rfft(frames[block] * taper)
                power[block] = (np.square(waves.real) + np.square(waves.imag)) @ weights
        power += self.floor
        picture = np.log(power, out=power).reshape(count, channels, axis.out, self.bands)
        return np.ascontiguousarray(np.moveaxis(picture, 1, 3))


def _corners(size: int, bands: int) -> np.ndarray:
    """The bands' centres between the two ends of the spectrum, (bands + 2,), in cycles a window.

    The steps between them start at 1, and grow by the constant factor that makes them reach the top.
    """
    top, steps = size / 2, np.arange(bands + 1)
    if top <= len(steps):
        return np.linspace(0, top, bands + 2)
    low, high = 1.0, top ** (1 / bands)
    for _ in range(_BISECTIONS):
        factor = (low + high) / 2
        low, high = (factor, high) if np.sum(factor**steps) < top else (low, factor)
    return np.concatenate([[0], np.cumsum(factor**steps)])


@lru_cache(16)
def _weights(size: int, bands: int) -> np.ndarray:
    """Triangles from one neighbour's centre to the other's, and at least one cycle a window wide on each side."""
    corners = _corners(size, bands)
    gaps, apart = np.maximum(np.diff(corners), 1), np.arange(size // 2 + 1)[:, None] - corners[1:-1]
    triangles = np.maximum(1 - np.maximum(-apart / gaps[:-1], apart / gaps[1:]), 0)
    triangles /= triangles.sum(axis=0)
    triangles.flags.writeable = False
    return triangles
