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


def measure(job):
    """Seconds per pair at the fastest of the job's square blocks, its side, and the first entry of each matrix."""
    jax.config.update("jax_enable_x64", job["dtype"] == "float64")
    kernel = jax.jit(build(job["network"])[2], static_argnames="get")
    X, Y = np.load(job["inputs"])
    timings = []
    for side in job["sides"]:
        x, y = jax.device_put(X[:side].astype(job["dtype"])), jax.device_put(Y[:side].astype(job["dtype"]))
        compiled, spent = kernel.lower(x, y, get=tuple(job["kinds"])).compile(), 0.0
        while spent < SECONDS:
            start = time.perf_counter()
            result = jax.block_until_ready(compiled(x, y))
            spent += (seconds := time.perf_counter() - start)
            timings.append((seconds / side**2, side))
    seconds, side = min(timings)
    return {"seconds": seconds, "side": side, "entries": [float(matrix[0, 0]) for matrix in result]}


if __name__ == "__main__":
    for line in sys.stdin:
        print(json.dumps(measure(json.loads(line))), flush=True)
