"""The variances that features read, against the reference recursion; and features in other libraries than NumPy."""

import array_api_strict
import numpy as np
import pytest
import torch

import widelimit as wl
from widelimit import AvgPool, Conv, Dense, ReLU
from widelimit.kernels.engines.reference.recursion import with_own
from widelimit.kernels.exact import ExactKernel
from widelimit.kernels.features import variances
from widelimit.kernels.features.moments import Moments
from widelimit.model.steps import variance_readers

from networks import SEQUENCES, TABLE, case, random_case, relative_error


def check_variances(case):
    x = case.images()
    task = ExactKernel(case.net).task(case.shape)
    readers = variance_readers(task.steps)
    found = variances.variance_finder(task, {step: Moments(task, step) for step in readers}, x)(x)
    expected = with_own(task.steps, x.reshape(*x.shape[:2], -1)).own
    assert len(found) == len(expected)
    for step, values in zip(readers, found):
        pooled = getattr(step, "gains", lambda each: each)
        assert relative_error(pooled(values), pooled(expected[step])) < 1e-9


@pytest.mark.parametrize("case", [TABLE[name] for name in TABLE if name not in SEQUENCES])
def test_variances_are_exact(case):
    check_variances(case)


@pytest.mark.parametrize("shape", [(2, 11, 8), (1, 7, 6, 5)])
@pytest.mark.parametrize("pool", [AvgPool(2), AvgPool(3, stride=2, padding="same"), AvgPool(2, stride=1)], ids=repr)
def test_half_a_table_serves_every_pooling(shape, pool):
    stage = [Conv(3, bias_var=0.1), ReLU(), wl.Dropout(0.2), pool]
    check_variances(case(shape, *stage, Conv(2, correlation=wl.RBF(1.0)), ReLU(), pool, *stage[:2], Dense()))


@pytest.mark.parametrize("seed", range(50))
def test_random_networks_on_pictures_and_volumes(seed):
    check_variances(random_case(seed, axes=(2, 2, 3), every_layer=seed % 2, gates=seed >= 30))


@pytest.mark.parametrize("shape", [(2, 40), (3, 9, 7)])
def test_hidden_layers_side_by_side_need_no_engine(shape, monkeypatch):
    monkeypatch.setattr(variances, "FusedVariances", None)
    first = Conv(2, bias_var=0.3, correlation=wl.RBF(1.0))
    scales = [
        [Conv(3, dilation=dilation, stride=2, bias_var=0.1), wl.LayerNorm(over), activation, Dense()]
        for dilation, over, activation in [(1, "channels", wl.Sign()), (2, "image", ReLU())]
    ]
    check_variances(case(shape, first, wl.Sum(*scales)))


SIGNALS = {
    "strides": [Conv(4, stride=3, bias_var=0.1), ReLU(), AvgPool(3, stride=2, padding="same"), Conv(2), wl.Erf()],
    "valid": [Conv(5, padding="valid", dilation=2), ReLU(), AvgPool(2), Conv(3, padding=3, bias_var=1), ReLU()],
    "wide": [Conv(2), wl.Tanh(), AvgPool(9), Conv(2), wl.SiLU(), wl.GlobalAvgPool(), Dense(), wl.Abs()],
    "flat": [
        Conv(3),
        ReLU(),
        wl.Dropout(0.3),
        wl.Concat([wl.Flatten()], [Dense(correlation=wl.RBF(3.0))]),
        Dense(),
        ReLU(),
    ],
    "branches": [
        Conv(3, correlation=wl.RBF(1.0), bias_var=0.2),
        wl.Residual([ReLU(), Conv(3, stride=2)], shortcut=[Conv(1, stride=2)]),
        wl.LayerNorm(),
        AvgPool(3, stride=1, padding="same", normalise_edges=True),
        ReLU(),
    ],
}


@pytest.fixture
def every_signal_is_long(monkeypatch):
    monkeypatch.setattr(variances, "LONG_SIGNAL", 0)


@pytest.mark.parametrize("name", SIGNALS)
@pytest.mark.parametrize("length", [20, 23])
def test_long_signals_need_no_plan(every_signal_is_long, monkeypatch, name, length):
    monkeypatch.delattr(variances, "FusedVariances")
    check_variances(case((2, length), *SIGNALS[name], Dense()))


@pytest.mark.parametrize("seed", range(80))
def test_random_networks_on_signals(every_signal_is_long, seed):
    found = random_case(seed, largest=30, axes=(1,), every_layer=seed % 2, gates=seed >= 60)
    if "ConvLocal" not in repr(found.net):
        check_variances(found)


def test_long_signals_as_tensors(every_signal_is_long):
    signals = case((2, 20), *SIGNALS["branches"], Dense())
    features = wl.Features(signals.net, rank=8).fit(signals.images(4))
    x = signals.images(1, seed=1)
    assert torch.autograd.gradcheck(features.transform, torch.tensor(x, requires_grad=True), fast_mode=True)
    assert relative_error(np.asarray(features.transform(array_api_strict.asarray(x))), features.transform(x)) < 1e-9


DIFFERENTIATED = ["dense", "correlated", "strided", "residual", "normalised", "dropout", "branches", "standard", "soft"]


@pytest.mark.parametrize("name", DIFFERENTIATED)
def test_tensors_give_the_same_features_and_their_gradient(name):
    case = TABLE[name]
    kind = "ntk" if name in ("correlated", "standard") else "nngp"
    invariance = "flip" if name in ("strided", "normalised") else None
    features = wl.Features(case.net, rank=8, kind=kind, invariance=invariance).fit(torch.tensor(case.images(6)))
    x, direction = case.images(2, seed=1), case.images(2, seed=2)
    tensor = torch.tensor(x, requires_grad=True)
    found = features.transform(tensor)
    assert relative_error(found.detach().numpy(), features.transform(x)) < 1e-7
    weights = np.random.default_rng(0).normal(size=found.shape)
    (found * torch.tensor(weights)).sum().backward()
    ahead, behind = (np.sum(features.transform(x + step * direction) * weights) for step in (1e-5, -1e-5))
    assert np.sum(tensor.grad.numpy() * direction) == pytest.approx((ahead - behind) / 2e-5, rel=1e-5)


def test_tensors_keep_their_precision_and_the_remainder_its_gradient():
    case = TABLE["pooled"]
    x = torch.tensor(case.images(8), dtype=torch.float32, requires_grad=True)
    features = wl.Features(case.net, rank=8).fit(x)
    remainder = features.remainder(x)
    assert remainder.dtype == features.transform(x).dtype == torch.float32
    remainder.sum().backward()
    # ReLU without a bias would be homogeneous; with one, the remainder still grows with the images.
    assert (x.grad * x).sum() > 0


@pytest.mark.parametrize("name", ["correlated", "pooled", "branches", "normalised"])
def test_only_the_array_api_is_used(name):
    x = TABLE[name].images(4)
    features = wl.Features(TABLE[name].net, rank=8, kind="ntk", invariance="flip").fit(x[:2])
    found = features.transform(array_api_strict.asarray(x[2:]))
    assert type(found).__module__.startswith("array_api_strict")
    assert relative_error(np.asarray(found), features.transform(x[2:])) < 1e-7
