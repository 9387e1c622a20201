"""The networks that start with a filter bank: templates from the data on its picture, or on its whole frames."""

from dataclasses import dataclass
from math import ceil, log2, prod, sqrt
from typing import NamedTuple

from hkm.layers import Concat, Dense, FilterBank, Flatten, Network, PatchNorm, Pool, Ramps, Root, SmoothPool
from hkm.layers.base import Layer, Shape, chain_shape

FINE, COARSE = 128, 32  # bands: enough to part a machine's lines, or so few that a voice's harmonics merge
STRETCHES = 3  # of time, where the order of events counts: a start, a middle and an end

_WINDOW_PER_ROOT = 4  # times the root of the length, so that longer series gain both frames and resolution
_WIDEST_WINDOW = 4096  # a tenth of a second of sound
_WINDOW_PER_BAND = 16  # samples: a longer window mostly comes with a higher rate, and so more octaves
_ENOUGH_FRAMES = 48  # with fewer, windows overlap by three quarters instead of half
_FLOOR = 1e-3  # 30 dB under the usual power: what is fainter tells more of the recording than of the source
_MOST_VALUES = 512  # bands times channels, so that a frame can be whitened
_FEWEST_BANDS = 8
_FEW_CHANNELS = 4  # with more, a 3 x 3 patch already holds many numbers
_WHITEN = 0.3  # mild, since the finest detail of a spectrogram is noise
_BANDS_PER_CELL, _FEWEST_CELLS = 16, 6  # along frequency: a small change of pitch stays in its cell, a formant does not
_OVERLAP = 0.4  # the sigma of a cell, so that a shift moves a response only gradually to the next
_ROOT = Root(floor=1e-3)
_UNIT = 32  # templates, which fill the compiled loop's vectors
_WIDEST = 512  # templates in a block: more of one kind add little
_RESPONSE = 11  # multiply-adds that a nonlinearity and its pooling are worth


class _Block(NamedTuple):
    """Patches on the picture shrunk by `shrink` (frames, bands). With `center` they answer to shape, not to level."""

    shrink: tuple[int, int]
    center: bool = False


# The first of each is also the probe.
_COARSE_BLOCKS = (_Block((2, 2)), _Block((2, 2), center=True), _Block((4, 2)), _Block((1, 1)))
_FINE_BLOCKS = (*_COARSE_BLOCKS[:3], _Block((1, 2)), _Block((2, 4)))
_FRAME_BLOCKS = (_Block((1, 1)), _Block((2, 2), center=True))


def usual_bank(shape: Shape, *, steady: bool) -> FilterBank:
    """A `steady` source is known by its lines. One that comes and goes gets wide bands, which forgive its pitch."""
    window = min(2 ** ceil(log2(_WINDOW_PER_ROOT * sqrt(shape[0]))), _WIDEST_WINDOW)
    return bank_for(shape, window, FINE if steady else min(max(window // _WINDOW_PER_BAND, COARSE), FINE // 2))


def bank_for(shape: Shape, window: int, bands: int) -> FilterBank:
    """A bank for series of this usual shape, with at most so many bands."""
    length, channels = shape
    bands = min(bands, window // 2, max(_MOST_VALUES // channels, _FEWEST_BANDS))
    return FilterBank(window, bands, window // (2 if 2 * length >= _ENOUGH_FRAMES * window else 4), floor=_FLOOR)


def first_bank(network: Network | None) -> FilterBank | None:
    """The filter bank that a network starts with, if it does."""
    return network.layers[0] if network and isinstance(network.layers[0], FilterBank) else None


@dataclass(frozen=True)
class BankDesign:
    """What follows the `bank`, pooled over so many `stretches` of time.

    As a `picture`, templates are local in frequency too and are pooled along it. Otherwise the bands are channels:
    a template sees all of them, each in its place.
    """

    bank: FilterBank
    picture: bool = True
    stretches: int = 1

    def described(self) -> dict[str, str]:
        form = "a picture" if self.picture else "channels"
        when = f"global and over {self.stretches} stretches" if self.stretches > 1 else "global"
        held = f"the envelopes of {self.bank.bands} bands, in windows of {self.bank.size:,} samples"
        return {
            "views": f"a filter bank as {form}: {held}",
            "pooling": f"{when} in time" + ", local in frequency" * self.picture,
        }

    def probe(self, shape: Shape) -> list[Layer]:
        """A narrow block, for pictures of this usual shape."""
        return self._layers(self._blocks[0], shape, _UNIT if self.picture else 4 * _UNIT)

    def layers(self, shape: Shape, work: float, columns: float) -> Concat:
        """All the blocks, which take about `work` multiply-adds for a picture and give up to about `columns`."""
        branches = []
        for block in self._blocks:
            narrow = self._layers(block, shape, 1)
            *positions, depth = chain_shape(narrow[: _patches_at(narrow) + 1], shape, 0)
            by_work = work / len(self._blocks) / prod(positions) / (depth + _RESPONSE)
            by_columns = columns / len(self._blocks) / chain_shape(narrow, shape, 0)[0]
            units = max(1, round(min(by_work, by_columns, _WIDEST) / _UNIT))
            branches.append(self._layers(block, shape, units * _UNIT))
        if not self.picture:  # the mean log spectrum, on which a linear head can weigh single bands
            branches.append([SmoothPool((self.stretches, shape[1]), sigma=0), Flatten()])
        return Concat(*branches)

    @property
    def _blocks(self) -> tuple[_Block, ...]:
        if not self.picture:
            return _FRAME_BLOCKS
        return _FINE_BLOCKS if 2 * self.bank.bands > FINE else _COARSE_BLOCKS

    def _layers(self, block: _Block, shape: Shape, width: int) -> list[Layer]:
        """They take any number of frames, from one up."""
        shrink: list[Layer] = [Pool(block.shrink, padding="same", count_padding=False)] * (max(block.shrink) > 1)
        _, bands, channels = chain_shape(shrink, shape, 0)
        if self.picture:
            patches = PatchNorm(5 if channels <= _FEW_CHANNELS else 3, center=block.center, whiten=_WHITEN)
            cells = min(max(shape[1] // _BANDS_PER_CELL, _FEWEST_CELLS), bands // 2)
        else:
            frames = 3 if 3 * bands * channels <= _MOST_VALUES else 1
            patches = PatchNorm((frames, bands), stride=(1, bands), center=block.center, whiten=_WHITEN)
            cells = 1
        grids = dict.fromkeys([(1, cells), (self.stretches, cells)])
        boxes = tuple(
            2 * count if count > 1 else 1 for count in (self.stretches, cells)
        )  # the compiled loop sums these
        ends = [[SmoothPool(grid, sigma=_OVERLAP), _ROOT, Flatten()] for grid in grids]
        responses = [patches, Dense(width=width, templates="data"), Ramps(), SmoothPool(boxes, sigma=0)]
        return [*shrink, *responses, *(ends[0] if len(ends) == 1 else [Concat(*ends)])]


def _patches_at(layers: list[Layer]) -> int:
    return next(place for place, layer in enumerate(layers) if isinstance(layer, PatchNorm))
