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
        ([Conv(1), ReLU(), wl.LayerNorm("image")], r"layers\[2\]: LayerNorm over several positions"),
        ([wl.LayerNorm()], r"layers\[0\]: LayerNorm needs ever more channels"),
        ([Conv(1), ReLU(), wl.LayerNorm(), ReLU()], r"layers\[3\]: relu needs a Gaussian input"),
        ([Conv(1), Conv(3, depthwise=True), ReLU()], r"layers\[2\].*Gaussian input.*depthwise"),
        ([Conv(3, depthwise=True)], r"layers\[0\]: a depthwise Conv needs ever more channels"),
        ([wl.Concat(Conv(1), Conv(3)), Conv(1, groups=2)], r"layers\[1\]: a Conv with groups needs"),
        ([Conv(1), wl.Scale(1, trains_gain=True), ReLU()], r"layers\[2\].*Gaussian input.*trained gain"),
        ([wl.Product(Conv(1), Conv(1)), ReLU()], r"layers\[1\].*Gaussian input.*Product"),
        ([wl.Product([], Conv(1))], r"layers\[0\].branches\[0\]: a factor of a Product needs"),
        ([Conv(1), wl.Product([], ReLU())], r"layers\[1\].branches\[0\]: it must pass through"),
        ([Conv(1), wl.Product([], Conv(3, depthwise=True))], "independent of the branches"),
        ([Conv(1), wl.Product([], Residual([Conv(1)]))], "independent of the branches"),
        ([Conv(1), Residual([wl.Product([], [Conv(1), ReLU()])])], "uncorrelated with the shortcut"),
        ([Conv(1), wl.Dropout(0.5), ReLU()], r"layers\[2\].*Gaussian input.*Dropout"),
        ([wl.Concat(Conv(1), Conv(3)), ReLU()], r"layers\[1\].*Gaussian input.*Concat"),
        ([wl.Concat([ReLU()], [])], r"layers\[0\].branches\[0\]\[0\]: relu"),
        ([Conv(1), wl.Sum([Conv(1)], [wl.Scale(2)], [])], r"layers\[1\].branches\[1\]: it must end"),
    ],
)
def test_what_has_no_recursion_is_refused(layers, message):
    with pytest.raises(wl.InputError, match=message):
        wl.Network(*layers)


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: wl.Dropout(1), "share that is dropped"),
        (lambda: Conv(3, groups=2, depthwise=True), "one for each channel"),
        (lambda: wl.Resize(), "either the output's size"),
        (lambda: wl.Resize(2, align_corners=True), "belongs to method='linear'"),
        (lambda: wl.kernel(wl.Network(wl.Resize(factor=0.1)), X), "turns 4 positions into 0"),
        (lambda: wl.kernel(wl.Network(wl.Resize(factor=1e300)), X), "an axis may have"),
        (lambda: wl.kernel(wl.Network(wl.Product(Conv(1), Conv(1, stride=2))), X), "same stride"),
        (lambda: wl.sample(wl.Network(Conv(1), Conv(1, groups=2), Conv(1)), X, width=3, draws=1), "2 groups"),
        (lambda: wl.LayerNorm(64), "no width"),
        (lambda: wl.Scale(float("nan")), "factor"),
        (lambda: wl.Concat([[Conv(1)], [Conv(3)]]), "an argument of its own"),
        (lambda: wl.Concat([], [], widths=(1, 2, 3)), "expected 2 numbers"),
        (lambda: wl.Concat([], [], widths=(1, 0)), "above 0"),
        (lambda: wl.Dense(trains_bias=True), "give fan_in"),
        (lambda: wl.AvgPool(2, normalize_edges=True), "normalise_edges"),
        (lambda: wl.AvgPool(2, normalise_edges="no"), "true or false"),
        (lambda: wl.Network.from_dict({"layers": [{"type": "sum", "branches": [{"type": "relu"}]}]}), "list of lists"),
        (lambda: wl.kernel(wl.Network(Conv(1), wl.LayerNorm([1])), X), r"layers\[1\].over"),
        (lambda: wl.kernel(wl.Network(wl.Concat([], AvgPool(2))), X), "same stride"),
        (lambda: wl.kernel(wl.Network(wl.ConvTranspose(1, padding=2)), X), "crops all"),
        (lambda: wl.kernel(wl.Network(wl.ConvTranspose(1000, stride=2**20)), X), "limit"),
        (lambda: wl.kernel(wl.Network(Conv(1), wl.Gaussian(rate=1.0)), X, engine="reference"), "overflows"),
        (lambda: wl.kernel(wl.Network(wl.Scale(1e-25), Conv(1), wl.Scale(1e25)), X, dtype="float32"), "underflows"),
        (lambda: wl.sample(wl.Network(wl.Concat(Conv(1), Conv(3))), X, width=4, draws=1), "after it"),
        (lambda: wl.sample(wl.Network(Conv(1), wl.LayerNorm(), Conv(1)), X, width=1, draws=1), "one value"),
    ],
)
def test_mistakes(build, message):
    with pytest.raises(wl.InputError, match=message):
        build()


def test_branches_show_as_they_are_written():
    layer = wl.Concat([], [Conv(3), ReLU()], widths=(1, 3))
    assert repr(layer) == "Concat([], [Conv(3), ReLU()], widths=(1.0, 3.0))"
    assert wl.Sum(Conv(3), []) == wl.Sum([Conv(3)], ())
