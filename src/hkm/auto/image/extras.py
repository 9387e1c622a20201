"""What high effort adds to medium: copies of the images, depth and learned layers. Each must first gain on a sample."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from math import log2, prod

import numpy as np

from hkm.auto.head_copies import probe_with_copies
from hkm.auto.image.crops import with_crops
from hkm.auto.image.intake import ImageIntake
from hkm.auto.image.learning import learn_network, teaching_rows
from hkm.auto.network_model import column_shares
from hkm.data.images import Images
from hkm.features.fitting import fit_network
from hkm.features.plan import plan
from hkm.layers import Network
from hkm.layers.base import DEFAULT_WIDTH
from hkm.machines.task import Task
from hkm.runtime.source import Mapped, Source
from hkm.runtime.tiles import stack_tiles

# The least side of a crop: shifts alone; zooms for a subject that fills the frame; and for one that may be any size.
LEAST_CROPS = (1.0, 0.7, 0.45)
_TRIAL_COPIES = 2  # which show most of the gain, for a matrix that is still quick to factor

# Standard errors by which a trial must gain.
_CROP_MARGIN = 0.25  # little, since the final head has more copies and gains more
_DEPTH_MARGIN = 0.5
_LEARNING_MARGIN = 1.0  # more, since only half of the examples are then left to judge the model
_CREDIT = 0.5  # off those two, for each doubling of the examples past the sample: both gain more by them


def features_of(network: Network, inputs: Source) -> Source:
    """Those of a fitted network, made as they are indexed."""
    compute = plan(network, inputs.shape[1:], integers=True)
    width = prod(compute.shape)
    return Mapped(lambda batch: compute(batch).reshape(len(batch), width), inputs, (width,))


def detailed(intake: ImageIntake, images: Images, least: float) -> Source:
    """The training images with as many pixels as a crop of this `least` side can use, if they have them."""
    own = np.median(images.sizes[:, :2], axis=0)
    height, width = (max(side, int(min(side / least, most))) for side, most in zip(intake.size, own))
    return replace(intake, size=(height, width))(images, training=True)


@dataclass
class ExtrasTrial:
    """Trials on the `rows` of the training `images`, whose whole task is `task`."""

    images: Images
    intake: ImageIntake
    task: Task
    rows: np.ndarray
    seed: int
    rng: np.random.Generator

    def __post_init__(self) -> None:
        self.sample = self._read(self.intake(self.images, training=True))

    def least_crop(self, narrow: Network, grid: int, advance: Callable[[float], None]) -> float | None:
        """The best of `LEAST_CROPS` for a cheap network, or None if no copies clearly help."""
        narrow = self.drawn(narrow)
        plain, gains = self._losses(narrow, self.sample, "crops"), {}
        large = self._read(detailed(self.intake, self.images, min(LEAST_CROPS)))
        options = LEAST_CROPS if grid > 1 else LEAST_CROPS[1:]  # global pooling already ignores shifts
        for least in options:
            copied = with_crops(self.sample, large, least, _TRIAL_COPIES, self.seed)
            gains[least] = plain - self._losses(narrow, copied, "crops")
            advance(1 / len(options))
        best = max(gains, key=lambda least: gains[least].mean())
        return best if _in_errors(gains[best]) > _CROP_MARGIN else None

    def better(self, usual: Network, deeper: Network) -> tuple[Network, bool]:
        """One of the two, with its templates drawn, and whether it is the deeper."""
        usual, deeper = self.drawn(usual), self.drawn(deeper)
        gains = self._losses(usual, self.sample, "depth") - self._losses(deeper, self.sample, "depth")
        return (deeper, True) if self._passes(gains, _DEPTH_MARGIN) else (usual, False)

    def learned(self, drawn: Network) -> Network | None:
        """`drawn` with second layers learned from the `teaching_rows`, or None if that does not clearly help."""
        teachers, task = teaching_rows(self.task, self.seed), self.task[self.rows]
        sampled = np.flatnonzero(np.isin(self.rows, teachers))
        unjudged = np.flatnonzero(np.isin(task.units, task.units[sampled]))
        if not 0 < len(unjudged) < len(task):
            return None
        learned = learn_network(drawn, self.sample, task, sampled, self.rng)
        before, after = (self._losses(each, self.sample, "learning", unjudged) for each in (drawn, learned))
        if not self._passes(before - after, _LEARNING_MARGIN):
            return None
        if len(sampled) == len(teachers):
            return learned
        return learn_network(drawn, self.intake(self.images, training=True), self.task, teachers, self.rng)

    def drawn(self, network: Network) -> Network:
        return fit_network(network, self.sample, DEFAULT_WIDTH, self.rng, integers=True)

    def _passes(self, gains: np.ndarray, margin: float) -> bool:
        return _in_errors(gains) > margin - _CREDIT * log2(np.count_nonzero(self.task.row_weights) / len(self.rows))

    def _losses(
        self, network: Network, inputs: Source, choice: str, unjudged: Sequence[int] | np.ndarray = ()
    ) -> np.ndarray:
        shares = column_shares(network, self.intake.shape)
        return probe_with_copies(features_of(network, inputs), self.task[self.rows], shares, choice, unjudged)

    def _read(self, inputs: Source) -> np.ndarray:
        shape = (len(self.rows), *inputs.shape[1:])
        return stack_tiles(lambda span: inputs[self.rows[span]], shape, 8, label="Reading images")


def trial_rows(intake: ImageIntake, width: float, memory: float) -> int:
    """How many images the trials can take with so much `memory`, for networks of up to `width` features."""
    each = 4 * prod(intake.shape) * (1 + min(LEAST_CROPS) ** -2) + 5 * width  # features as floats, then as bytes
    by_matrices = np.sqrt(memory / 2 / 16) / (1 + _TRIAL_COPIES)  # four float32 arrays
    return max(2, int(min(memory / 2 / each, by_matrices)))


def _in_errors(gains: np.ndarray) -> float:
    """The mean gain, in standard errors."""
    return float(gains.mean() * np.sqrt(len(gains)) / max(gains.std(), 1e-12))
