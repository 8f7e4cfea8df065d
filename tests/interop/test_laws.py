"""Weights and biases that are not normal, against the kernels of modules that draw them."""

import numpy as np
import pytest
import torch
from sklearn.datasets import load_digits
from torch import nn

import widelimit as wl

ONE_HOT = np.eye(20)[:3]
DENSE = np.sign(np.random.default_rng(0).normal(size=(3, 20))) / 20**0.5


def uniform(values):
    nn.init.uniform_(values, -(3**0.5), 3**0.5)


def sparse(values):
    with torch.no_grad():
        values.normal_().mul_(torch.rand_like(values) < 0.1)


def wide(initialise, activation, *between):
    """Its output is the activation's, so that one module gives the kernel of its law to about 1%."""
    torch.manual_seed(0)
    layer = nn.Linear(20, 20_000, bias=False)
    initialise(layer.weight)
    return nn.Sequential(layer, *between, activation)


def error_of(net, module, x):
    features = module(torch.tensor(x).float()).detach().numpy()
    exact = wl.kernel(wl.Network(*net.layers), x)
    return np.abs(features @ features.T / features.shape[1] - exact).max() / exact.max()


@pytest.mark.parametrize(
    ("module", "scale"),
    [
        (wide(uniform, nn.Tanh()), 1),
        (wide(sparse, nn.ReLU()), 1),
        (wide(lambda _: None, nn.Tanh()), 8),
        (wide(lambda _: None, nn.Tanh(), nn.LayerNorm(20_000)), 1),
    ],
)
def test_a_first_layer_is_judged_by_the_images_effective_fan_in(module, scale):
    net = wl.from_torch(module, (20,)).net
    assert error_of(net, module, scale * ONE_HOT) > 0.08
    with pytest.raises(wl.InputError, match=r"effective fan-in of 1, .* 0.weight .*nn.init.normal_"):
        wl.kernel(net, scale * ONE_HOT)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    ("module", "x"),
    [
        (wide(uniform, nn.Tanh()), DENSE),
        (wide(nn.init.normal_, nn.Tanh()), ONE_HOT),
        (wide(lambda _: None, nn.Tanh()), ONE_HOT),  # so small that tanh is nearly linear
        (wide(uniform, nn.Identity()), ONE_HOT),
    ],
)
def test_where_the_law_does_not_matter_nothing_is_said(module, x):
    net = wl.from_torch(module, (20,)).net
    assert error_of(net, module, x) < 0.03
    wl.kernel(net, x)


def test_the_images_are_judged_on_every_way_to_a_kernel():
    net = wl.from_torch(wide(uniform, nn.Tanh()).append(nn.Linear(20_000, 1)), (20,)).net
    tensor = torch.tensor(ONE_HOT, requires_grad=True)
    for call in (
        lambda: wl.kernel(net, DENSE, ONE_HOT),
        lambda: wl.kernel_diagonal(net, ONE_HOT),
        lambda: wl.kernel(net, tensor),
        lambda: wl.kernel(net, tensor, engine="reference"),
        lambda: wl.GPRegressor(net, noise=0.1).fit(DENSE, [0.0, 1.0, 2.0]).predict(ONE_HOT),
        lambda: wl.GradientFlow(net, ONE_HOT, np.ones((3, 1))),
    ):
        with pytest.raises(wl.InputError, match="effective fan-in"):
            call()


def test_one_sparse_image_among_many_is_found():
    x = np.tile(DENSE, (200, 1))
    x[317] = ONE_HOT[0]
    with pytest.raises(wl.InputError, match="effective fan-in"):
        wl.kernel(wl.from_torch(wide(uniform, nn.Tanh()), (20,)).net, x)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("activation", [nn.ReLU(), nn.SiLU(), nn.Tanh()], ids=repr)
def test_pytorchs_default_filters_take_digits(activation):
    torch.manual_seed(0)
    module = nn.Sequential(nn.Conv2d(1, 20_000, 3), activation, nn.AdaptiveAvgPool2d(1), nn.Flatten())
    x = load_digits().images[:5, None] / 16
    net = wl.from_torch(module, (1, 8, 8)).net
    assert error_of(net, module, x) < 0.04
    wl.kernel(net, x, kind="ntk")


@pytest.mark.filterwarnings("error")
def test_a_hidden_uniform_bias_is_refused_where_it_matters():
    torch.manual_seed(0)
    module = nn.Sequential(nn.Linear(20, 50), nn.ReLU(), nn.Linear(50, 1000), nn.Tanh())
    nn.init.uniform_(module[2].bias, -0.2, 0.2)
    wl.from_torch(module, (20,))
    nn.init.uniform_(module[2].bias, -2, 2)  # E tanh^2 is 1 - tanh(2) / 2 = 0.518, and 0.449 for a normal one
    with pytest.raises(wl.InputError, match=r"module.3 \(Tanh\): the uniform 2.bias moves .* by up to 1\d%"):
        wl.from_torch(module, (20,))
