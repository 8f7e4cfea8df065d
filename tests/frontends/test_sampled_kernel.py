import numpy as np
import pytest
import torch
from torch import nn

import widelimit as wl
from widelimit.frontends.pytorch import jacobians as contractions

from architectures import Forward
from networks import as_matrix, relative_error

X = np.random.default_rng(0).normal(size=(4, 2, 4))


def fixed(*layers):
    """Always the same module, so that the estimate is its own kernel, but for a parameter that it does not use."""
    torch.manual_seed(0)
    module = nn.Sequential(nn.Conv1d(2, 5, 2), *layers, nn.Tanh(), nn.Conv1d(5, 3, 2)).double()

    def make():
        whole = nn.Sequential(module)
        whole.unused = nn.Parameter(torch.randn(2).double())
        return whole

    return module, make


@pytest.mark.parametrize("layers", [[], [nn.BatchNorm1d(5)], [nn.MaxPool1d(2, 1)]], ids=repr)
@pytest.mark.parametrize("block_bytes", [2**27, 1500])
def test_the_kernels_of_one_module(layers, block_bytes, monkeypatch):
    monkeypatch.setattr(contractions, "BLOCK_BYTES", block_bytes)
    module, make = fixed(*layers)
    z = module(torch.tensor(X)).transpose(0, 1).flatten(1)  # (channels, images * positions)
    gradients = [torch.autograd.grad(each, module.parameters(), retain_graph=True) for each in z.ravel()]
    jacobians = torch.stack([torch.cat([part.ravel() for part in each]) for each in gradients]).unflatten(0, z.shape)
    with pytest.warns(UserWarning, match="same weights twice"):
        ntk, nngp = wl.sampled_kernel(make, X, kind=("ntk", "nngp"), draws=2)
    assert relative_error(as_matrix(nngp.mean), (z.T @ z / 3).detach().numpy()) < 1e-12
    assert relative_error(as_matrix(ntk.mean), (jacobians @ jacobians.mT).mean(0).numpy()) < 1e-12
    assert ntk.standard_error.max() < 1e-12
    assert relative_error(wl.sampled_kernel(make, X[:3], X[3:], kind="ntk", draws=2).mean, ntk.mean[:3, 3:]) < 1e-12


def pooled(head=lambda layer: layer):
    return nn.Sequential(
        nn.Conv1d(2, 64, 2), nn.BatchNorm1d(64), nn.ReLU(), nn.MaxPool1d(2, 1), head(nn.Conv1d(64, 4, 2))
    )


def normal(layer):
    nn.init.normal_(layer.weight, std=0.2)
    nn.init.constant_(layer.bias, 0.5)
    return layer


def correlated(layer):
    wl.correlated_normal_(layer.weight, correlation=wl.MeanPool())
    return layer


def hidden_from_view(make):
    """The same module, whose last layer is not its last call."""
    return lambda: make().append(nn.AvgPool1d(1))


@pytest.mark.slow
@pytest.mark.parametrize(("head", "gain"), [(lambda layer: layer, 3), (normal, 2), (correlated, 0.7)])
def test_reading_the_heads_input_gives_the_same_mean_with_less_noise(head, gain):
    options = {"kind": ("nngp", "ntk"), "draws": 60, "seed": 0}
    quick, general = (
        wl.sampled_kernel(each, X, **options) for each in (lambda: pooled(head), hidden_from_view(lambda: pooled(head)))
    )
    for first, second in zip(quick, general):
        assert (np.abs(first.mean - second.mean) <= 4 * np.hypot(first.standard_error, second.standard_error)).all()
    assert gain * quick.nngp.standard_error.max() < general.nngp.standard_error.max()


def test_a_tangent_that_is_not_the_gradient_is_not_used():
    def make():
        module = nn.Sequential(nn.Linear(4, 16), nn.Linear(16, 4, bias=False))
        module[0].forward = torch.no_grad()(module[0].forward)
        return module

    x = np.ones((1, 4))
    found = wl.sampled_kernel(make, x, kind="ntk", draws=50, seed=0)  # only the last layer's, 16 (4 + 1) / 12
    assert abs(found.mean - 20 / 3) < 4 * found.standard_error < 1.4


@pytest.mark.parametrize(("function", "expected"), [(torch.clone, 64 * 66), (torch.sign, 64 + 64 * 63 * 2 / np.pi)])
def test_a_head_that_depends_on_the_layer_before_is_not_averaged_alone(function, expected):
    def make():
        module = nn.Sequential(nn.Linear(1, 64, bias=False), nn.Linear(64, 1, bias=False))
        module[0].weight.data = torch.randn(64, 1)
        module[1].weight.data = function(module[0].weight.data.T.clone())
        return module

    found = wl.sampled_kernel(make, [[1.0]], seed=0)
    assert abs(found.mean - expected) < 4 * found.standard_error < 700
    with pytest.raises(wl.InputError, match="copied from another layer"):
        wl.wasserstein_gap(make, [[1.0]], readout="gaussian", seed=0)


def test_lazy_layers_and_complex_ones():
    lazy = wl.sampled_kernel(lambda: nn.Sequential(nn.LazyLinear(16), nn.LazyLinear(4)), X[0], kind="ntk", seed=0)
    products = X[0] @ X[0].T + 1
    assert (np.abs(lazy.mean - (16 * products / 12 + 1 + products / 3)) < 4 * lazy.standard_error).all()

    def make():
        return Forward(lambda m, x: (x.cfloat() @ m.w).imag, w=nn.Parameter(torch.randn(4, 9, dtype=torch.cfloat)))

    assert relative_error(wl.sampled_kernel(make, X[0], kind="ntk", draws=2).mean, X[0] @ X[0].T) < 1e-6


def test_a_reused_layer_is_named(recwarn):
    wl.sampled_kernel(lambda: nn.Sequential(nn.Linear(4, 8), nn.LayerNorm(8), nn.Linear(8, 2)), X, draws=2)
    assert not recwarn
    trunk = nn.Linear(4, 8)
    with pytest.warns(UserWarning, match="same weights twice in 0.weight"):
        wl.sampled_kernel(lambda: nn.Sequential(trunk, nn.ReLU(), nn.Linear(8, 2)), X, draws=2)


def test_a_seed_in_the_function_is_refused():
    def make():
        torch.manual_seed(0)
        return nn.Linear(4, 2)

    with pytest.raises(wl.InputError, match=r"nothing to average.*set no seed"):
        wl.sampled_kernel(make, X, draws=2)


def test_the_standard_error_is_right():
    """One output is N(0, 1), so its square has the variance 2."""

    def make():
        layer = nn.Linear(1, 1, bias=False)
        nn.init.normal_(layer.weight)
        return nn.Sequential(layer, nn.Flatten(0))

    found = wl.sampled_kernel(make, [[1.0]], draws=800, seed=0)
    assert found.standard_error.item() == pytest.approx((2 / 800) ** 0.5, rel=0.15)
    assert found.mean.item() == pytest.approx(1, abs=0.2)


def test_dropout_masks_do_not_depend_on_the_blocks(monkeypatch):
    def estimate():
        return wl.sampled_kernel(fixed(nn.Dropout(0.5))[1], X, kind="ntk", draws=2, seed=3).mean

    whole = estimate()
    monkeypatch.setattr(contractions, "BLOCK_BYTES", 1500)
    assert relative_error(estimate(), whole) < 1e-12


def test_a_seed_repeats_and_leaves_pytorchs_alone(capsys):
    state = torch.get_rng_state()
    first, second = (
        wl.sampled_kernel(lambda: nn.Linear(4, 30), X[0], draws=3, seed=1, progress=shows) for shows in (False, True)
    )
    assert np.array_equal(first.mean, second.mean) and torch.equal(state, torch.get_rng_state())
    assert capsys.readouterr().err.count("drawing modules") == 1


def test_whole_numbers_are_pixels_or_tokens():
    tokens = np.array([[0, 1], [1, 1]])
    embedding = wl.sampled_kernel(lambda: nn.Sequential(nn.Embedding(2, 1), nn.Flatten()), tokens, kind="ntk", draws=2)
    np.testing.assert_allclose(embedding.mean, [[1, 0.5], [0.5, 1]])
    np.testing.assert_allclose(wl.sampled_kernel(lambda: nn.Linear(2, 1), tokens, kind="ntk").mean, [[2, 2], [2, 3]])


@pytest.mark.parametrize(
    ("make", "options", "message"),
    [
        (nn.Linear(4, 1), {}, "makes a new module"),
        (nn.Linear, {}, "no arguments"),
        (lambda: None, {}, "return a torch.nn.Module"),
        (lambda: nn.Linear(3, 1), {}, "fails on inputs of shape"),
        (lambda: nn.LSTM(4, 1), {}, "one tensor"),
        (nn.ReLU, {"kind": "ntk"}, "no parameter"),
        (nn.ReLU, {"draws": 1}, "draws"),
        (nn.ReLU, {"progress": "yes"}, "progress"),
        (lambda: nn.Threshold(9, float("nan")), {}, "NaN"),
    ],
)
def test_mistakes(make, options, message):
    with pytest.raises(wl.InputError, match=message):
        wl.sampled_kernel(make, X[0], **options)
