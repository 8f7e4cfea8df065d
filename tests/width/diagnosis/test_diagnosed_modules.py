"""The diagnosis of PyTorch modules, and priors that are written into them."""

import copy

import numpy as np
import pytest
import torch
from torch import nn
from torch.nn import functional as F

import widelimit as wl
from widelimit import Conv, Dense, ReLU
from widelimit.model.parameters import with_parameters

from architectures import ARCHITECTURES, Forward, conv, conv_bn, pooled_head

X = np.random.default_rng(0).normal(size=(4, 3, 4, 4))


@pytest.fixture(autouse=True)
def seeded_and_quick(monkeypatch):
    torch.manual_seed(0)
    monkeypatch.setattr("widelimit.width.diagnosis.shares.SECONDS", 0)


def plain(w=16):
    module = nn.Sequential(
        conv(3, w), nn.ReLU(), conv(w, w), nn.GELU(), nn.AvgPool2d(2), nn.Flatten(), nn.Linear(4 * w, 2)
    )
    nn.init.kaiming_normal_(module[0].weight)
    nn.init.zeros_(module[0].bias)
    return module


def normalised(w=8):
    return nn.Sequential(
        conv_bn(3, w), nn.ReLU(inplace=True), nn.MaxPool2d(2), conv_bn(w, w), nn.ReLU(), *pooled_head(w)
    )


@pytest.mark.slow
def test_the_sampled_limit_agrees_with_the_exact_one(monkeypatch):
    module = plain()
    exact = wl.diagnose(module, X, seed=0)
    monkeypatch.setattr("widelimit.width.diagnosis.modules.MOST_EXACT_ENTRIES", 0)
    sampled = wl.diagnose(module, X, seed=0)
    assert exact.exact and not sampled.exact and exact.layers == sampled.layers
    for name, errors in sampled.standard_error.items():
        assert (np.abs(getattr(sampled, name) - getattr(exact, name)) <= 4 * errors + 1e-6).all()
    for name in ("correlation", "position_correlation", "ntk_share"):
        assert getattr(sampled, name) == pytest.approx(getattr(exact, name), abs=0.02, nan_ok=True)
    errors = np.hypot(sampled.width_share_error, exact.width_share_error)
    assert (np.abs(sampled.width_share - exact.width_share) < 4 * errors).all()


@pytest.mark.slow
def test_the_sampled_limit_agrees_with_wide_modules_and_leaves_the_module_alone():
    module = normalised()
    before, state = copy.deepcopy(module.state_dict()), torch.get_rng_state()
    found = wl.diagnose(module, X, seed=0)
    assert all(each.equal(before[name]) for name, each in module.state_dict().items())
    assert torch.get_rng_state().equal(state) and all(each.grad is None for each in module.parameters())
    draws = []
    for _ in range(40):
        wide, outputs = normalised(256), []
        for each in (wide[0][0], wide[3][0]):
            each.register_forward_hook(lambda _, __, output, outputs=outputs: outputs.append(output))
        y = wide(torch.tensor(X).float())
        gradients = torch.autograd.grad(y, outputs, torch.randn_like(y).sign() / y.numel() ** 0.5)
        draws.append([[h.square().mean().item() for h in outputs], [g.square().sum().item() for g in gradients]])
    errors = np.hypot(np.std(draws, 0) / 40**0.5, np.array(list(found.standard_error.values()))[:, :2])
    assert (np.abs(np.mean(draws, 0) - [found.variance[:2], found.gradient[:2]]) < 4 * errors).all()


@pytest.mark.slow
@pytest.mark.parametrize("name", ["MobileNet", "U-Net", "Vision transformer"])
def test_other_architectures(name):
    make, shape = ARCHITECTURES[name]
    found = wl.diagnose(make(8), np.random.default_rng(0).normal(size=(4, *shape)), seed=0)
    assert np.isfinite([found.variance, found.gradient]).all() and found.largest_learning_rate > 0
    assert found.ntk_share.sum() == pytest.approx(1) and found.width_share.sum() == pytest.approx(1)


@pytest.mark.slow
def test_sgd_diverges_from_the_largest_learning_rate_on():
    module, x = plain(32).double(), torch.tensor(np.concatenate([X, X**2]))
    rate = wl.diagnose(module, x, seed=0).largest_learning_rate
    y = module(x).detach() + 1e-6 * torch.randn(8, 2)

    def change_of_loss(rate):
        trained = copy.deepcopy(module)
        optimiser = torch.optim.SGD(trained.parameters(), rate)
        for _ in range(60):
            optimiser.zero_grad()
            (loss := F.mse_loss(trained(x), y) / 2).backward()
            optimiser.step()
        return loss / (F.mse_loss(module(x), y) / 2)

    assert change_of_loss(0.95 * rate) < 1 < change_of_loss(1.05 * rate)


@pytest.mark.slow
def test_the_distance_of_the_ntk_is_that_of_the_two_public_kernels():
    module = plain()
    own, limit = (
        wl.empirical_kernel(module, X, kind="ntk", per_output=True),
        wl.limit_kernel(module, X, kind="ntk").mean,
    )
    squares = [np.sum((own[:, :, each, each] - limit) ** 2) for each in range(2)]
    expected = np.sqrt(np.mean(squares)) / np.linalg.norm(limit)
    assert wl.diagnose(module, X).ntk_distance == pytest.approx(expected, rel=1e-4)


@pytest.mark.slow
def test_a_module_that_overflows_gets_a_finding():
    module = nn.Sequential(*[each for i in range(8) for each in (conv(8 if i else 3, 8), nn.MaxPool2d(3, 1, 1))])
    for layer in module[::2]:
        nn.init.normal_(layer.weight, std=1e6)
    assert "overflows float32" in wl.diagnose(module, X, seed=0).findings[0]


def test_transposed_images_suit_a_module_that_takes_a_view():
    module = Forward(lambda m, x: m.last(m.first(x).relu().view(len(x), -1)), first=conv(3, 8), last=nn.Linear(128, 1))
    transposed = np.moveaxis(np.moveaxis(X, 1, -1).copy(), -1, 1)
    assert wl.diagnose(module, transposed).ntk_distance == pytest.approx(wl.diagnose(module, X).ntk_distance)
    assert wl.empirical_kernel(module, transposed) == pytest.approx(wl.empirical_kernel(module, X))


@pytest.mark.slow
def test_batch_normalisation_counts_only_in_training_mode():
    module = nn.Sequential(conv_bn(3, 16), *[each for _ in range(5) for each in (nn.ReLU(), conv_bn(16, 16))])
    module = module.append(nn.ReLU()).extend(pooled_head(16))
    assert wl.diagnose(module, 255 * X, seed=0).findings == []
    found = wl.diagnose(module.eval(), X, seed=0)
    assert "multiply these layers' weights by 2." in found.findings[0] and "in eval mode" in str(found)


@pytest.mark.slow
def test_a_few_correlated_filters_can_be_diagnosed_after_they_are_written():
    module = nn.Sequential(nn.Conv2d(1, 32, 3), nn.Tanh(), nn.MaxPool2d(2), nn.Flatten(), nn.Linear(32, 10))
    net, x = wl.Network(Conv(3, padding="valid", correlation=wl.Matern(2.0)), wl.Tanh(), Dense()), 1 + X[:, :1]
    found = wl.diagnose(wl.initialise_(module, net, seed=0), x, seed=0)
    assert found.variance[0] == pytest.approx(wl.diagnose(net, x).variance[0], rel=3 * (2 / 32) ** 0.5)
    assert found.position_correlation[0] > 0.7


def test_layers_that_are_defined_out_of_order_need_the_shape():
    module = Forward(lambda m, x: m.last(m.first(x).relu()), last=nn.Linear(64, 10), first=nn.Linear(64, 64))
    net = wl.Network(Dense(weight_var=0), ReLU(), Dense())
    with pytest.raises(wl.InputError, match="input_shape"):
        wl.initialise_(module, net)
    assert not wl.initialise_(module, net, input_shape=(64,)).first.weight.any()


def test_names_stay_text_in_a_notebook():
    module = nn.Sequential()
    module.add_module("<b>", nn.Linear(3, 2))
    page = wl.diagnose(module, X[:, :, 0, 0])._repr_html_()
    assert "&lt;b&gt;" in page and "<b>" not in page


def test_a_module_takes_no_width():
    with pytest.raises(wl.InputError, match="its own widths"):
        wl.diagnose(plain(), X, width=8)


class Crossed(nn.Module):
    """Its layers are defined, called and translated in three different orders. One is scaled, and one transposed."""

    def __init__(self, w=48):
        super().__init__()
        self.head = nn.Parameter(torch.randn(w * 16, 64))
        self.body, self.shortcut, self.stem = conv(w, w), conv(w, w, 1), conv(3, w)

    def forward(self, x):
        x = F.relu(self.stem(x))
        shortcut = self.shortcut(x)
        x = F.conv2d(x, 0.5 * self.body.weight, self.body.bias, padding=1) + shortcut
        return F.relu(x).flatten(1) @ self.head


def has_the_kernel_of(net, make_module):
    found = wl.sampled_kernel(make_module, X, draws=100, seed=0)
    return (np.abs(found.mean - wl.kernel(net, X)) < 4 * found.standard_error).all()


@pytest.mark.slow
def test_initialised_modules_have_the_networks_kernel():
    branches = [Conv(3, weight_var=6, bias_var=0.3, correlation=wl.Matern(2.0))], [Conv(1, weight_var=0.2)]
    layers = Conv(3, weight_var=4, correlation=wl.RBF(1.0)), ReLU(), wl.Sum(*branches), ReLU()
    net = wl.Network(*layers, Dense(weight_var=3, correlation=wl.Exponential(2.0)), input_shape=X.shape[1:])
    assert has_the_kernel_of(net, lambda: wl.initialise_(Crossed(), net))

    first = Conv(3, covariance=np.diag(np.arange(9.0)) / 9, bias_var=0.5)
    last = Dense(weight_var=2, correlation=wl.Matern(1.0))
    net = wl.Network(first, ReLU(), Conv(3, weight_var=3), wl.GELU(), wl.AvgPool(2), last)
    assert has_the_kernel_of(net, lambda: wl.initialise_(plain(64), net))


def test_initialising_needs_no_exact_limit_and_keeps_other_parameters():
    net = wl.Network(Conv(3), ReLU(), Conv(3, weight_var=5), ReLU(), Dense(weight_var=3, correlation=wl.MeanPool()))
    module = wl.initialise_(normalised(128), net, seed=0)
    assert module[3][0].weight.var().item() == pytest.approx(5 / 128 / 9, rel=0.02)
    assert module[-1].weight.var().item() == pytest.approx(3 / 128, rel=0.15)
    assert module[0][1].weight.eq(1).all() and not module[-1].bias.any()
    assert wl.initialise_(normalised(128), net, seed=0)[-1].weight.equal(module[-1].weight)


@pytest.mark.parametrize(
    ("layers", "message"),
    [
        ([Conv(3), Dense()], "2 random layers, and the module has 3"),
        ([Conv(3), Conv(5), Dense()], r"layers\[1\] has filters of 5x5, and module.3.0 filters of 3x3"),
        ([Conv(3), Conv(3, bias_var=1), Dense()], "module.3.0 has no bias"),
        ([Conv(3), Conv(3), Dense(covariance=np.eye(4))], "does not suit"),
    ],
)
def test_a_network_that_does_not_match_changes_nothing(layers, message):
    module = normalised()
    before = copy.deepcopy(module.state_dict())
    with pytest.raises(wl.InputError, match=message):
        wl.initialise_(module, wl.Network(*layers))
    assert all(each.equal(before[name]) for name, each in module.state_dict().items())


def test_the_halves_of_one_weight_must_have_one_prior():
    module = Forward(lambda m, x: m.last(F.glu(m.first(x))), first=nn.Linear(40, 64), last=nn.Linear(32, 2))
    net = wl.from_torch(module, (40,)).net
    wl.initialise_(module, net)
    with pytest.raises(wl.InputError, match="share the weights"):
        wl.initialise_(module, with_parameters(net, {"layers[0].branches[0][0].weight_var": np.array(5.0)}))
