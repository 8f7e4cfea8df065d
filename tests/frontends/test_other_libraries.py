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
from widelimit.frontends import scikit_learn
from widelimit.frontends.gpytorch import module as gpytorch_module

from networks import relative_error

ROWS = np.random.default_rng(0).normal(size=(60, 8))


def network(lengthscale):
    return wl.Network(wl.Conv(2, weight_var=2.0), wl.ReLU(), wl.Dense(correlation=wl.RBF(lengthscale)))


@pytest.mark.slow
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


@pytest.mark.slow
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


@pytest.fixture
def entries(monkeypatch):
    """The size of each result that GPyTorch's calls have cost."""
    sizes = []

    def counting(function):
        def call(*arguments, **options):
            result = function(*arguments, **options)
            sizes.append(result.numel())
            return result

        return call

    for name in ("kernel", "kernel_diagonal"):
        monkeypatch.setattr(gpytorch_module, name, counting(getattr(wl, name)))
    return sizes


def test_outputs_that_share_a_kernel_cost_one(entries):
    covariance = wl.gpytorch_kernel(network(2.0), (1, 8))
    x = torch.tensor(ROWS[:5])
    batched = covariance(x.repeat(10, 1, 1)).to_dense()
    assert sum(entries) == 25
    weights = torch.rand(10, 5, 5, dtype=torch.float64)
    ours, expected = (
        torch.autograd.grad((each * weights).sum(), covariance.log_values)
        for each in (batched, covariance(x).to_dense())
    )
    torch.testing.assert_close(ours, expected)


@pytest.mark.parametrize("diag", [False, True])
@pytest.mark.parametrize("twice", [False, True])
def test_equal_members_of_a_batch_keep_their_own_gradients(diag, twice, entries):
    covariance = wl.gpytorch_kernel(network(2.0), (2, 4), batch_shape=[3])
    x1, x2 = (torch.tensor(ROWS[:4]).repeat(3, 1, 1).requires_grad_() for _ in range(2))
    x2 = x1 if twice else x2
    found = covariance.forward(x1, x2, diag=diag)
    assert sum(entries) == (4 if diag else 16)
    members = []
    for first, second, logs in zip(x1, x2, covariance.log_values):
        params = dict(zip(covariance.values, logs.exp()))
        matrix = wl.kernel(network(2.0), first.view(4, 2, 4), second.view(4, 2, 4), params=params)
        members.append(matrix.diagonal() if diag else matrix)
    weights = torch.rand_like(found)
    ours, expected = (
        (each, *torch.autograd.grad(each, (x1, x2, covariance.log_values), weights))
        for each in (found, torch.stack(members))
    )
    torch.testing.assert_close(ours, expected)


def test_a_diagonal_of_two_sets_costs_its_pairs(entries):
    x = torch.tensor(ROWS[:8])
    found = wl.gpytorch_kernel(network(2.0), (1, 8))(x[:4], x[4:]).diagonal()
    assert sum(entries) == 4
    assert relative_error(found.detach(), wl.kernel(network(2.0), ROWS[:4, None], ROWS[4:8, None]).diagonal()) < 1e-12


class Variational(gpytorch.models.ApproximateGP):
    def __init__(self, inducing, outputs):
        distribution = gpytorch.variational.CholeskyVariationalDistribution(len(inducing), torch.Size(outputs))
        super().__init__(gpytorch.variational.VariationalStrategy(self, inducing.repeat(*outputs, 1, 1), distribution))
        self.covariance = wl.gpytorch_kernel(network(2.0), (1, 8))

    def forward(self, x):
        return gpytorch.distributions.MultivariateNormal(x.new_zeros(x.shape[:-1]), self.covariance(x))


@pytest.mark.parametrize("outputs", [(), (10,)])
def test_a_variational_step_costs_only_what_it_needs(outputs, entries):
    x = torch.tensor(ROWS)
    model = Variational(x[:4], outputs).double()
    model(x[4:]).variance.sum().backward()
    assert sum(entries) == 4 * 4 + 4 * 56 + 56


def test_gpytorch_expands_and_indexes_a_batch_and_takes_active_dims():
    columns = [7, 0, 3, 4]
    x = torch.tensor(ROWS[:5])
    expected = torch.tensor(wl.kernel(network(2.0), ROWS[:5, None, columns]))
    single = wl.gpytorch_kernel(network(2.0), (1, 4), active_dims=columns)
    torch.testing.assert_close(single(x).to_dense(), expected)
    batch = single.expand_batch(torch.Size([3]))
    with torch.no_grad():
        batch.log_values[1, 0] += np.log(3)
    tripled = torch.stack([expected, 3 * expected, expected])
    torch.testing.assert_close(batch(x).to_dense(), tripled)
    torch.testing.assert_close(batch(x, diag=True), tripled.diagonal(dim1=1, dim2=2))
    torch.testing.assert_close(batch(x)[1].to_dense(), 3 * expected)
    torch.testing.assert_close(batch[1](x).to_dense(), 3 * expected)
    assert batch[1].net.layers[0].weight_var == pytest.approx(6)
    assert batch.values["layers[0].weight_var"] == pytest.approx([2, 6, 2])
    torch.testing.assert_close(single(x).to_dense(), expected)


def test_gpytorch_expands_a_kernel_around_ours():
    scaled = gpytorch.kernels.ScaleKernel(wl.gpytorch_kernel(network(2.0), (1, 8))).double()
    x = torch.tensor(ROWS[:5])
    torch.testing.assert_close(scaled.expand_batch((2, 3))(x).to_dense(), scaled(x).to_dense().expand(2, 3, 5, 5))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: wl.SklearnKernel(network(1.0), (1, 9))(ROWS), "rows of 9 values"),
        (lambda: wl.SklearnKernel(network(1.0))(ROWS), "input_shape"),
        (lambda: wl.SklearnKernel(wl.Network(wl.Conv(1)), (1, 8))(ROWS), "keeps 8 positions"),
        (lambda: wl.gpytorch_kernel(network(1.0), learn=["layers[0].bias_var"]), "above 0"),
        (lambda: wl.gpytorch_kernel(wl.Network(wl.Dropout(0.5), wl.Dense())), "Dropout"),
        (lambda: wl.gpytorch_kernel(network(1.0), active_dims=3), "active_dims: expected a list"),
        (lambda: wl.gpytorch_kernel(network(1.0), batch_shape=[2]).net, "index it"),
        (lambda: wl.kernel(wl.from_torch(torch.nn.Linear(20, 1), (20,)), ROWS), "pass its .net"),
        (lambda: wl.Network(wl.Dense(), torch.nn.ReLU()), "which is PyTorch's"),
    ],
)
def test_mistakes(call, message):
    with pytest.raises(wl.InputError, match=message):
        call()
