"""What the recipes for images and for series share: a network's features under a head."""

import warnings
from abc import abstractmethod
from dataclasses import replace
from math import prod
from typing import Any, ClassVar, Self

import numpy as np

from hkm.auto.head import Head
from hkm.auto.head_examples import HeadExamples
from hkm.auto.maps import EvidenceMap, Extent
from hkm.auto.recipe import Model
from hkm.auto.trust.evidence import Evidence, grid_credits
from hkm.auto.trust.examples import Examples
from hkm.auto.trust.training import Training
from hkm.layers import Concat, Network
from hkm.layers.base import Shape, chain_shape
from hkm.machines.task import LeftOut, Task
from hkm.runtime.source import Mapped, Source
from hkm.runtime.tiles import rows_per_batch, spans, stack_tiles

SPREAD_SHARE = 0.25  # of the weight that the mean over the group has
_MASKED_BYTES = 32e6  # of an input's masked copies at a time, which matters for a long recording


class NetworkModel(Model):
    """A fitted recipe in three steps: `inputs`, `compute` and the `head`."""

    head: Head

    evidence_cells: ClassVar[int]  # along each axis of an input; each cell costs four predictions

    @abstractmethod
    def inputs(self, X: Any) -> Any:
        """What the network sees: float32 items with channels last and a mean near 0, made as they are indexed."""

    @abstractmethod
    def compute(self, items: Any) -> np.ndarray:
        """Raw features (n, columns) of a batch of `inputs`, on the calling thread."""

    @property
    def width(self) -> int:
        return len(self.head.scaler.mean)

    def raw_features(self, X: Any) -> Source:
        return Mapped(self.compute, self.inputs(X), (self.width,))

    def features(self, X: Any) -> np.ndarray:
        raw = self.raw_features(X)
        rows = rows_per_batch(4 * raw.shape[1], most=16)
        return stack_tiles(lambda span: self.head.scaler(raw[span]), raw.shape, rows, label="Features", portable=True)

    def scores(self, X: Any) -> np.ndarray:
        return self.head.scores(self.raw_features(X), label="Predicting")

    @property
    def left_out(self) -> LeftOut:
        return self.head.solution.left_out

    def left_out_groups(self, task: Task) -> np.ndarray | None:
        return self.head.groups

    def examples(self, training: Training) -> Examples | None:
        head = self.head
        if head.rows is None:
            return None
        examples = HeadExamples(self, head.rows, head.gamma, head.solution.alpha, head)
        return examples[np.flatnonzero(np.isin(head.rows, training.counted))]

    def without_examples(self, task: Task, seed: int) -> Self:
        head = self.head.without_examples(task, seed)
        return replace(self, head=head, choices={**self.choices, "head": str(head)})  # type: ignore[type-var]

    def evidence(self, X: Any) -> Evidence:
        """A blank has the training mean everywhere."""
        inputs = self.inputs(X)
        return lambda row: grid_credits(self.item_scores, np.asarray(inputs[row : row + 1][0]), self.evidence_cells)

    def item_scores(self, items: Source) -> np.ndarray:
        """The scores of what has passed `inputs`."""
        rows = rows_per_batch(4 * prod(items.shape[1:]), ideal_bytes=_MASKED_BYTES)

        def features(chosen: np.ndarray) -> np.ndarray:
            return np.vstack([self.compute(items[chosen[span]]) for span in spans(len(chosen), rows)])

        return self.head.scores(Mapped(features, np.arange(len(items)), (self.width,)))

    def extents(self, X: Any) -> list[Extent]:
        """The part of each input, in its own pixels or samples, that `inputs` holds."""
        inputs = self.inputs(X)
        return [[(0, side) for side in inputs.shape[1:-1]]] * len(inputs)

    def locate(self, X: Any) -> list[EvidenceMap]:
        credits_of = self.evidence(X)
        maps = ((credits_of(row)[0], extent) for row, extent in enumerate(self.extents(X)))
        # A spectrogram's evidence is summed over its frequencies.
        found = [EvidenceMap.over(each if each.ndim == len(over) + 1 else each.sum(0), over) for each, over in maps]
        warnings.warn(
            "This model reads its inputs as a whole, so its maps are those of explain: coarse, slow, and also lit by "
            "what every input has. For fine ones fit it with masks or, for images, a resolution above 128.",
            stacklevel=3,
        )
        return found


def column_shares(network: Network, shape: Shape) -> np.ndarray:
    """How much each feature should weigh: a branch of a closing Concat by the root of its width, a spread less."""
    *grid, channels = chain_shape(network.layers, shape, 0)
    shares = np.ones(channels)
    if network.layers and isinstance(last := network.layers[-1], Concat):
        widths = [each[-1] for each in last.branch_shapes(chain_shape(network.layers[:-1], shape, 0), 0)]
        shares = np.repeat(1 / np.sqrt(widths), widths)
    if network.spread:
        shares = np.concatenate([shares, SPREAD_SHARE * shares])
    return np.tile(shares, prod(grid))
