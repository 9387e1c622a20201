"""What a fit with a backbone leaves out, and what it does not compute twice."""

import numpy as np
import pytest
from oracles.backbones import tiny
from sklearn.datasets import load_digits

import hkm
from hkm.auto.image import backbone, backbone_cache
from hkm.auto.image.backbone_search import BackboneSearch
from hkm.auto.image.intake import fit_intake
from hkm.auto.recipe import Settings
from hkm.data.images import Images
from hkm.machines.classification import Classification

transformers = pytest.importorskip("transformers")
Pretrained = pytest.importorskip("hkm.torch.pretrained").Pretrained

DIGITS = load_digits()
X, Y = (15 * DIGITS.images[:60]).astype(np.uint8), DIGITS.target[:60] % 2


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return str(tiny(transformers, tmp_path_factory.mktemp("small")))


@pytest.fixture(scope="module")
def large(tmp_path_factory):
    return str(tiny(transformers, tmp_path_factory.mktemp("large"), side=112))


@pytest.fixture
def passes(monkeypatch):
    """The number of images in each pass through a backbone, which starts with an empty cache."""
    counts, stages = [], Pretrained.stages
    monkeypatch.delenv(backbone_cache.VARIABLE, raising=False)
    monkeypatch.setattr(Pretrained, "stages", lambda self, x, **how: counts.append(len(x)) or stages(self, x, **how))
    backbone_cache._connection.cache_clear()
    return counts


def estimator(folder, **options):
    return hkm.HKMClassifier(backbone=folder, **{"effort": "low", "symmetry": "flip", **options})


def test_a_refit_passes_only_new_images(folder, passes):
    first = estimator(folder).fit(X[:50], Y[:50])
    passes.clear()
    estimator(folder, random_state=1).fit(X[:40][::-1], 1 - Y[:40])
    hkm.HKMClassifier().fit(X[10:50], Y[10:50], like=first)
    assert not passes
    helped = estimator(folder).fit(X, Y)
    assert sum(passes) == 2 * 10
    backbone_cache._connection.cache_clear()
    np.testing.assert_allclose(helped.predict_proba(X), estimator(folder).fit(X, Y).predict_proba(X), atol=1e-3)


def test_other_weights_do_not_get_those_features(folder, tmp_path, passes):
    estimator(folder).fit(X, Y)
    passes.clear()
    estimator(str(tiny(transformers, tmp_path, seed=1))).fit(X, Y)
    assert sum(passes) >= 2 * len(X)


def test_a_folder_keeps_features_for_another_process(folder, tmp_path, monkeypatch, passes):
    monkeypatch.setenv("HKM_CACHE", str(tmp_path / "features"))
    wanted = estimator(folder).fit(X, Y).validation_predictions_.values
    backbone_cache._connection.cache_clear()
    passes.clear()
    np.testing.assert_array_equal(estimator(folder).fit(X, Y).validation_predictions_.values, wanted)
    assert not passes

    backbone_cache._connection.cache_clear()
    next((tmp_path / "features").iterdir()).write_bytes(b"something else" * 100)
    with pytest.raises(hkm.InputError, match="unset HKM_CACHE"):
        estimator(folder).fit(X, Y)


def test_the_oldest_features_make_room(passes, monkeypatch):
    monkeypatch.setattr(backbone_cache, "_MOST_IN_MEMORY", 12_000)
    keys = [bytes([number]) for number in range(9)]
    backbone_cache.keep({key: [np.full(1000, key[0], np.float32)] for key in keys})
    assert {key: stages[0][0] for key, stages in backbone_cache.recall(keys).items()} == {k: k[0] for k in keys[-3:]}


def search(folder, images, y, **settings):
    images = Images(images)
    intake = fit_intake(images, np.arange(20), (32, 32), 3)
    return BackboneSearch(images, Classification(np.eye(2)[y]), intake, Settings(backbone=folder, **settings))


@pytest.fixture(scope="module")
def noise():
    return np.random.default_rng(0).integers(0, 128, (200, 16, 16), np.uint8), np.arange(200) % 2


def test_only_transforms_that_the_backbone_sees_are_passed(folder, noise):
    images, y = noise
    mirrored = images + images[:, :, ::-1]

    def least(images, group, **settings):
        searching = search(folder, images, y, **settings)
        return searching._with_least_group(searching._viewing(16, group)).backbone.group

    assert least(images, "flip") == "flip"
    assert least(mirrored, "flip") is None
    assert least(mirrored, "d4") == "c4"
    assert least(mirrored, "flip", symmetry="flip") == "flip"


@pytest.mark.parametrize("group", ["flip", None])
def test_a_group_is_kept_only_if_its_mean_predicts_better(folder, noise, passes, monkeypatch, group):
    """The backbone sees the left half. The labels show in the sum of both halves, or in that half alone."""
    monkeypatch.setattr(Pretrained, "stages", lambda self, batch, **how: [batch[:, :, :6].mean(axis=(1, 2))])
    images, y = noise
    other = np.random.default_rng(1).integers(0, 100, len(y))
    halves = np.uint8([other + 20 * y, 100 - other + 20 * y] if group else [20 * y, other])
    assert search(folder, images // 8 + halves.T.repeat(8, axis=1)[:, None], y).choose("flip").backbone.group == group


@pytest.mark.parametrize("telling", [56, 84])
def test_the_side_is_that_at_which_the_labels_show(large, noise, passes, monkeypatch, telling):
    def stages(self, batch, **how):
        level, rest = batch.mean(axis=(1, 2)), batch[:, 3, 3:9, 0] - batch[:, 30, 3:9, 0]
        return [level if batch.shape[1] == telling else rest]

    monkeypatch.setattr(Pretrained, "stages", stages)
    images, y = noise
    assert (
        search(large, images + np.uint8(60 * y[:, None, None]), y, effort="low").choose(None).backbone.side == telling
    )


def test_bfloat16_is_taken_only_where_it_hardly_shows(folder, noise, passes, monkeypatch):
    monkeypatch.setattr(Pretrained, "gains_from_bfloat16", staticmethod(lambda: True))
    images, y = noise
    images = images // 4 + np.random.default_rng(1).integers(0, 220, (200, 1, 1), np.uint8)
    intake, rounded = search(folder, images, y).choose(None)
    assert rounded.precision == "bfloat16"
    assert search(folder, images, y, symmetry="flip").choose("flip").backbone.precision == "float32"
    assert search(folder, 200 + noise[0] // 100, y).choose(None).backbone.precision == "float32"  # hardly any contrast

    items = intake(Images(images))[:5]
    coarse = np.hstack(rounded(items))
    np.testing.assert_array_equal(np.hstack(rounded(items[3:4])), coarse[3:4])
    monkeypatch.setattr(Pretrained, "gains_from_bfloat16", staticmethod(lambda: False))
    assert 1e-4 < np.abs(np.hstack(rounded(items)) - coarse).max() < 0.1


@pytest.mark.parametrize(("votes", "efforts"), [([1.0, 0, 0], ["low"]), ([0, 0, 1.0], ["low", "medium"])])
def test_a_wide_network_is_drawn_only_if_a_narrow_one_helps(folder, monkeypatch, votes, efforts):
    asked, fit_images = [], backbone.fit_images
    monkeypatch.setattr(backbone, "mix", lambda grams, task: np.array(votes))
    monkeypatch.setattr(backbone, "fit_images", lambda X, t, how: asked.append(how.effort) or fit_images(X, t, how))
    model = estimator(folder, effort="medium").fit(X[:40], Y[:40])
    assert asked == efforts and (model.network_ is None) == (len(efforts) == 1)
    assert model.score(X[:40], Y[:40]) > 0.8


def test_a_backbone_is_suggested_for_colour_pictures_that_are_hard():
    images, y = np.random.default_rng(0).integers(0, 128, (40, 32, 32, 3), np.uint8), np.arange(40) % 2

    def fit(images, like=None):
        return hkm.HKMClassifier(effort="low", symmetry=None, gain="keep").fit(images, y, like=like)

    with pytest.warns(UserWarning, match="guessing"):
        hard, grey = fit(images), fit(images[..., :1].repeat(3, axis=3))
    assert "--backbone" in hard.choices_["suggestion"] and "suggestion" not in grey.choices_
    assert "suggestion" not in fit(images + np.uint8(100 * y[:, None, None, None]), like=hard).choices_
