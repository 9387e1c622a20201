import numpy as np
import pytest

from hkm.machines.classification import Classification
from hkm.machines.trials import Trials


def optimism(candidates, count=100, groups=None, rows=None):
    task = Classification(np.eye(2)[np.arange(count) % 2], groups=groups, trials=Trials())
    for scores in candidates:
        task.loss(scores)
    return task.trials.optimism(rows or count)


def guesses(rng, count=100):
    return 0.3 * np.eye(2)[np.arange(count) % 2] + rng.normal(0, 0.4, (count, 2))


def test_the_correction_takes_back_much_of_the_winners_luck_and_no_more():
    rng, task = np.random.default_rng(0), Classification(np.eye(2)[np.arange(100) % 2])
    luck, corrections = [], []
    for _ in range(30):
        candidates = [guesses(rng) for _ in range(12)]
        luck.append(task.score(min(candidates, key=task.loss)) - np.mean([task.score(each) for each in candidates]))
        corrections.append(optimism(candidates))
    assert np.mean(luck) > 0.04
    assert 0.4 * np.mean(luck) < np.mean(corrections) < np.mean(luck)


def test_no_real_choice_costs_nothing():
    rng = np.random.default_rng(0)
    scores, perfect = guesses(rng), np.eye(2)[np.arange(100) % 2]
    assert optimism([scores]) == 0
    assert optimism([scores] * 5) == pytest.approx(0, abs=1e-12)
    assert optimism([guesses(rng), perfect, guesses(rng)]) == pytest.approx(0, abs=1e-12)


def test_order_does_not_count_and_a_small_sample_counts_by_its_share():
    rng = np.random.default_rng(0)
    candidates = [guesses(rng) for _ in range(8)]
    assert optimism(candidates) == optimism(candidates[::-1]) > 0
    assert optimism(candidates, rows=400) == pytest.approx(optimism(candidates) / 4)


def test_repeating_each_row_within_a_group_changes_nothing():
    rng = np.random.default_rng(0)
    candidates = [guesses(rng) for _ in range(8)]
    repeated = optimism([np.tile(each, (4, 1)) for each in candidates], 400, np.arange(400) % 100)
    assert repeated == pytest.approx(optimism(candidates), rel=0.1)
