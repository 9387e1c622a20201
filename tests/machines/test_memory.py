import gc
import tracemalloc

import numpy as np

import hkm
from hkm.kernels import Gaussian
from hkm.machines.preconditioner import Preconditioner

X = np.random.default_rng(0).normal(size=(3000, 4)).astype(np.float32)


def test_conjugate_gradients_free_their_preconditioner_without_the_collector():
    gc.collect()
    gc.disable()
    try:
        with hkm.resources(memory="10MB"):
            assert hkm.KernelRidgeRegressor(kernel=Gaussian(1.0), alpha=1.0).fit(X, X[:, 0]).solver_ == "cg"
        assert not any(type(each) is Preconditioner for each in gc.get_objects())
    finally:
        gc.enable()


def test_a_preconditioner_is_not_held_twice_while_it_is_made_again():
    inverse = Preconditioner(Gaussian(1.0), np.tile(X, (5, 1)), np.ones(15_000, np.float32), 200)
    tracemalloc.start()
    try:
        peaks = []
        for alpha in (1.0, 0.1):
            with hkm.resources(threads=1):
                inverse.factor(np.full(15_000, alpha))
            peaks.append(tracemalloc.get_traced_memory()[1])
    finally:
        tracemalloc.stop()
    assert peaks[1] < peaks[0] + inverse.smooth.nbytes / 2
