from functools import partial

import array_api_strict
import numpy as np
import pytest
from numba.core import event

import widelimit as wl
from widelimit.kernels.engines.choice import choose_engine
from widelimit.kernels.engines.reference.recursion import cross_kernel, with_own
from widelimit.kernels.task import KINDS, Task
from widelimit.model.network import steps_of

from networks import ON_THE_REFERENCE_ENGINE, TABLE, as_matrix, every_network, fixture, mlp, random_case, relative_error

TOLERANCES = {("nngp", "float64"): 1e-10, ("ntk", "float64"): 1e-7, ("nngp", "float32"): 1e-5, ("ntk", "float32"): 1e-3}
both_kinds = pytest.mark.parametrize("kind", ["nngp", "ntk"])
both_engines = pytest.mark.parametrize("engine", ["fused", "reference"])


@pytest.mark.slow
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


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(240))
def test_fused_equals_reference_on_random_networks(seed):
    case = random_case(seed, largest=15 if seed % 10 == 0 else 8, every_layer=seed >= 130, gates=seed >= 200)
    x = case.images(3, seed)
    for kind in ("nngp", "ntk"):
        expected = wl.kernel(case.net, x, kind=kind, engine="reference")
        for dtype in ("float64", "float32") if kind == KINDS[seed // 2 % 2] else ("float64",):  # each takes a plan
            actual = wl.kernel(case.net, x, kind=kind, dtype=dtype, engine="fused")
            assert actual.dtype == dtype
            assert relative_error(actual, expected) < TOLERANCES[kind, dtype]


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(40))
def test_fused_equals_reference_on_volumes(seed):
    case = random_case(seed, largest=4 if seed % 5 else 3, axes=[3 if seed % 5 else 4], every_layer=seed >= 30)
    x = case.images(2, seed)
    actual, expected = (wl.kernel(case.net, x, kind=KINDS, engine=engine) for engine in ("fused", "reference"))
    assert relative_error(actual.nngp, expected.nngp) < 1e-10 and relative_error(actual.ntk, expected.ntk) < 1e-7


@pytest.mark.slow
@every_network
@both_engines
def test_both_kinds_from_one_pass(case, engine):
    engine = "reference" if case in map(TABLE.get, ON_THE_REFERENCE_ENGINE) else engine
    x = case.images(4)
    routes = [partial(wl.kernel, case.net, x), partial(wl.kernel, case.net, x, x[:2])]
    for route in [*routes, partial(wl.kernel_diagonal, case.net, x)]:
        both = route(kind=KINDS, engine=engine)
        assert both._fields == KINDS and both.nngp.flags.c_contiguous
        for kind in KINDS:
            assert relative_error(getattr(both, kind), route(kind=kind, engine=engine)) < 1e-13


def test_both_kinds_come_in_the_order_asked_for():
    net = wl.Network(wl.Conv(1, weight_var=2), wl.ReLU(), wl.Dense())
    ntk, nngp = wl.readout_kernels(net, [[[1.0, 1.0]]], readouts=[wl.Independent()], kind=["ntk", "nngp"])
    np.testing.assert_allclose([ntk, nngp], [[[[2]]], [[[1]]]])


@pytest.mark.parametrize("kind", [("nngp",), ("ntk", "ntk"), (), ("nngp", "ntk", "nngp"), "both"])
def test_any_other_pair_of_kinds_is_refused(kind):
    with pytest.raises(wl.InputError, match="kind"):
        wl.kernel(TABLE["dense"].net, TABLE["dense"].images(), kind=kind)


def test_a_store_and_an_estimator_take_one_kind(tmp_path):
    net, x = TABLE["dense"].net, TABLE["dense"].images()
    with pytest.raises(wl.InputError, match="kind"):
        wl.store_gram(tmp_path / "k.zarr", net, x, kind=KINDS)
    with pytest.raises(wl.InputError, match="kind"):
        wl.GPRegressor(net, kind=KINDS).fit(x, [0, 1, 2])


@both_engines
def test_a_triangular_readout_is_that_of_local_average_pooling(engine):
    """With padding, every position lies in 3 x 3 windows, and two that are d apart share 3 - |d| along each axis."""
    x = np.random.default_rng(0).normal(size=(3, 2, 6, 5))
    features = wl.Conv(3), wl.ReLU()
    triangular = wl.kernel(wl.Network(*features, wl.Dense(correlation=wl.Triangular(3))), x, engine=engine)
    pooled = wl.kernel(wl.Network(*features, wl.Conv(3, padding=2, correlation=wl.MeanPool()), wl.Dense()), x)
    shared = [np.maximum(3 - np.abs(np.subtract.outer(range(n), range(n))), 0).sum() for n in (6, 5)]
    assert relative_error(triangular, pooled * 81 * (8 * 7) / np.prod(shared)) < 1e-13


def test_offsets_without_weight_are_skipped():
    def work(correlation):
        net = wl.preset("myrtle5").with_readout(correlation)
        return choose_engine(
            Task.checked(wl.Network(*net.layers[:4], net.layers[-1]), (3, 32, 32), "nngp", None)
        ).engine

    assert work(wl.Triangular(8)).seconds_per_pair < 0.25 * work(wl.MeanPool()).seconds_per_pair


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
        across = wl.kernel(case.net, x, x[:2], kind=kind, engine=engine)
        first = 2 if case is TABLE["dropout"] else 0  # there, an image with its copy is two passes
        assert relative_error(across[first:], expected[first:, :2]) < tolerance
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
    batch = with_own(steps, strict)
    actual = np.from_dlpack(cross_kernel(steps, batch, batch, same=False, kinds=["ntk"]))
    assert relative_error(actual, wl.kernel(case.net, x, kind="ntk").reshape(3, 3, -1)) < 1e-9


def test_auto_takes_the_fused_engine_wherever_it_applies():
    chosen = {name: choose_engine(Task.checked(c.net, c.shape, "nngp", None)).name for name, c in TABLE.items()}
    assert {name for name, engine in chosen.items() if engine != "fused"} == ON_THE_REFERENCE_ENGINE


def test_a_new_network_compiles_nothing():
    wl.kernel(TABLE["dense"].net, TABLE["dense"].images())
    with event.install_recorder("numba:compiler_lock") as compiler:  # which loading from the cache takes too
        for seed in range(1000, 1010):
            wl.kernel(random_case(seed).net, random_case(seed).images())
    assert not compiler.buffer


def test_no_two_compiled_routines_share_a_symbol():
    from widelimit.kernels.engines.fused.running.lanes import routine

    def closure(variant):
        return routine(variant)(lambda: None)

    assert closure("a").py_func.__qualname__ != closure("b").py_func.__qualname__
    with pytest.raises(ValueError, match="two routines"):
        closure("a")


def test_a_plan_too_large_is_refused(monkeypatch):
    monkeypatch.setattr("widelimit.support.memory.total_memory", lambda: 10**9)
    net = wl.Network(*[wl.Conv(3), wl.ReLU()] * 20, wl.Dense(correlation=wl.MeanPool()))
    with pytest.raises(wl.InputError, match="the plan of this kernel needs about"):
        wl.kernel(net, np.ones((1, 1, 32, 32, 2)))


def test_a_pair_of_kinds_is_offered_or_refused_by_name(tmp_path):
    with pytest.raises(wl.InputError, match=r"the pair \('nngp', 'ntk'\)"):
        wl.kernel(mlp(1), np.eye(2), kind="both")
    with pytest.raises(wl.InputError, match="one kind at a time"):
        wl.store_gram(tmp_path / "k.zarr", mlp(1), np.eye(2), kind=("nngp", "ntk"))
    with pytest.raises(wl.InputError, match="one kind at a time"):
        wl.GPRegressor(mlp(1), kind=("nngp", "ntk")).fit(np.eye(2), [0, 1])
