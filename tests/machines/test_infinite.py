import json
import pickle
from pathlib import Path

import numpy as np
import pytest
from scipy import linalg, stats
from sklearn.utils.estimator_checks import parametrize_with_checks

import hkm
from hkm import InfiniteNetwork
from hkm.kernels import NetworkKernel
from hkm.layers import Conv, Dense, Erf, GlobalPool, Relu

PEER = json.loads((Path(__file__).parent / "ensembles.json").read_text("utf-8"))
X, Y, NEW = (np.array(PEER[name]) for name in ("X", "y", "new"))
NETWORK = hkm.Network([Conv(3, w_std=1.5, b_std=0.2), Relu(), GlobalPool(), Dense(w_std=1.2, b_std=0.1)])
DENSE = hkm.Network([Dense(w_std=1.5, b_std=0.5), Relu(), Dense()])


def fitted(inputs=X, targets=Y, **options):
    return InfiniteNetwork(NETWORK, input_shape=(3, 3, 1), **{"dtype": "float64"} | options).fit(inputs, targets)


def written_out(kind, noise, time):
    nngp, ntk = NetworkKernel(NETWORK, dtype="float64", input_shape=(3, 3, 1)).both(np.vstack([X, NEW]))
    theta = ntk if kind == "ntk" else nngp
    train = theta[:5, :5] + noise * np.eye(5)
    A = theta[5:, :5] @ np.linalg.inv(train) @ (np.eye(5) - linalg.expm(-train * min(time, 1e7) / 5))
    return A, nngp[5:, 5:] + A @ (nngp[:5, :5] + noise * np.eye(5)) @ A.T - A @ nngp[:5, 5:] - nngp[5:, :5] @ A.T


@pytest.mark.parametrize("case", PEER["cases"], ids=lambda case: "{kind}-{noise}-{time}".format(**case))
def test_neural_tangents_and_the_formula(case):
    kind, noise, time = case["kind"], case["noise"], case["time"] or np.inf
    model, (A, expected) = fitted(kind=kind, noise=noise), written_out(kind, noise, time)
    mean, cov = model.predict(NEW, time=time, return_cov=True)
    np.testing.assert_allclose(mean, case["mean"], rtol=1e-6)
    np.testing.assert_allclose(cov, expected, atol=1e-10)
    # The peer leaves the noise out of A K Aᵀ for the tangent kernel.
    np.testing.assert_allclose(cov - (kind == "ntk") * noise * A @ A.T, case["cov"], atol=1e-7)
    np.testing.assert_allclose(model.predict(NEW, time=time), mean)
    same, std = model.predict(NEW, time=time, return_std=True)
    np.testing.assert_allclose([same, std], [mean, np.sqrt(cov.diagonal())[:, None].repeat(2, axis=1)])


@pytest.mark.parametrize("kind", ["ntk", "nngp"])
def test_ensembles_that_are_really_trained(kind):
    torch = pytest.importorskip("torch")
    network = hkm.Network([Dense(w_std=1.5, b_std=0.5), Erf(), Dense(width=1)])
    members, rate, steps = 200, 0.05, 80
    inputs = torch.tensor(np.vstack([X, NEW])[:, :2], dtype=torch.float32)
    targets = torch.tensor(Y[:, :1], dtype=torch.float32)
    module = hkm.torch.to_module(network, (2,), 256, random_state=0)
    torch.manual_seed(0)  # under the default parameterization every parameter starts as standard normal
    starts = {name: torch.randn(members, *part.shape) for name, part in module.named_parameters()}
    trained = [part.requires_grad_() for part in list(starts.values())[0 if kind == "ntk" else -1 :]]
    for _ in range(steps + 1):
        outputs = torch.vmap(lambda member: torch.func.functional_call(module, member, (inputs,)))(starts)
        losses = ((outputs[:, :5] - targets) ** 2).mean((1, 2)) / 2
        for part, gradient in zip(trained, torch.autograd.grad(losses.sum(), trained)):
            part.data -= rate * gradient
    outputs = outputs.detach().numpy()[:, 5:, 0]
    model = InfiniteNetwork(network, kind=kind).fit(X[:, :2], Y[:, 0])
    mean, std = model.predict(NEW[:, :2], time=rate * steps, return_std=True)
    assert (abs(outputs.mean(axis=0) - mean) < 3.5 * std / np.sqrt(members) + 0.01).all()
    np.testing.assert_allclose(outputs.std(axis=0), std, rtol=0.15)
    np.testing.assert_allclose(losses.mean().item(), model.loss(rate * steps), rtol=0.08)
    np.testing.assert_allclose(np.mean((outputs - 1) ** 2) / 2, model.loss(rate * steps, NEW[:, :2], [1, 1]), rtol=0.08)


@pytest.mark.parametrize("kind", ["ntk", "nngp"])
def test_losses_over_time(kind):
    model, times, wanted = fitted(kind=kind, noise=0.01), [0, 10, np.inf], Y[:2]
    for inputs, targets, given in ((NEW, wanted, (NEW, wanted)), (X, Y, ())):
        mean, std = model.predict(inputs, time=times, return_std=True)
        errors = ((mean - targets) ** 2).sum(axis=2).mean(axis=1) / 2
        np.testing.assert_allclose(model.loss(times, *given, of_mean=True), errors)
        np.testing.assert_allclose(model.loss(times, *given), errors + (std**2).sum(axis=2).mean(axis=1) / 2)
    assert not mean[0].any() and model.loss(10) == pytest.approx(model.loss(times)[1])


def test_the_marginal_likelihood():
    prior = stats.multivariate_normal(
        cov=NetworkKernel(NETWORK, dtype="float64")(X.reshape(5, 3, 3, 1)) + np.eye(5) / 8
    )
    assert fitted(noise=1 / 8).log_marginal_likelihood() == pytest.approx(prior.logpdf(Y.T).sum())


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_duplicates_learn_the_mean_of_their_targets(dtype):
    with pytest.warns(UserWarning, match="never learned"):
        model = fitted(np.tile(X, (2, 1)), np.vstack([Y - 1, Y + 1]), dtype=dtype)
    for time in (20, np.inf):
        expected = fitted().predict(NEW, time=time, return_std=True)
        np.testing.assert_allclose(model.predict(NEW, time=time, return_std=True), expected, atol=2e-4)
    with pytest.raises(hkm.InputError, match="singular"):
        model.log_marginal_likelihood()


def test_files_pickles_and_small_budgets(tmp_path):
    model, many = fitted(dtype="float32"), np.random.default_rng(0).normal(size=(2000, 9))
    size, expected = len(pickle.dumps(model)), model.predict(many, time=7, return_std=True)
    hkm.save(model, tmp_path / "model.hkm")
    assert len(pickle.dumps(model)) == size
    for other in (hkm.load(tmp_path / "model.hkm"), pickle.loads(pickle.dumps(model))):
        with hkm.resources(memory="1MB"):
            np.testing.assert_allclose(other.predict(many, time=7, return_std=True), expected, atol=1e-6)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: fitted(noise=-1), "noise"),
        (lambda: fitted(kind="both"), "kind"),
        (lambda: fitted().predict(NEW, time=-1), "time"),
        (lambda: fitted().predict(NEW, time=np.nan), "time"),
        (lambda: fitted().predict(NEW, time=None), "time"),
        (lambda: fitted().predict(NEW, return_std=True, return_cov=True), "or for return_cov"),
        (lambda: fitted().loss(1, NEW), "both X and y"),
        (lambda: fitted().loss(1, NEW, [1, 2]), "shape"),
        (lambda: fitted(np.zeros((20_000, 9)), np.zeros(20_000)), "budget"),
    ],
)
def test_mistakes_are_named(call, message):
    with pytest.raises(hkm.InputError, match=message):
        call()


@parametrize_with_checks([InfiniteNetwork(DENSE, noise=0.01, dtype="float64")])
def test_scikit_learn_contract(estimator, check):
    check(estimator)
