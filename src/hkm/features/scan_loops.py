"""The fused loop for signals: a vector holds 16 templates, and the samples are read in place, with no patches.

Every position goes through the same arithmetic, so a shifted signal gives the same responses to the last bit.
"""

import numpy as np

from hkm.runtime.jit import jit
from hkm.runtime.simd import lanes, load, maximum, splat, store, where_above

RUN = 128  # positions whose responses are held at a time
OVERRUN = 3  # positions that are read past the end of a run


@jit(reorder=False)
def scan(
    items: np.ndarray,
    channels: int,
    cells: np.ndarray,
    firsts: np.ndarray,
    taps: np.ndarray,
    weights: np.ndarray,
    bias: np.ndarray,
    responses: np.ndarray,
    out: np.ndarray,
) -> None:
    """Add the sums of steps and of ramps to `out` (n, cells, 2, templates).

    `items` is (n, padded samples), and `cells` lists ranges of positions. Panel p has the rows firsts[p] to
    firsts[p + 1] of `weights`, and `taps` tells where the samples for those rows lie when the position is 0.
    """
    step, zero, width = lanes(out), splat(out, 0), out.shape[3]
    for item in range(len(items)):
        for cell in range(len(cells)):
            for start in range(cells[cell, 0], cells[cell, 1], RUN):
                size = min(RUN, cells[cell, 1] - start)
                for panel in range(len(firsts) - 1):
                    for row in range(0, size, 4):
                        a = b = c = d = load(bias, panel * step)
                        for tap in range(firsts[panel], firsts[panel + 1]):
                            weight = load(weights, tap * step)
                            at = (start + row) * channels + taps[np.uintp(tap)]
                            a += weight * items[item, np.uintp(at)]
                            b += weight * items[item, np.uintp(at + channels)]
                            c += weight * items[item, np.uintp(at + 2 * channels)]
                            d += weight * items[item, np.uintp(at + 3 * channels)]
                        store(responses, row * step, a)
                        store(responses, (row + 1) * step, b)
                        store(responses, (row + 2) * step, c)
                        store(responses, (row + 3) * step, d)
                    steps = ramps = zero
                    for row in range(size):
                        response = load(responses, row * step)
                        steps += where_above(response, zero, 1, zero)
                        ramps += maximum(zero, response)
                    at = (item * len(cells) + cell) * 2 * width + panel * step
                    store(out, at, load(out, at) + steps)
                    store(out, at + width, load(out, at + width) + ramps)
