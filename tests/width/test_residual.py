import numpy as np
import pytest

import widelimit as wl

from networks import fixture

KNOWN = fixture("finite_width.json")["residual_D1"]
X = np.random.default_rng(0).normal(size=(2, 2, 4))


@pytest.mark.parametrize("case", KNOWN["cases"], ids=lambda case: f"{case['k']}-{case['width']}")
def test_known_values(case):
    block = wl.Residual([wl.ReLU(), wl.Dense(weight_var=case["weight_var"])])
    net = wl.Network(wl.Dense(), *[block] * case["k"], wl.ReLU(), wl.Dense())
    bound = wl.wasserstein_bound(net, KNOWN["x"], width=case["width"])
    assert bound.certified == bound.layerwise == pytest.approx(case["D1"], rel=1e-9)
    assert bound.theorem is None and bound.entrywise is None and len(bound.layers) == case["k"] + 2


def random_residual(rng):
    def conv(**options):
        correlation = wl.Exponential(rng.uniform(0.5, 3)) if rng.random() < 0.5 else None
        return wl.Conv(
            3, weight_var=rng.uniform(0.3, 2), bias_var=rng.choice([0, 0.2]), correlation=correlation, **options
        )

    def activation():
        return [wl.ReLU(), wl.LeakyReLU(0.3), wl.Abs(), wl.Erf()][rng.integers(4)]

    blocks = [
        lambda: [wl.Residual([activation(), conv()])],
        lambda: [wl.Residual([activation(), conv(), activation(), conv()], [wl.Scale(0.5)])],
        lambda: [wl.Residual([activation(), conv(), wl.Residual([activation(), conv()])]), wl.Scale(2)],
        lambda: [activation(), wl.Residual([conv()], [conv()])],
        lambda: [wl.Sum([], [conv()], [activation(), conv()])],
    ]
    middle = [layer for index in rng.integers(len(blocks), size=rng.integers(1, 4)) for layer in blocks[index]()]
    pooled = wl.Residual([activation(), conv(stride=2)], [wl.AvgPool(2)])
    return wl.Network(conv(), *middle, pooled, activation(), wl.Dense())


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(8))
def test_the_bound_is_above_the_measured_distance(seed):
    net = random_residual(np.random.default_rng(seed))
    gap = wl.wasserstein_gap(net, X, width=16, seed=seed, draws=1024)
    bound = wl.wasserstein_bound(net, X, width=16)
    assert 0 < gap.lower < bound.certified and bound.trivial == pytest.approx(2**0.5 * gap.scale)


def test_errors_add_in_squares_and_follow_each_factor():
    first, branch = (wl.Conv(1), wl.ReLU(), wl.Conv(3)), [wl.ReLU(), wl.Conv(1, weight_var=3)]

    def certified(*layers):
        return wl.wasserstein_bound(wl.Network(*first, *layers), X, width=64).layerwise

    assert certified(wl.Residual(branch)) == pytest.approx(np.hypot(certified(), certified(*branch)))
    assert certified(wl.Residual(branch, [wl.Scale(5)])) == pytest.approx(np.hypot(5 * certified(), certified(*branch)))
    assert certified(wl.Residual(branch), wl.AvgPool(2)) == pytest.approx(certified(wl.Residual(branch)) / 2**0.5)


def test_what_is_not_proved_is_refused():
    on_images = wl.Network(wl.Residual([wl.Conv(1)]), wl.Dense())
    assert "hands on the images" in wl.wasserstein_bound(on_images, X, width=2).reason
    higher = wl.wasserstein_bound(wl.Network(wl.Conv(1), wl.Residual([wl.Conv(1)])), X, width=2, p=4)
    assert higher.certified is None and "only for p = 2" in str(higher)
