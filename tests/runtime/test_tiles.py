import threading

import numpy as np
import pytest
from threadpoolctl import threadpool_info

import hkm
from hkm.runtime.resources import current, parse_bytes
from hkm.runtime.tiles import map_tiles, rows_per_tile, spans, stack_tiles


def blas_counts():
    return [library["num_threads"] for library in threadpool_info() if library["user_api"] == "blas"]


def test_spans_cover_the_range_once():
    assert [list(range(10)[span]) for span in spans(10, 4)] == [[0, 1, 2, 3], [4, 5, 6, 7], [8, 9]]
    assert spans(0, 4) == []


def test_results_come_in_tile_order_though_the_first_ends_last():
    second_done = threading.Event()

    def work(tile):
        assert tile != 0 or second_done.wait(30)
        if tile == 1:
            second_done.set()
        return tile

    with hkm.resources(threads=2):
        assert list(map_tiles(work, range(20))) == list(range(20))


def test_a_tile_has_one_thread_and_blas_gets_its_own_back():
    list(map_tiles(abs, [1]))
    before = blas_counts()
    with hkm.resources(threads=2):
        seen = list(map_tiles(lambda _: (current().threads, set(blas_counts())), range(4)))
    assert seen == [(1, {1})] * 4
    assert blas_counts() == before


def test_an_error_stops_the_tiles_that_wait():
    started = []

    def work(tile):
        started.append(tile)
        return 1 / tile

    with hkm.resources(threads=2), pytest.raises(ZeroDivisionError):
        list(map_tiles(work, range(1000)))
    assert len(started) < 20


def test_large_tiles_run_on_fewer_threads():
    with hkm.resources(threads=4, memory="10MB"):
        assert set(map_tiles(lambda _: threading.get_ident(), range(8), tile_bytes=4e6)) == {threading.get_ident()}
        assert rows_per_tile(1000) < 400


def test_progress_counts_up_to_the_total():
    calls = []
    with hkm.resources(progress=lambda *call: calls.append(call)):
        stacked = stack_tiles(np.arange(5).__getitem__, (5,), 2, label="Rows")
    assert stacked.tolist() == [0, 1, 2, 3, 4]
    assert calls == [("Rows", 1, 3), ("Rows", 2, 3), ("Rows", 3, 3)]


def test_resources_nest_and_end():
    before = current()
    with hkm.resources(threads=3, memory="2GB"), hkm.resources(threads=5):
        assert (current().threads, current().memory) == (5, 2_000_000_000)
    assert current() == before


def test_the_default_threads_follow_the_environment(monkeypatch):
    monkeypatch.setenv("OMP_NUM_THREADS", "1")
    assert current().threads == 1


@pytest.mark.parametrize(("text", "count"), [("2GB", 2e9), (" 2 g", 2e9), ("1.5GiB", 1.5 * 2**30), (5e8, 5e8)])
def test_sizes_as_people_write_them(text, count):
    assert parse_bytes(text) == count


@pytest.mark.parametrize("bad", [{"memory": "lots"}, {"memory": 2}, {"threads": 0}, {"threads": 1.5}, {"progress": 1}])
def test_bad_resources_are_named(bad):
    with pytest.raises(hkm.InputError, match=next(iter(bad))), hkm.resources(**bad):
        pass
