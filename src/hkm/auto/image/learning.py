"""The HyperBF hierarchy: second layers whose centres move and whose norm is learned, from half of the labels.

A unit responds to t · W z, for its centre t, the layer's W, and a whitened patch z of the first layer's responses. The
centres start as patches of the data and W as the identity. Both descend on the loss of a linear readout of the pooled
responses. Then the readout is dropped and W is folded into the centres, so the network costs what it did before.

The examples that teach would be flattered by leaving out, so only the others judge the model.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from math import cos, pi
from typing import Any

import numpy as np

from hkm.auto.head import Head
from hkm.auto.local.learning import deal_folds
from hkm.features.plan import plan
from hkm.layers import Dense, Group, Network
from hkm.layers.base import Layer, Shape
from hkm.layers.groups import as_group
from hkm.machines.backprop_pass import Steps
from hkm.machines.labelling import Labelling
from hkm.machines.task import Task
from hkm.runtime.blas import blas_threads
from hkm.runtime.progress import stage
from hkm.runtime.sampling import draw_rows
from hkm.runtime.source import Source
from hkm.runtime.tiles import map_tiles, spans

_LEAST_UNITS = 250  # examples, or groups of them, in each half: fewer give too rough an estimate
_MOST_TEACHERS = 20_000  # which bounds the time
_EPOCHS = 4  # more only fit the teachers better
_BATCH, _TILE = 64, 16  # examples in a step, and in one thread's part of it
_TILE_COPIES = 12  # of a tile's float32 patches and dot products, at the peak of a pass
_SCALE_ROWS = 128  # from which the responses' mean and size are taken
_MOMENTUM = 0.9
# Adam's first steps for the centres, W and the readout. Most of the gain is W's; quicker centres learn the teachers.
_RATES = (3e-4, 3e-3, 3e-4)
_TINY = 1e-12  # so that blank images divide nothing by zero


def teaching_rows(task: Task, seed: int) -> np.ndarray:
    """About half of the rows that carry weight, in whole groups. There are none if either half would be too small."""
    counted, units = task.row_weights > 0, task.units
    if len(np.unique(units[counted])) < 2 * _LEAST_UNITS:
        return np.zeros(0, int)
    teaches = counted & (deal_folds(task, seed, 2) == 1)
    if isinstance(task, Labelling):  # a label that no judge has could not be calibrated
        unjudged = ~task.targets[counted & ~teaches].any(axis=0)
        teaches &= ~np.isin(units, units[counted & task.targets[:, unjudged].any(axis=1)])
    return draw_rows(np.flatnonzero(teaches), _MOST_TEACHERS, seed)


def judged_without(head: Head, task: Task, teachers: np.ndarray) -> Head:
    """`head` with no left-out scores for the `teachers`, nor for their groups and the copies that it found of them."""
    units, left_out = replace(task, groups=head.groups).units, head.solution.left_out
    taught = np.isin(units[left_out.rows], units[teachers])
    left_out = replace(left_out[~taught], withheld=int(taught.sum()))
    loss = task[left_out.rows].loss(left_out.scores)
    return replace(head, solution=replace(head.solution, left_out=left_out, loss=loss))


def learn_network(network: Network, inputs: Source, task: Task, rows: np.ndarray, rng: np.random.Generator) -> Network:
    """A drawn network of the recipe's blocks, with each second layer learned from these `rows`."""
    concat: Any = network[0]
    blocks, group = list(concat.branches), None if network.group is None else as_group(network.group)
    deep = [place for place, block in enumerate(blocks) if sum(isinstance(layer, Dense) for layer in block) > 1]
    task = replace(task, weights=task.row_weights / task.row_weights[rows].mean())
    with stage("Learning second layers", len(deep)) as advance, blas_threads(1):
        for place in deep:
            *below, dense, ramps, pool, root, flatten = blocks[place]
            patches = _Patches(below, group, inputs)
            response = Response.of(ramps, pool, root, patches.plan.shape)
            templates = _learned(dense.templates, patches, response, task, rows, rng, advance)
            blocks[place] = [*below, replace(dense, templates=templates), ramps, pool, root, flatten]
    return replace(network, layers=[replace(concat, branches=blocks)])


@dataclass(frozen=True)
class Response:
    """`Ramps`, `SmoothPool` and `Root` in one, with their derivative. `pooling` is (cells, positions)."""

    threshold: float
    pooling: np.ndarray
    floor: float

    @classmethod
    def of(cls, ramps: Any, pool: Any, root: Any, shape: Shape) -> "Response":
        down, across = (each.toarray() for each in pool.weights(shape))
        return cls(ramps.threshold, np.kron(down, across).astype(np.float32), root.floor)

    def __call__(self, products: np.ndarray) -> tuple[np.ndarray, Callable[[np.ndarray], np.ndarray]]:
        """The features of dot products (n, positions, centres), and a function that takes their slopes back."""
        size = np.sqrt(np.mean(products**2, axis=-1, keepdims=True)) + _TINY
        ramps = np.maximum(np.concatenate([products, -products], axis=-1) - self.threshold * size, 0)
        pooled = self.pooling @ ramps
        root = np.sqrt(pooled + self.floor)

        def back(slopes: np.ndarray) -> np.ndarray:
            slopes = slopes.reshape(pooled.shape) * (pooled / 2 + self.floor) / root**3
            slopes = (self.pooling.T @ slopes) * (ramps > 0)
            rising, falling = np.split(slopes, 2, axis=-1)
            by_size = self.threshold * slopes.sum(axis=-1, keepdims=True) / (size * products.shape[-1])
            return rising - falling - by_size * products

        return (pooled / root).reshape(len(products), -1), back


class _Patches:
    """What a second layer sees of the inputs. Each is under one element of the group, which stands for them all."""

    def __init__(self, below: Sequence[Layer], group: Group | None, inputs: Source) -> None:
        self.plan, self.group, self.inputs = plan(Network(below), inputs.shape[1:], integers=True), group, inputs
        self.order = 1 if group is None else group.order(inputs.shape[1:])

    def __call__(self, rows: np.ndarray, elements: np.ndarray) -> np.ndarray:
        items = self.inputs[rows]
        if self.group is not None:
            items = np.concatenate([self.group.act(item[None], element) for item, element in zip(items, elements)])
        return self.plan(items).reshape(len(rows), -1, self.plan.shape[-1])


def _learned(
    drawn: np.ndarray,
    patches: _Patches,
    response: Response,
    task: Task,
    rows: np.ndarray,
    rng: np.random.Generator,
    advance: Callable[[float], None],
) -> np.ndarray:
    """The centres times W, with a mean square length of 1 as the `drawn` ones have."""
    positions, depth = response.pooling.shape[1], drawn.shape[1]
    tile_bytes = 4 * _TILE_COPIES * _TILE * positions * (len(drawn) + depth)

    def in_tiles(work: Callable[[np.ndarray, np.ndarray], Any], batch: np.ndarray) -> list[Any]:
        elements = rng.integers(patches.order, size=len(batch))
        tiles = spans(len(batch), _TILE)
        return list(map_tiles(lambda span: work(batch[span], elements[span]), tiles, tile_bytes=tile_bytes))

    first = np.vstack(in_tiles(lambda *some: response(patches(*some) @ drawn.T)[0], draw_rows(rows, _SCALE_ROWS, rng)))
    mean, size = first.mean(axis=0), np.sqrt(first.var(axis=0).mean()) + np.float32(_TINY)
    centers, W = np.array(drawn, np.float32), np.eye(depth, dtype=np.float32)
    readout = np.zeros((len(mean), task.targets.shape[1]), np.float32)
    likelihood = task.likelihood
    intercept = 0 if likelihood is None else likelihood.constant(task.targets[rows], task.row_weights[rows])

    def slopes(templates: np.ndarray, some: np.ndarray, elements: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Of these rows' loss, in the templates and in the readout."""
        z = patches(some, elements).reshape(-1, depth)
        features, back = response((z @ templates.T).reshape(len(some), positions, -1))
        features = (features - mean) / size
        scores = features @ readout + intercept
        errors = (scores if likelihood is None else likelihood.means(scores)) - task.targets[some]
        errors = (errors * task.row_weights[some, None]).astype(np.float32)
        return back(errors @ readout.T / size).reshape(len(z), -1).T @ z, features.T @ errors

    descents = [Steps(part.reshape(-1), "adam", _MOMENTUM) for part in (centers, W, readout)]
    orders = [rng.permutation(rows) for _ in range(_EPOCHS)]
    batches = [np.sort(order[span]) for order in orders for span in spans(len(rows), _BATCH)]
    for step, batch in enumerate(batches, 1):
        parts = in_tiles(partial(slopes, centers @ W), batch)
        by_templates, by_readout = (np.sum(each, axis=0) for each in zip(*parts))
        pace = (1 + cos(pi * step / len(batches))) / 2
        for descent, slope, rate in zip(descents, (by_templates @ W.T, centers.T @ by_templates, by_readout), _RATES):
            descent.against(slope.reshape(-1), pace * rate)
        advance(1 / len(batches))
    templates = centers @ W
    return templates / (np.sqrt(np.mean(np.sum(templates**2, axis=1))) + np.float32(_TINY))
