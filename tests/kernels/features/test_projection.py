"""Features and tails against the exact kernel: never above it, and equal to it once the anchors span the data."""

import numpy as np
import pytest

import widelimit as wl
from widelimit import AvgPool, Conv, Dense, ReLU
from widelimit.kernels.features import spaces
from widelimit.model.network import steps_of
from widelimit.model.steps import Convolve, has_dropout, walk

from networks import SEQUENCES, TABLE, as_matrix, case, random_case, relative_error

WITH_FEATURES = {name: each for name, each in TABLE.items() if name not in ("local", *SEQUENCES)}
every_network = pytest.mark.parametrize("case", WITH_FEATURES.values(), ids=WITH_FEATURES)
every_kind = pytest.mark.parametrize("kind", ["nngp", "ntk"])
# At parallel patches the NTK and the sign have a cusp, which costs half the digits.
CUSP = 2e-6


WITHIN_A_MEAN = {TABLE["centred"]: (2, 3, 4, 5), TABLE["gated"]: (2, 3)}  # the layers at which no tail can start


def invariances(case):
    return [None, "flip"] if len(case.shape) > 1 else [None]


def steps(case):
    return steps_of(case.net, case.shape[1:])


def flat(features):
    return features.reshape(-1, features.shape[-1])


def assert_between_zero_and(exact, projected, rounding=1e-9):
    assert np.linalg.eigvalsh(projected)[0] >= -rounding * exact.max()
    assert np.linalg.eigvalsh(exact - projected)[0] >= -rounding * exact.max()


def check_features(case, kind, invariance, spanning_rank):
    options = {"kind": kind, "invariance": invariance}
    x = case.images(6)
    exact = as_matrix(wl.kernel(case.net, x, **options))
    few = wl.Features(case.net, rank=6, **options).fit(x[:4])
    f = flat(few.transform(x))
    assert_between_zero_and(exact, f @ f.T, CUSP)
    assert np.abs(few.remainder(x).ravel() - np.diag(exact - f @ f.T)).max() <= CUSP * exact.max()
    if not has_dropout(steps(case)):  # no anchor shares an image's mask
        f = flat(wl.Features(case.net, rank=spanning_rank, size=10**6, **options).fit(x[:2]).transform(x[:2]))
        assert relative_error(f @ f.T, exact[: len(f), : len(f)]) < CUSP


@every_network
@every_kind
def test_features_lie_below_the_kernel_and_reach_it(case, kind):
    for invariance in invariances(case):
        check_features(case, kind, invariance, spanning_rank=1024)


@pytest.mark.parametrize("seed", range(60))
def test_features_of_random_networks(seed):
    case = random_case(seed, largest=5, every_layer=seed % 2, gates=seed >= 40)
    if any(isinstance(step, Convolve) and step.local for step in walk(steps(case))):
        with pytest.raises(wl.InputError, match=r"layers\[\d+\].*: ConvLocal has no features"):
            wl.Features(case.net).fit(case.images())
        return
    check_features(case, ["nngp", "ntk"][seed // 2 % 2], invariances(case)[-(seed % 3 == 0)], spanning_rank=2048)


@pytest.mark.parametrize("name", ["independent", "correlated", "pooled", "residual", "normalised", "branches"])
def test_a_smooth_nngp_is_right_to_rounding(name):
    x = TABLE[name].images(5)
    exact = wl.kernel(TABLE[name].net, x)
    for rank in (4, 32, 1024):
        f = wl.Features(TABLE[name].net, rank=rank).fit(x).transform(x)
        assert_between_zero_and(exact, f @ f.T, 1e-13)
    assert relative_error(f @ f.T, exact) < 1e-10


@every_network
@every_kind
def test_every_tail_lies_between_zero_and_the_kernel(case, kind):
    x = case.images(5)
    invariance = invariances(case)[-(kind == "ntk")]
    options = {"kind": kind, "invariance": invariance}
    exact = wl.kernel(case.net, x, **options)
    for tail in range(1, len(case.net.layers), 2 if len(case.net.layers) > 6 else 1):
        if len(case.net.layers) - tail in WITHIN_A_MEAN.get(case, ()):
            with pytest.raises(wl.InputError, match="between an activation and the LayerNorm"):
                wl.projected_kernel(case.net, x, rank=6, tail=tail, **options)
            continue
        assert_between_zero_and(
            as_matrix(exact), as_matrix(wl.projected_kernel(case.net, x, rank=6, tail=tail, **options).matrix), CUSP
        )
    if not has_dropout(steps(case)) and case not in WITHIN_A_MEAN:
        spanned = wl.projected_kernel(case.net, x[[1, 0]], x[:2], rank=1024, tail=len(case.net.layers) - 2, **options)
        assert relative_error(spanned.matrix, exact[[1, 0], :2]) < CUSP


@pytest.fixture(scope="module")
def pictures(digits):
    return digits[0][:300] - digits[0].mean()


DEEP = wl.Network(*[Conv(3, weight_var=2), ReLU()] * 2, AvgPool(2), *[Conv(3, weight_var=2), ReLU()] * 2, Dense())


@every_kind
def test_a_tail_is_nearer_than_features_and_a_higher_rank_nearer_still(pictures, kind):
    x = pictures[:60]
    exact = wl.kernel(DEEP, x, kind=kind)
    found = [wl.projected_kernel(DEEP, x, rank=r, tail=t, kind=kind) for r, t in [(16, 0), (16, 5), (96, 5)]]
    errors = [np.linalg.norm(exact - each.matrix) for each in found]
    assert errors[0] > 1.3 * errors[1] > 2.5 * errors[2]


def test_a_small_job_is_left_exact_and_says_so(pictures):
    found = wl.projected_kernel(DEEP, pictures[:20], rank=8)
    assert (found.error, found.tail) == (0, len(DEEP.layers))
    assert np.array_equal(found.matrix, wl.kernel(DEEP, pictures[:20]))


@pytest.mark.parametrize("tail", [0, 5])
@pytest.mark.parametrize("first", [Conv(3), Conv(2)], ids=["mirror-closed anchors", "two passes"])
def test_flips_change_nothing(pictures, first, tail):
    net, x = wl.Network(first, *DEEP.layers[1:]), pictures[:30]
    options = {"rank": 16, "tail": tail, "invariance": "flip", "kind": "ntk"}
    plain, mirrored = (wl.projected_kernel(net, each, x, **options).matrix for each in (x, x[..., ::-1]))
    assert relative_error(mirrored, plain) < 1e-9
    assert relative_error(plain, plain.T) < 1e-9


@every_kind
@pytest.mark.parametrize("net", [DEEP, wl.preset("digits"), wl.Network(Dense(), ReLU(), Dense(), wl.Erf(), Dense())])
def test_the_stated_error_is_that_of_new_images(digits, net, kind):
    x, new = digits[0][:500], digits[0][500:560]
    features = wl.Features(net, rank=32, kind=kind).fit(x)
    f, exact, apart = features.transform(new), wl.kernel(net, new, kind=kind), ~np.eye(len(new), dtype=bool)
    error = np.linalg.norm((exact - f @ f.T)[apart]) / np.linalg.norm(exact[apart])
    assert error / 2 < features.error_ < 2 * error
    assert f"error {100 * features.error_:.2g}% on" in repr(features)


@every_kind
def test_float32_is_as_good_as_float64(pictures, kind):
    single, double = (wl.Features(DEEP, rank=48, kind=kind, dtype=t).fit(pictures) for t in ("float32", "float64"))
    assert single.error_ < 1.2 * double.error_
    f = single.transform(pictures[:40])
    assert f.dtype == np.float32
    assert_between_zero_and(wl.kernel(DEEP, pictures[:40], kind=kind), f.astype(float) @ f.T, 1e-5)


def test_a_seed_repeats_whatever_the_threads(pictures):
    def features(seed, threads):
        return wl.Features(DEEP, rank=32, kind="ntk", seed=seed, threads=threads).fit_transform(pictures)

    assert np.array_equal(features(1, 1), features(1, 3))
    assert not np.allclose(features(1, 1), features(2, 1))


@every_kind
def test_blank_images_and_repeated_patches(kind):
    x = np.zeros((12, 1, 6, 6))
    x[4:, 0, 2, 2] = 1
    f = wl.Features(DEEP, rank=256, kind=kind).fit(x).transform(x)
    assert not f[:4].any()
    assert relative_error(f @ f.T, wl.kernel(DEEP, x, kind=kind)) < CUSP
    assert not wl.Features(DEEP, kind=kind).fit(x[:4]).transform(x[:4]).any()


@pytest.mark.slow
def test_an_activation_that_only_the_reference_engine_takes():
    clipped = case((2, 3), Conv(2), wl.Activation(lambda x: x.clip(-1, 1)), Dense(correlation=wl.MeanPool()))
    x = clipped.images(2)
    with pytest.warns(match="reference engine"):
        exact = wl.kernel(clipped.net, x)
    f = wl.Features(clipped.net).fit(x).transform(x)
    assert relative_error(f @ f.T, exact) < CUSP


def test_a_large_readout_is_seen_through_part_of_its_positions(monkeypatch):
    monkeypatch.setattr(spaces, "MOST_MODES", 12)
    signals = case((1, 41), Conv(3), ReLU(), Dense(correlation=wl.Matern(15.0)))
    x = signals.images(4)
    for invariance in (None, "flip"):
        exact = wl.kernel(signals.net, x, invariance=invariance)
        f = wl.Features(signals.net, rank=512, invariance=invariance).fit(x).transform(x)
        assert_between_zero_and(exact, f @ f.T)
        assert 1e-6 < relative_error(f @ f.T, exact) < 0.01


@pytest.mark.slow
def test_a_signal_too_long_for_the_exact_kernel_is_measured_on_crops():
    net = wl.Network(Conv(5), ReLU(), AvgPool(4), Conv(3), ReLU(), Dense(correlation=wl.MeanPool()))
    x = np.random.default_rng(0).normal(size=(6, 1, 300_000))
    with pytest.raises(wl.InputError, match=r"take at most .*; or use Features with `rank=256`.* takes roughly"):
        wl.kernel(net, x)
    features = wl.Features(net, rank=32).fit(x)
    assert "on crops of 293 from 2 held-out" in repr(features)
    # White noise is stationary, so a short stretch has nearly the same kernel.
    f = features.transform(x[:2])
    assert f[0] @ f[1] == pytest.approx(wl.kernel(net, x[:6, :, :400]).mean(), rel=0.05)
