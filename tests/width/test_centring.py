import numpy as np
import pytest

import widelimit as wl

from networks import TABLE
from wishart import exact_distance, orthogonal


def linear(bias_var):
    return wl.Network(wl.Dense(), wl.Dense(bias_var=bias_var))


@pytest.mark.slow
def test_centring_removes_one_direction_and_the_bias(known_distance):
    plain, large = (
        wl.wasserstein_gap(linear(bias), orthogonal(5), width=16, centred=True, seed=0, draws=2048)
        for bias in (0, 1e16)
    )
    assert plain == large and plain.scale == pytest.approx(2) and "centred" in str(plain)
    assert plain.lower <= known_distance[4, 16] <= plain.upper < 1.6 * plain.lower


@pytest.mark.slow
def test_a_large_offset_is_pointed_out():
    small, large = (wl.wasserstein_gap(linear(bias), orthogonal(3), width=32, seed=0, draws=512) for bias in (0.5, 9))
    assert (small.offset_share, large.offset_share) == pytest.approx((1 / 3, 0.9))
    assert small.advice is None and "centred=True" in large.advice


@pytest.mark.slow
def test_the_centred_width_and_bounds_ignore_the_bias():
    plain, large = (
        wl.required_width(linear(bias), orthogonal(3), tolerance=0.05, centred=True, seed=0, draws=512)
        for bias in (0, 100)
    )
    assert plain == large and exact_distance(2, plain.width) < 0.05 * 2**0.5
    assert wl.wasserstein_bound(linear(100), orthogonal(3), width=8, centred=True).trivial == pytest.approx(2)


@pytest.mark.slow
@pytest.mark.parametrize("extra", [(), (wl.LayerNorm(), wl.Conv(1))])
def test_each_position_is_centred_over_the_images(extra):
    net, x = wl.Network(*TABLE["positions"].net.layers, *extra), TABLE["positions"].images(3)
    outputs = wl.sample(net, x, width=256, draws=4000, seed=0)
    scale = np.sqrt(((outputs - outputs.mean(1, keepdims=True)) ** 2).sum() / 4000)
    gap = wl.wasserstein_gap(net, x, width=16, centred=True, seed=0, draws=64)
    assert gap.scale == pytest.approx(scale, rel=0.03)
    assert wl.wasserstein_bound(net, x, width=16, centred=True).trivial == pytest.approx(2**0.5 * gap.scale)


def test_nothing_is_left_of_equal_images():
    net = wl.Network(wl.Dense(), wl.ReLU(), wl.Dense())
    assert wl.wasserstein_gap(net, [[0.3, 1.0]] * 3, width=4, centred=True).upper == 0
    with pytest.raises(wl.InputError, match="at least two"):
        wl.wasserstein_gap(net, [[1.0]], width=4, centred=True)
