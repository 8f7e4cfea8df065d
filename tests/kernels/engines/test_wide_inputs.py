"""Inputs whose products come from BLAS."""

import numpy as np
import pytest
import threadpoolctl

import widelimit as wl
from widelimit.kernels.engines.fused.planning.inputs import InputRoute, input_route
from widelimit.kernels.task import KINDS, Task

from networks import case, mlp, random_case, relative_error

CASES = {
    InputRoute.FLATTENED: case((3, 10, 10), wl.Dense(weight_var=2), wl.ReLU(), wl.Dense()),
    InputRoute.EQUAL_POSITIONS: case((300, 3, 2), wl.Conv(2), wl.ReLU(), wl.Dense()),
    InputRoute.ALL_POSITIONS: case((300, 3, 2), wl.Conv(2), wl.ReLU(), wl.Dense(correlation=wl.Matern(1.0))),
}
every_route = pytest.mark.parametrize("route", CASES)


@every_route
def test_fused_equals_reference(route):
    net, shape = CASES[route]
    assert input_route(Task.checked(net, shape, "nngp", None)) is route
    x1, x2 = CASES[route].images(19), CASES[route].images(70, seed=1)
    for images in [(x1,), (x1, x2), (x2, x1[:3])]:
        expected = wl.kernel(net, *images, kind=KINDS, engine="reference")
        assert relative_error(wl.kernel(net, *images, kind=KINDS), np.array(expected)) < 1e-13
        assert relative_error(wl.kernel(net, *images, dtype="float32"), expected.nngp) < 1e-5
    assert relative_error(wl.kernel_diagonal(net, x1), wl.kernel_diagonal(net, x1, engine="reference")) < 1e-13


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(20))
def test_random_networks(seed):
    random = random_case(seed, largest=4, channels=[64])
    actual, expected = (wl.kernel(random.net, random.images(), engine=engine) for engine in ("fused", "reference"))
    assert relative_error(actual, expected) < 1e-10


@every_route
@pytest.mark.parametrize("dtype", ["float64", "float32"])
def test_copies_are_exactly_parallel(route, dtype):
    """An error of a few units in the last place would cost the NTK half its digits."""
    net = CASES[route].net
    x = 0.1 + np.round(np.abs(CASES[route].images(150)))  # few values, whose roundings add up
    across = wl.kernel(net, x, x[::-1], kind="ntk", dtype=dtype)[:, ::-1].diagonal()
    np.testing.assert_array_equal(across, wl.kernel_diagonal(net, x, kind="ntk", dtype=dtype))


def test_threads_change_nothing_and_blas_gets_its_own_back():
    x = np.random.default_rng(0).normal(size=(700, 200))
    before = threadpoolctl.threadpool_info()
    np.testing.assert_array_equal(wl.kernel(mlp(2), x, threads=1), wl.kernel(mlp(2), x, threads=3))
    assert threadpoolctl.threadpool_info()[: len(before)] == before


def test_bytes_blanks_and_overflow():
    np.testing.assert_allclose(wl.kernel(mlp(1), np.full((2, 64), 255, np.uint8)), 2 * 255.0**2)
    assert not wl.kernel(mlp(2), np.zeros((3, 64)), kind="ntk").any()
    with pytest.raises(wl.InputError, match="overflows float32"):
        wl.kernel(mlp(1), np.full((2, 64), 1e30), dtype="float32")


def test_readouts_straight_from_wide_images():
    x, readouts = np.random.default_rng(0).normal(size=(3, 2, 5, 5)), [wl.Independent(), wl.MeanPool()]
    found = wl.readout_kernels(wl.Network(wl.Dense()), x, readouts=readouts)
    expected = [np.einsum("icyx,jcyx->ij", x, x) / 50, x.mean((2, 3)) @ x.mean((2, 3)).T / 2]
    np.testing.assert_allclose(found, np.stack(expected, -1))
