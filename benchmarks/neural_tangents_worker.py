"""Times neural-tangents for kernels.py, which runs this file with the Python of a separate environment.

Each line of standard input is a job in JSON, and each line of standard output is its result.
"""

import json
import sys
import time

import jax
import numpy as np
from neural_tangents import stax

SECONDS = 0.4  # each block is repeated for at least this long
FAR_BEHIND = 1.5  # times the other precision's time


def build(name):
    conv = [stax.Conv(1, (3, 3), padding="SAME", W_std=2**0.5), stax.Relu()]
    last = stax.Dense(1, W_std=2**0.5)
    if name.startswith("dense"):
        return stax.serial(*[last, stax.Relu()] * 3, last)
    if name == "flatten":
        return stax.serial(*conv * 3, stax.Flatten(), last)
    first, second, third = {"myrtle5": (2, 1, 1), "myrtle7": (2, 2, 2), "myrtle10": (3, 3, 3)}[name]
    pool = stax.AvgPool((2, 2), (2, 2))
    return stax.serial(*conv * first, pool, *conv * second, pool, *conv * third, stax.GlobalAvgPool(), last)


def time_block(job, dtype, side):
    """Processor seconds per pair, and the first entry of each matrix."""
    jax.config.update("jax_enable_x64", dtype == "float64")
    kernel = jax.jit(build(job["network"])[2], static_argnames="get")
    x, y = (jax.device_put(batch[:side].astype(dtype)) for batch in np.load(job["inputs"]))
    compiled, times = kernel.lower(x, y, get=tuple(job["kinds"])).compile(), []
    while sum(times) < SECONDS:
        start = time.process_time()
        result = jax.block_until_ready(compiled(x, y))
        times.append(time.process_time() - start)
    return min(times) / side**2, [float(matrix[0, 0]) for matrix in result]


def measure(job):
    """The fastest of both precisions and the job's square blocks. A precision that is far behind is not tried again."""
    trials, dtypes = [], ["float32", "float64"]
    for side in job["sides"]:
        found = {dtype: time_block(job, dtype, side) for dtype in dtypes}
        print(job["network"], *job["kinds"], side, {key: each[0] for key, each in found.items()}, file=sys.stderr)
        trials += [(seconds, dtype, side, entries) for dtype, (seconds, entries) in found.items()]
        dtypes = [dtype for dtype in dtypes if found[dtype][0] < FAR_BEHIND * min(found.values())[0]]
    return dict(zip(("seconds", "dtype", "side", "entries"), min(trials)))


if __name__ == "__main__":
    for line in sys.stdin:
        print(json.dumps(measure(json.loads(line))), flush=True)
