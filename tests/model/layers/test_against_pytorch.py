"""Linear layers have exact kernels at any width, which PyTorch's own functions give."""

import numpy as np
import pytest
import torch
from torch.nn import functional

import widelimit as wl

from networks import random_covariance, relative_error

X = torch.tensor(np.random.default_rng(0).normal(size=(2, 1, 4, 5)))
both_engines = pytest.mark.parametrize("engine", ["fused", "reference"])


def products(z):
    return torch.einsum("icab,jcde->ijabde", z, z).numpy()


@both_engines
@pytest.mark.parametrize(
    "options",
    [
        {"stride": 2, "padding": 0},
        {"stride": (3, 1), "padding": (1, 2), "output_padding": (2, 0)},
        {"stride": 2, "padding": 1, "dilation": (2, 3), "output_padding": 1},
    ],
)
def test_transposed_convolution(options, engine):
    """The output channels have the columns of a root of Sigma as their filters."""
    sigma = random_covariance(6)
    filters = torch.tensor(np.linalg.cholesky(sigma).T.reshape(1, 6, 2, 3))
    net = wl.Network(wl.ConvTranspose((2, 3), covariance=sigma, **options))
    expected = products(functional.conv_transpose2d(X, filters, **options))
    assert relative_error(wl.kernel(net, X.numpy(), engine=engine), expected) < 1e-13


@both_engines
@pytest.mark.parametrize(
    ("layer", "function"),
    [
        (
            wl.AvgPool((3, 4), stride=(1, 2), padding=(1, 2), normalise_edges=True),
            lambda x: functional.avg_pool2d(x, (3, 4), (1, 2), (1, 2), count_include_pad=False),
        ),
        (wl.SumPool(2, padding=1), lambda x: functional.avg_pool2d(x, 2, padding=1, divisor_override=1)),
        (
            wl.AvgPool(3, stride=1, padding="same", padding_mode="circular"),
            lambda x: functional.avg_pool2d(functional.pad(x, (1, 1, 1, 1), "circular"), 3, 1),
        ),
        (wl.Scale(-3), lambda x: 3 * x),
    ],
)
def test_pooling(layer, function, engine):
    assert relative_error(wl.kernel(wl.Network(layer), X.numpy(), engine=engine), products(function(X))) < 1e-13


@pytest.mark.parametrize(("over", "shape"), [("channels", (7,)), ("image", (4, 5, 7)), ([1], (5, 7))])
def test_a_finite_layer_norm(over, shape):
    net = wl.Network(wl.Conv(1), wl.LayerNorm(over, eps=0.1))
    module = wl.torch_module(net, (1, 4, 5), width=[], outputs=7, seed=0).double()
    expected = functional.layer_norm(module.layers[0](X).movedim(1, -1), shape, eps=0.1).movedim(-1, 1)
    torch.testing.assert_close(module(X), expected)


@both_engines
def test_the_standard_parameterisation_of_one_layer(engine):
    """Its NTK is x . x' + 1, whatever the variances."""
    x = X.flatten(1).numpy()
    for options in [{"weight_var": 0.0, "trains_bias": True}, {"correlation": wl.RBF(2.0), "bias_var": 0.3}]:
        net = wl.Network(wl.Dense(fan_in=20, **options))
        assert relative_error(wl.kernel(net, X.numpy(), kind="ntk", engine=engine), x @ x.T + 1) < 1e-13
    both = wl.readout_kernels(net, X.numpy(), readouts=[wl.Independent(), wl.MeanPool()], kind="ntk", engine=engine)
    assert relative_error(both, np.dstack([x @ x.T + 1] * 2)) < 1e-13
