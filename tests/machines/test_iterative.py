import numpy as np
import pytest

from hkm.kernels import Gaussian
from hkm.machines.dual import TooSlow, solve_tiled
from hkm.machines.iterative import ConjugateGradients
from hkm.machines.regression import Regression


def steps_on(condition, most):
    """A diagonal system with evenly spread eigenvalues, on which the error falls at a steady pace."""
    spectrum = np.linspace(1, condition, 5000)[:, None]
    state = ConjugateGradients(np.ones((5000, 1)))
    state.run(lambda V: spectrum * V, lambda R: R, 1e-5, most, gauge=lambda R: R)
    return state


@pytest.mark.parametrize("condition", [50, 200])
def test_the_steps_to_come_are_foreseen_early(condition):
    needed = steps_on(condition, 300).steps
    assert needed > 30
    assert steps_on(condition, 15).expected_steps(1e-5) == pytest.approx(needed, rel=0.25)


def test_nothing_is_foreseen_from_the_first_steps_or_after_the_last():
    assert steps_on(200, 3).expected_steps(1e-5) == 3
    finished = steps_on(200, 300)
    assert finished.expected_steps(1e-5) == finished.steps


@pytest.mark.parametrize("error", [np.nan, np.inf])
def test_a_run_that_has_broken_down_still_counts_its_steps(error):
    state = steps_on(200, 15)
    state.errors.append(error)
    assert state.expected_steps(1e-5) == 15


def test_a_slow_solve_gives_up_before_its_patience_is_spent(monkeypatch):
    products, multiply = [], Gaussian.self_times
    monkeypatch.setattr(Gaussian, "self_times", lambda *given: products.append(1) or multiply(*given))
    rows, kernel = np.random.default_rng(0).normal(size=(2000, 9)), Gaussian(2.0)
    problem = kernel, kernel.prepare(rows[:, 1:]), Regression(rows[:, :1]), 1e-3, 0
    solve_tiled(*problem)
    patience = len(products) // 2
    products.clear()
    with pytest.raises(TooSlow):
        solve_tiled(*problem, patience)
    assert 0 < len(products) < patience
