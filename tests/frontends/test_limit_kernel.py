"""Sampled limits against reference values, exact kernels and explicit wide networks."""

import copy
import re
from pathlib import Path

import numpy as np
import pytest
import torch
from torch import nn
from torch.nn import functional as F

import widelimit as wl
from widelimit.frontends.pytorch.wide import widening

from architectures import ARCHITECTURES, Forward, convnext, lenet, resnet20
from networks import as_matrix, relative_error
from reference_modules import BODIES, IMAGES, KNOWN, Layers

BOTH = ("nngp", "ntk")
X = np.random.default_rng(0).normal(size=(5, 3, 4, 4))
MANUAL = (Path(__file__).parents[2] / "docs/limits.md").read_text()


@pytest.fixture(autouse=True)
def seeded_modules():
    torch.manual_seed(1)


def small(*layers, channels=16):
    return nn.Sequential(
        nn.Conv2d(3, 16, 3, padding=1), *layers, nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(channels, 4)
    )


def pooled():
    return small(nn.BatchNorm2d(16), nn.ReLU(), nn.MaxPool2d(2))


def assert_within_errors(found, expected, error=0.0, allowance=0.0):
    assert (np.abs(found.mean - expected) < 4 * np.hypot(found.standard_error, error) + allowance + 1e-6).all()


@pytest.mark.slow
@pytest.mark.parametrize("case", KNOWN["cases"], ids=lambda case: case["name"])
def test_the_reference_values(case):
    found = wl.limit_kernel(Layers(BODIES[case["name"]]), IMAGES, kind=BOTH, tolerance=0.01, method="sampled", seed=0)
    for kind, each in zip(BOTH, found):
        assert each.relative_error <= 0.01 and np.linalg.eigvalsh(each.mean)[0] > 0
        assert_within_errors(each, case["sampled_limit"][kind], case["sampled_limit"][f"{kind}_se"])
        finite = case.get("finite_1024", case["finite"])
        assert_within_errors(each, finite[kind], finite[f"{kind}_se"], allowance=0.01 * np.max(finite[kind]))
        for source in {"closed_form", "quadrature"} & case.keys():
            if kind in case[source]:
                assert_within_errors(each, case[source][kind])


@pytest.mark.slow
def test_the_finite_reference_values_of_gates():
    """They are 4% from the limit, which a module's own width must show."""
    known = next(case for case in KNOWN["cases"] if case["name"] == "gates")["finite"]
    found = wl.sampled_kernel(lambda: Layers(BODIES["gates"], known["width"]), IMAGES, kind=BOTH, draws=200, seed=0)
    for kind, each in zip(BOTH, found):
        assert_within_errors(each, known[kind], known[f"{kind}_se"])


@pytest.mark.slow
@pytest.mark.parametrize("name", ARCHITECTURES)
def test_the_manuals_table_of_architectures(name):
    """In training mode, against explicit networks with 64 channels in their first stage."""
    make, shape = ARCHITECTURES[name]
    stated = re.search(rf"^\| {re.escape(name)} \| (\w+) \|", MANUAL, re.M)[1]
    count, draws = (2, 220) if name == "U-Net" else (4, 24)  # between positions, most entries are small
    x = np.random.default_rng(0).normal(size=(count, *shape)) + 0.3
    empirical = wl.empirical_kernel(make(8), x[:2], kind="ntk", seed=0)
    assert empirical.shape == (2, 2) and np.linalg.eigvalsh(empirical)[0] > 0
    if stated == "refused":
        with pytest.raises(wl.InputError, match=r"all channels share|hides its layers"):
            wl.limit_kernel(make(8), x)
        return
    limits = wl.limit_kernel(make(64), x, kind=BOTH, tolerance=0.05, seed=0)
    for limit, wide in zip(limits, wl.sampled_kernel(lambda: make(64), x, kind=BOTH, draws=draws, seed=0)):
        assert ("exact" if limit.exact else "sampled") == stated
        errors = np.hypot(limit.standard_error, wide.standard_error)
        assert np.linalg.norm(limit.mean - wide.mean) < 2.5 * np.linalg.norm(errors) < 0.3 * np.linalg.norm(wide.mean)


def attention():
    def forward(m, x):
        y = m.embed(x.flatten(2).mT)
        return m.head(m.attend(y, y, y)[0].mean(1))

    return Forward(
        forward, embed=nn.Linear(3, 64), attend=nn.MultiheadAttention(64, 8, batch_first=True), head=nn.Linear(64, 4)
    )


def by_einsum():
    return Forward(lambda m, x: torch.einsum("nchw,oc->no", x, m.weight), weight=nn.Parameter(torch.randn(100, 128)))


def correlated():
    module = nn.Sequential(
        nn.Conv2d(3, 200, 1), nn.ReLU(), nn.MaxPool2d(2), nn.Conv2d(200, 200, 2, padding=1), nn.ReLU()
    )
    wl.correlated_normal_(module[3].weight, correlation=wl.MeanPool())
    head = nn.Linear(1800, 200)
    wl.correlated_normal_(head.weight.view(200, 200, 3, 3), correlation=wl.RBF(2.0))
    return module.extend([nn.Flatten(), head])


def transformer():
    """PyTorch makes its layers as copies of one."""
    blocks = nn.TransformerEncoder(nn.TransformerEncoderLayer(128, 16, 128, 0, batch_first=True), 3)
    layers = {"embed": nn.Linear(3, 128), "blocks": blocks, "head": nn.Linear(128, 4)}
    return Forward(lambda m, x: m.head(m.blocks(m.embed(x.flatten(2).mT)).mean(1)), **layers)


def recurrent():
    def forward(m, x):
        state = m.read(x[..., 0].flatten(1))
        for column in x.unbind(-1):
            state = 3 * m.step(state.tanh().relu()) + m.read(column.flatten(1))
        return m.head(state.relu())

    return Forward(forward, read=nn.Linear(12, 256), step=nn.Linear(256, 256), head=nn.Linear(256, 4))


def wide(*layers, channels=128):
    ending = nn.ReLU(), nn.Conv2d(channels, 128, 1), nn.ReLU(), nn.Flatten(), nn.Linear(2048, 4)
    return nn.Sequential(nn.Conv2d(3, 128, 3, padding=1), *layers, *ending)


OTHERS = {
    "group norm": lambda: wide(nn.GroupNorm(64, 128)),
    "one group after an activation": lambda: wide(nn.ReLU(), nn.GroupNorm(1, 128)),
    "instance norm": lambda: wide(nn.InstanceNorm2d(128, affine=True, track_running_stats=True)),
    "dropped channels": lambda: wide(nn.Dropout2d(0.5)),
    "one slope for all": lambda: wide(nn.PReLU(), nn.Conv2d(128, 128, 1)),
    "groups, shuffled": lambda: wide(nn.ReLU(), nn.Conv2d(128, 128, 3, 1, 1, groups=2), nn.ChannelShuffle(2)),
    "several depthwise filters": lambda: wide(
        nn.Conv2d(128, 256, 3, 1, 1, groups=128, padding_mode="reflect"), channels=256
    ),
    "log-softmax": lambda: wide(nn.MaxPool2d(1)).append(nn.LogSoftmax(1)),
    "no head": lambda: nn.Sequential(nn.Conv2d(3, 128, 3), nn.ReLU(), nn.MaxPool2d(2), nn.Flatten()),
    "a view of a convolution": lambda: wide(Forward(lambda m, x: x.view(len(x), -1).cumsum(0).view(x.shape))),
    "a head by einsum": lambda: wide(nn.MaxPool2d(1))[:-2].append(by_einsum()),
    "attention": attention,
    "copied layers": transformer,
    "tied layers": recurrent,
    "correlated weights": correlated,
}


@pytest.mark.slow
@pytest.mark.parametrize("name", OTHERS)
def test_other_operations_against_wide_modules(name):
    limits = wl.limit_kernel(OTHERS[name](), X[:3], kind=BOTH, tolerance=0.02, seed=0)
    for limit, finite in zip(limits, wl.sampled_kernel(OTHERS[name], X[:3], kind=BOTH, draws=40, seed=0)):
        assert not limit.exact and finite.standard_error.max() < 0.06 * finite.mean.max()
        assert_within_errors(limit, finite.mean, finite.standard_error, allowance=0.02 * finite.mean.max())


@pytest.mark.parametrize("table", [nn.Embedding, nn.EmbeddingBag])
def test_an_embedding_is_a_first_layer(table):
    module = nn.Sequential(table(4, 64, padding_idx=3, sparse=True), nn.ReLU(), nn.Flatten(), nn.Linear(64, 4, False))
    found = wl.limit_kernel(module, np.array([[0], [1], [3]]), seed=0)
    assert_within_errors(found, np.array([[np.pi, 1, 0], [1, np.pi, 0], [0, 0, 0]]) / (6 * np.pi))


def test_the_ntk_of_a_sparse_embedding():
    module = nn.Sequential(nn.Embedding(4, 64, sparse=True), nn.Flatten(), nn.Linear(64, 4, False))
    assert_within_errors(wl.limit_kernel(module, np.array([[0], [1]]), kind="ntk", seed=0), np.eye(2) * (64 + 1 / 3))


def test_a_module_less_its_frozen_copy_starts_at_zero_and_keeps_its_ntk():
    plain = wide()
    centred = Forward(lambda m, x: m.f(x) - m.start(x), f=plain, start=copy.deepcopy(plain).requires_grad_(False))
    nngp, ntk = wl.limit_kernel(centred, X[:3], kind=BOTH, seed=0)
    expected = wl.limit_kernel(plain, X[:3], kind="ntk", seed=1)
    assert not nngp.mean.any()
    assert_within_errors(ntk, expected.mean, expected.standard_error)


@pytest.mark.parametrize("is_copied", [False, True])
def test_an_output_layer_that_repeats_the_embedding_is_refused(is_copied):
    module = nn.Sequential(nn.Embedding(6, 64), nn.Flatten(), nn.Linear(64, 6))
    module[2].weight = copy.deepcopy(module[0].weight) if is_copied else module[0].weight
    with pytest.raises(wl.InputError, match=r"0.weight.*in different ways"):
        wl.limit_kernel(module, np.array([[0], [1]]))


@pytest.mark.slow
def test_intervals_hold_the_exact_kernel():
    """benchmarks/modules.py does this on 200 seeds."""
    module = Layers(BODIES["convnext"], 32)
    exact = wl.limit_kernel(module, IMAGES, kind="ntk").mean
    found = [wl.limit_kernel(module, IMAGES, kind="ntk", method="sampled", seed=seed) for seed in range(12)]
    scores = np.array([(each.mean - exact) / each.standard_error for each in found])
    assert 0.6 < np.sqrt(np.mean(scores**2)) < 1.4


@pytest.mark.slow
def test_a_bias_that_no_wider_network_removes_is_counted(monkeypatch):
    module = Layers(BODIES["gates"], 16)
    known = next(case for case in KNOWN["cases"] if case["name"] == "gates")["closed_form"]["nngp"]
    monkeypatch.setattr(widening, "MOST_WIDTH", 64)
    with pytest.warns(UserWarning, match="is still biased"):
        found = wl.limit_kernel(module, IMAGES, tolerance=0.03, method="sampled", seed=0)
    assert found.width == 64 and found.relative_error > 0.1
    assert_within_errors(found, known)


def test_the_joint_kernel_predicts():
    found = wl.limit_kernel(pooled(), X[:3], X[3:], tolerance=0.03, seed=0)
    assert found.of_the_batch and "belongs to this batch" in repr(found)
    assert np.array_equal(found.mean, found.joint[:3, 3:]) and found.standard_error.shape == (3, 2)
    assert np.array_equal(found.joint, found.joint.T) and np.linalg.eigvalsh(found.joint)[0] > 0
    train, cross = found.joint[:3, :3], found.mean.T
    assert wl.GPRegressor("precomputed").fit(train, [0.0, 1, 2]).predict(cross).shape == (2,)
    assert wl.GradientFlow("precomputed", train, [0.0, 1, 2]).predict(cross).mean.shape == (2,)


def test_images_that_pass_apart_meet_the_same_weights():
    x = np.concatenate([X] * 4)[:19]
    found = wl.limit_kernel(small(nn.MaxPool2d(2)), x, tolerance=0.05, seed=0)
    assert not found.of_the_batch and relative_error(found.mean[15:, 15:], found.mean[:4, :4]) < 1e-5


def test_an_output_with_positions():
    module = nn.Sequential(nn.Conv2d(3, 32, 2), nn.ReLU(), nn.Conv2d(32, 2, 2))
    nn.init.normal_(module[0].weight), nn.init.zeros_(module[0].bias)
    exact, sampled = (wl.limit_kernel(module, X[:2], X[2:], method=each, seed=0) for each in ("auto", "sampled"))
    assert exact.mean.shape == (2, 3, 2, 2, 2, 2) and np.linalg.eigvalsh(as_matrix(sampled.joint))[0] > -1e-12
    assert np.array_equal(exact.joint[:2, 2:].round(9), exact.mean.round(9))
    assert_within_errors(sampled, exact.mean)


def test_a_copy_within_a_longer_layer_is_seen():
    module = nn.Sequential(nn.Linear(3, 32), nn.Linear(32, 32), nn.Linear(32, 64), nn.Linear(64, 1))
    module[2].weight.data[:32] = module[1].weight.data
    with pytest.raises(wl.InputError, match=r"2.weight is a copy of 1.weight"):
        wl.limit_kernel(module, X[:, :, 0, 0])


def test_signs_that_cancel_by_chance_are_independent():
    module = nn.Sequential(nn.Linear(3, 8, bias=False), nn.Linear(8, 1, bias=False))
    module[1].weight.data = torch.tensor([[1.0, -1, -1, 1, 1, 1, -1, -1]])
    assert wl.limit_kernel(module, [[1.0, 1, 1]]).mean == pytest.approx(8 / 3)


def test_the_first_layers_own_law_is_kept():
    """For one uniform weight u of variance 1/3, E|u| is 1/2, where a normal one has 0.46."""
    root = Forward(lambda m, x: x.abs().sqrt())
    module = nn.Sequential(nn.Linear(1, 200, bias=False), root, nn.Linear(200, 4, bias=False))
    assert_within_errors(wl.limit_kernel(module, [[1.0]], tolerance=0.003, seed=0), 0.5 / 3)


def test_a_seed_repeats_and_the_module_stays_as_it_was():
    module = small(nn.BatchNorm2d(16), nn.Dropout(), nn.MaxPool2d(2))
    before, state = copy.deepcopy(module.state_dict()), torch.get_rng_state()
    first, second = (wl.limit_kernel(module, X, kind="ntk", tolerance=0.1, seed=3).mean for _ in range(2))
    assert np.array_equal(first, second) and torch.equal(state, torch.get_rng_state())
    assert all(torch.equal(before[name], value) for name, value in module.state_dict().items())
    assert all(each.grad is None for each in module.parameters())


def test_a_zero_head_is_named():
    module = pooled()
    nn.init.zeros_(module[-1].weight), nn.init.zeros_(module[-1].bias)
    with pytest.warns(UserWarning, match="6.weight: the last layer's weights are all 0"):
        nngp, ntk = wl.limit_kernel(module, X, kind=BOTH, seed=0)
    assert not nngp.mean.any() and ntk.mean.min() > 1 and ntk.of_the_batch and "all 0" in repr(ntk)


def test_a_tiny_scale_is_named():
    with pytest.warns(UserWarning, match=r"2.scale and 1 more: this scale starts at 1e-06"):
        assert "vanishes" in repr(wl.limit_kernel(convnext(16, scale=1e-6), np.ones((1, 3, 16, 16))))
    module = resnet20(8)
    nn.init.zeros_(module[2].second[1].weight)
    with pytest.warns(UserWarning, match=r"2.second.1.weight: this scale starts at 0"):
        wl.limit_kernel(module, X, tolerance=0.2, seed=0)


def after(function):
    return small(Forward(function, b=nn.Conv2d(16, 16, 1)))


def with_second(weights):
    """A second layer's weights as a function of the first's."""
    module = small(nn.Conv2d(16, 16, 1), nn.MaxPool2d(1), nn.Conv2d(16, 16, 1))
    module[3].weight.data = weights(module[1].weight.data)
    return module


def of_a_gradient(m, x):
    return torch.autograd.grad(m.b(x.requires_grad_()).tanh().sum(), x, create_graph=True)[0]


def frozen_by_hand(m, x):
    with torch.no_grad():
        return m.b(x)


@pytest.mark.parametrize(
    ("make", "options", "message"),
    [
        (lambda: small(nn.Softmax(1)), {}, r"module.1 \(Softmax\): it mixes all the channels"),
        (lambda: after(lambda m, x: x * x.amax(1, keepdim=True)), {}, "amax: it mixes all the channels"),
        (lambda: after(lambda m, x: F.conv2d(m.b(x), m.b.weight.transpose(0, 1))), {}, "b.weight is used twice"),
        (lambda: after(lambda m, x: m.b(x) + m.b.weight.sum(1)), {}, "b.weight is used twice"),
        (lambda: with_second(lambda first: first.transpose(0, 1).clone()), {}, "3.weight is a copy of 1.weight"),
        (lambda: with_second(lambda first: 0.01 * torch.randn_like(first) - first), {}, "is a copy of"),
        (lambda: with_second(lambda _: torch.randn(8, 16, 1, 1).repeat(2, 1, 1, 1)), {}, "a part of it repeats"),
        (lambda: with_second(lambda _: torch.randn(6, 16, 1, 1).repeat(3, 1, 1, 1)[:16]), {}, "a part of it repeats"),
        (lambda: with_second(lambda first: first + first.transpose(0, 1)), {}, "a part of it repeats"),
        (lambda: after(lambda m, x: F.conv2d(x, torch.ones(16, 16, 1, 1))), {}, "with fixed values"),
        (lambda: small(Forward(lambda m, x: (x * m.w).real, w=nn.Parameter(torch.tensor(1j)))), {}, "w: it is complex"),
        (lambda: after(of_a_gradient), {}, "its forward takes a gradient"),
        (lambda: after(lambda m, x: x * (torch.rand(len(x), 1, 1, 1) > 0.1)), {}, "stochastic depth"),
        (lambda: after(lambda m, x: x if x.sum() > 0 else -x), {}, "control flow"),
        (lambda: after(frozen_by_hand), {"kind": "ntk"}, "its gradient is not that of the trace"),
        (lambda: after(lambda m, x: F.conv2d(x, m.b.weight.tanh())), {}, "its weight is computed"),
        (
            lambda: nn.Sequential(nn.Conv2d(3, 3, 3, groups=3), pooled()),
            {},
            r"module.0 \(Conv2d\): all the channels share",
        ),
        (lambda: lenet(), {}, "fails on inputs of shape"),
        (lambda: lenet, {}, "call it to make one"),
        (pooled, {"tolerance": 1e-7}, "past the limit of 10,000; give"),
        (pooled, {"tolerance": 0}, "tolerance: expected"),
        (pooled, {"method": "exact"}, "method"),
        (pooled, {"x2": X[:, :2]}, "x2: its inputs have shape"),
    ],
)
def test_refusals(make, options, message):
    with pytest.raises(wl.InputError, match=message):
        wl.limit_kernel(make(), X, **options)
