"""On a real cluster of separate processes, bound to loopback."""

import os
import shutil
import signal
import sys
import time
from types import SimpleNamespace

import numpy as np
import pytest
from oracles.jobs import IMAGES, JOBS, assert_alike, exact
from threadpoolctl import threadpool_info
from typer.testing import CliRunner

import hkm
from hkm.cli import app
from hkm.kernels import NetworkKernel
from hkm.layers import myrtle
from hkm.runtime.on_disk import on_disk
from hkm.runtime.resources import current
from hkm.runtime.tiles import map_tiles

distributed = pytest.importorskip("distributed")


@pytest.fixture(scope="module")
def client():
    options = {"n_workers": 2, "threads_per_worker": 1, "host": "127.0.0.1", "dashboard_address": None}
    with distributed.LocalCluster(**options) as cluster, distributed.Client(cluster, set_as_default=False) as client:
        yield client


@pytest.fixture
def sent(client, monkeypatch):
    """The bytes of each array that is scattered, and the number of tasks."""
    record, scatter, submit = {"arrays": [], "tasks": 0}, client.scatter, client.submit

    def counting_scatter(things, **options):
        record["arrays"] += [thing.nbytes for thing in things if isinstance(thing, np.ndarray)]
        return scatter(things, **options)

    def counting_submit(*arguments, **options):
        record["tasks"] += 1
        return submit(*arguments, **options)

    client.wait_for_workers(2)
    monkeypatch.setattr(client, "scatter", counting_scatter)
    monkeypatch.setattr(client, "submit", counting_submit)
    return record


def test_the_workers_keep_their_copies_for_the_whole_block(client):
    assert client.amm.running()
    with hkm.resources(client=client):
        assert not client.amm.running()
    assert client.amm.running()


@pytest.mark.parametrize("name", JOBS)
def test_jobs_run_there_and_agree(client, sent, name):
    job, tolerance = JOBS[name]
    with hkm.resources(client=client):
        found = job()
    assert sent["tasks"] > 1
    assert_alike(found, job(), tolerance)


def test_workers_open_a_device_that_nobody_imported(client):
    pytest.importorskip("torch")

    def imported():
        return "hkm.torch" in sys.modules

    client.run(lambda: __import__("hkm").__version__)
    assert not any(client.run(imported).values())
    with hkm.resources(client=client, device="torch:cpu"):
        found = list(map_tiles(lambda _: type(current().primitives).__name__, [0, 1], portable=True))
    assert found == ["TorchDevice"] * 2


def test_inputs_go_once_for_many_jobs(client, sent):
    big = np.arange(1e5)
    with hkm.resources(client=client):
        for step in range(3):
            assert list(map_tiles(lambda at, step=step: big[at] + step, [5, 7], portable=True)) == [5 + step, 7 + step]
        big[5] = 0  # the same object with other numbers is another input
        assert list(map_tiles(lambda at: big[at], [5, 7], portable=True)) == [0, 7]
    assert sent["arrays"] == [big.nbytes] * 2


def test_few_tasks_are_in_flight(client, sent):
    with hkm.resources(client=client):
        results = map_tiles(abs, range(10**9), portable=True)
        assert next(results) == 0
        assert sent["tasks"] == 6
        results.close()


def test_tasks_lengthen_on_a_large_cluster():
    """Each tile says that it took 10 ms. Tasks of a fixed length would swamp the scheduler of many workers."""

    def longest(threads):
        sizes = []

        def submit(run, batch, *inputs, pure):
            sizes.append(len(batch.tiles))
            return SimpleNamespace(result=lambda: (list(batch.tiles), 0.01 * len(batch.tiles)))

        client = SimpleNamespace(submit=submit, scatter=lambda things, **_: things, nthreads=lambda: {"all": threads})
        client.status, client.amm = "running", SimpleNamespace(running=lambda: False)
        with hkm.resources(client=client):
            assert list(map_tiles(abs, range(10**6), portable=True)) == list(range(10**6))
        return max(sizes)

    assert longest(2) == pytest.approx(30, abs=1)
    assert longest(100) == pytest.approx(200, abs=1)


def test_a_worker_thread_takes_one_core(client):
    def threads(_):
        blas = {library["num_threads"] for library in threadpool_info() if library["user_api"] == "blas"}
        return os.getpid(), blas | {hkm.runtime.resources.current().threads}

    client.run(lambda: __import__("threadpoolctl").threadpool_limits(4) and None)
    with hkm.resources(client=client):
        for process, counts in map_tiles(threads, range(4), portable=True):
            assert process != os.getpid() and counts == {1}


def test_a_mistake_on_a_worker_is_an_input_error(client):
    model = hkm.HKMClassifier(effort="low", symmetry=None).fit(IMAGES[:10], [0, 1] * 5)
    with hkm.resources(client=client), pytest.raises(hkm.InputError, match="Image 140 .*NaN"):
        model.predict(np.concatenate([IMAGES, IMAGES, np.nan * IMAGES]))
    with pytest.raises(hkm.InputError, match="Client"), hkm.resources(client="tcp://127.0.0.1:8786"):
        pass


@pytest.mark.parametrize("kind", ["memmap", "zarr", "dask"])
def test_stores_go_by_their_absolute_name_and_must_be_there(client, sent, kind, tmp_path, monkeypatch):
    """Zarr by itself takes a store that is absent for one that holds only zeros."""
    zarr, dask = pytest.importorskip("zarr"), pytest.importorskip("dask.array")
    (tmp_path / "data").mkdir()
    monkeypatch.chdir(tmp_path)
    np.save("data/x.npy", IMAGES)
    stored = zarr.create_array("data/x.zarr", data=IMAGES, chunks=(9, 8, 8, 3))
    source = on_disk({"memmap": np.load("data/x.npy", "r+"), "zarr": stored, "dask": dask.from_zarr(stored)}[kind])
    with hkm.resources(client=client):
        np.testing.assert_array_equal(list(map_tiles(source.__getitem__, [3, 60], portable=True)), IMAGES[[3, 60]])
        scatter = client.scatter
        monkeypatch.setattr(client, "scatter", lambda *given, **how: shutil.rmtree("data") or scatter(*given, **how))
        with pytest.raises(hkm.InputError, match="same absolute path"):
            list(map_tiles(source.__getitem__, [3, 60], portable=True))


def test_a_client_that_is_closed_in_mid_job(client):
    with distributed.Client(client.scheduler.address, set_as_default=False) as own, hkm.resources(client=own):
        results = map_tiles(abs, range(10**9), portable=True)
        assert next(results) == 0
        own.close()
        with pytest.raises(hkm.InputError, match="closed or lost"):
            list(results)


def test_the_command_line(client, tmp_path):
    def executed():
        return sum(client.run(lambda dask_worker: dask_worker.state.executed_count).values())

    before = executed()
    np.save(tmp_path / "x.npy", X := np.concatenate([IMAGES, -IMAGES]))  # more than one tile
    arguments = ["gram", str(tmp_path / "x.npy"), "--network", "myrtle5", "-o", str(tmp_path / "k.npy")]
    assert CliRunner().invoke(app, [*arguments, "--scheduler", client.scheduler.address]).exit_code == 0
    assert executed() > before + 1
    np.testing.assert_array_equal(np.load(tmp_path / "k.npy"), NetworkKernel(myrtle(5))(X))


@pytest.mark.parametrize("victims", [1, 2])
def test_workers_killed_in_mid_job(client, victims):
    """With both gone the inputs are lost too, and are sent again."""
    client.wait_for_workers(2)
    processes, expected, killed = list(client.run(os.getpid).values())[:victims], exact(), []

    def slow(row):
        time.sleep(0.1)
        return expected[0, row]

    def kill(label, done, total):
        while done > 2 and processes:
            os.kill(process := processes.pop(), signal.SIGKILL)
            killed.append(process)

    with hkm.resources(client=client, progress=kill):
        rows = list(map_tiles(slow, range(40), label="Rows", portable=True))
        np.testing.assert_array_equal(exact(), expected)
    np.testing.assert_array_equal(rows, expected[0, :40])
    assert len(killed) == victims
