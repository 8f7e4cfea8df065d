import numpy as np
import pytest

import widelimit as wl

from networks import TABLE, fixture

KNOWN = fixture("wasserstein.json")


def one_hidden_layer(name):
    return wl.Network(
        wl.Dense(), *([wl.ReLU(), wl.Dense(weight_var=2)] if name == "relu" else [wl.Identity(), wl.Dense()])
    )


@pytest.mark.parametrize("known", KNOWN["cases"], ids=lambda known: known["name"])
def test_every_known_value(known):
    net = wl.Network.from_dict(known["model"])
    bound = wl.wasserstein_bound(net, known["x"], width=known["width"], outputs=known["outputs"])
    actual = [bound.theorem, bound.trivial, bound.layerwise, bound.entrywise, bound.certified]
    expected = [known[name] for name in ("theorem_2_1", "trivial", "D1", "D2")]
    np.testing.assert_allclose(actual, [*expected, min(expected[2:])], rtol=1e-9)
    assert bound.vacuous == (min(expected[2:]) >= known["trivial"]) and bound.layers[0].theorem == 0
    for layer, constants in zip(bound.layers, known["per_layer"], strict=True):
        for name, value in constants.items():
            field = {"output_shape": "spatial", "fourth_moment_T": "fourth_moment"}.get(name, name.lower())
            np.testing.assert_allclose(getattr(layer, field), value, rtol=1e-9)
    kernel = wl.kernel(net, known["x"])
    np.testing.assert_allclose(np.sort(kernel, None), np.sort(known["kernel"], None), rtol=1e-9)


@pytest.mark.parametrize(("name", "fourth"), [("identity", 2), ("relu", 5)])
def test_exactly_solvable_families(name, fourth):
    for width, distance in KNOWN["exact_w2"][name]["w2"].items():
        bound = wl.wasserstein_bound(one_hidden_layer(name), [[1.0]], width=int(width))
        assert bound.theorem == pytest.approx((fourth / int(width)) ** 0.5, rel=1e-9)
        assert distance < bound.certified < bound.theorem


def test_corollary_2_1():
    net = wl.Network(wl.Dense(), wl.LeakyReLU(2), wl.Dense(weight_var=3), wl.LeakyReLU(2), wl.Dense(weight_var=5))
    bound = wl.wasserstein_bound(net, [[1.0, 0.0], [0.5, 2.0]], width=[10, 20], outputs=4)
    _, second, third = (layer.c_ker for layer in bound.layers)
    assert bound.theorem == pytest.approx(2 * (3 * second * 2 * 5**0.5 / 10**0.5 + 5 * third / 20**0.5))
    assert bound.layers[1].theorem == pytest.approx(20**0.5 * 3 * second / 10**0.5)


@pytest.mark.parametrize(
    ("net", "reason", "certified"),
    [
        (TABLE["pooled"].net, "pooling", True),
        (wl.Network(wl.Conv(1), wl.Residual([wl.Conv(1)]), wl.Dense()), "residual", True),
        (wl.Network(wl.Conv(1), wl.ReLU(), wl.Residual([wl.Conv(1)]), wl.Dense()), "hands on the activation", False),
        (wl.Network(wl.Conv(1), wl.ReLU(), wl.ConvTranspose(2, stride=2)), "transposed", True),
        (wl.Network(wl.Conv(1), wl.Scale(2), wl.ReLU(), wl.Dense()), "constant", True),
        (wl.Network(wl.Conv(1), wl.LayerNorm(), wl.Dense()), "LayerNorm", False),
        (wl.Network(wl.Dropout(0.5), wl.Dense()), "Dropout", False),
        (wl.Network(wl.ConvLocal(1), wl.Dense()), "ConvLocal", False),
        (wl.Network(wl.Concat([], wl.Conv(1)), wl.Dense()), "concatenation", False),
        (wl.Network(wl.Dense(), wl.Sign(), wl.Dense()), "Lipschitz", False),
        (wl.Network(wl.Dense(), wl.ReLU()), "not Gaussian", False),
        (wl.Network(wl.Dense(), wl.Activation(np.sin), wl.Dense()), "Lipschitz", False),
    ],
)
def test_outside_the_theorem(net, reason, certified):
    bound = wl.wasserstein_bound(net, TABLE["pooled"].images(1), width=100)
    assert bound.theorem is None and reason in bound.reason and bound.trivial > 0
    assert (bound.certified is not None) == certified


def test_pooling_is_certified_like_its_correlation():
    x, first = TABLE["pooled"].images(2), (wl.Conv(3, bias_var=0.1), wl.ReLU())
    pooling = wl.Network(*first, wl.AvgPool(2), wl.Conv(1), wl.ReLU(), wl.Conv(1), wl.GlobalAvgPool())
    mean = {"correlation": wl.MeanPool()}
    correlated = wl.Network(*first, wl.Conv(2, stride=2, **mean), wl.ReLU(), wl.Dense(**mean))
    one, other = (wl.wasserstein_bound(net, x, width=50) for net in (pooling, correlated))
    assert (one.layerwise, one.entrywise) == pytest.approx((other.layerwise, other.entrywise), rel=1e-9)


@pytest.mark.parametrize("p", [2, 4])
@pytest.mark.parametrize("factor", [1e-12, -30.0])
def test_a_constant_factor_is_certified_like_a_variance(factor, p):
    x, first = TABLE["pooled"].images(1), (wl.Conv(3, bias_var=0.1), wl.ReLU())
    scaled = wl.Network(*first, wl.Scale(factor), wl.Conv(2), wl.Scale(3), wl.ReLU(), wl.Dense())
    plain = wl.Network(*first, wl.Conv(2, weight_var=9 * factor**2), wl.ReLU(), wl.Dense())
    one, other = (wl.wasserstein_bound(net, x, width=50, p=p).certified for net in (scaled, plain))
    assert one / other == pytest.approx(1, rel=1e-8)


@pytest.mark.parametrize("name", ["transposed", "pools"])
def test_the_certified_bound_is_above_the_measured_distance(name):
    net, x = TABLE[name].net, TABLE[name].images(1)
    gap = wl.wasserstein_gap(net, x, width=16, draws=1000, seed=0)
    assert 0 < gap.lower < wl.wasserstein_bound(net, x, width=16).certified


def test_a_null_kernel_adds_nothing():
    net = wl.Network(wl.Conv(1), wl.Tanh(), wl.Dense(correlation=wl.MeanPool()))
    bound = wl.wasserstein_bound(net, [[[1.0, -1.0]]], width=10)
    assert (bound.theorem, bound.certified, bound.layers[1].lambda_plus, bound.layers[1].rank) == (0, 0, None, 0)


def test_circular_padding_that_reads_a_position_twice():
    net = wl.Network(wl.Conv(1), wl.ReLU(), wl.Conv(3, padding=2, padding_mode="circular", covariance=np.eye(3)))
    layer = wl.wasserstein_bound(net, np.eye(4)[None], width=9).layers[1]
    assert layer.theorem == pytest.approx(2 * layer.sigma_l11 * layer.c_ker / 3)


@pytest.mark.filterwarnings("error")
def test_duplicates_and_near_duplicates():
    net, x = one_hidden_layer("relu"), np.array([[1.0, 0.0], [0.0, 1.0], [1.0, 0.0]])
    exact = wl.wasserstein_bound(net, x, width=64)
    assert exact.layers[1].rank == 2 and exact.theorem < 2
    near = wl.wasserstein_bound(net, x + np.array([[0, 0], [0, 0], [0, 1e-6]]), width=64)
    assert near.theorem > 1e4 and near.certified == pytest.approx(exact.certified, rel=1e-4)


def test_higher_p_has_the_stated_constants():
    bound = wl.wasserstein_bound(one_hidden_layer("relu"), [[1.0]], width=100, p=4)
    moment = np.hypot(2 ** (-1 / 4) * 105 ** (2 / 8), 0.5)  # E z^8 = 105
    assert bound.certified == pytest.approx(3**0.25 * 3**0.5 * 2 * moment / 10, rel=1e-9)
    z = np.sort(wl.sample(one_hidden_layer("relu"), [[1.0]], width=100, draws=20_000, seed=0).ravel())
    assert np.mean((z - np.sort(np.random.default_rng(0).normal(size=len(z)))) ** 4) ** 0.25 < bound.certified


def test_too_large_is_refused():
    with pytest.raises(wl.InputError, match=r"10,240 rows.*fewer"):
        wl.wasserstein_bound(wl.preset("myrtle5"), np.ones((10, 3, 32, 32)), width=8)


def test_a_theorem_below_the_certified_bound_is_withheld(monkeypatch):
    honest = wl.wasserstein_bound(one_hidden_layer("relu"), [[1.0]], width=16)
    monkeypatch.setattr("widelimit.width.bounds.recursions.theorem_recursion", lambda *_: [0.0, 1e-3])
    bound = wl.wasserstein_bound(one_hidden_layer("relu"), [[1.0]], width=16)
    assert (bound.certified, bound.theorem, bound.layers[1].theorem) == (honest.certified, None, None)
    assert "a rank that rounding hides" in bound.reason
