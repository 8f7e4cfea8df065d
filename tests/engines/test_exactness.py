import array_api_strict
import numpy as np
import pytest

import widelimit as wl
from widelimit.engines.choice import choose_engine
from widelimit.engines.reference.recursion import cross_kernel, with_variances
from widelimit.engines.task import Task
from widelimit.model.network import steps_of

from networks import TABLE, as_matrix, every_network, fixture, random_case, relative_error

TOLERANCES = {("nngp", "float64"): 1e-10, ("ntk", "float64"): 1e-7, ("nngp", "float32"): 1e-5, ("ntk", "float32"): 1e-3}
both_kinds = pytest.mark.parametrize("kind", ["nngp", "ntk"])
both_engines = pytest.mark.parametrize("engine", ["fused", "reference"])


@both_kinds
@pytest.mark.parametrize("known", fixture("neural_tangents.json"))
def test_matches_neural_tangents(known, kind):
    net, x = wl.Network.from_dict(known["model"]), np.array(known["x"])
    for engine in ["reference", "fused"]:
        assert relative_error(wl.kernel(net, x, kind=kind, engine=engine), known[kind]) < TOLERANCES[kind, "float64"]


@both_engines
@pytest.mark.parametrize("known", [c for c in fixture("wasserstein.json")["cases"] if "tanh" not in c["name"]])
def test_matches_known_correlated_kernels(known, engine):
    kernel = wl.kernel(wl.Network.from_dict(known["model"]), known["x"], engine=engine)
    assert relative_error(as_matrix(kernel), known["kernel"]) < 1e-10


@pytest.mark.parametrize("seed", range(130))
def test_fused_equals_reference_on_random_networks(seed):
    case = random_case(seed, largest=15 if seed % 10 == 0 else 8)
    x = case.images(3, seed)
    for kind in ("nngp", "ntk"):
        expected = wl.kernel(case.net, x, kind=kind, engine="reference")
        for dtype in ("float64", "float32"):
            actual = wl.kernel(case.net, x, kind=kind, dtype=dtype, engine="fused")
            assert actual.dtype == dtype
            assert relative_error(actual, expected) < TOLERANCES[kind, dtype]


@pytest.mark.parametrize("name", ["cnngp14", "myrtle5", "myrtle10", "myrtle10-correlated"])
def test_fused_equals_reference_on_presets(name):
    net, x = wl.preset(name), np.random.default_rng(0).random((2, 3, 12, 20))
    assert relative_error(wl.kernel(net, x, engine="fused"), wl.kernel(net, x, engine="reference")) < 1e-10


@every_network
@both_kinds
def test_every_route_gives_the_same_values(case, kind):
    x = case.images(4)
    expected, tolerance = wl.kernel(case.net, x, kind=kind, engine="reference"), TOLERANCES[kind, "float64"]
    for engine in ("auto", "reference"):
        assert relative_error(wl.kernel(case.net, x, x[:2], kind=kind, engine=engine), expected[:, :2]) < tolerance
        diagonal = wl.kernel_diagonal(case.net, x, kind=kind, engine=engine)
        assert relative_error(diagonal, expected[range(4), range(4)]) < tolerance


@both_engines
@pytest.mark.parametrize("family", [wl.Exponential, wl.Matern, wl.RBF])
def test_lengthscale_limits(family, engine):
    x = np.random.default_rng(0).normal(size=(3, 2, 6, 4))

    def kernel(*layers):
        return wl.kernel(wl.Network(wl.Conv(3), wl.ReLU(), *layers), x, engine=engine)

    def correlated(scale):
        return kernel(wl.Conv(2, stride=2, correlation=family(scale)), wl.ReLU(), wl.Dense(correlation=family(scale)))

    independent = kernel(wl.Conv(2, stride=2), wl.ReLU(), wl.Dense())
    pooled = kernel(wl.AvgPool(2), wl.Conv(1), wl.ReLU(), wl.GlobalAvgPool(), wl.Dense())
    for short, long in [(1e-2, 1e13), (1e-300, 1e300)]:
        assert relative_error(correlated(short), independent) < 1e-12
        assert relative_error(correlated(long), pooled) < 1e-12


@pytest.mark.parametrize(
    ("correlation", "at_distance"),
    [
        (wl.Exponential(2), lambda d: np.exp(-d / 2)),
        (wl.RBF(2), lambda d: np.exp(-d * d / 8)),
        (wl.Matern(2), lambda d: (1 + 3**0.5 * d / 2) * np.exp(-(3**0.5) * d / 2)),
        (wl.Matern(2, nu=2.5), lambda d: (1 + 5**0.5 * d / 2 + 5 * d * d / 12) * np.exp(-(5**0.5) * d / 2)),
    ],
)
def test_sigma_is_the_normalised_correlation(correlation, at_distance):
    indices = np.indices((2, 3)).reshape(2, -1).T
    expected = at_distance(np.linalg.norm(indices[:, None] - indices, axis=-1))
    sigma = wl.kernel(wl.Network(wl.Dense(weight_var=3, correlation=correlation)), np.eye(6).reshape(6, 1, 2, 3))
    np.testing.assert_allclose(sigma, 3 * expected / expected.sum(), rtol=1e-13)


@both_engines
@both_kinds
def test_many_readouts_from_one_pass(engine, kind):
    case, readouts = TABLE["correlated"], [wl.Independent(), wl.Matern(1), wl.RBF(3), wl.MeanPool()]
    x = case.images()
    expected = np.stack([wl.kernel(case.net.with_readout(each), x, kind=kind) for each in readouts], -1)
    assert (
        relative_error(wl.readout_kernels(case.net, x, readouts=readouts, kind=kind, engine=engine), expected) < 1e-10
    )


@pytest.mark.parametrize("name", ["correlated", "pooled", "dilated", "positions"])
def test_recursion_keeps_to_the_array_api(name):
    case = TABLE[name]
    x = case.images()
    steps, strict = steps_of(case.net, case.shape[1:]), array_api_strict.asarray(x.reshape(*x.shape[:2], -1))
    batch = with_variances(steps, strict)
    actual = np.from_dlpack(cross_kernel(steps, batch, batch, same=False, kinds=["ntk"]))
    assert relative_error(actual, wl.kernel(case.net, x, kind="ntk").reshape(3, 3, -1)) < 1e-9


def test_auto_takes_the_fused_engine_wherever_it_applies():
    chosen = {name: choose_engine(Task.checked(c.net, c.shape, "nngp", None)).name for name, c in TABLE.items()}
    assert set(chosen.values()) == {"fused"}


def test_a_new_network_compiles_nothing():
    from widelimit.engines.fused.running import machine

    for seed in range(1000, 1010):
        wl.kernel(random_case(seed).net, random_case(seed).images())
    assert len(machine.run_pairs.signatures) <= 2  # one for each precision
