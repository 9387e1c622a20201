"""The series recipe, through the public estimators."""

import pickle

import numpy as np
import pandas as pd
import pytest
from oracles import finite

import hkm
from hkm.auto.head_room import check_head_room
from hkm.auto.trust.duplicates import Duplicate
from hkm.layers import Conv, Flatten, GlobalPool, Group, Pool, Relu

LENGTH = 64
MOVES = {
    "shifts": lambda X: np.roll(X, 23, axis=1),
    "reverse": lambda X: X[:, ::-1],
    "negate": lambda X: -X,
}


def shapes(count, seed=0, length=LENGTH, noise=0.3):
    """A sawtooth with one, two or three teeth in the first half. No mirror, shift or sign leaves it alike."""
    rng, y, time = np.random.default_rng(seed), np.arange(count) % 3, np.arange(length) / length
    X = 2 * ((time - 0.1) / 0.4 * (y[:, None] + 1) % 1) ** 2 * ((time > 0.1) & (time < 0.5))
    return X + noise * rng.normal(size=X.shape), y


def scrambled(X, group, seed=0):
    orbits = Group(group).orbit(X[..., None])[..., 0]
    return orbits[np.arange(len(X)), np.random.default_rng(seed).integers(orbits.shape[1], size=len(X))]


def classifier(**settings):
    return hkm.HKMClassifier(**{"kind": "series", "effort": "low", **settings})


@pytest.fixture(scope="module")
def model():
    return classifier().fit(*shapes(60))


@pytest.mark.parametrize("effort", ["low", "medium", "high"])
def test_it_learns_and_finds_no_symmetry_where_there_is_none(effort):
    fitted = classifier(effort=effort).fit(*shapes(45))
    assert fitted.score(*shapes(90, 1)) > 0.95
    assert fitted.symmetry_ is None


@pytest.mark.parametrize("levels", [0, 3])
@pytest.mark.parametrize("group", [*MOVES, "shifts+reverse+negate"])
def test_a_symmetry_is_exact_and_the_others_are_not(group, levels):
    (X, y), new = shapes(30, noise=1), shapes(12, 1, noise=1)[0]
    X = X + levels * (1 + y[:, None] / 3)
    new = new + 4 / 3 * levels
    new[::2, [0, 1, 30]] = new[1, 20:45] = np.nan
    fitted = classifier(symmetry=group).fit(X, y)
    assert fitted.symmetry_ == group
    for name, move in MOVES.items():
        change = np.abs(fitted.predict_proba(move(new)) - fitted.predict_proba(new)).max()
        assert change < 1e-4 if name in group else change > 1e-3


@pytest.mark.parametrize("group", MOVES)
def test_a_symmetry_of_the_data_is_found(group):
    (X, y), (new, labels) = shapes(60), shapes(90, 1)
    fitted = classifier().fit(scrambled(X, group), y)
    assert fitted.symmetry_ == group
    assert fitted.score(scrambled(new, group, 1), labels) > 0.9


@pytest.mark.parametrize("group", [None, *MOVES])
def test_many_series_keep_their_symmetry_and_score_those_that_a_few_rule_out(group):
    X, y = shapes(200)
    fitted = classifier(effort="medium").fit(scrambled(X, group) if group else X, y)
    assert fitted.symmetry_ == group
    assert list(fitted.model_.symmetry_scores)[:4] == ["none", *MOVES]
    assert all(0.6 < score <= 1 for score in fitted.model_.symmetry_scores.values())


@pytest.mark.parametrize("group", MOVES)
def test_a_symmetry_that_swaps_the_classes_is_not_taken(group):
    X, y = shapes(60)[0], np.arange(60) % 2
    X[y == 1] = np.roll(X[y == 1], LENGTH // 2, axis=1) if group == "shifts" else MOVES[group](X[y == 1])
    assert classifier().fit(X, y).symmetry_ is None


def test_local_pooling_is_chosen_where_the_place_is_the_class():
    rng, y = np.random.default_rng(0), np.arange(120) % 4
    X = rng.normal(size=(120, 400)) * np.where(np.arange(400) // 100 == y[:, None], 1.3, 1)
    assert "stretches" in classifier(symmetry=None).fit(X, y).choices_["pooling"]


def test_the_network_is_what_computes_the_features(model):
    items = model.model_.inputs(shapes(1, 1, length=21)[0])[:]
    np.testing.assert_allclose(model.model_.compute(items), finite.features(model.network_, items), atol=1e-4)
    assert hkm.Network.from_json(model.network_.to_json()) == model.network_


@pytest.mark.parametrize("symmetry", ["auto", "shifts", "negate"])
def test_the_network_passed_back_gives_the_same_model(symmetry):
    X, y = shapes(30)
    X += 5 + y[:, None]
    first = classifier(symmetry=symmetry).fit(X, y)
    again = classifier(network=first.network_).fit(X, y)
    assert again.symmetry_ == first.symmetry_
    np.testing.assert_array_equal(again.model_.features(X), first.model_.features(X))


@pytest.mark.parametrize("ending", [[GlobalPool(mode="max")], [Pool(4), Flatten()]], ids=str)
def test_any_network_takes_any_length(ending):
    fitted = classifier(network=hkm.Network([Conv(9, padding="valid", width=64), Relu(), *ending])).fit(*shapes(60))
    assert fitted.score(*shapes(60, 1, length=70)) > 0.85
    assert len(fitted.predict([np.ones(2), np.arange(500)])) == 2


def test_unequal_lengths_as_a_list_or_padded_with_nan():
    def uneven(seed):
        lengths = np.random.default_rng(seed).integers(50, 80, 60)
        return [shapes(3, 100 * seed + row, size)[0][row % 3] for row, size in enumerate(lengths)], np.arange(60) % 3

    fitted, (new, labels) = classifier().fit(*uneven(0)), uneven(1)
    assert fitted.score(new, labels) > 0.9
    padded = np.stack([np.pad(item, (0, 80 - len(item)), constant_values=np.nan) for item in new])
    np.testing.assert_allclose(fitted.predict_proba(padded), fitted.predict_proba(new), atol=1e-5)


def test_gaps_are_bridged_by_straight_lines():
    X, y = shapes(60)
    holes = np.random.default_rng(0).random(X.shape) < 0.1
    fitted = classifier().fit(np.where(holes, np.nan, X + 5 * y[:, None] % 2), y)
    line = shapes(3, 1)[0]
    line[:, 40:51] = np.linspace(line[:, 40], line[:, 50], 11).T
    gappy = line.copy()
    gappy[:, 41:50] = np.nan
    np.testing.assert_allclose(fitted.model_.inputs(gappy)[:], fitted.model_.inputs(line)[:], atol=1e-5)
    assert classifier().fit(np.where(holes, np.nan, X), y).score(gappy, [0, 1, 2]) == 1


def test_a_prediction_does_not_depend_on_its_batch(model):
    odd = [np.ones(1), np.zeros(2), np.full(9, np.nan), 1e300 * np.arange(500), np.full(LENGTH, 7.0)]
    batch = [*shapes(5, 1)[0], *odd]
    together = model.predict_proba(batch)
    assert np.isfinite(together).all()
    np.testing.assert_allclose(np.vstack([model.predict_proba([item]) for item in batch]), together, atol=1e-5)


@pytest.mark.parametrize("length", [1, 2, 50])
def test_constant_series_are_told_apart_by_level(length):
    levels = np.arange(30) % 3
    X = np.repeat(levels[:, None] + 0.05 * np.random.default_rng(0).normal(size=(30, 1)), length, axis=1)
    assert classifier().fit(X, levels).predict(np.repeat([[0], [1], [2]], length, axis=1)).tolist() == [0, 1, 2]


@pytest.mark.parametrize(("offset", "spread", "unit"), [(1e9, 0, 1), (0, 1e8, 1), (0, 0, 1e-30), (0, 0, 1e30)])
def test_offsets_and_units_cost_nothing(offset, spread, unit):
    X, y = shapes(120)
    X = unit * X + offset + spread * np.random.default_rng(1).normal(size=(120, 1))
    assert classifier().fit(X[:60], y[:60]).score(X[60:], y[60:]) > 0.95


def test_each_channel_has_its_own_scale():
    X, y = shapes(120)
    X = np.stack([1e6 * np.random.default_rng(1).normal(size=X.shape), 1e-6 * X, np.ones_like(X), X * np.nan], axis=1)
    fitted = classifier(channels_first=True).fit(X[:60], y[:60])
    assert fitted.score(X[60:], y[60:]) > 0.9
    with pytest.raises(ValueError, match="4 channels, but these have 64"):
        fitted.predict(X.swapaxes(1, 2))


def test_channels_that_come_first_unannounced_get_a_warning():
    X, y = shapes(12)
    with pytest.warns(UserWarning, match="64 channels and a length of only 1.*channels_first"):
        classifier(symmetry=None).fit(X[:, None], y)


def test_very_many_channels_are_reduced():
    (X, y), rng = shapes(120), np.random.default_rng(1)
    X = X[..., None] * rng.normal(size=200) + rng.normal(size=(120, LENGTH, 200))
    fitted = classifier().fit(X[:60], y[:60])
    assert "principal components of 200" in fitted.choices_["channels"]
    assert fitted.score(X[60:], y[60:]) > 0.8


def test_regression_follows_an_amplitude():
    rng = np.random.default_rng(0)
    amplitude = rng.uniform(1, 3, 120)
    X = amplitude[:, None] * np.sin(0.4 * np.arange(100) + rng.uniform(0, 7, (120, 1))) + rng.normal(0, 0.3, (120, 100))
    assert (
        hkm.HKMRegressor(kind="series", effort="low").fit(X[:60], amplitude[:60]).score(X[60:], amplitude[60:]) > 0.97
    )


def test_windows_of_one_recording_are_left_out_together():
    rng, groups = np.random.default_rng(0), np.repeat(np.arange(20), 5)
    X = rng.normal(size=(20, LENGTH)).cumsum(axis=1)[groups] + 0.7 * rng.normal(size=(100, LENGTH))
    assert classifier().fit(X, groups % 2).validation_score_ > 0.9
    assert classifier().fit(X, groups % 2, groups=groups).validation_score_ < 0.75


def test_smooth_series_that_are_merely_alike_are_not_copies():
    rng, kin = np.random.default_rng(0), np.arange(60) // 2
    waves = np.sin(np.outer(np.arange(1, 9), np.linspace(0, np.pi, 100)))
    X = (rng.normal(size=(30, 8))[kin] + 0.12 * rng.normal(size=(60, 8))) @ waves
    assert "copies" not in classifier(symmetry=None).fit(X, kin % 2).choices_
    assert classifier(symmetry=None).fit(X[2 * kin], kin % 2).choices_["copies"].startswith("30 found")


def test_copies_of_long_series_are_found_also_when_reversed(model):
    X = list(np.random.default_rng(0).normal(size=(6, 100_003)))
    found, _ = model.copies([*X, X[2][::-1]])
    assert found == [Duplicate(6, 2, "reversed")]


def test_like_reuses_the_network(model):
    X, y = shapes(30, 2)
    other = classifier().fit(X, y == 0, like=model)
    assert other.network_ == model.network_
    assert other.score(shapes(30, 3)[0], y == 0) > 0.9


def test_saving_pickling_and_threads_change_nothing(model, tmp_path):
    new = shapes(9, 1)[0]
    hkm.save(model, tmp_path / "model.hkm")
    with hkm.resources(threads=3):
        refitted = classifier().fit(pd.DataFrame(shapes(60)[0]), shapes(60)[1])
    for other in (hkm.load(tmp_path / "model.hkm"), pickle.loads(pickle.dumps(model)), refitted):
        assert other.network_ == model.network_
        np.testing.assert_allclose(other.predict_proba(new), model.predict_proba(new), atol=1e-4)


@pytest.mark.parametrize(
    ("X", "message"),
    [
        ([[1.0, 2.0], [np.inf, 1.0]], "Series 1 holds infinity"),
        ([[1.0, 2.0], []], "Series 1 must have shape"),
        ([["a", "b"], ["c", "d"]], "real numbers"),
        ([np.ones((3, 40)), np.ones((3, 50))], "channels_first"),
        (np.arange(2.0), r"pass \[series\]"),
        (np.ones((2, 4, 4, 3)), "must have shape"),
        (np.full((2, 5), np.nan), "nothing but NaN"),
        (pd.DataFrame(np.eye(2)).assign(day=pd.Timestamp("2024-01-01")), "real numbers"),
        (pd.DataFrame(1j * np.eye(2)), "real numbers"),
        (
            [pd.DataFrame(np.eye(2), columns=list(names)) for names in ("xy", "yx")],
            "Series 1 has its columns in another",
        ),
    ],
)
def test_bad_series_are_refused_with_the_cause(X, message):
    with pytest.raises(ValueError, match=message):
        hkm.HKMRegressor(kind="series").fit(X, [0.5, 1.5])


def test_a_rhythm_in_the_strength_of_noise_is_found_in_the_envelope():
    rng, y = np.random.default_rng(0), np.arange(120) % 2
    rhythm = np.sin(np.outer(0.05 + 0.03 * y, np.arange(1000)) + rng.uniform(0, 7, (120, 1)))
    X = rng.normal(size=(120, 1000)) * (1 + 0.5 * rhythm)
    fitted = classifier().fit(X[:60], y[:60])
    assert "envelope" in fitted.choices_["views"]
    assert fitted.score(X[60:], y[60:]) > 0.9


@pytest.mark.parametrize("count", [12_000, 12_001])
def test_the_default_budget_has_room_for_high_effort(count, monkeypatch):
    def check_at_full_width_and_stop(task, width, least):
        check_head_room(task, width)
        raise NotImplementedError

    monkeypatch.setattr("hkm.auto.series.recipe.check_head_room", check_at_full_width_and_stop)
    for memory, ending in (("3GB", NotImplementedError), ("5MB", hkm.InputError)):
        with hkm.resources(memory=memory), pytest.raises(ending):
            hkm.HKMClassifier(kind="series", effort="high").fit(*shapes(count, length=24))
