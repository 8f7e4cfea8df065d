"""What may follow what, by whether a tensor is Gaussian."""

import numpy as np
import pytest

import widelimit as wl
from widelimit import AvgPool, Conv, Identity, ReLU, Residual

from networks import TABLE

X = np.random.default_rng(0).normal(size=(3, 2, 4))


@pytest.mark.parametrize("kind", ["nngp", "ntk"])
def test_identity_may_stand_anywhere(kind):
    case = TABLE["residual"]
    expected = wl.kernel(case.net, X, kind=kind)
    for index in range(len(case.net.layers) + 1):
        net = wl.Network(*case.net.layers[:index], Identity(), *case.net.layers[index:])
        np.testing.assert_array_equal(wl.kernel(net, X, kind=kind), expected)
        assert net.with_readout(wl.MeanPool()).layers.count(Identity()) == 1


@pytest.mark.parametrize("engine", ["fused", "reference"])
def test_identity_alone_gives_the_inputs_moments(engine):
    expected = np.einsum("icp,jcq->ijpq", X, X) / 2
    np.testing.assert_allclose(wl.kernel(wl.Network(Identity()), X, engine=engine), expected, atol=1e-14)


def test_state_dictionaries_count_every_layer():
    net = wl.Network(Conv(1), Identity(), Residual([ReLU(), Identity(), Conv(1)], [Conv(1)]))
    names = list(wl.torch_module(net, (2, 4), width=3).state_dict())
    assert names == ["layers.0.weight", "layers.2.body.2.weight", "layers.2.shortcut.0.weight"]


@pytest.mark.parametrize(
    ("layers", "message"),
    [
        ([Identity(), ReLU()], r"layers\[1\]: relu needs a Gaussian input"),
        ([Conv(1), ReLU(), Identity(), AvgPool(1), ReLU()], r"layers\[4\].*Gaussian input"),
        ([Residual([Conv(1)]), ReLU()], r"layers\[1\].*Gaussian input"),
        ([Conv(1), Residual([Conv(1), ReLU()])], r"layers\[1\].body.*end in a Conv or Dense"),
        ([Conv(1), Residual([Identity()])], r"layers\[1\].body.*uncorrelated with the shortcut"),
        ([Conv(1), Residual([Residual([Conv(1)])])], r"layers\[1\].body: it must end"),
    ],
)
def test_what_has_no_recursion_is_refused(layers, message):
    with pytest.raises(wl.InputError, match=message):
        wl.Network(*layers)
