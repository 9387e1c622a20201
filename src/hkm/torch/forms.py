"""What a traced tensor's axes are, and the calls that only change or pool them.

A form is the number of position axes, or UNKNOWN, or `pooled(k)` for (n, channels) followed by k axes of size 1,
which is a vector to a network.
"""

from typing import Any

import numpy as np
from torch import fx

from hkm.layers import Flatten, GlobalPool
from hkm.layers.base import Layer
from hkm.torch.tracing import called

UNKNOWN = -1
REDUCTIONS = {"mean": "mean", "sum": "sum", "amax": "max"}


class Unsupported(Exception):
    """The reason why an operation has no layer."""


def require(condition: Any, reason: str) -> None:
    if not condition:
        raise Unsupported(reason)


def pooled(axes: int) -> int:
    return -1 - axes if axes else 0


def is_pooled(form: int) -> bool:
    return form < UNKNOWN


def trailing(form: int) -> int:
    """How many axes follow the channels, for a form that is known."""
    return -1 - form if is_pooled(form) else form


def flatten(before: list[Layer], form: int, start_dim: int = 0, end_dim: int = -1) -> int:
    require(start_dim == 1 and end_dim in (-1, trailing(form) + 1), "it must keep only the batch axis")
    before += [] if form == 0 or is_pooled(form) else [Flatten(channels_first=True)]
    return 0


def reshape(node: fx.Node, before: list[Layer], form: int) -> int:
    rest: Any = node.args[1:]
    sizes = tuple(rest[0] if len(rest) == 1 and isinstance(rest[0], tuple | list) else rest)
    by_item = len(sizes) == 2 and (sizes[0] == -1 or _size(sizes[0])[1] == 0)
    last = sizes == (-1,) and all(user.op == "output" for user in node.users)
    require(by_item or last, "only a reshape to (batch size, -1) can be read")
    return flatten(before, form, 1)


def squeeze(form: int, dim: Any = None) -> int:
    require(form == 0 or is_pooled(form), "it must follow global pooling or a linear layer")
    if dim is None:
        return 0
    return pooled(trailing(form) - sum(each % (trailing(form) + 2) > 1 for each in np.atleast_1d(dim).tolist()))


def reduce(mode: str, before: list[Layer], form: int, dim: Any = (), keepdim: Any = False) -> int:
    dims = sorted(each % (form + 2) for each in np.atleast_1d(dim)) if form > 0 else None
    require(dims == list(range(2, form + 2)), "it must pool over all positions of a convolution's output")
    before.append(GlobalPool(mode=mode))
    return pooled(form) if keepdim else 0


def covers(window: Any, source: Any, axes: int) -> bool:
    """Whether `window` is written as the sizes of all the positions of `source`."""
    found = [_size(part) for part in (window if isinstance(window, tuple | list) else [window])]
    if any(tensor is not source for tensor, _ in found):
        return False
    dims, wanted = list(range(axes + 2)), list[int]()
    for _, index in found:
        wanted += dims[index] if isinstance(index, slice) else [index % len(dims)]
    return wanted == dims[2:]


def _size(given: Any) -> tuple[Any, Any]:
    """The tensor x and the index i in x.size(i), x.size()[i], x.shape[i] or len(x)."""
    if not isinstance(given, fx.Node):
        return None, None
    if called(given) == "len":  # after torch.fx.wrap("len")
        return given.args[0], 0
    if called(given) == "size":
        return given.args[0], given.args[1] if len(given.args) > 1 else given.kwargs.get("dim", slice(None))
    whole: Any = given.args[0] if called(given) == "getitem" else None
    if isinstance(whole, fx.Node) and (whole.args[1:] == ("shape",) or _size(whole)[1] == slice(None)):
        return whole.args[0], given.args[1]
    return None, None
