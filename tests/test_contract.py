"""Every estimator among scikit-learn's tools, threads and processes. `parametrize_with_checks` is beside each."""

import multiprocessing
import pickle
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest
from sklearn.base import clone, is_classifier
from sklearn.datasets import load_digits, load_iris
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import hkm
from hkm.kernels import Gaussian
from hkm.layers import Dense, Relu

X, Y = load_iris(return_X_y=True, as_frame=True)
IMAGES, DIGIT = load_digits().images[:90], load_digits().target[:90]
ARGUMENTS = {
    "NetworkFeatures": {"network": hkm.Network([Dense(), Relu()]), "width": 8},
    "InfiniteNetwork": {"network": hkm.Network([Dense(), Relu(), Dense()]), "noise": 0.01},
    "HVQ": {"code_bytes": 2, "words": 8, "parts": 8},
    **dict.fromkeys(["HKMClassifier", "HKMRegressor"], {"effort": "low"}),
    **dict.fromkeys(["HyperBFClassifier", "HyperBFRegressor"], {"centers": 5}),
    **dict.fromkeys(["BackpropClassifier", "BackpropRegressor"], {"epochs": 30}),
}
ESTIMATORS = [name for name in hkm.__all__ if hasattr(getattr(hkm, name), "fit")]


def answer(model, X):
    method = next(name for name in ("predict_proba", "predict", "score_samples", "transform") if hasattr(model, name))
    return np.asarray(getattr(model, method)(X))


def build(name):
    return getattr(hkm, name)(**ARGUMENTS.get(name, {}))


@pytest.mark.parametrize("name", ESTIMATORS)
def test_frames_pipelines_clones_pickles_and_threads(name):
    pipeline = make_pipeline(StandardScaler().set_output(transform="pandas"), build(name)).fit(X, Y)
    expected = answer(pipeline, X)
    assert list(pipeline[-1].feature_names_in_) == list(X.columns)
    np.testing.assert_array_equal(answer(pickle.loads(pickle.dumps(pipeline)), X), expected)
    jobs = [lambda: answer(pipeline, X), lambda: answer(clone(pipeline).fit(X, Y), X)] * 2
    with ThreadPoolExecutor(4) as pool:
        for found in pool.map(lambda job: job(), jobs):
            np.testing.assert_allclose(found, expected, rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize("name", [name for name in ESTIMATORS if hasattr(getattr(hkm, name), "transform")])
def test_set_output(name):
    frame = build(name).set_output(transform="pandas").fit(X, Y).transform(X[::-1])
    assert isinstance(frame, pd.DataFrame) and frame.index.equals(X.index[::-1])
    np.testing.assert_allclose(frame, build(name).fit(X, Y).transform(X[::-1]), atol=1e-6)


def test_grid_search_in_two_processes():
    search = GridSearchCV(hkm.KernelRidgeClassifier(kernel=Gaussian()), {"kernel__scale": [1e-4, 2.0]}, n_jobs=2)
    assert search.fit(X, Y).best_params_ == {"kernel__scale": 2.0} and is_classifier(search)
    search = GridSearchCV(hkm.HKMClassifier(effort="low"), {"symmetry": ["d4", None]}, cv=2, n_jobs=2)
    assert search.fit(IMAGES, DIGIT).best_params_ == {"symmetry": None}


def image_scores(threads):
    with hkm.resources(threads=threads):
        return hkm.HKMClassifier(effort="low", symmetry="flip").fit(IMAGES, DIGIT).decision_function(IMAGES)


@pytest.mark.skipif("fork" not in multiprocessing.get_all_start_methods(), reason="this system cannot fork")
@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_after_a_fork():
    expected = image_scores(2)
    with multiprocessing.get_context("fork").Pool(1) as pool:
        np.testing.assert_allclose(pool.apply_async(image_scores, (2,)).get(300), expected, atol=1e-4)


@pytest.mark.parametrize(
    ("code", "absent"),
    [
        ("import hkm.cli", "numpy numba sklearn"),
        ("import hkm; [getattr(hkm, name) for name in hkm.__all__]", "torch transformers dask distributed zarr"),
    ],
)
def test_what_an_import_leaves_out(code, absent):
    loaded = subprocess.check_output([sys.executable, "-c", f"{code}; import sys; print(*sys.modules)"], text=True)
    assert "hkm" in loaded.split() and not set(absent.split()) & set(loaded.split())
