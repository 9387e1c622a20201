import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from threadpoolctl import threadpool_info, threadpool_limits

import hkm
from hkm.auto.series import recipe
from hkm.runtime import blas
from hkm.runtime.tiles import map_tiles


def counts():
    return {library["num_threads"] for library in threadpool_info() if library["user_api"] == "blas"}


def test_requests_on_two_live_threads_set_the_limit_and_give_it_back():
    blas._libraries()
    first, second = blas.blas_threads(1), blas.blas_threads(1)
    with threadpool_limits(2, "blas"), ThreadPoolExecutor(1) as one, ThreadPoolExecutor(1) as other:
        one.submit(first.__enter__).result()
        other.submit(second.__enter__).result()
        one.submit(first.__exit__, None, None, None).result()
        assert other.submit(counts).result() <= {1}
        other.submit(second.__exit__, None, None, None).result()
        assert counts() <= {2}


class PerThread(threading.local):
    internal_api, threads = "mkl", 8

    def get_num_threads(self):
        return self.threads

    def set_num_threads(self, threads):
        self.threads = threads


def test_a_limit_for_each_thread_reaches_the_pool(monkeypatch):
    library = PerThread()
    monkeypatch.setattr(blas, "_libraries", lambda: [library])
    with hkm.resources(threads=2):
        assert list(map_tiles(lambda _: library.threads, range(6))) == [1] * 6
    assert library.threads == 8


@pytest.mark.parametrize(("examples", "threads"), [(40, 2), (2001, 1)])
def test_a_fit_holds_blas_to_one_thread_if_it_is_small_or_allowed_no_more(monkeypatch, examples, threads):
    X, seen = np.random.default_rng(0).normal(size=(examples, 12)), []
    monkeypatch.setattr(recipe, "choose_bank", lambda *_: seen.append(counts()))  # which runs outside any tile
    blas._libraries()
    with threadpool_limits(2, "blas"), hkm.resources(threads=threads):
        hkm.HKMRegressor(kind="series", effort="low").fit(X, X[:, 0])
    assert seen[0] <= {1}
