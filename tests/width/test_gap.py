import re

import numpy as np
import pytest
from scipy import integrate, special, stats

import widelimit as wl
from widelimit.model.network import steps_of
from widelimit.width.bracket.tails import trace_ceiling

from networks import SEQUENCES, TABLE, fixture, random_case
from relu_chains import chain, exact_distance

EXACT = fixture("wasserstein.json")["exact_w2"]
NETS = {
    "identity": wl.Network(wl.Dense(), wl.Identity(), wl.Dense()),
    "relu": wl.Network(wl.Dense(), wl.ReLU(), wl.Dense(weight_var=2)),
}


@pytest.mark.slow
@pytest.mark.parametrize(("name", "width"), [("identity", 16), ("relu", 64), ("relu", 256), ("identity", 1024)])
def test_the_bracket_holds_the_exact_distance(name, width):
    gap = wl.wasserstein_gap(NETS[name], [[1.0]], width=width, seed=0, draws=None if width < 1024 else 40_000)
    assert gap.lower <= EXACT[name]["w2"][str(width)] <= gap.upper < 1.8 * gap.lower
    assert gap.estimate == pytest.approx(EXACT[name]["w2"][str(width)], rel=0.15) and gap.trusted
    assert gap.scale == pytest.approx(1) and gap.advice is None


@pytest.mark.slow
def test_misses_are_as_rare_as_stated():
    gaps = [wl.wasserstein_gap(NETS["relu"], [[1.0]], width=16, seed=seed, draws=256) for seed in range(30)]
    misses = sum(not gap.lower <= EXACT["relu"]["w2"]["16"] <= gap.upper for gap in gaps)
    assert misses <= stats.binom.ppf(0.99, 30, 1 - gaps[0].confidence)


@pytest.mark.slow
def test_many_outputs_against_the_radial_closed_form():
    width, outputs = 32, 10
    scales = np.sqrt(stats.chi2.ppf((np.arange(4000) + 0.5) / 4000, width) / width)
    r = np.linspace(0.3, 9, 600)
    below = special.chdtr(outputs, (r[:, None] / scales) ** 2).mean(1)
    exact = integrate.trapezoid((r - stats.chi.ppf(below, outputs)) ** 2, below) ** 0.5
    gap = wl.wasserstein_gap(NETS["identity"], [[1.0]], width=width, outputs=outputs, seed=0)
    assert gap.lower <= exact <= gap.upper < 1.3 * gap.lower


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(24))
def test_the_bounds_are_ordered_on_random_networks(seed):
    case = random_case(seed, largest=5)
    layers = [layer for layer in case.net.layers if not isinstance(layer, wl.Residual)]
    candidates = (wl.Conv(1), *layers, wl.Dense()), (wl.Conv(2), wl.ReLU(), wl.Dense())
    for candidate in candidates:
        try:
            net, x = wl.Network(*candidate), case.images(2, seed)
            bound = wl.wasserstein_bound(net, x, width=16, outputs=2)
            break
        except wl.InputError:  # without its residual blocks, the network does not fit together
            continue
    gap = wl.wasserstein_gap(net, x, width=16, outputs=2, seed=seed, draws=256)
    assert gap.lower <= gap.upper and gap.lower <= bound.certified <= (bound.theorem or np.inf)


@pytest.mark.slow
def test_a_correlated_cnn_is_bracketed_tightly_and_falls_as_one_over_width(digits):
    conv = wl.Conv(3, stride=2, weight_var=2, bias_var=0.1, correlation=wl.Exponential(1))
    net, widths = wl.Network(conv, wl.ReLU(), conv, wl.ReLU(), wl.Dense()), [32, 128]
    gaps = [wl.wasserstein_gap(net, digits[0][:2], width=width, seed=0, draws=32 * width) for width in widths]
    assert gaps[1].upper < 2.5 * gaps[1].lower
    for limits in ([gap.lower for gap in gaps], [gap.upper for gap in gaps]):
        assert -1.1 < np.polyfit(np.log(widths), np.log(limits), 1)[0] < -0.8


@pytest.mark.slow
def test_a_duplicate_input_scales_the_distance():
    gap = wl.wasserstein_gap(NETS["relu"], [[1.0], [1.0], [0.0]], width=16, seed=0)
    assert gap.lower <= 2**0.5 * EXACT["relu"]["w2"]["16"] <= gap.upper < 1.5 * gap.lower


@pytest.mark.slow
def test_sixteen_values_are_still_useful_and_more_degrade_gracefully():
    case = TABLE["positions"]
    gap = wl.wasserstein_gap(case.net, case.images(4), width=32, seed=0, draws=1024)
    assert 0 < gap.lower < gap.upper < 5 * gap.lower
    many = wl.wasserstein_gap(case.net, case.images(16), width=256, seed=0, draws=128)
    assert 0 < many.lower < many.upper < 6 * many.lower and many.upper_method == "H"


@pytest.mark.slow
@pytest.mark.parametrize("centred", [False, True])
def test_pooling_may_follow_the_last_layer(centred):
    x, first = TABLE["pooled"].images(2), (wl.Conv(3), wl.ReLU())
    pooled = wl.Network(*first, wl.Conv(1, bias_var=0.5), wl.GlobalAvgPool())
    correlated = wl.Network(*first, wl.Dense(bias_var=0.5, correlation=wl.MeanPool()))
    one, other = (
        wl.wasserstein_gap(net, x, width=8, centred=centred, seed=0, draws=2048) for net in (pooled, correlated)
    )
    assert one.scale == pytest.approx(other.scale) and one.estimate == pytest.approx(other.estimate, rel=0.15)


@pytest.mark.slow
def test_a_width_out_of_reach_is_suggested_from_a_trusted_estimate():
    net = wl.Network(wl.Dense(), wl.Residual([wl.Dense(weight_var=0)]), wl.Dense())  # which has no control variate
    with pytest.raises(wl.InputError, match="could not be confirmed") as refusal:
        wl.required_width(net, [[1.0]], tolerance=1e-5, seed=0, draws=512)
    suggested = int(re.search(r"near ([\d,]+)", str(refusal.value))[1].replace(",", ""))
    assert suggested == pytest.approx(EXACT["identity"]["limit_of_C_times_W2"] / 1e-5, rel=0.4)


def test_degenerate_networks_have_no_gap():
    assert wl.wasserstein_gap(wl.Network(wl.Dense()), [[1.0]], width=3).upper == 0
    assert wl.wasserstein_gap(NETS["relu"], [[0.0]], width=3).upper == 0


@pytest.mark.parametrize(
    ("net", "images", "width", "message"),
    [
        (wl.preset("myrtle5"), 1, 10**9, "needs about.*reduce the width"),
        (wl.Network(wl.Conv(3), wl.ReLU(), wl.Conv(3)), 2, 8, "2,048 values"),
        (wl.Network(wl.Conv(3), wl.ReLU()), 1, 8, "end in a random layer"),
    ],
)
def test_refusals(net, images, width, message):
    with pytest.raises(wl.InputError, match=message):
        wl.wasserstein_gap(net, np.ones((images, 3, 32, 32)), width=width)


def test_a_refusal_tells_the_time_on_this_machine(monkeypatch):
    monkeypatch.setattr("widelimit.kernels.speed.read_factor", lambda _: 1000.0)
    with pytest.raises(wl.InputError, match=r"even 64 draws would take about [\d,.]+ days on one core"):
        wl.wasserstein_gap(chain(1000), [[1.0]], width=10**7)


@pytest.mark.slow
def test_required_width():
    found = wl.required_width(NETS["relu"], [[1.0]], tolerance=0.01, seed=0)
    assert found.gap.upper <= 0.01 and 147 <= found.width < 250  # the true distance reaches 0.01 near 147
    assert found.theorem_width == pytest.approx(5 / 0.01**2, abs=1)
    at, below = (wl.wasserstein_bound(NETS["relu"], [[1.0]], width=found.certified_width - less) for less in (0, 1))
    assert at.certified <= 0.01 < below.certified
    with pytest.raises(wl.InputError, match=r"could not be confirmed.*no width past 10,000,000"):
        wl.required_width(NETS["relu"], [[1.0]], tolerance=1e-9, seed=0, draws=256)
    with pytest.raises(wl.InputError, match="from 1 to 1,000,000,000,000,000, got"):
        wl.wasserstein_bound(NETS["relu"], [[1.0]], width=10**16)


def test_the_exact_law_of_a_chain_agrees_with_the_known_values():
    assert exact_distance(1, 16) == pytest.approx(EXACT["relu"]["w2"]["16"], rel=1e-8)
    assert exact_distance(50, 16) == pytest.approx(1.215, abs=1e-3)


@pytest.mark.slow
@pytest.mark.parametrize(("depth", "width"), [(14, 2), (50, 16), (50, 2), (20, 8)])
def test_the_bracket_holds_under_heavy_tails(depth, width):
    exact = exact_distance(depth, width)
    for seed in range(4):
        gap = wl.wasserstein_gap(chain(depth), [[1.0]], width=width, seed=seed, draws=4096)
        assert gap.lower <= exact <= gap.upper < 1.4143
        assert "heavy" in gap.advice


def test_a_heavy_tail_behind_a_large_bias():
    """Every draw is dead, so all look alike. But 1 of the variance is left to draws of probability 0.75^40."""
    net = wl.Network(*chain(40).layers[:-1], wl.Dense(weight_var=2, bias_var=100))
    gap = wl.wasserstein_gap(net, [[1.0]], width=2, seed=0, draws=1024)
    assert gap.heavy_tailed and gap.upper > 0.99


@pytest.mark.slow
@pytest.mark.parametrize(
    "name", [name for name in TABLE if name not in ("closed forms", "sign", "gated", *SEQUENCES)]
)  # which have none
def test_the_ceiling_is_above_the_variance_of_narrow_networks(name):
    net, x = TABLE[name].net, TABLE[name].images(2)
    width = x.shape[1] if "residual" in name else 2
    norms = (wl.sample(net, x, width=width, draws=20_000, seed=0) ** 2).reshape(20_000, -1).sum(1)
    assert norms.mean() - 4 * stats.sem(norms) < trace_ceiling(steps_of(net, x.shape[2:]), x) < np.inf


def test_a_heavy_tail_of_an_unknown_function_has_no_upper_limit():
    relu = wl.Activation(lambda v: np.maximum(v, 0))
    net = wl.Network(wl.Dense(), *[relu, wl.Dense(weight_var=2)] * 14)
    gap = wl.wasserstein_gap(net, [[1.0]], width=2, seed=0, draws=512)
    assert gap.upper == np.inf and "lipschitz" in gap.advice


@pytest.mark.slow
def test_a_deep_network_finds_its_width():
    found = wl.required_width(chain(40), [[1.0]], tolerance=0.1, seed=0, draws=1024)
    assert found.gap.upper <= 0.1 and 500 < found.width < 1500


def test_limits_that_cross_are_refused(monkeypatch):
    monkeypatch.setattr("widelimit.width.bracket.measurement.lower_limit", lambda *_: 0.25)
    with pytest.raises(wl.InputError, match=r"limits cross \(0.5 and .*raise the draws from 1,024"):
        wl.wasserstein_gap(NETS["relu"], [[1.0]], width=64, seed=0, draws=1024)


@pytest.mark.filterwarnings("error")
def test_a_width_that_takes_long_to_confirm_is_announced(digits):
    with pytest.raises(UserWarning, match=r"confirming width [\d,]+ may take \d+ minutes"):
        wl.required_width(wl.preset("digits"), digits[0][:1], tolerance=1e-6, draws=512, seed=0)
