"""Layers of a user's own, which become existing steps."""

from collections.abc import Sequence
from dataclasses import replace
from typing import ClassVar

import numpy as np
import pytest
import torch

import widelimit as wl
from widelimit import Conv, Dense, ReLU
from widelimit.kernels.engines.reference import recursion
from widelimit.model.layers.base import Law, Layer, chain_steps
from widelimit.model.layers.branching import Merge
from widelimit.model.layers.convolution import RandomLayer
from widelimit.model.patches import Axis, Window
from widelimit.model.record import record

from networks import as_matrix, relative_error

X = np.random.default_rng(0).normal(size=(2, 2, 3))


@record
class SumOfThree(Merge):
    nested: ClassVar = {"first": Layer, "second": Layer, "third": Layer}
    first: Sequence[Layer]
    second: Sequence[Layer]
    third: Sequence[Layer]


class Upsample(RandomLayer):
    """A transposed convolution of size 3 and stride 2."""

    def to_steps(self, site):
        window = Window(tuple(Axis(n, size=3, outputs=2 * n + 1, before=2, spacing=2) for n in site.spatial))
        return (self._convolve(site, window, window.output_shape),)


class Block(Layer):
    def to_steps(self, site):
        steps = chain_steps([Conv(2), ReLU(), Conv(3), wl.Erf()], site)
        return tuple(replace(step, path=site.path) for step in steps)

    def output_law(self, path, law):
        return Law.ANY


NETWORKS = {
    "three branches": [Conv(2), SumOfThree((ReLU(), Conv(3)), (), (Conv(2, correlation=wl.RBF(1)),)), ReLU(), Dense()],
    "transposed": [Conv(1), ReLU(), Upsample(correlation=wl.RBF(1)), ReLU(), Upsample(), ReLU(), Dense()],
    "several steps": [Block(), Block(), Dense()],
}


@pytest.mark.slow
@pytest.mark.parametrize("layers", NETWORKS.values(), ids=NETWORKS)
def test_every_interpreter_agrees(layers):
    net = wl.Network(*layers)
    for kind in ("ntk", "nngp"):
        kernel = wl.kernel(net, X, kind=kind, engine="reference")
        assert relative_error(wl.kernel(net, X, kind=kind, engine="fused"), kernel) < 1e-7
    assert relative_error(wl.netsor.from_network(net, X).limit().covariance, as_matrix(kernel)) < 1e-8
    drawn = wl.sample(net, X, width=128, draws=100, outputs=256, seed=0)
    with torch.no_grad():
        modules = (wl.torch_module(net, (2, 3), width=128, outputs=256, seed=seed) for seed in range(100))
        built = np.array([module.double()(torch.tensor(X)).numpy() for module in modules])
    for outputs in (drawn, built):
        z = outputs.swapaxes(0, 1).reshape(2, -1)
        assert relative_error(z @ z.T / z.shape[1], kernel) < 0.08


def test_spacing_is_a_transposed_convolution():
    taps = torch.eye(3, dtype=torch.float64)[None] / 3**0.5  # each output channel is one independent weight
    z = torch.nn.functional.conv_transpose1d(torch.tensor(X[:, :1]), taps, stride=2).numpy()
    np.testing.assert_allclose(
        wl.kernel(wl.Network(Upsample()), X[:, :1]), np.einsum("icp,jcq->ijpq", z, z), atol=1e-14
    )


@pytest.mark.parametrize("array", [np.ones, torch.ones])
def test_steps_are_told_which_pairs_are_one_image(array, monkeypatch):
    def propagate(steps, kernels, full, pairs):
        same = array(1) * (torch.tensor if array is torch.ones else np.array)(pairs.same)[..., None]
        return kernels._replace(nngp=0 * kernels.nngp + same)

    monkeypatch.setattr(recursion, "propagate", propagate)
    net, x = wl.Network(Dense()), array((3, 1))
    np.testing.assert_array_equal(wl.kernel(net, x, engine="reference"), np.eye(3))
    np.testing.assert_array_equal(wl.kernel(net, x, x, engine="reference"), np.zeros((3, 3)))
    np.testing.assert_array_equal(wl.kernel_diagonal(net, x, engine="reference"), np.ones(3))
