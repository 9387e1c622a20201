"""The kernel of a network with dropout."""

from hashlib import blake2b

import numpy as np

from hkm.kernels.averaging import block_pairs, preserved
from hkm.kernels.base import Kernel, Rows
from hkm.kernels.exact.engine import Engine
from hkm.layers.base import Shape
from hkm.layers.groups import Group
from hkm.runtime.tiles import map_tiles, spans

_LEAST_ROWS = 16  # fills whole slots on any processor


class MaskedKernel(Kernel):
    """Each distinct input has its own dropout masks, and equal inputs the same.

    So an entry depends on its two inputs alone, not on where they stand in a matrix. The engine `same` measures the
    inputs and gives the entries of equal ones; the engine `apart` gives all others from the same measurements.
    """

    def __init__(self, same: Engine, apart: Engine) -> None:
        self.same, self.apart = same, apart
        self.scratch_bytes = max(same.scratch_bytes, apart.scratch_bytes)

    def prepare(self, X: np.ndarray) -> Rows:
        prepared = self.same.prepare(X)
        # Adding 0 turns -0.0 into 0.0.
        digests = np.array([blake2b((item + 0).tobytes(), digest_size=16).digest() for item in X], "S16")
        rows = max(self.same.tile_size(prepared), _LEAST_ROWS)
        own = map_tiles(
            lambda span: self.same.block_diag(prepared[span]), spans(len(X), rows), tile_bytes=self.scratch_bytes
        )
        return Rows((prepared, digests, np.concatenate(list(own))))

    def block(self, A: Rows, B: Rows) -> np.ndarray:
        return _with_equals(self.apart.block(A.parts[0], B.parts[0]), A, B)

    def self_block(self, A: Rows) -> np.ndarray:
        return _with_equals(self.apart.self_block(A.parts[0]), A, A)

    def block_diag(self, A: Rows) -> np.ndarray:
        return A.parts[2]

    def cost(self, A: Rows) -> float:
        return self.apart.cost(A.parts[0])

    def tile_size(self, A: Rows) -> int:
        return self.apart.tile_size(A.parts[0])


def _with_equals(block: np.ndarray, A: Rows, B: Rows) -> np.ndarray:
    rows = np.flatnonzero(np.isin(A.parts[1], B.parts[1]))
    block[rows] = np.where(A.parts[1][rows, None] == B.parts[1], A.parts[2][rows, None], block[rows])
    return block


@preserved.register
def _(kernel: MaskedKernel, group: Group, shape: Shape) -> bool:
    return preserved(kernel.apart, group, shape)


@block_pairs.register
def _(kernel: MaskedKernel, A: Rows, B: Rows) -> np.ndarray:
    return np.where(A.parts[1] == B.parts[1], A.parts[2], block_pairs(kernel.apart, A.parts[0], B.parts[0]))
