import tracemalloc

import numpy as np
import pytest
import torch
from scipy import stats

import widelimit as wl

from networks import TABLE, as_matrix, every_network, relative_error


def module_draws(case, x, width, draws):
    module = wl.torch_module(case.net, case.shape, width=width).double()
    generator = torch.Generator().manual_seed(0)
    parameters = {
        name: torch.randn(draws, *value.shape, generator=generator, dtype=torch.float64)
        for name, value in module.named_parameters()
    }
    torch.manual_seed(0)  # for dropout
    run = torch.vmap(lambda each: torch.func.functional_call(module, each, torch.tensor(x)), randomness="different")
    return run(parameters).numpy()


@pytest.mark.slow
@pytest.mark.parametrize("name", [name for name in TABLE if name not in ("standard", "gains")])  # not N(0, 1)
def test_samplers_and_module_agree_in_law_at_width_4(name):
    case = TABLE[name]
    x, draws = case.images(2), 12_000
    weights, chain = (
        wl.sample(case.net, x, width=4, draws=draws, seed=i, method=m) for i, m in enumerate(["weights", "chain"])
    )
    samples = [each.reshape(draws, -1) for each in (weights, chain, module_draws(case, x, 4, draws))]
    for statistic in (lambda z: z[:, 0], lambda z: z[:, 0] - z[:, -1], lambda z: (z**2).sum(1)):
        for other in samples[1:]:
            assert stats.ks_2samp(statistic(samples[0]), statistic(other)).pvalue > 2e-4


def test_narrow_networks_are_not_gaussian():
    net = wl.Network(wl.Dense(), wl.ReLU(), wl.Dense(weight_var=2))
    z = wl.sample(net, [[1.0]], width=4, draws=400_000, seed=0).ravel()
    assert np.mean(z**4) == pytest.approx(3 * (1 + 5 / 4), rel=0.04)


@pytest.mark.slow
@every_network
@pytest.mark.parametrize("method", ["weights", "chain"])
def test_wide_networks_have_the_kernel_as_covariance(case, method):
    x = case.images(2)
    z = (
        wl.sample(case.net, x, width=128, draws=100, outputs=64, seed=0, method=method)
        .swapaxes(1, 2)
        .reshape(100 * 64, -1)
    )
    assert relative_error(z.T @ z / len(z), as_matrix(wl.kernel(case.net, x))) < 0.06


@pytest.mark.slow
@every_network
def test_wide_modules_approach_both_kernels(case):
    x, nngp, ntk, repeats = case.images(2), 0, 0, 24
    torch.manual_seed(0)  # for dropout
    for seed in range(repeats):
        module = wl.torch_module(case.net, case.shape, width=128, outputs=128, seed=seed)
        z = module(torch.tensor(x, dtype=torch.float32)).transpose(0, 1).reshape(128, -1)
        rows = (torch.autograd.grad(each, module.parameters(), retain_graph=True) for each in z[0])
        jacobian = torch.stack([torch.cat([part.ravel() for part in row]) for row in rows])
        nngp, ntk = nngp + (z.T @ z).detach() / 128 / repeats, ntk + jacobian @ jacobian.T / repeats
    assert relative_error(nngp, as_matrix(wl.kernel(case.net, x))) < 0.1
    assert relative_error(ntk, as_matrix(wl.kernel(case.net, x, kind="ntk"))) < 0.1


@pytest.mark.parametrize("method", ["weights", "chain"])
def test_a_residual_sum_keeps_the_shortcuts_rows(method):
    dense = wl.Dense(weight_var=2)
    net = wl.Network(wl.Dense(), wl.Residual([wl.ReLU(), dense]), wl.ReLU(), dense)
    z = wl.sample(net, [[1.0]], width=4, draws=100_000, outputs=8, seed=0, method=method)
    rng = np.random.default_rng(1)
    g = rng.normal(size=(400_000, 4, 1))
    summed = g + rng.normal(size=(400_000, 4, 4)) @ np.maximum(g, 0) * (2 / 4) ** 0.5
    assert z.var() == pytest.approx(2 * np.mean(np.maximum(summed, 0) ** 2), rel=0.02)


def test_seeds_shapes_and_widths():
    case = TABLE["positions"]
    first, second = (
        wl.sample(case.net, case.images(), width=[5], draws=9000, outputs=2, seed=1, threads=t) for t in (1, 3)
    )
    assert first.shape == (9000, 3, 2, 2, 2) and np.array_equal(first, second)
    ends_in_a_sum = wl.Network(wl.Dense(), wl.Residual([wl.ReLU(), wl.Dense()]))
    assert wl.sample(ends_in_a_sum, [[1.0]], width=8, draws=2, outputs=3).shape == (2, 1, 3)
    for width, message in [
        ([4, 5, 4, 4, 4], r"layers\[1\].*5 channels.*4"),
        ([4], "or 5"),
        (0, "width"),
        (10**12, "needs about"),
    ]:
        with pytest.raises(wl.InputError, match=message):
            wl.sample(TABLE["residual"].net, TABLE["residual"].images(), width=width, draws=1)


@pytest.mark.slow
def test_memory_does_not_grow_with_the_draws():
    tracemalloc.start()
    wl.sample(wl.preset("digits"), np.ones((1, 1, 8, 8)), width=16, draws=10_000, threads=2)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 40e6


@pytest.mark.parametrize(
    "layer", [torch.nn.Conv1d(200, 300, 3), torch.nn.Conv2d(200, 300, (3, 1)), torch.nn.Conv3d(200, 300, (1, 1, 3))]
)
@pytest.mark.parametrize("correlation", [wl.Exponential(2), wl.MeanPool()])
def test_initialiser(layer, correlation):
    generator = torch.Generator().manual_seed(0)
    assert (
        wl.correlated_normal_(layer.weight, weight_var=2, correlation=correlation, generator=generator) is layer.weight
    )
    filters, lags = layer.weight.detach().reshape(-1, 3), np.abs(np.arange(3)[:, None] - np.arange(3))
    expected = np.exp(-lags / getattr(correlation, "lengthscale", np.inf))
    assert relative_error(200 * filters.T @ filters / len(filters), 2 * expected / expected.sum()) < 0.02


@pytest.mark.slow
def test_the_module_trains(digits):
    x, y = torch.tensor(digits[0][:64], dtype=torch.float32), torch.tensor(digits[1][:64])
    module = wl.torch_module(wl.preset("digits").with_readout(wl.Matern(1)), (1, 8, 8), width=16, outputs=10, seed=0)
    optimiser = torch.optim.Adam(module.parameters(), 0.2)
    for _ in range(60):
        optimiser.zero_grad()
        torch.nn.functional.cross_entropy(module(x), y).backward()
        optimiser.step()
    assert (module(x).argmax(1) == y).float().mean() > 0.9
