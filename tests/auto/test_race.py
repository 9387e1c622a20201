import numpy as np
import pytest

from hkm.auto.head import probe_scored, unit_gram
from hkm.auto.image.blocks import Block
from hkm.auto.image.probe import Probe
from hkm.auto.race import HEAT_ROWS, Race
from hkm.machines.classification import Classification

COUNT = 420


@pytest.fixture
def race():
    """Each option is how far apart its features set the two classes."""
    y = np.arange(COUNT) % 2
    asked = []

    def features(gap):
        return np.float32(np.random.default_rng(int(100 * gap)).normal(size=(COUNT, 4)) + gap * y[:, None])

    def grams(options, count):
        asked.append((list(options), count))
        return [unit_gram(features(gap)[:count]) for gap in options]

    return Race(Classification(np.eye(2)[y]), grams), asked


def test_losers_stop_at_the_heat_and_are_still_ranked(race):
    race, asked = race
    assert race.winner([1.0], [0.0, 0.4, 1.2], margin=0) == 1.2
    assert asked == [([1.0, 0.0, 0.4, 1.2], HEAT_ROWS), ([1.0, 1.2], COUNT)]
    scores = race.scores(1.2)
    assert scores[0.0] < scores[0.4] < scores[1.0] < scores[1.2]
    assert scores[1.2] == probe_scored(race.grams([1.2], COUNT)[0], race.task)[1]


def test_the_usual_option_stays_unless_beaten_by_the_margin(race):
    race, _ = race
    assert race.winner([1.0], [1.2], margin=0) == 1.2
    assert race.winner([1.0], [1.2], margin=10) == 1.0
    assert race.winner([1.0], [1.2], margin=0, credit=0.9) == 1.0


def test_a_lone_finalist_runs_only_for_its_score(race):
    race, asked = race
    assert race.winner([0.0], [2.0], margin=2) == 2.0
    assert [count for _, count in asked] == [HEAT_ROWS]
    assert race.scores(2.0)[2.0] > 0.95


def test_a_probe_that_goes_on_under_a_subgroup_gives_the_features_of_one_pass():
    images = np.random.default_rng(0).normal(size=(20, 8, 8, 1)).astype(np.float32)
    stepwise, direct = (Probe(images, Block(3), [1, 2], "d4", 8, np.random.default_rng(0)) for _ in "ab")
    stepwise.reach(7, "d4").reach(20, "flips")
    np.testing.assert_allclose(stepwise.gram("flip", 2), direct.reach(20, "flip").gram("flip", 2), atol=1e-3)
