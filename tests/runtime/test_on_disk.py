import pickle
import threading
import tracemalloc

import numpy as np
import pytest

import hkm
from hkm.density import HVQ, KNNClassifier, ParzenClassifier, ParzenDensity
from hkm.features import ZCA
from hkm.layers import Conv, GlobalPool, Network, Relu
from hkm.machines import BackpropClassifier, HyperBFRegressor
from hkm.runtime.on_disk import OnDisk, on_disk
from hkm.runtime.tiles import stack_tiles

X = np.random.default_rng(0).integers(256, size=(40, 3, 16, 16), dtype=np.uint8)
Y = np.arange(40) % 2


class Counted:
    """A chunked array that notes how many rows each read takes."""

    def __init__(self, array, rows):
        self.array, self.shape, self.dtype, self.chunks, self.reads = array, array.shape, array.dtype, (rows,), []

    def __getitem__(self, span):
        self.reads.append(len(self.array[span]))
        return self.array[span]


@pytest.fixture(params=["r", "r+", "zarr", "dask"])
def store(request, tmp_path):
    def stored(array):
        if request.param in ("r", "r+"):
            np.save(tmp_path / "x.npy", array)
            return np.load(tmp_path / "x.npy", mmap_mode=request.param)
        if request.param == "dask":
            return pytest.importorskip("dask.array").from_array(array, chunks=7)
        return pytest.importorskip("zarr").create_array(tmp_path / "x.zarr", data=array, chunks=(7, *array.shape[1:]))

    return stored


ROWS = [3, -1, slice(5, 30), slice(0, 0), [39, 0, 7, 7, 20], Y == 1, (0, 1), ([4, 2], ...), (..., 0), ([4, 2], [0, 1])]


@pytest.mark.parametrize("rows", ROWS, ids=range(len(ROWS)))
def test_indexing_is_numpys(store, rows):
    source = on_disk(store(X))
    assert isinstance(source, OnDisk)
    np.testing.assert_array_equal(source[rows], X[rows])
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(source.channels_last()))[rows], np.moveaxis(X, 1, -1)[rows])


def test_a_view_of_a_memory_map_travels_as_its_name(tmp_path):
    np.save(tmp_path / "x.npy", X)
    pickled = pickle.dumps(on_disk(np.load(tmp_path / "x.npy", mmap_mode="r")[5::2, 1]))
    assert len(pickled) < 1000
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(pickle.loads(pickled))), X[5::2, 1])


@pytest.mark.parametrize(
    ("kind", "items"), [("image", X), ("series", X[:, :, 0]), ("series", X[:, 0, 0]), ("table", X[:, 0, 0])]
)
def test_models_are_those_of_the_array(store, kind, items):
    stored, model = store(items), hkm.HKMClassifier(kind=kind, effort="low", symmetry=None, channels_first=True)
    expected = model.fit(items, Y).decision_function(items), model.transform(items)
    np.testing.assert_allclose(model.fit(stored, Y).decision_function(stored), expected[0], atol=1e-4)
    np.testing.assert_allclose(model.transform(stored), expected[1], atol=1e-4)


@pytest.mark.filterwarnings("ignore:This network has")
@pytest.mark.parametrize(
    ("model", "method"),
    [
        (hkm.KernelRidgeClassifier(), "predict_proba"),
        (HyperBFRegressor(centers=3, max_iter=2), "predict"),
        (HyperBFRegressor(centers=3, max_iter=2), "transform"),
        (BackpropClassifier(hidden=(4,), epochs=2), "predict_proba"),
        (KNNClassifier(k=3), "predict"),
        (ParzenClassifier(bandwidth=2.0), "predict_proba"),
        (ParzenDensity(bandwidth=2.0), "score_samples"),
        (HVQ(code_bytes=2), "transform"),
        (ZCA(), "transform"),
        (hkm.HKMRegressor(effort="low"), "predict"),
    ],
    ids=lambda part: part if isinstance(part, str) else type(part).__name__,
)
def test_rows_past_the_budget_are_answered_in_parts_and_not_fitted(model, method):
    rows = np.random.default_rng(0).normal(size=(9000, 16))
    answer = getattr(model.fit(Counted(rows[:40], 10), Y), method)
    expected = answer(rows)
    with hkm.resources(memory="1MB"):
        np.testing.assert_allclose(answer(counted := Counted(rows, 100)), expected, atol=1e-5)
        assert max(counted.reads) < 500
        with pytest.raises(hkm.InputError, match=r"all 9,000 inputs in memory needs about 1\.2 MB"):
            model.fit(counted := Counted(rows, 100), np.arange(9000) % 2)
        assert not counted.reads


def test_a_precomputed_kernel_is_refused_if_its_factor_does_not_fit():
    with hkm.resources(memory="1MB"), pytest.raises(hkm.InputError, match=r"400 rows needs about 1\.3 MB"):
        hkm.KernelRidgeRegressor(kernel="precomputed").fit(np.eye(400), np.arange(400))


def test_a_chunk_that_is_damaged_or_too_large(tmp_path):
    zarr = pytest.importorskip("zarr")
    stored = on_disk(zarr.create_array(tmp_path / "x.zarr", data=X, chunks=(7, 3, 16, 16)))
    (tmp_path / "x.zarr/c/2/0/0/0").write_bytes(b"cut short")
    with pytest.raises(hkm.InputError, match=r"x\.zarr cannot be read"):
        stored[15]
    with hkm.resources(memory="1MB"), pytest.raises(hkm.InputError, match=r"chunk .* needs about 8\.0 MB"):
        on_disk(zarr.zeros((1000, 1000), chunks=(1000, 1000)))[0]


def test_each_chunk_is_read_once_and_none_is_the_whole():
    images = np.random.default_rng(0).normal(size=(900, 32, 32, 1)).astype(np.float32)
    features = hkm.NetworkFeatures(Network([Conv(3), Relu(), GlobalPool()]), width=4).fit(images)
    np.testing.assert_array_equal(features.transform(counted := Counted(images, 300)), features.transform(images))
    assert counted.reads == [300] * 3


def test_nan_on_disk_is_refused(store):
    images = np.float32(X[:, 0, :, :, None])
    images[33, 2, 2] = np.nan
    with pytest.raises(ValueError, match="NaN"):
        hkm.NetworkFeatures(Network([Conv(3)]), width=2).fit_transform(store(images))


def test_zarr_stores_are_read(tmp_path):
    zarr = pytest.importorskip("zarr")
    group = zarr.open_group(tmp_path / "set.zarr", mode="w")
    group["images"], group["labels"] = X, np.array(["a", "bc"], np.dtypes.StringDType())[Y]
    np.save(tmp_path / "y.npy", Y)
    zarr.save(tmp_path / "x.zarr", X)
    for paths, labels in ((["set.zarr"], np.array(["a", "bc"])[Y]), (["x.zarr", "y.npy"], Y)):
        data = hkm.read([tmp_path / path for path in paths])
        assert isinstance(data.X, OnDisk)
        np.testing.assert_array_equal(data.X, np.moveaxis(X, 1, -1))
        np.testing.assert_array_equal(data.y, labels)
    (tmp_path / "empty.zarr").mkdir()
    with pytest.raises(hkm.InputError, match="not a Zarr store"):
        hkm.read(tmp_path / "empty.zarr")


def test_a_fit_that_cannot_keep_the_budget_is_refused_before_any_image_is_read():
    counted = Counted(np.broadcast_to(X[0, 0], (20_000, 16, 16)), 100)
    with hkm.resources(memory="10MB"), pytest.raises(hkm.InputError, match=r"needs about 1\d\.\d MB.*10\.0 MB"):
        hkm.HKMClassifier().fit(counted, np.arange(20_000) % 2)
    assert len(counted.reads) == 1  # for the type of its items


@pytest.mark.parametrize("default", [True, False])
def test_an_array_that_is_persisted_on_the_cluster_that_reads_it(default):
    distributed, array = pytest.importorskip("distributed"), pytest.importorskip("dask.array")
    options = {"n_workers": 1, "threads_per_worker": 1, "host": "127.0.0.1", "dashboard_address": None}
    with distributed.LocalCluster(**options) as cluster, distributed.Client(cluster, set_as_default=default) as client:
        source = on_disk(client.persist(array.from_array(X, chunks=7) // 2))
        (watchdog := threading.Timer(60, cluster.close)).start()  # a deadlock becomes an error
        try:
            with hkm.resources(client=client):
                found = stack_tiles(source.__getitem__, X.shape, 2, dtype=X.dtype, portable=True)
        finally:
            watchdog.cancel()
        np.testing.assert_array_equal(found, X // 2)
        np.testing.assert_array_equal(source[5:30], X[5:30] // 2)


@pytest.mark.parametrize("options", [{"kind": "series"}, {"network": Network([Conv(3), Relu(), GlobalPool()])}])
def test_series_and_given_networks_are_refused_before_their_inputs_are_read(options):
    counted = Counted(np.broadcast_to(np.ones((400, 400)), (10_000, 400, 400)), 1)
    with hkm.resources(memory="2MB"), pytest.raises(hkm.InputError, match=r"10,000 examples needs.*use fewer examples"):
        hkm.HKMClassifier(**options).fit(counted, np.arange(10_000) % 2)
    assert len(counted.reads) == 1


def traced_peak(job):
    tracemalloc.start()
    try:
        return job(), tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


def test_a_table_that_cannot_be_held_encoded_is_refused():
    rows = np.random.default_rng(0).normal(size=(5000, 50))
    with hkm.resources(memory="2MB"), pytest.raises(hkm.InputError, match=r"50 encoded columns needs about 3\.0 MB"):
        hkm.HKMRegressor().fit(rows, rows[:, 0])


def test_a_table_in_memory_is_predicted_within_the_budget():
    rows = np.random.default_rng(0).normal(size=(20_000, 40))
    model = hkm.HKMRegressor(effort="low").fit(rows[:40], rows[:40, 0])
    expected = model.predict(rows)
    with hkm.resources(memory="8MB", threads=2):
        found, peak = traced_peak(lambda: model.predict(rows))
    np.testing.assert_allclose(found, expected, atol=1e-6)
    assert peak < 10e6


def test_a_table_is_fitted_within_the_budget():
    rows = np.random.default_rng(0).normal(size=(8000, 60))
    hkm.HKMRegressor(effort="low").fit(rows[:40], rows[:40, 0])  # compiles
    with hkm.resources(memory="16MB", threads=1):
        model, peak = traced_peak(lambda: hkm.HKMRegressor(effort="low").fit(rows, rows[:, 0]))
    assert peak - model.model_.solution.centers.nbytes < 1.25 * 16e6
    assert model.validation_score_ > 0.95
