"""Sliding windows and group actions on channels-first tensors."""

from collections.abc import Sequence
from dataclasses import replace
from math import cos, pi, sin

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from hkm.layers import Group
from hkm.layers.base import Shape
from hkm.layers.groups import as_group
from hkm.layers.windows import Axis


def tensor(array: np.ndarray | float) -> Tensor:
    """A contiguous copy in PyTorch's default float type."""
    return torch.from_numpy(np.array(array, order="C")).to(torch.get_default_dtype())


def array(values: Tensor) -> np.ndarray:
    """The numbers of a tensor on any device: float64 if it is so, else float32."""
    return values.detach().to("cpu", torch.float64 if values.dtype == torch.float64 else torch.float32).numpy()


def channels_first(shape: Shape) -> Shape:
    return (shape[-1], *shape[:-1])


def looks_channels_first(shape: Shape) -> bool:
    """Whether this is plainly the shape of a square grey or colour image in PyTorch's order."""
    return len(shape) == 3 and shape[0] in (1, 3) and min(shape[1:]) > 4 and shape[1] == shape[2]


class Windows(nn.Module):
    """The windows of a layer. `margins` is PyTorch's own `padding` argument, if that gives these windows."""

    def __init__(self, axes: Sequence[Axis]) -> None:
        super().__init__()
        self.axes = tuple(axes)
        self.size, self.stride, self.dilation = (
            tuple(getattr(axis, name) for axis in axes) for name in ("size", "stride", "dilation")
        )
        self.margins = tuple(axis.before for axis in axes) if all(map(_padded_evenly, axes)) else None
        for number, axis in enumerate(axes):
            cells = replace(axis, size=1, stride=1, out=_span(axis)).cells()[:, 0]
            self.register_buffer(f"cells{number}", torch.from_numpy(cells.copy()), persistent=False)

    def pad(self, batch: Tensor) -> Tensor:
        """Exactly the cells that the windows span, so that the first starts at 0."""
        for number, axis in enumerate(self.axes):
            after = _span(axis) - axis.length - axis.before
            if axis.edge != "zero" and (axis.before or after > 0):
                batch = batch.index_select(2 + number, getattr(self, f"cells{number}"))
            elif axis.before or after:
                batch = functional.pad(batch, (0, 0) * (len(self.axes) - 1 - number) + (axis.before, after))
        return batch

    def forward(self, batch: Tensor) -> Tensor:
        """(n, channels, *positions, *size): every window."""
        batch = self.pad(batch)
        for number, axis in enumerate(self.axes):
            batch = batch.unfold(2 + number, _reach(axis), axis.stride)[..., :: axis.dilation]
        return batch

    def patches(self, batch: Tensor) -> Tensor:
        """(n, *positions, depth): every patch, in the order of a template's numbers."""
        return self(batch).movedim(1, -1).flatten(1 + len(self.axes))


def _reach(axis: Axis) -> int:
    return (axis.size - 1) * axis.dilation + 1


def _span(axis: Axis) -> int:
    return (axis.out - 1) * axis.stride + _reach(axis)


def _padded_evenly(axis: Axis) -> bool:
    fits = (axis.length + 2 * axis.before - _reach(axis)) // axis.stride + 1 == axis.out
    return fits and (axis.edge == "zero" or not axis.before)


class Action(nn.Module):
    """A group on items whose channels-last shape is `shape`. Its elements are numbered as in `Group.act`."""

    table: Tensor

    def __init__(self, group: str | Group, shape: Shape, dtype: torch.dtype | None = None) -> None:
        super().__init__()
        dtype = dtype or torch.get_default_dtype()
        self.group = group = as_group(group)
        self.order = group.order(shape)
        self.factors = [(name, Group(name).order(shape)) for name in group.factors]
        if group.permutations is not None:
            self.register_buffer("table", torch.tensor(group.permutations), persistent=False)
        elif group.matrices is not None:
            self.register_buffer("table", torch.tensor(group.matrices, dtype=dtype), persistent=False)

    def forward(self, batch: Tensor, elements: Sequence[int] | None = None) -> Tensor:
        """(elements, n, ...): every item under each of `elements`, by default all."""
        return torch.stack([self._act(batch, element) for element in elements or range(self.order)])

    def _act(self, batch: Tensor, element: int) -> Tensor:
        if not self.factors:
            last, entry = batch.movedim(1, -1), self.table[element]
            cells = last.flatten(1).unflatten(1, (len(entry), -1))
            return (cells[:, entry] if entry.ndim == 1 else entry @ cells).reshape(last.shape).movedim(-1, 1)
        for name, order in self.factors:
            element, own = divmod(element, order)
            batch = _move(name, order, batch, own) if own else batch
        return batch

    def extra_repr(self) -> str:
        return repr(self.group)


def _move(name: str, order: int, batch: Tensor, element: int) -> Tensor:
    if name == "negate":
        return -batch
    if name in ("reverse", "flip"):
        return batch.flip(-1)
    if name == "shifts":
        extent = batch.shape[2:] or batch.shape[1:]
        return batch.roll([int(by) for by in np.unravel_index(element, extent)], list(range(-len(extent), 0)))
    turns = order if name[0] == "c" else order // 2
    mirrored, turn = divmod(element, turns)
    quarters, rest = divmod(4 * turn, turns)
    batch = (batch.flip(-1) if mirrored else batch).rot90(quarters, (2, 3))
    return _turn(batch, pi / 2 * rest / turns) if rest else batch


def _turn(batch: Tensor, angle: float) -> Tensor:
    """Bilinear, with mirrored edges."""
    x = torch.linspace(-1, 1, batch.shape[-1], dtype=batch.dtype, device=batch.device)
    y = x[:, None]
    grid = torch.stack([cos(angle) * x - sin(angle) * y, sin(angle) * x + cos(angle) * y], dim=-1)
    grids = grid.expand(len(batch), -1, -1, -1)
    return functional.grid_sample(batch, grids, padding_mode="reflection", align_corners=True)
