"""How a model of series takes them in, sketches them and shows them."""

from typing import Any

import numpy as np
from scipy import fft

from hkm.auto.image.intake import resize
from hkm.auto.maps import Extent
from hkm.auto.previews import Preview, Trace
from hkm.auto.series.bank_blocks import first_bank
from hkm.auto.series.intake import Batch, Inputs, SeriesIntake
from hkm.auto.series.spectrograms import spectral_credits, spectrogram
from hkm.auto.sketched_model import SketchedModel, few_channels
from hkm.auto.trust.duplicates import Likeness
from hkm.auto.trust.evidence import Evidence
from hkm.data.series import Series
from hkm.runtime.source import Mapped, Source

_SKETCH_LENGTH = 256
_WAVES = 64  # in a signature


def _moves(sketches: np.ndarray) -> list[tuple[str, np.ndarray]]:
    return [("same", sketches), ("reversed", sketches[:, ::-1])]


def _signatures(sketches: np.ndarray) -> np.ndarray:
    """The sizes of the slowest cosine waves, which reversing does not change."""
    return np.abs(fft.dct(sketches, axis=1, norm="ortho")[:, :_WAVES]).reshape(len(sketches), -1)


class SeriesViews(SketchedModel):
    intake: SeriesIntake

    evidence_cells = 24
    # Smooth series lie closer together than pictures, and are seldom recompressed.
    likeness = Likeness(_moves, _signatures, near=0.05)

    @property
    def gain(self) -> str:
        return self.intake.gain

    def inputs(self, X: Any) -> Inputs:
        return self.intake.checked(Series(X))

    def extents(self, X: Any) -> list[Extent]:
        return series_extents(X)

    def unscaled_sketches(self, X: Any) -> Source:
        size = (int(np.clip(self.intake.length, 2, _SKETCH_LENGTH)), 1)

        def shrunk(items: Batch) -> np.ndarray:
            if isinstance(items, list):
                return np.vstack([shrunk(item[None]) for item in items])
            columns = _shortened(few_channels(items), 2 * _SKETCH_LENGTH)[:, :, None]
            return resize(np.ascontiguousarray(columns, np.float32), size)

        return Mapped(shrunk, self.inputs(X), size)

    def previews(self, X: Any, rows: np.ndarray) -> list[Preview]:
        inputs = self.inputs(X)
        items, bank = (np.asarray(inputs[row : row + 1][0]) for row in rows), first_bank(self.network)
        return [Trace(item) if bank is None else spectrogram(bank, item) for item in items]

    def evidence(self, X: Any) -> Evidence:
        """After a filter bank, the parts are cells of the spectrogram."""
        if (bank := first_bank(self.network)) is None:
            return super().evidence(X)
        inputs = self.inputs(X)
        return lambda row: spectral_credits(self.item_scores, bank, np.asarray(inputs[row : row + 1][0]))


def series_extents(X: Any) -> list[Extent]:
    """Missing samples at the ends are padding."""
    heard = (~np.isnan(item).all(axis=1) for block in Series(X).blocks(slice(None)) for item in block)
    return [[(int(each.argmax()), len(each) - int(each[::-1].argmax()))] for each in heard]


def _shortened(series: np.ndarray, most: int) -> np.ndarray:
    """Means over equal stretches, since `resize` holds a weight for every pair of an old and a new sample."""
    if (length := series.shape[1]) <= most:
        return series
    whole, part = np.divmod(np.arange(1, most + 1) * length, most)
    sums = np.cumsum(series, axis=1, dtype=np.float64)[:, whole - 1]
    sums += series[:, np.minimum(whole, length - 1)] * (part / most)[:, None]
    return np.diff(sums, axis=1, prepend=0) * (most / length)
