"""Critical points against closed forms and deep chains, and networks that are rescaled on images."""

import numpy as np
import pytest
from scipy import optimize

import widelimit as wl
from widelimit import Conv, Dense

from networks import TABLE


def test_known_points():
    assert wl.critical(wl.Tanh(), bias_var=0.05).weight_var == pytest.approx(1.76095, abs=5e-6)
    assert wl.critical(wl.Tanh()).weight_var == pytest.approx(1) and wl.critical(wl.Tanh()).variance == 0
    assert wl.critical(wl.ReLU()).weight_var == 2
    assert wl.critical(wl.LeakyReLU(0.3)).weight_var == pytest.approx(2 / 1.09)
    assert wl.critical(wl.Activation(np.tanh), bias_var=0.05).weight_var == pytest.approx(1.76095, abs=5e-6)


@pytest.mark.parametrize("bias_var", [1e-6, 0.05, 3.0])
def test_erf_has_its_closed_form(bias_var):
    def weight_var(q):
        return np.pi / 4 * np.sqrt(1 + 4 * q)

    q = optimize.brentq(lambda q: q - weight_var(q) * 2 / np.pi * np.arcsin(2 * q / (1 + 2 * q)) - bias_var, 0, 100)
    point = wl.critical(wl.Erf(), bias_var=bias_var)
    assert (point.weight_var, point.variance) == pytest.approx((weight_var(q), q), rel=1e-8)
    assert point.variance_depth == pytest.approx(1 / np.log(1 + 2 * q), rel=1e-5)
    assert point.at(point.weight_var).name == "critical"


@pytest.mark.parametrize(
    ("activation", "bias_var", "reason"),
    [
        (wl.ReLU(), 0.1, "use bias_var=0"),
        (wl.GELU(), 0, "bias_var=0.19 has one"),  # from 0.173 on (Roberts, Yaida and Hanin)
        (wl.Softplus(), 0, "no variance"),
        (wl.Sign(), 0.1, "slope is 0"),
    ],
)
def test_it_says_when_there_is_none(activation, bias_var, reason):
    with pytest.raises(wl.InputError, match=f"no critical point.*{reason}"):
        wl.critical(activation, bias_var=bias_var)


@pytest.mark.parametrize(("weight_var", "name"), [(0.9, "ordered"), (3.0, "chaotic")])
def test_depth_scales_are_the_rates_in_a_deep_chain(weight_var, name):
    phase = wl.critical(wl.Erf(), bias_var=0.05).at(weight_var)
    net = wl.Network(*[Dense(weight_var=weight_var, bias_var=0.05), wl.Erf()] * 70, Dense())
    found = wl.diagnose(net, [[1.0, 0.0], [0.6, 0.8]])

    def depth(values, at):
        return 1 / abs(np.log(values[at + 1] / values[at]))

    assert phase.name == name and found.variance[60] == pytest.approx(phase.variance)
    assert depth(found.variance - phase.variance, 12) == pytest.approx(phase.variance_depth, rel=0.01)
    assert depth(found.correlation - phase.correlation, 65) == pytest.approx(phase.correlation_depth, rel=0.01)
    assert depth(found.gradient, 50) == pytest.approx(phase.gradient_depth, rel=0.01)


def test_the_phase_diagram_of_relu_has_an_unbounded_side():
    point = wl.critical(wl.ReLU())
    assert [point.at(each).name for each in (1, 2, 3)] == ["ordered", "critical", "unbounded"]
    assert [text.get_text() for text in point.plot().axes[0].texts] == ["ordered", "unbounded"]


def test_rescaling_a_dense_chain_finds_the_critical_point():
    net = wl.Network(*[Dense(bias_var=0.05), wl.Tanh()] * 4, Dense())
    assert wl.rescaled(net, [[1.0, 2.0]]).layers[4].weight_var == pytest.approx(1.76095, abs=5e-6)


@pytest.mark.parametrize("name", ["correlated", "pooled", "explicit", "local", "residual", "centred", "masked"])
def test_rescaling_gives_each_layer_the_variance(name):
    case = TABLE[name]
    assert wl.diagnose(wl.rescaled(case.net, case.images(), variance=0.7), case.images()).variance == pytest.approx(0.7)


def test_rescaling_mends_what_padding_and_correlation_do_to_the_critical_point(digits):
    x = digits[0][:4, :, 2:6, 2:6]
    net = wl.Network(*[Conv(3, weight_var=np.pi / 4, correlation=wl.Matern(1.0)), wl.Erf()] * 30, Dense())
    assert wl.diagnose(net, x).findings
    gradient = wl.diagnose(wl.rescaled(net, x), x).gradient[:-1]
    assert gradient.max() < 10 * gradient.min()


def test_what_cannot_be_rescaled_is_refused():
    with pytest.raises(wl.InputError, match=r"layers\[0\]: its weights give a variance of 0"):
        wl.rescaled(wl.Network(Dense()), [[0.0]])
    with pytest.raises(wl.InputError, match="give more than that"):
        wl.rescaled(wl.Network(Dense(bias_var=2)), [[1.0]], variance=1)
