"""The bracket of a function that makes PyTorch modules."""

import numpy as np
import pytest
import torch
from torch import nn

import widelimit as wl

from architectures import Forward
from networks import fixture
from wishart import exact_distance, orthogonal

X = np.random.default_rng(0).normal(size=(3, 4))


def normal(layer, std=None):
    for each in layer.parameters():
        nn.init.normal_(each, std=std or layer.weight[0].numel() ** -0.5)
    return layer


def mlp(*after, last=normal, outputs=2):
    return lambda: nn.Sequential(nn.Linear(4, 16), nn.ReLU(), last(nn.Linear(16, outputs)), *after)


@pytest.mark.slow
def test_one_relu_layer_has_its_exact_distance():
    def make():
        return nn.Sequential(normal(nn.Linear(1, 16, False)), nn.ReLU(), normal(nn.Linear(16, 1, False), 8**-0.5))

    state = torch.get_rng_state()
    gap = wl.wasserstein_gap(make, [[1.0]], seed=0, draws=2000)
    assert gap.lower <= fixture("wasserstein.json")["exact_w2"]["relu"]["w2"]["16"] <= gap.upper < 3 * gap.lower
    assert gap.scale == pytest.approx(1, abs=0.03) and "from their limit" in str(gap)
    assert torch.equal(state, torch.get_rng_state())


@pytest.mark.slow
def test_a_reused_hidden_layer_is_named():
    trunk = nn.Linear(4, 8)
    with pytest.warns(UserWarning, match="same weights twice in 0.weight"):
        wl.wasserstein_gap(lambda: nn.Sequential(trunk, normal(nn.Linear(8, 1))), np.eye(4)[:1], seed=0, draws=256)


@pytest.mark.slow
def test_a_functional_readout_with_a_bias_when_centred():
    class Net(nn.Module):
        def __init__(self):
            super().__init__()
            self.readout = nn.Parameter(torch.randn(8), requires_grad=False)
            self.bias = nn.Parameter(5 * torch.randn(()))
            self.hidden = nn.Parameter(torch.randn(5, 8))

        def forward(self, x):
            return x @ self.hidden @ self.readout / 40**0.5 + self.bias

    gap = wl.wasserstein_gap(Net, orthogonal(5), centred=True, seed=0, draws=1500)
    assert 0 < gap.lower <= exact_distance(4, 8) <= gap.upper
    assert gap.estimate == pytest.approx(exact_distance(4, 8), rel=0.15)


@pytest.mark.slow
def test_our_own_module_agrees_with_its_network():
    readout = wl.Conv(2, stride=2, bias_var=0.1, correlation=wl.Exponential(1))
    net, x = wl.Network(wl.Conv(3), wl.ReLU(), wl.Dropout(0.3), readout), X[:1, None]
    module = wl.wasserstein_gap(lambda: wl.torch_module(net, (1, 4), width=4, outputs=3), x, seed=0, draws=1000)
    network = wl.wasserstein_gap(net, x, width=4, outputs=3, seed=0, draws=4000)
    assert module.scale == pytest.approx(network.scale, rel=0.05)
    assert module.estimate == pytest.approx(network.estimate, rel=0.25) and module.lower < network.upper


@pytest.mark.slow
def test_max_pooling_and_batch_normalisation():
    def make():
        body = nn.Conv1d(1, 8, 2), nn.BatchNorm1d(8), nn.MaxPool1d(3), nn.Flatten()
        return nn.Sequential(*body, normal(nn.Linear(8, 2)))

    one, again = (wl.wasserstein_gap(make, X[:, None], seed=0, draws=64) for _ in range(2))
    torch.manual_seed(0)
    variance = np.mean([(make()[:-1](torch.tensor(X[:, None]).float()) ** 2).sum().item() for _ in range(500)]) / 8
    variance += 3 / 8  # the bias
    assert one == again and one.scale == pytest.approx((2 * variance) ** 0.5, rel=0.05)


@pytest.mark.slow
def test_a_deep_module_is_measured_from_its_limit():
    """After gates, a narrow network's mean covariance is far from the limit, which its own covariance would hide."""
    net = wl.Network(wl.Dense(), wl.Product(wl.Dense(), wl.Dense()), wl.Product(wl.Dense(), wl.Dense()), wl.Dense())
    exact = wl.wasserstein_gap(net, X[:1], width=64, seed=0, draws=4000)

    def make(*inert):
        gates = (Forward(lambda m, x: m.a(x) * m.b(x), a=dense(64, 64), b=dense(64, 64)) for _ in range(2))
        return nn.Sequential(dense(4, 64), *gates, *inert, dense(64, 1))

    def dense(*sizes):
        return normal(nn.Linear(*sizes, bias=False))

    for inert in ([], [Forward(lambda m, x: x.flip(1))]):  # with which the limit is sampled
        gap = wl.wasserstein_gap(lambda inert=inert: make(*inert), X[:1], seed=0, draws=500)
        assert gap.against_limit and gap.scale == pytest.approx(exact.scale, rel=0.03 if inert else 1e-6)
        assert gap.lower < exact.upper and exact.lower < gap.upper


@pytest.mark.slow
def test_a_uniform_last_layer_is_redrawn_on_request():
    make = mlp(last=lambda layer: layer)
    with pytest.raises(wl.InputError, match="readout='gaussian'"):
        wl.wasserstein_gap(make, X, seed=0, draws=64)
    gap = wl.wasserstein_gap(make, X, readout="gaussian", seed=0, draws=500)
    drawn = wl.wasserstein_gap(mlp(last=lambda layer: normal(layer, 48**-0.5)), X, seed=0, draws=500)
    assert gap.readout == "gaussian" and "redrawn as Gaussian" in str(gap) and drawn.readout is None
    assert gap.scale == pytest.approx(drawn.scale, rel=0.03) and gap.estimate == pytest.approx(drawn.estimate, rel=0.3)


@pytest.mark.slow
def test_a_module_with_no_limit_is_measured_from_its_own_covariance():
    gap = wl.wasserstein_gap(
        lambda: nn.Sequential(nn.Linear(4, 8), nn.Softmax(1), normal(nn.Linear(8, 1))), X, seed=0, draws=64
    )
    assert not gap.against_limit and "own covariance" in str(gap) and "mixes all the channels" in gap.no_limit


@pytest.mark.slow
def test_sixteen_bits():
    gaps = [wl.wasserstein_gap(make, X, seed=0, draws=64) for make in (mlp(), lambda: mlp()().bfloat16())]
    assert gaps[1].scale == pytest.approx(gaps[0].scale, rel=0.1)


def test_a_linear_module_is_gaussian():
    gap = wl.wasserstein_gap(lambda: normal(nn.Linear(4, 2)), X, seed=0, draws=64)
    assert gap.upper < 1e-7 and gap.trusted and gap.advice is None


def changed(change):
    def last(layer):
        with torch.no_grad():
            change(normal(layer))
        return layer

    return last


class Noisy(nn.Module):
    rng = np.random.default_rng(0)

    def forward(self, x):
        return x * self.rng.random()


class Doubled(nn.Module):
    def forward(self, x):
        return torch.cat([x, x], 1)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("make", "reason"),
    [
        (mlp(last=lambda layer: layer), "not Gaussian.*kurtosis"),
        (mlp(last=changed(lambda layer: nn.init.uniform_(layer.bias, -1, 1))), "2.bias has a kurtosis"),
        (mlp(last=changed(lambda layer: nn.init.ones_(layer.bias))), "2.bias is the same"),
        (mlp(last=changed(lambda layer: layer.weight.add_(0.2))), "not centred"),
        (mlp(last=changed(lambda layer: nn.init.orthogonal_(layer.weight))), "not Gaussian"),
        (mlp(last=changed(lambda layer: layer.weight.add_(torch.randn(2, 1) / 8))), "depend on each other"),
        (mlp(nn.Softmax(1)), "not linear"),
        (mlp(nn.Tanh()), "not linear"),
        (mlp(nn.ReLU()), "not linear"),
        (mlp(nn.LayerNorm(4), outputs=4), "not Gaussian|share weights"),
        (mlp(Doubled()), "share weights"),
        (mlp(Noisy()), "not with NumPy"),
        (nn.Linear, "no arguments"),
        (mlp()(), "function that makes"),
        (lambda: 3, "return a torch.nn.Module"),
        (lambda: nn.Linear(5, 1), "fails on inputs"),
    ],
)
def test_other_modules_are_refused_with_the_reason(make, reason):
    with pytest.raises(wl.InputError, match=reason):
        wl.wasserstein_gap(make, X, seed=0, draws=64)


def test_a_module_has_its_own_widths():
    for call in (lambda: wl.wasserstein_gap(mlp(), X, width=8), lambda: wl.required_width(mlp(), X, tolerance=0.1)):
        with pytest.raises(wl.InputError, match="own widths"):
            call()
