"""Our kernel inside scikit-learn and GPyTorch."""

import pickle

import gpytorch
import numpy as np
import pytest
import torch
from sklearn.gaussian_process import GaussianProcessRegressor
from sklearn.gaussian_process.kernels import ConstantKernel, WhiteKernel
from sklearn.model_selection import GridSearchCV
from sklearn.svm import SVC

import widelimit as wl
from widelimit.interop import scikit_learn

from networks import relative_error

ROWS = np.random.default_rng(0).normal(size=(60, 8))


def network(lengthscale):
    return wl.Network(wl.Conv(2, weight_var=2.0), wl.ReLU(), wl.Dense(correlation=wl.RBF(lengthscale)))


def test_svc_classifies_digits(digits):
    rows, labels = digits[0].reshape(-1, 64), digits[1]
    kernel = wl.SklearnKernel(wl.preset("digits").with_readout(wl.Matern(2.0)), (1, 8, 8))
    assert SVC(kernel=kernel, C=1000).fit(rows[:400], labels[:400]).score(rows[400:600], labels[400:600]) > 0.95


def test_a_search_reaches_its_options():
    search = GridSearchCV(SVC(kernel=wl.SklearnKernel(network(1.0), (1, 8))), {"kernel__kind": ["nngp", "ntk"]}, cv=2)
    assert search.fit(ROWS, ROWS.sum(1) > 0).best_score_ > 0.7


def test_gaussian_process_regression(monkeypatch):
    calls = []
    monkeypatch.setattr(scikit_learn, "kernel", lambda *a, **k: calls.append(1) or wl.kernel(*a, **k))
    net, y = network(2.0), np.abs(ROWS).mean(1) + np.random.default_rng(1).normal(size=60) / 10
    kernel = ConstantKernel() * wl.SklearnKernel(net, (1, 8)) + WhiteKernel()
    fitted = GaussianProcessRegressor(kernel).fit(ROWS[:50], y[:50])
    assert len(calls) == 2  # for the optimiser, and for the fit
    ours = wl.GPRegressor(net, input_shape=(1, 8)).fit(ROWS[:50], y[:50]).predict(ROWS[50:], return_std=True)
    np.testing.assert_allclose(pickle.loads(pickle.dumps(fitted)).predict(ROWS[50:], return_std=True), ours, rtol=1e-3)


class Regression(gpytorch.models.ExactGP):
    def __init__(self, x, y, covariance):
        super().__init__(x, y, gpytorch.likelihoods.GaussianLikelihood())
        self.covariance = covariance

    def forward(self, x):
        return gpytorch.distributions.MultivariateNormal(x.new_zeros(len(x)), self.covariance(x))


def test_exact_gp_finds_the_lengthscale_that_made_the_data():
    rng = np.random.default_rng(0)
    rows = rng.normal(size=(160, 8))
    y = rng.multivariate_normal(np.zeros(160), wl.kernel(network(3.0), rows[:, None]) + 2e-4 * np.eye(160))
    x, y = torch.tensor(rows), torch.tensor(y)
    model = Regression(x[:150], y[:150], wl.gpytorch_kernel(network(0.7), (1, 8), learn="layers[2].lengthscale"))
    model.double().likelihood.noise = 1e-3
    likelihood = gpytorch.mlls.ExactMarginalLogLikelihood(model.likelihood, model)
    optimiser = torch.optim.Adam(model.parameters(), 0.1)
    for _ in range(50):
        optimiser.zero_grad()
        (-likelihood(model(x[:150]), y[:150])).backward()
        optimiser.step()
    net = model.covariance.net
    assert 2.2 < net.layers[2].correlation.lengthscale < 4

    posterior = model.eval()(x[150:])
    whole = wl.kernel(net, rows[:, None])
    weights = np.linalg.solve(whole[:150, :150] + model.likelihood.noise.item() * np.eye(150), whole[:150, 150:])
    assert relative_error(posterior.mean.detach(), weights.T @ y[:150].numpy()) < 1e-6
    assert (
        relative_error(posterior.variance.detach(), (whole[150:, 150:] - whole[150:, :150] @ weights).diagonal()) < 1e-6
    )


def test_gpytorch_batches_diagonals_and_gradients():
    covariance = wl.gpytorch_kernel(network(2.0), (2, 4), kind="ntk")
    assert list(covariance.values.values()) == pytest.approx([2.0, 1.0, 2.0])
    x = torch.tensor(ROWS[:6], dtype=torch.float32)
    expected = wl.kernel(network(2.0), ROWS[:6].reshape(6, 2, 4), kind="ntk")
    batched = covariance(x.reshape(2, 3, 8), x[:2]).to_dense()
    assert batched.dtype == torch.float32 and relative_error(batched.detach(), expected[:, :2].reshape(2, 3, 2)) < 1e-3
    assert relative_error(covariance(x, diag=True).detach(), expected.diagonal()) < 1e-5
    inducing = x.double().requires_grad_()
    assert torch.autograd.gradcheck(
        lambda z: wl.gpytorch_kernel(network(2.0), (2, 4))(z).to_dense(), inducing, fast_mode=True
    )


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: wl.SklearnKernel(network(1.0), (1, 9))(ROWS), "rows of 9 values"),
        (lambda: wl.SklearnKernel(network(1.0))(ROWS), "input_shape"),
        (lambda: wl.SklearnKernel(wl.Network(wl.Conv(1)), (1, 8))(ROWS), "keeps 8 positions"),
        (lambda: wl.gpytorch_kernel(network(1.0), learn=["layers[0].bias_var"]), "above 0"),
        (lambda: wl.gpytorch_kernel(wl.Network(wl.Dropout(0.5), wl.Dense())), "Dropout"),
        (lambda: wl.kernel(wl.from_torch(torch.nn.Linear(20, 1), (20,)), ROWS), "pass its .net"),
        (lambda: wl.Network(wl.Dense(), torch.nn.ReLU()), "which is PyTorch's"),
    ],
)
def test_mistakes(call, message):
    with pytest.raises(wl.InputError, match=message):
        call()
