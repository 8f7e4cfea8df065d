"""Each translated module's kernels against its own draws."""

import copy
import math
import random

import numpy as np
import pytest
import torch
from torch import nn
from torch.nn import functional as F

import widelimit as wl

from networks import relative_error


class Custom(nn.Module):
    def __init__(self, forward, **layers):
        super().__init__()
        self.function = forward
        for name, layer in layers.items():
            setattr(self, name, layer)

    def forward(self, x):
        return self.function(self, x)


def lenet():
    return nn.Sequential(
        *(nn.Conv2d(1, 48, 5, padding=2), nn.Tanh(), nn.AvgPool2d(2)),
        *(nn.Conv2d(48, 64, 3), nn.Tanh(), nn.AvgPool2d(2)),
        *(nn.Flatten(), nn.Linear(64 * 4, 120), nn.Tanh(), nn.Linear(120, 84), nn.Sigmoid(), nn.Linear(84, 10)),
    )


def vgg():
    module = nn.Sequential(
        *(nn.Conv2d(3, 64, 3, padding=1), nn.ReLU(inplace=True), nn.Conv2d(64, 64, 3, padding=1), nn.ReLU(True)),
        *(nn.AvgPool2d(2), nn.Conv2d(64, 96, 3, padding="same"), nn.ReLU(), nn.AdaptiveAvgPool2d(1), nn.Flatten()),
        *(nn.Linear(96, 128), nn.ReLU(), nn.Dropout(0.3), nn.Linear(128, 10)),
    )
    for layer in module:
        if isinstance(layer, nn.Conv2d):
            nn.init.kaiming_normal_(layer.weight)
            nn.init.zeros_(layer.bias)
    return module


def residual():
    def forward(m, x):
        x = m.stem(x)
        x = x + 0.5 * m.b(F.relu(m.a(F.relu(x))))
        out = m.down(torch.relu(x))
        out += m.skip(x)
        return m.head(F.gelu(out).mean((2, 3)))

    convs = {name: nn.Conv2d(64, 64, 3, padding=1) for name in "ab"}
    strided = {"down": nn.Conv2d(64, 96, 3, 2, 1), "skip": nn.Conv2d(64, 96, 1, 2, bias=False)}
    return Custom(forward, stem=nn.Conv2d(2, 64, 3, padding=1), head=nn.Linear(96, 10), **convs, **strided)


def signal():
    return nn.Sequential(
        *(nn.Conv1d(2, 96, 4, padding="same", padding_mode="circular"), nn.LayerNorm([96, 9]), nn.SiLU()),
        *(nn.AvgPool1d(3, 2, 1, count_include_pad=False), nn.ConvTranspose1d(96, 128, 3, 2, 1, output_padding=1)),
        *(nn.LeakyReLU(0.2), nn.Conv1d(128, 96, 2, dilation=2), nn.ELU(), nn.Flatten(), nn.Linear(96 * 8, 10)),
    )


def two_branches():
    def forward(m, x):
        both = F.relu(torch.cat([m.small(x), m.large(x)], dim=1))
        left = F.avg_pool2d(m.left(both), 2).tanh()
        right = F.adaptive_avg_pool2d(both, 1)
        return m.head(F.dropout(torch.cat([left.view(x.size(0), -1), right.flatten(1)], 1), 0.2, m.training))

    convs = {"small": nn.Conv2d(2, 32, 1), "large": nn.Conv2d(2, 96, 3, padding=1), "left": nn.Conv2d(128, 48, 1)}
    return Custom(forward, head=nn.Linear(48 * 4 + 128, 10), **convs)


def channels_last():
    def forward(m, x):
        x = m.norm(m.conv(F.pad(x, (1, 1, 0, 0))).permute(0, 2, 3, 1))
        x = m.mix(x * x.sigmoid()).permute(0, 3, 1, 2)
        return m.head(F.relu(m.frozen(x)).flatten(2).sum(-1) / 3)

    layers = {"conv": nn.Conv2d(2, 128, 3), "norm": nn.LayerNorm(128), "mix": nn.Linear(128, 128)}
    return Custom(forward, frozen=nn.BatchNorm2d(128).eval(), head=nn.Linear(128, 10), **layers)


def scaled_by_hand():
    def forward(m, x):
        x = F.linear(x, m.first.weight / math.sqrt(5), 0.5 * m.first.bias)
        return F.dropout(x, 0.3).relu() @ m.second * (2 / 16)

    first = nn.Linear(5, 256)
    nn.init.normal_(first.weight)
    nn.init.normal_(first.bias).requires_grad_(False)
    return Custom(forward, first=first, second=nn.Parameter(torch.randn(256, 10)))


def correlated():
    conv = nn.Conv1d(40, 400, 3, bias=False)
    wl.correlated_normal_(conv.weight, weight_var=2.0, correlation=wl.Exponential(2.0))
    return nn.Sequential(conv, nn.ReLU(), nn.Conv1d(400, 10, 1))


MODULES = {
    lenet: (1, 12, 12),
    vgg: (3, 4, 4),
    residual: (2, 4, 4),
    signal: (2, 9),
    two_branches: (2, 4, 4),
    channels_last: (2, 4, 3),
    scaled_by_hand: (5,),
}


def translated(make, shape, **options):
    torch.manual_seed(0)
    return wl.from_torch(make(), shape, **options)


@pytest.mark.parametrize("make", MODULES)
@pytest.mark.parametrize(("kind", "draws"), [("nngp", 300), ("ntk", 24)])
@pytest.mark.filterwarnings("error", "ignore:Using padding='same'", "ignore:.*a fresh BatchNorm")
@pytest.mark.slow
def test_the_kernel_is_that_of_the_modules_own_draws(make, kind, draws):
    x = np.random.default_rng(0).normal(size=(2, *MODULES[make])) * 2 + 0.5
    exact = wl.kernel(translated(make, MODULES[make]).net, x, kind=kind)
    sampled = wl.sampled_kernel(make, x, kind=kind, draws=draws, seed=0)
    # In the NTK, the normalisations' own gains and shifts have a share of the order of 1 / width.
    allowance = 0.03 * exact.max() if kind == "ntk" and make in (signal, channels_last) else 0
    assert (np.abs(sampled.mean - exact) < 4 * sampled.standard_error + allowance).all()
    assert sampled.standard_error.max() < (0.1 if kind == "ntk" else 0.05) * exact.max()  # so that the test can fail


def test_widths_outputs_and_the_distance_from_the_limit():
    found = translated(residual, (2, 4, 4))
    assert (found.width, found.outputs) == ([64, 64, 64, 96, 96], 10)
    ours = wl.torch_module(found.net, (2, 4, 4), width=found.width, outputs=found.outputs)
    assert sorted(each.numel() for each in ours.parameters()) == sorted(p.numel() for p in residual().parameters())
    gap = wl.wasserstein_gap(found.net, np.ones((1, 2, 4, 4)), width=found.width, outputs=10, draws=256, seed=0)
    assert 0 <= gap.lower < gap.upper < 0.1 * gap.scale


def test_how_variances_are_found():
    sources = {name: each.source for name, each in translated(vgg, (3, 4, 4)).variances.items()}
    assert [sources[name] for name in ("2.weight", "2.bias", "9.weight")] == ["He", "zeros", "default"]
    assert translated(vgg, (3, 4, 4), variances="default").net.layers[0].weight_var == pytest.approx(1 / 3)
    layer = nn.Linear(300, 200)
    nn.init.normal_(layer.weight, std=0.02)
    (dense,) = wl.from_torch(layer, (300,), parameterisation="ntk").net.layers
    assert dense.weight_var == pytest.approx(300 * layer.weight.square().mean().item())
    assert (dense.bias_var, dense.fan_in) == (1 / 900, None)
    with pytest.warns(UserWarning, match="bias: its variance is measured from few values"):
        wl.from_torch(nn.Linear(300, 5), (300,), variances="measured")


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda m: m[0].weight[:, 10:].mul_(0.1), "0.weight: its columns differ in scale"),
        (lambda m: m[0].weight.mul_(torch.logspace(-2, 0, 200)[:, None]), "0.weight: its rows differ in scale"),
        (lambda m: m[2].weight[:, 100:].copy_(-m[2].weight[:, :100]), "2.weight: each of its rows adds up to 0"),
        (lambda m: m.append(nn.RMSNorm(10)), "normalises its 10 output channels"),
    ],
)
@torch.no_grad()
def test_what_the_limit_does_not_describe_is_refused(spoil, message):
    torch.manual_seed(0)
    module = nn.Sequential(nn.Linear(20, 200), nn.Tanh(), nn.Linear(200, 10))
    spoil(module)
    with pytest.raises(wl.InputError, match=message):
        wl.from_torch(module, (20,))


@pytest.mark.filterwarnings("error")
def test_a_frozen_module_has_a_note():
    found = wl.from_torch(nn.Linear(20, 2).requires_grad_(False), (20,))
    assert "frozen, so its NTK is 0" in repr(found)
    assert not wl.kernel(found.net, np.ones((1, 20)), kind="ntk").any()


def test_fresh_batch_norms_in_eval_mode_are_named():
    def make():
        blocks = ((nn.Linear(32, 32), nn.BatchNorm1d(32), nn.ReLU()) for _ in range(6))
        return nn.Sequential(*(layer for block in blocks for layer in block), nn.Linear(32, 4))

    with pytest.warns(UserWarning, match=r"module.1 \(BatchNorm1d\) and 5 more: .*sampled_kernel .* training mode"):
        found = wl.from_torch(make().eval(), (32,))
    assert "BatchNorm does not normalise" in repr(found)
    x = np.random.default_rng(0).normal(size=(4, 32))
    exact = wl.kernel(found.net, x)
    evaluated = wl.sampled_kernel(lambda: make().eval(), x, draws=100, seed=0)
    assert (np.abs(evaluated.mean - exact) < 4 * evaluated.standard_error).all()
    assert wl.sampled_kernel(make, x, draws=10, seed=0).mean.trace() > 5 * exact.trace()


def test_explicit_zeros_count_in_a_pool_that_leaves_out_its_own():
    pool = nn.AvgPool1d(3, 3, 1, count_include_pad=False)
    module = nn.Sequential(nn.Conv1d(1, 8, 1, bias=False), nn.ZeroPad1d(1), pool, nn.Flatten(), nn.Linear(16, 1, False))
    net = wl.from_torch(module, (1, 2), variances="default").net
    assert wl.kernel(net, np.ones((1, 1, 2))).item() == pytest.approx(1 / 3 * 1 / 4 * 1 / 3)


@pytest.mark.parametrize("pad", [nn.ZeroPad2d(1), nn.ZeroPad2d((2, 2, 0, 0)), nn.CircularPad2d(1)], ids=repr)
@pytest.mark.parametrize(("own", "divisor"), [(0, None), (1, None), ((1, 0), None), (0, 5)])
def test_padding_before_a_pool_is_pytorchs(pad, own, divisor):
    """With no weights, the kernel is the product of the module's own outputs."""
    module = nn.Sequential(pad, nn.AvgPool2d(3, 2, own, count_include_pad=False, divisor_override=divisor))
    x = np.random.default_rng(0).normal(size=(1, 1, 4, 5))
    output = module(torch.tensor(x))[0, 0].numpy()
    found = wl.kernel(wl.from_torch(module, (1, 4, 5)).net, x)[0, 0]
    np.testing.assert_allclose(found, np.multiply.outer(output, output), atol=1e-14)


def sparse(weight):
    nn.init.sparse_(weight, 0.9)


@pytest.mark.filterwarnings("error", "ignore:.*measured from few")
@pytest.mark.parametrize(
    "initialise",
    [
        nn.init.orthogonal_,
        nn.init.trunc_normal_,
        nn.init.xavier_uniform_,
        nn.init.zeros_,
        sparse,
    ],
)
def test_usual_initialisers_get_none(initialise):
    for seed, sizes in enumerate([(20, 300), (300, 3), (100, 100), (500, 2)] * 5):
        torch.manual_seed(seed)
        layer = nn.Linear(*sizes)
        initialise(layer.weight)
        wl.from_torch(layer, sizes[:1])


def test_frozen_layers_in_the_ntk_parameterisation():
    """With only the last layer trained, the NTK is the NNGP."""
    module = nn.Sequential(nn.Linear(20, 64).requires_grad_(False), nn.ReLU(), nn.Linear(64, 2))
    net = wl.from_torch(module, (20,), parameterisation="ntk").net
    assert relative_error(*wl.kernel(net, np.eye(20)[:3], kind=("nngp", "ntk"))) < 1e-14
    module[0].bias.requires_grad_()
    with pytest.raises(wl.InputError, match=r"only one of 0.weight and 0.bias is frozen"):
        wl.from_torch(module, (20,), parameterisation="ntk")


@pytest.mark.parametrize("draw", [random.random, np.random.rand, lambda: torch.rand(1).item()])
@pytest.mark.filterwarnings("error")
def test_stochastic_depth_is_never_taken_for_one_of_its_outcomes(draw):
    module = written(lambda m, x: x if draw() < 0.5 and m.training else x + m.b(x.relu()))
    for _ in range(8):
        with pytest.raises(wl.InputError, match=r"draws random numbers.*\.eval\(\)"):
            wl.from_torch(module, (2, 4, 4))
    assert isinstance(wl.from_torch(module.eval(), (2, 4, 4)).net.layers[1], wl.Sum)
    heedless = written(lambda m, x: x if draw() < 0.2 else x + m.b(x.relu())).eval()
    with pytest.raises(wl.InputError, match="draws random numbers"):
        wl.from_torch(heedless, (2, 4, 4))


@pytest.mark.parametrize(
    ("generator", "draw"),
    [
        (random.Random(0), lambda own: own.random()),
        (np.random.default_rng(0), lambda own: own.random()),
        (np.random.RandomState(0), lambda own: own.rand()),
        (torch.Generator(), lambda own: torch.rand(1, generator=own)),
    ],
)
def test_a_modules_own_generator_is_watched_too(generator, draw):
    module = written(lambda m, x: x if m.training and draw(m.generator) < 0.5 else x + m.b(x.relu()))
    module.generator = generator
    for _ in range(8):
        with pytest.raises(wl.InputError, match="draws random numbers"):
            wl.from_torch(module, (2, 4, 4))
    assert isinstance(wl.from_torch(module.eval(), (2, 4, 4)).net.layers[1], wl.Sum)


@pytest.mark.parametrize("arrange", [torch.clone, torch.t])
def test_a_copied_weight_is_refused(arrange):
    module = nn.Sequential(nn.Linear(32, 32), nn.ReLU(), nn.Linear(32, 32))
    module[2].weight = nn.Parameter(arrange(module[0].weight.detach()).clone())
    with pytest.raises(wl.InputError, match=r'2\.weight is a copy of 0\.weight.*variances="default"'):
        wl.from_torch(module, (32,))
    assert wl.from_torch(module, (32,), variances="default").width == [32]


def test_inference_mode_changes_nothing():
    def make():
        return nn.Sequential(nn.Linear(20, 8), nn.Tanh(), nn.Linear(8, 2))

    def results():
        return wl.from_torch(make(), (20,)).net, wl.sampled_kernel(make, np.ones((1, 20)), kind="ntk", seed=0).mean

    with torch.inference_mode():
        inside = results()
    assert inside == results()


def test_correlated_filters_are_noticed():
    found = translated(correlated, (40, 5)).net.layers[0]
    sigma = np.exp(-np.abs(np.subtract.outer(range(3), range(3))) / 2)
    assert relative_error(found.covariance, 2 * sigma / sigma.sum()) < 0.05


@pytest.mark.parametrize(
    "activation",
    [nn.SELU(), nn.CELU(0.5), nn.Softplus(2), nn.GELU("tanh"), nn.Mish(), nn.Hardtanh(inplace=True), nn.Softsign()],
    ids=repr,
)
def test_other_activations(activation):
    module = nn.Sequential(nn.Linear(1, 4), activation)
    z = torch.linspace(-3, 3, 14, dtype=torch.float64)
    found = z.numpy()
    for layer in wl.from_torch(module, (1,)).net.layers[1:]:
        found = found * layer.factor if isinstance(layer, wl.Scale) else layer(found)
    np.testing.assert_allclose(found, activation(z.clone()), atol=1e-14)


def test_shapes_may_steer_the_module():
    def forward(m, x):
        assert len(x.shape) == 4 and x.dim() == 4, "images, please"
        x = m.conv(x)
        while x.size(-1) > 2:
            x = F.avg_pool2d(x, 2)
        return m.head(x.view(len(x), -1))

    module = Custom(forward, conv=nn.Conv2d(20, 3, 1), head=nn.Linear(12, 1))
    assert wl.from_torch(module, (20, 8, 8)).net.layers[1:3] == (wl.AvgPool(2), wl.AvgPool(2))
    with pytest.raises(wl.InputError, match=r"an assert fails on this input_shape \(images, please"):
        wl.from_torch(module, (20, 8))


def test_a_change_in_place_reaches_the_shortcut():
    def make(inplace):
        layers = {"a": nn.Linear(2, 8), "b": nn.Linear(8, 8)}
        return Custom(lambda m, x: (lambda h: m.b(F.relu(h, inplace)) + h)(m.a(x)), **layers)

    assert isinstance(wl.from_torch(make(True), (2,)).net.layers[1], wl.ReLU)
    assert isinstance(wl.from_torch(make(False), (2,)).net.layers[1], wl.Sum)


def test_a_dense_block_nests():
    def forward(m, x):
        features = [x]
        for layer in m.block:
            features.append(layer(torch.cat(features, 1)).relu())
        return m.head(torch.cat(features, 1))

    block = nn.ModuleList(nn.Linear(3 + 8 * index, 8) for index in range(12))
    assert wl.from_torch(Custom(forward, block=block, head=nn.Linear(99, 1)), (3,)).width == [8] * 12


@pytest.mark.filterwarnings("error")
def test_branches_that_do_not_nest_keep_their_kernel():
    def make():
        layers = {name: nn.Linear(64, 64) for name in "abc"}
        return Custom(lambda m, x: (lambda h: m.a(x) + h + m.c(h.relu()))(m.b(x)), **layers)

    x = np.random.default_rng(0).normal(size=(2, 64))
    found = wl.from_torch(make(), (64,))
    with pytest.raises(wl.InputError, match=r"width: module.b \(Linear\): its output feeds branches that do not nest"):
        wl.sample(found.net, x, width=found.width, draws=2)
    exact = wl.kernel(found.net, x)
    sampled = wl.sampled_kernel(make, x, draws=200, seed=0)
    assert (np.abs(sampled.mean - exact) < 4 * sampled.standard_error).all()


def after_conv(*layers):
    return nn.Sequential(nn.Conv2d(2, 8, 1), nn.Sequential(*layers))


def written(forward):
    return Custom(lambda m, x: forward(m, m.a(x)), a=nn.Conv2d(2, 8, 1), b=nn.Conv2d(8, 8, 1))


def changes_the_data(m, x):
    x.data.mul_(2)
    return x


def under_no_grad(m, x):
    with torch.no_grad():
        return m.b(x)


def with_a_gradient_hook():
    module = after_conv(nn.ReLU())
    module[0].weight.register_hook(lambda gradient: 0 * gradient)
    return module


def tied_through_storage():
    module = after_conv(nn.Conv2d(8, 8, 1), nn.Conv2d(8, 8, 1))
    module[1][1].weight.data = module[1][0].weight.data.transpose(0, 1)
    return module


def with_constant_bias():
    module = after_conv(nn.ReLU())
    nn.init.constant_(module[0].bias, 0.1)
    return module


@pytest.mark.parametrize(
    ("module", "message"),
    [
        (after_conv(nn.ReLU(), nn.MaxPool2d(2)), r"module.1.1 \(MaxPool2d\): widelimit has no exact limit"),
        (after_conv(nn.BatchNorm2d(8)), r"module.1.0 \(BatchNorm2d\): .*training mode"),
        (after_conv(nn.Dropout2d()), "whole channels"),
        (after_conv(nn.Conv2d(8, 16, 1, groups=8)), "several depthwise filters"),
        (after_conv(nn.Conv2d(8, 8, 1, groups=8), nn.ReLU()), "relu needs a Gaussian input"),
        (nn.Conv2d(2, 2, 1, groups=2), "ever more channels"),
        (after_conv(nn.Conv2d(8, 8, 3, padding=1, padding_mode="reflect")), "zeros and circular"),
        (after_conv(nn.ReLU(), nn.LayerNorm([8, 4, 4])), r"module.1.1 \(LayerNorm\): LayerNorm over several"),
        (after_conv(nn.LayerNorm(4)), "over the channels"),
        (after_conv(nn.Linear(4, 4)), "flatten first"),
        (after_conv(nn.Upsample(7, mode="bicubic")), "bicubic values"),
        (after_conv(nn.AvgPool2d(3, ceil_mode=True)), "ceil_mode"),
        (after_conv(nn.ZeroPad2d(1)), "padding is translated only"),
        (after_conv(nn.Flatten(), nn.Softmax(1)), "Softmax"),
        (after_conv(nn.utils.parametrizations.weight_norm(nn.Conv2d(8, 8, 1))), r"module.1.0"),
        (after_conv(nn.utils.spectral_norm(nn.Conv2d(8, 8, 1))), "module.1.0 .*is computed"),
        (after_conv(nn.AvgPool3d(2)), r"pools 3 axes of \(8, 4, 4\)"),
        (after_conv(nn.Flatten(), nn.AdaptiveAvgPool1d(2)), "only positions"),
        (tied_through_storage(), "1.0.weight is used twice"),
        (with_constant_bias(), "0.bias has the mean 0.1"),
        (written(lambda m, x: x if x.sum() > 0 else -x), r"module \(Custom\): its control flow depends on a tensor"),
        (written(lambda m, x: F.max_pool2d(x, 2)), r"module \(Custom\), max_pool2d"),
        (written(lambda m, x: m.b(m.b(x))), "b.weight is used twice"),
        (written(lambda m, x: x + x.relu()), "correlated"),
        (written(lambda m, x: x * x.tanh()), "they are dependent"),
        (written(lambda m, x: x * torch.arange(4.0)), "neither a constant factor nor a gain"),
        (written(lambda m, x: (x * torch.arange(8.0).view(8, 1, 1)).relu()), "its gains differ"),
        (written(lambda m, x: x.chunk(2, 1)[0] * x.mean(1, True)), "nothing else reads"),
        (written(lambda m, x: F.linear(m.b.bias, x.mean((2, 3)))), "must be its first argument"),
        (written(lambda m, x: x + 1), "adds a constant"),
        (written(lambda m, x: x.mean(1)), "only positions"),
        (written(lambda m, x: x.reshape(-1, 2, 8, 8)), "only flattening"),
        (written(lambda m, x: torch.cat([x, x], 2)), "along their channels"),
        (written(lambda m, x: (lambda h: (h + m.b(h)).relu())(x.relu())), "relu needs a Gaussian input"),
        (written(lambda m, x: (x.flatten(1).relu_(), x)[1]), "changed in place"),
        (written(under_no_grad), "module.a.weight: its gradient is not that of the trace"),
        (written(lambda m, x: x + under_no_grad(m, x)), "its gradient is not that of the trace"),
        (with_a_gradient_hook(), "module.0.weight: .*a hook that changes it"),
        (written(changes_the_data), "its trace computes something else"),
    ],
)
def test_what_has_no_exact_limit_is_refused_with_its_place(module, message):
    before = copy.deepcopy(module.state_dict())
    state = torch.get_rng_state()
    with pytest.raises(wl.InputError, match=f"{message}.*limit_kernel.*sampled_kernel"):
        wl.from_torch(module, (2, 4, 4))
    assert torch.equal(state, torch.get_rng_state())
    assert all(torch.equal(before[name], value) for name, value in module.state_dict().items())


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((lenet, (1, 12, 12)), "expected a torch.nn.Module"),
        ((lenet(), (3, 12, 12)), r"module.0 \(Conv2d\): it fails on images of this input_shape"),
        ((lenet(), (1, 1, 12, 12)), "input_shape"),
        ((nn.Conv2d(2, 3, 1), (4, 4)), "input_shape"),
        ((written(lambda m, x: x / x.shape[4]), (2, 4, 4)), "fails on images of this input_shape"),
        ((written(lambda m, x: x.add_(m.b(x))), (2, 4, 4)), "its backward pass fails"),
        ((nn.LazyLinear(3), (4,)), "run the module once first"),
        ((nn.Embedding(5, 3), (4,)), "no exact limit.*sampled_kernel"),
        ((written(lambda m, x: (x, x)), (2, 4, 4)), "one tensor"),
    ],
)
def test_mistakes(arguments, message):
    with pytest.raises(wl.InputError, match=message):
        wl.from_torch(*arguments)


@pytest.mark.parametrize("shape", [(1, 8, 4), (3, 4, 4), (16,)])
def test_a_translated_network_refuses_another_shape_wherever_it_goes(shape, tmp_path):
    module = nn.Sequential(nn.Conv2d(1, 64, 1), nn.ReLU(), nn.AdaptiveAvgPool2d(2), nn.Flatten(), nn.Linear(256, 1))
    net = wl.from_torch(module, (1, 4, 4)).net
    net.save(tmp_path / "net.toml")
    assert wl.Network.load(tmp_path / "net.toml") == net
    x = np.random.default_rng(0).normal(size=(3, 1, 4, 4))
    wl.GPRegressor(net, noise=0.1).fit(x, [0.0, 1.0, 2.0]).save(tmp_path / "fitted.npz")
    others = np.random.default_rng(1).normal(size=(3, *shape))
    for call in (
        lambda: wl.kernel(net, others),
        lambda: wl.kernel(net.with_readout(wl.MeanPool()), others),
        lambda: wl.kernel(wl.GPRegressor.load(tmp_path / "fitted.npz").net, others),
        lambda: wl.kernel(net, others, params={"layers[0].weight_var": torch.tensor(2.0)}),
        lambda: wl.sample(net, others, width=4, draws=2),
        lambda: wl.wasserstein_gap(net, others, width=4, centred=True),
        lambda: wl.wasserstein_bound(net, others, width=4),
        lambda: wl.netsor.from_network(net, others),
        lambda: wl.torch_module(net, shape, width=4),
        lambda: wl.SklearnKernel(net, input_shape=shape)(others.reshape(3, -1)),
    ):
        with pytest.raises(wl.InputError, match=f"made for images of 1x4x4 .* got .* {'x'.join(map(str, shape))} "):
            call()
