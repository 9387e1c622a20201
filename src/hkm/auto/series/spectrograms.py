"""How a model that starts with a filter bank shows a series, and finds its evidence in time and frequency."""

from collections.abc import Callable

import numpy as np
from scipy import fft

from hkm.auto.previews import Spectrogram
from hkm.auto.trust.evidence import ORDERS, blend, shapley_credits
from hkm.layers import FilterBank
from hkm.runtime.source import Mapped, Source

_ROWS, _COLUMNS = 6, 12  # cells along frequency and along time; each costs four predictions
_SHOWN_FRAMES = 1024  # more than a figure has pixels across


def spectrogram(bank: FilterBank, item: np.ndarray) -> Spectrogram:
    """The mean power of the channels. A long series shows the loudest frame of each stretch, so no click is lost."""
    levels = np.logaddexp.reduce(bank(item[None])[0], axis=2) - np.log(item.shape[1])
    starts = np.linspace(0, len(levels), min(len(levels), _SHOWN_FRAMES), endpoint=False).astype(np.intp)
    return Spectrogram(item, np.maximum.reduceat(levels, starts).T[::-1], bank.frequencies[::-1])


def spectral_credits(
    scores: Callable[[Source], np.ndarray], bank: FilterBank, item: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Credits (rows, columns, outputs) on an even grid over the `spectrogram` of `item`, and the scores of silence.

    The series is split into ranges of frequency that add up to it, and each of those is faded in and out in time.
    """
    rows, columns = min(_ROWS, bank.bands), min(_COLUMNS, bank.axis(item.shape).out)
    waves, frequencies = fft.rfft(item, axis=0), fft.rfftfreq(len(item))
    shares = (np.interp(frequencies, bank.frequencies, row).astype(np.float32) for row in blend(rows, bank.bands)[::-1])
    ranges = [fft.irfft(waves * share[:, None], len(item), axis=0) for share in shares]
    fades = blend(columns, len(item))

    def masked(shown: np.ndarray) -> np.ndarray:
        cells = shown.reshape(-1, rows, columns).astype(np.float32)
        out = np.zeros((len(cells), *item.shape), np.float32)
        for row, part in enumerate(ranges):
            out += (cells[:, row] @ fades)[..., None] * part
        return out

    def masked_scores(shown: np.ndarray) -> np.ndarray:
        return scores(Mapped(masked, shown, item.shape))

    credits, blank = shapley_credits(masked_scores, rows * columns, ORDERS, level=True)
    return credits.reshape(rows, columns, -1), blank
