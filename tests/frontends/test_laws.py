"""Weights and biases that are not normal, against the kernels of modules that draw them."""

import pickle

import numpy as np
import pytest
import torch
from sklearn.datasets import load_digits, load_iris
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
        lambda: wl.GPRegressor(net, noise=0.1).fit(ONE_HOT, [0.0, 1.0, 2.0]),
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


def test_an_estimator_judges_its_training_images_and_no_batch():
    x, y = load_iris(return_X_y=True)
    x = 0.7 * (x - x.mean(0)) / x.std(0)
    torch.manual_seed(0)
    net = wl.from_torch(nn.Sequential(nn.Linear(4, 256), nn.Tanh(), nn.Linear(256, 3)), (4,)).net
    with pytest.raises(wl.InputError, match="effective fan-in"):
        wl.kernel(net, x[15:16])
    classifier, regressor = wl.GPClassifier(net).fit(x, y), wl.GPRegressor(net).fit(x, y)
    assert classifier.predict(x[15:16]) == classifier.predict(x)[15]
    alone, together = (np.array(regressor.predict(each, return_std=True)) for each in (x[15:16], x))
    np.testing.assert_allclose(alone, together[:, 15:16], atol=1e-6)
    with pytest.raises(wl.InputError, match="effective fan-in"):
        classifier.fit(8 * np.eye(4), [0, 0, 1, 1])


@pytest.mark.parametrize("activation", [nn.GELU("tanh"), nn.Mish(), nn.Softsign(), nn.Hardtanh(), nn.LogSigmoid()])
def test_a_translated_network_can_be_pickled(activation):
    net = wl.from_torch(nn.Sequential(nn.Linear(20, 64), activation, nn.Linear(64, 3)), (20,)).net
    copy = pickle.loads(pickle.dumps(net))
    np.testing.assert_array_equal(copy.layers[1].values_on_grid(), net.layers[1].values_on_grid())
