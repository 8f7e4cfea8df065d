"""The rules for depthwise filters, gates, gains and resizing, against reference values and against PyTorch."""

import numpy as np
import pytest
import torch
from torch import nn
from torch.nn import functional as F

import widelimit as wl
from widelimit import GELU, Conv, Dense, GlobalAvgPool, LayerNorm, Product, ReLU, Residual

from architectures import Forward, convnext, resnet18
from networks import relative_error
from reference_modules import IMAGES, KNOWN

BOTH = ("nngp", "ntk")
CASES = {case["name"]: case for case in KNOWN["cases"]}


def he(size, **options):
    return Conv(size, weight_var=2.0, **options)


NORM = LayerNorm(eps=1e-6)
BLOCK = Residual([he(3, depthwise=True), NORM, he(1), GELU(), he(1)])
EXCITATION = [GlobalAvgPool(), he(1), ReLU(), he(1), wl.Erf(amplitude=0.5, shift=0.5)]
CLOSED_FORMS = {
    "convnext": wl.Network(he(2, stride=2), NORM, BLOCK, BLOCK, GlobalAvgPool(), NORM, Dense()),
    "gates": wl.Network(
        *(he(3, stride=2, padding=1), ReLU(), NORM, he(1), ReLU(), Product([], EXCITATION)),
        *(Product([he(1)], [he(1), GELU()]), GlobalAvgPool(), Dense()),
    ),
}


@pytest.mark.parametrize("engine", ["fused", "reference"])
@pytest.mark.parametrize("name", CLOSED_FORMS)
def test_the_reference_values(name, engine):
    found = wl.kernel(CLOSED_FORMS[name], IMAGES, kind=BOTH, engine=engine)
    for kind, kernel in zip(BOTH, found):
        assert relative_error(kernel, CASES[name]["closed_form"][kind]) < 1e-6  # the pixels are float32
        for source in {"finite_1024", "sampled_limit"} & CASES[name].keys():
            known = CASES[name][source]
            assert (np.abs(kernel - known[kind]) < 4 * np.array(known[f"{kind}_se"]) + 0.01 * kernel.max()).all()


def test_layer_norm_after_relu_in_closed_form():
    """For unit variances and a correlation of 0 or 1, the centred ReLU has the variance 1/2 - 1/(2 pi)."""
    found = wl.kernel(wl.Network(Dense(weight_var=2.0), ReLU(), LayerNorm(eps=0)), [[1, 0], [0, 1], [-1, 0]], kind=BOTH)
    np.testing.assert_allclose(found.nngp[0], [1, 0, -1 / (np.pi - 1)], atol=1e-12)
    np.testing.assert_allclose(found.ntk[0], [np.pi / (np.pi - 1), 0, 0], atol=1e-7)


@pytest.mark.parametrize(
    "resize",
    [
        nn.Upsample(scale_factor=2),
        nn.Upsample(scale_factor=(1.7, 0.6)),
        nn.Upsample((7, 3)),
        nn.UpsamplingBilinear2d(scale_factor=2),
        nn.Upsample(scale_factor=1.5, mode="bilinear"),
        nn.Upsample(scale_factor=1.5, mode="bilinear", recompute_scale_factor=True),
        nn.Upsample((2, 9), mode="bilinear"),
        nn.Upsample((2, 3), mode="area"),
        nn.AdaptiveAvgPool2d((7, 2)),
    ],
    ids=repr,
)
@pytest.mark.parametrize("engine", ["fused", "reference"])
def test_resizing_is_pytorchs(resize, engine):
    """With no weights, the kernel is the product of the module's own outputs."""
    x = np.random.default_rng(0).normal(size=(2, 1, 3, 5))
    first, second = resize(torch.tensor(x))[:, 0].numpy()
    found = wl.kernel(wl.from_torch(resize, (1, 3, 5)).net, x, engine=engine)[0, 1]
    np.testing.assert_allclose(found, np.multiply.outer(first, second), atol=1e-14)


def first(*sizes):
    """Normal, and with parameters of the size that makes the shares of gains and shifts count."""
    layer = (nn.Linear if len(sizes) == 2 else nn.Conv2d)(*sizes, bias=False)
    nn.init.normal_(layer.weight)
    return layer


class Scaled(nn.Module):
    """A linear layer in the NTK parameterisation."""

    def __init__(self, inputs, outputs):
        super().__init__()
        self.weight = nn.Parameter(torch.randn(outputs, inputs))

    def forward(self, x):
        return F.linear(x, self.weight / self.weight.shape[1] ** 0.5)


def glu():
    def forward(m, x):
        values, gates = m.both(F.glu(m.a(x))).chunk(2, dim=-1)
        return m.head(values * F.silu(gates))

    return Forward(forward, a=first(6, 64), both=Scaled(32, 64), head=Scaled(32, 10))


def gains():
    def forward(m, x):
        x = m.a(x).relu()
        return m.head(m.last(x + m.scale * m.b(m.norm(x))))

    norms = {"norm": nn.LayerNorm(32), "last": nn.RMSNorm(32), "scale": nn.Parameter(torch.full((32,), 0.5))}
    return Forward(forward, a=first(6, 32), b=Scaled(32, 32), head=Scaled(32, 10), **norms)


def by_hand():
    def forward(m, x):
        x = m.a(x).relu()
        mean = x.mean(1, keepdim=True)
        x = (x - mean) / torch.sqrt((x - mean).pow(2).mean(1, keepdim=True) + 1e-3)
        x = m.b(m.gain[:, None, None] * x + m.shift[:, None, None]).sigmoid()
        return m.head((x * torch.rsqrt(x.square().mean(1, keepdim=True) + 1e-3)).mean((2, 3)))

    own = {"gain": nn.Parameter(torch.ones(32)), "shift": nn.Parameter(torch.zeros(32))}
    return Forward(forward, a=first(2, 32, 3), b=nn.Conv2d(32, 32, 1, groups=2), head=nn.Linear(32, 10), **own)


def excited():
    def forward(m, x):
        x = m.a(x).relu()
        x = x * m.gate(x.mean((2, 3)))[:, :, None, None]
        return m.head(m.spread(F.interpolate(x, scale_factor=2, mode="bilinear")).flatten(1))

    gate = nn.Sequential(Scaled(32, 16), nn.ReLU(), Scaled(16, 32), nn.Sigmoid())
    return Forward(
        forward, a=first(2, 32, 3), gate=gate, spread=nn.Conv2d(32, 32, 3, groups=32), head=nn.Linear(128, 10)
    )


def tokens():
    return Forward(lambda m, x: m.head(m.a(x).relu().mean(1)), a=first(6, 32), head=nn.Linear(32, 10))


def pictures_with_channels_last():
    return Forward(
        lambda m, x: m.head(m.a(x.permute(0, 3, 1, 2)).relu().flatten(1)), a=first(4, 32, 2), head=nn.Linear(192, 10)
    )


MODULES = {glu: (6,), gains: (6,), by_hand: (2, 4, 4), excited: (2, 4, 4), tokens: (3, 6)}
MODULES |= {pictures_with_channels_last: (4, 3, 4), lambda: convnext(16, scale=0.5): (3, 16, 16)}


@pytest.mark.slow
@pytest.mark.parametrize("make", MODULES, ids=lambda make: make.__name__)
def test_the_exact_kernel_is_the_sampled_limit(make):
    """The two share no rule."""
    torch.manual_seed(1)
    module, x = make(), np.random.default_rng(0).normal(size=(3, *MODULES[make])) + 0.5
    exact = wl.limit_kernel(module, x, kind=BOTH)
    for kernel, sampled in zip(exact, wl.limit_kernel(module, x, kind=BOTH, method="sampled", tolerance=0.015, seed=0)):
        assert kernel.exact and not kernel.standard_error.any() and not sampled.exact
        assert (np.abs(kernel.mean - sampled.mean) < 4 * sampled.standard_error + 1e-6).all()


def test_channels_last_are_named():
    found = wl.from_torch(tokens(), (3, 6))
    assert found.net.input_shape == (6, 3) and "takes its channels last" in repr(found)


def test_a_depthwise_layer_takes_no_width():
    found = wl.from_torch(convnext(16), (3, 16, 16))
    assert found.width == [16, 64, 16, 32, 128, 32]
    ours = wl.torch_module(found.net, (3, 16, 16), width=found.width, outputs=10)
    assert sum(each.numel() for each in ours.parameters()) == sum(each.numel() for each in convnext(16).parameters())


def test_a_gain_before_an_activation_is_left_out_by_name_and_sampled():
    torch.manual_seed(0)
    module = nn.Sequential(Scaled(6, 32), nn.LayerNorm(32), nn.ReLU(), Scaled(32, 10))
    assert "1.weight and 1 more: the NTK leaves out" in repr(wl.from_torch(module, (6,)))
    x = np.ones((1, 6))
    assert wl.limit_kernel(module, x).exact
    found = wl.limit_kernel(module, x, kind="ntk", seed=0)  # each of the four parameters has a share of 1/2
    assert not found.exact and abs(found.mean - 2) < 4 * found.standard_error


def test_a_refusal_lists_every_obstacle():
    with pytest.raises(wl.InputError) as refusal:
        wl.from_torch(resnet18(8), (3, 32, 32))
    for part in ("(BatchNorm2d) and 16 more: batch norm", "(MaxPool2d): widelimit has no", "relu needs a Gaussian"):
        assert part in str(refusal.value)
    assert str(refusal.value).count(". ") == 3 and "limit_kernel" in str(refusal.value)
