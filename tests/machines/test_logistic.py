import numpy as np
import pytest
from oracles.toys import logistic_regression
from scipy import special

from hkm.machines.classification import Classification
from hkm.machines.logistic import LogisticMachine
from hkm.machines.tags import Tags

VARIANCE = 0.5


def solved(X, task, variance=VARIANCE):
    machine = LogisticMachine(np.column_stack([np.ones(len(X)), X]).astype(np.float32), task)
    machine.fit(np.full(X.shape[1], variance))
    machine.linearise()
    return machine


def problem(kind, count=120, width=8):
    random = np.random.default_rng(0)
    X = random.normal(size=(count, width))
    if kind is Tags:
        return X, Tags(1.0 * (X[:, :3] + random.logistic(size=(count, 3)) > [0, 0.5, 2]))
    return X, Classification(np.eye(3)[np.argmax(X[:, :3] + random.gumbel(size=(count, 3)), axis=1)])


def peer_chances(X, task, new):
    peer = logistic_regression(VARIANCE, tol=1e-6)
    if isinstance(task, Tags):
        return np.column_stack([peer.fit(X, tag).predict_proba(new)[:, 1] for tag in task.targets.T])
    return peer.fit(X, task.answers).predict_proba(new)


@pytest.mark.parametrize("kind", [Classification, Tags])
def test_the_solution_is_that_of_scikit_learn(kind):
    X, task = problem(kind)
    machine = solved(X, task)
    np.testing.assert_allclose(task.link(machine.features @ machine.coef), peer_chances(X, task, X), atol=0.01)


@pytest.mark.parametrize("kind", [Classification, Tags])
def test_left_out_scores_are_near_those_of_refitting(kind):
    (X, task), rows = problem(kind), np.arange(25)
    machine = solved(X, task)
    others = [np.delete(np.arange(len(X)), row) for row in rows]
    refitted = np.vstack([peer_chances(X[kept], task[kept], X[[row]]) for row, kept in zip(rows, others)])
    own, fitted = task.link(machine.left_out_scores(rows)), task.link(machine.features[rows] @ machine.coef)
    assert np.abs(own - refitted).mean() < 0.35 * np.abs(fitted - refitted).mean()


def test_memorised_random_labels_are_not_flattered():
    random = np.random.default_rng(0)
    task = Classification(np.eye(2)[np.arange(100) % 2])
    machine = solved(random.normal(size=(100, 200)), task, variance=100.0)
    assert task.score(machine.features @ machine.coef) == 1
    assert task.score(machine.left_out_scores(np.arange(100))) < 0.62


def test_the_link_bends_to_lift_the_floor_of_least_squares_scores():
    random = np.random.default_rng(0)
    chances = special.softmax(3 * random.normal(size=(2000, 8)), axis=1)
    task = Classification(random.multinomial(1, chances).astype(np.float64))
    calibration, best = task.calibrate(chances), task.log_losses(chances).mean()
    logits = calibration.logits(chances)
    assert task.log_losses(task.link(logits)).mean() - best < 0.3 * (task.loss(chances) - best)
    np.testing.assert_allclose(calibration.scores(logits), chances, atol=1e-12)
    assert task.calibrate(np.log(chances)).bend == 0
