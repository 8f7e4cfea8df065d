"""A network's numbers, layer by layer, against closed forms and finite networks."""

import numpy as np
import pytest
import torch

import widelimit as wl
from widelimit import Conv, Dense, ReLU
from widelimit.width.finite.torch_layers import RandomConv

from networks import TABLE, as_matrix, every_network, mlp, random_case

WIDTH = 192
DRAWS = 32


def moments_of_a_finite_network(case, x, seed):
    """For each layer: the images' Gram matrix, each image's mean product of two positions, and the squared gradient."""
    torch.manual_seed(seed)
    module = wl.torch_module(case.net, case.shape, width=WIDTH, outputs=WIDTH).double()
    layers = []
    for each in module.modules():
        if isinstance(each, RandomConv):
            each.register_forward_hook(lambda _, __, output: layers.append(output))
    output = module(torch.tensor(x))
    cotangent = torch.randn_like(output).sign() / output.numel() ** 0.5
    rows = []
    for layer, gradient in zip(layers, torch.autograd.grad(output, layers, cotangent, materialize_grads=True)):
        h = layer.detach()[..., None].flatten(2).numpy()
        gram = np.einsum("icp,jcp->ij", h, h) / h[0].size
        across = ((h.sum(2) ** 2).mean(1) / h.shape[2] - gram.diagonal()) / max(h.shape[2] - 1, 1)
        rows.append([*gram.ravel(), *across, gradient.square().sum().item()])
    return rows


def statistics(moments):
    gram, across, gradient = moments[:, :9].reshape(-1, 3, 3), moments[:, 9:12], moments[:, 12]
    variances = np.einsum("lii->li", gram)
    cosines = gram / np.sqrt(variances[:, :, None] * variances[:, None])
    return np.array([variances.mean(1), (cosines.sum((1, 2)) - 3) / 6, (across / variances).mean(1), gradient])


@pytest.mark.slow
@every_network
def test_wide_finite_networks_agree_within_their_standard_errors(case):
    # A masked query's scores lie on the kink of its ReLU, where the bias falls no faster than the standard error.
    x = case.images(9)[::3] if case is TABLE["attention"] else case.images(3)
    found = wl.diagnose(case.net, x)
    exact = np.array([found.variance, found.correlation, found.position_correlation, found.gradient])
    draws = np.array([moments_of_a_finite_network(case, x, seed) for seed in range(DRAWS)])
    left_out = np.array([statistics(np.delete(draws, each, 0).mean(0)) for each in range(DRAWS)])
    errors = left_out.std(0) * np.sqrt(DRAWS - 1)  # by the jackknife
    measured = statistics(draws.mean(0))
    is_vanishing = (exact == 0) & (np.arange(4) == 3)[:, None]  # as the gradient in attention's keys, like 1 / width
    assert (measured[is_vanishing] < 2 / WIDTH).all()
    is_compared = ~np.isnan(exact) & ~is_vanishing
    assert is_compared[:2].all() and is_compared[3, -1]
    assert (np.abs(measured - exact) <= 4.5 * errors + 1e-9)[is_compared].all()


@pytest.mark.slow
@pytest.mark.parametrize(
    "case", [*TABLE.values(), *(random_case(s, 5, every_layer=True, gates=True) for s in range(30))]
)
def test_the_layers_parts_add_up_to_the_ntk(case):
    from widelimit.kernels.by_layer.moments import LayerRecursion

    x = case.images(2)
    recursion = LayerRecursion(case.net, x)
    if recursion.layers:
        ntk = as_matrix(wl.kernel(case.net, x, kind="ntk", engine="reference"))
        assert recursion.moments(1).tangents.sum() == pytest.approx(ntk.diagonal().mean(), rel=1e-6)


def test_a_relu_chain_has_its_closed_forms():
    found = wl.diagnose(wl.Network(*[Dense(weight_var=3), ReLU()] * 4, Dense(weight_var=3)), [[1, 1], [1, -1]])
    assert found.variance == pytest.approx(3 * 1.5 ** np.arange(5))
    assert found.gradient == pytest.approx(1.5 ** np.arange(4, -1, -1))
    assert found.correlation[:2] == pytest.approx([0, 1 / np.pi])
    assert found.ntk_share == pytest.approx(np.full(5, 0.2))
    assert found.exact and found.width_share is None


def test_a_frozen_layer_has_no_share_of_the_ntk():
    net = wl.Network(Dense(fan_in=0), ReLU(), Dense(fan_in=6), ReLU(), Dense(fan_in=2))
    assert wl.diagnose(net, [[1.0]]).ntk_share == pytest.approx([0, 0.75, 0.25])


def test_large_images_go_without_their_tables_and_give_the_same_numbers(monkeypatch):
    case = TABLE["independent"]
    whole = wl.diagnose(case.net, case.images())
    monkeypatch.setattr("widelimit.kernels.by_layer.moments.LARGEST_OPTIONAL_TABLE", 1)
    diagonal = wl.diagnose(case.net, case.images())
    for name in ("variance", "correlation", "gradient", "ntk_share"):
        assert getattr(diagonal, name) == pytest.approx(getattr(whole, name))
    assert np.isnan(diagonal.position_correlation).all() and "too large" in diagonal.notes[0]


def test_pooling_on_huge_images_is_refused_before_any_work():
    with pytest.raises(wl.InputError, match=r"needs about .*PyTorch module"):
        wl.diagnose(wl.preset("myrtle5"), np.ones((2, 1, 512, 512)))


def test_many_images_are_sampled_and_counted():
    found = wl.diagnose(mlp(2), np.random.default_rng(0).normal(size=(5000, 3)))
    assert found.images == 64 and "on 64 images" in str(found)


def test_blank_images():
    with pytest.raises(wl.InputError, match="all blank"):
        wl.diagnose(mlp(2), np.zeros((3, 2)))
    found = wl.diagnose(mlp(2), [[0, 0], [1, 1], [1, -1]])
    assert found.correlation[:2] == pytest.approx([0, 1 / np.pi]) and not found.findings


def test_one_image_has_no_correlation_and_says_so():
    found = wl.diagnose(mlp(2), [[1.0]])
    assert np.isnan(found.correlation).all() and "at least two" in str(found) and "nan" not in str(found)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("weight_var", [1e6, 1e60])
def test_overflow_is_a_finding(weight_var, tmp_path, monkeypatch):
    monkeypatch.setattr("widelimit.width.diagnosis.shares.SECONDS", 0)
    net = wl.Network(*[Dense(weight_var=weight_var), ReLU()] * 10, Dense())
    found = wl.diagnose(net, [[1.0, 2.0], [0.0, 1.0]], width=8, seed=0)
    (finding,) = found.findings
    assert "overflows float32" in finding and "weight_var=2 keeps it" in finding
    assert not np.isnan(found.variance).any() and "nan" not in str(found)
    found.plot(tmp_path / "overflow.png")


def test_no_hidden_layer():
    found = wl.diagnose(wl.Network(Dense()), [[1.0], [2.0]], width=8)
    assert found.variance == pytest.approx([2.5]) and found.gradient == [1] and found.ntk_share == [1]
    assert not found.findings and "no hidden layer" in str(found)
    with pytest.raises(wl.InputError, match="needs a random layer"):
        wl.diagnose(wl.Network(wl.GlobalAvgPool()), np.ones((2, 1, 3)))


@pytest.mark.parametrize(
    ("source", "options", "message"),
    [("myrtle5", {}, "expected a Network"), (mlp(2), {"width": [4]}, "expected one number, or 2")],
)
def test_bad_arguments(source, options, message):
    with pytest.raises(wl.InputError, match=message):
        wl.diagnose(source, [[1.0]], **options)


def chain(activation, depth, **prior):
    return wl.Network(*[Dense(**prior), activation] * depth, Dense())


@pytest.mark.parametrize(
    ("net", "words"),
    [
        (chain(ReLU(), 10, weight_var=3), ["layers[0]", "grows 1.5 times in each layer", "weight_var=2 keeps it"]),
        (chain(ReLU(), 10, weight_var=1), ["shrinks 2 times in each layer", "weight_var=2 keeps it"]),
        (chain(wl.Erf(), 40, weight_var=0.5, bias_var=0.05), ["gradient vanishes", "untrainable", "weight_var=1.38"]),
        (chain(wl.Erf(), 20, weight_var=4, bias_var=0.05), ["gradient explodes", "weight_var=1.38"]),
        (
            wl.Network(Dense(weight_var=1e5), ReLU(), Dense()),
            ["layers[0]", "where about 1 is usual", "divide the images by 15"],
        ),
        (chain(wl.Sign(), 3), ["layers[4]", "no gradient reaches"]),
        (
            wl.Network(*[Dense(), ReLU(), Dense(weight_var=0, bias_var=1), ReLU()], Dense()),
            ["layers[0]", "no gradient"],
        ),
        (wl.Network(Dense(weight_var=1e-4, bias_var=1), ReLU(), Dense()), ["layers[0]", "subtract their mean"]),
        (wl.Network(Dense(), *[wl.Residual([ReLU(), Dense(weight_var=2)])] * 8, Dense()), ["grows 2 times"]),
        (wl.Network(*[Dense(weight_var=4), wl.LayerNorm(), wl.Sin(rate=2)] * 16, Dense()), ["explodes", "no scale"]),
        (wl.Network(Dense(), ReLU(), Dense(weight_var=1e-4, bias_var=1), ReLU(), Dense()), ["layers[2]", "look alike"]),
    ],
)
def test_a_fault_gets_one_finding_with_its_remedy(net, words, digits):
    (finding,) = wl.diagnose(net, digits[0][:6]).findings
    assert [each for each in words if each not in finding] == []


@pytest.mark.parametrize(
    "net",
    [
        *map(wl.preset, ["digits", "myrtle5", "myrtle10", "cnngp14"]),
        mlp(60),
        wl.Network(*mlp(2).layers[:-1], Dense(weight_var=0, fan_in=8)),
        wl.Network(Dense(weight_var=0.01), ReLU(), Dense(weight_var=400), ReLU(), *mlp(1).layers),
        wl.Network(*[each for v in (0.01, 1, 100) for each in (Dense(weight_var=v), wl.LayerNorm(), ReLU())], Dense()),
        chain(wl.Erf(), 100, weight_var=1.3758, bias_var=0.05),
        chain(wl.Erf(), 100, weight_var=np.pi / 4),
        wl.Network(Conv(3), *[wl.Residual([ReLU(), Conv(3, weight_var=0.1)])] * 20, wl.GlobalAvgPool(), *mlp(3).layers),
    ],
)
def test_a_sound_network_gets_no_finding(net, digits):
    assert wl.diagnose(net, digits[0][:4]).findings == []


def test_shares_in_a_relu_chain_go_as_one_over_the_width():
    widths = np.array([8, 128, 32])
    found = wl.diagnose(mlp(3), [[1.0]], width=widths, seed=0)
    assert found.width_share == pytest.approx(1 / widths / np.sum(1 / widths), rel=0.08)
    assert found.width_share.sum() == pytest.approx(1)
    assert "layers[0] (Dense): its 8 channels" in found.findings[0]


@pytest.mark.slow
def test_shares_predict_the_estimate_at_other_widths(digits):
    block = Conv(3, weight_var=2), ReLU()
    net = wl.Network(*block, wl.AvgPool(2), *block, *block, wl.GlobalAvgPool(), Dense())
    x = digits[0][:2, :, 1:7, 1:7]
    shares = wl.diagnose(net, x, width=32, seed=0).width_share
    even, *others = (
        wl.wasserstein_gap(net, x, width=each, draws=6000, seed=0).estimate for each in (32, [12, 48, 48], [48, 48, 12])
    )
    assert even * (32 / np.array([[12, 48, 48], [48, 48, 12]])) @ shares == pytest.approx(others, rel=0.15)


@pytest.mark.parametrize("name", ["residual", "branches", "separable", "positions", "attention"])
def test_each_hidden_layer_has_a_share_and_a_seed_repeats_them(name, monkeypatch):
    monkeypatch.setattr("widelimit.width.diagnosis.shares.SECONDS", 0)
    case = TABLE[name]
    first, second = (wl.diagnose(case.net, case.images(), width=16, seed=1) for _ in range(2))
    assert first.width_share.sum() == pytest.approx(1) and np.array_equal(first.width_share, second.width_share)
    wl.sample(case.net, case.images(), width=first.width, draws=1)  # which takes one width for each hidden layer
