"""The quadratic witness, the heat flow, the estimate, and its control variate."""

import numpy as np
import pytest
from scipy import stats

import widelimit as wl
from widelimit.width.bracket import estimate, heat, quadratic
from widelimit.width.bracket.networks import architecture_of
from widelimit.width.bracket.sample import Sample, couplings

from networks import TABLE, fixture
from wishart import LINEAR, exact_distance, orthogonal

KNOWN = fixture("finite_width.json")
PAIR = KNOWN["one_pair"]
EIGENVALUES = np.array(PAIR["eigenvalues"])
DELTAS = np.array([PAIR["delta"], PAIR["delta_prime"]])
DENSE = wl.Dense(weight_var=2, bias_var=0.1)
TWO_HIDDEN = wl.Network(DENSE, wl.ReLU(), DENSE, wl.ReLU(), DENSE)


def sample_of(deltas, eigenvalues, outputs):
    root = np.sqrt(eigenvalues)
    return Sample((deltas + np.eye(len(root))) * np.outer(root, root), eigenvalues, outputs)


def test_the_integrals_of_one_pair():
    second = estimate.second_order(sample_of(DELTAS, EIGENVALUES, PAIR["m"]))
    fourth = estimate.fourth_order(DELTAS, EIGENVALUES, PAIR["m"]) @ estimate.time_rule(EIGENVALUES)[1]
    rest = heat.higher_orders(DELTAS, EIGENVALUES, PAIR["m"])
    assert second[0] == pytest.approx(PAIR["second_order_integral"], rel=1e-12)
    assert fourth[0] == pytest.approx(PAIR["fourth_order_integral"], rel=1e-3)
    assert rest[0] == pytest.approx(PAIR["mehler_integral"] - PAIR["second_order_integral"], rel=1e-3)


def test_the_witness_of_one_pair():
    witness = quadratic.fitted_witness(couplings(DELTAS, PAIR["m"]) / 2, EIGENVALUES, PAIR["m"])
    np.testing.assert_allclose(witness, PAIR["c"], rtol=1e-10)
    assert quadratic.remainder(witness, EIGENVALUES, PAIR["m"], np.array(PAIR["y"])) == pytest.approx(PAIR["r"])


@pytest.mark.slow
def test_the_exact_distance_agrees_with_a_known_value(known_distance):
    assert exact_distance(16, 256) == pytest.approx(known_distance[16, 256], rel=1e-7)


@pytest.mark.slow
@pytest.mark.parametrize(("size", "width"), [(4, 16), (4, 256), (16, 16), (16, 256), (64, 64), (256, 4096)])
def test_two_linear_layers(size, width):
    (case,) = (case for case in KNOWN["wishart"]["cases"] if (case["d"], case["width"]) == (size, width))
    gap = wl.wasserstein_gap(LINEAR, orthogonal(size), width=width, seed=0, draws=max(8192 // size, 64))
    assert 0.6 * case["w2"] < gap.lower <= case["w2"] <= gap.upper
    assert gap.estimate == pytest.approx(case["w2"], rel=0.12) and gap.eta == pytest.approx((size + 2) / width, rel=0.1)
    assert gap.estimate * (1 + (1 + gap.eta) ** 0.5) / 2 == pytest.approx(case["leading"], rel=0.12)


@pytest.mark.slow
def test_a_hundred_inputs():
    gap = wl.wasserstein_gap(LINEAR, orthogonal(100), width=400, seed=0, draws=256)
    assert 0.7 * 0.083987 < gap.lower <= 0.083987 <= gap.upper and gap.estimate == pytest.approx(0.083987, rel=0.15)
    assert (gap.lower_method, gap.upper_method, gap.trusted) == ("Q", "H", True)
    assert all(
        word in str(gap)
        for word in (
            "proved",
            "approximate",
            "heuristic",
            "lower limit by the quadratic witness",
            "upper limit by the heat flow",
            "% of the scale",
        )
    )


@pytest.mark.slow
def test_sixty_four_digits(digits):
    gap = wl.wasserstein_gap(TWO_HIDDEN, digits[0][:64], width=4096, seed=0, draws=256)
    assert gap.lower < gap.estimate < gap.upper < 3 * gap.lower


@pytest.mark.slow
def test_more_draws_are_not_advised_where_only_width_helps():
    gap = wl.wasserstein_gap(LINEAR, orthogonal(40), width=8, seed=1, draws=128)
    assert "5 times apart: widen the network" in gap.advice


@pytest.mark.slow
def test_an_estimate_for_a_narrow_network_is_not_trusted():
    gap = wl.wasserstein_gap(LINEAR, orthogonal(64), width=16, seed=0, draws=64)
    assert not gap.trusted and "not trusted" in str(gap) and "widen" in gap.advice
    assert gap.lower <= exact_distance(64, 16) <= gap.upper and gap.upper_method == "A"


def test_a_noisy_estimate_is_not_trusted():
    net = wl.Network(wl.Dense(), wl.Residual([wl.ReLU(), wl.Dense()]), wl.ReLU(), wl.Dense())
    gap = wl.wasserstein_gap(net, [[1.0]], width=20_000, seed=0, draws=64)
    assert not gap.trusted and "noisy" in gap.advice


@pytest.mark.slow
def test_the_width_for_many_outputs():
    found = wl.required_width(LINEAR, orthogonal(64), tolerance=0.01, seed=0, draws=128)
    assert 0.0025 < exact_distance(64, found.width) / 8 < 0.01 and found.gap.upper_method == "H"
    assert all(word in str(found) for word in ("proved", "approximate", "heuristic"))


def test_the_second_guard_drops_a_rare_event():
    def limit(seed):
        deltas = np.where(np.random.default_rng(seed).random((256, 1, 1)) < 0.05, 0.8, -0.8 / 19)
        return heat.heat_limit(sample_of(deltas, np.ones(1), 1), 0.025)

    assert np.isinf([limit(seed) for seed in range(50)]).mean() > 0.95


def test_the_first_guard_drops_laws_that_hardly_overlap():
    deltas = np.random.default_rng(0).choice([-0.9, 0.9], (256, 1, 1)) * np.eye(8)
    assert heat.heat_limit(sample_of(deltas, np.ones(8), 1), 0.025) == np.inf


@pytest.mark.slow
def test_faint_directions_are_faded_and_paid_for():
    """Sixty faint inputs at width 16 trip the first guard, and change the first input's distance by under 0.001."""
    x = orthogonal(61) * np.append(1, np.full(60, 1e-4))
    gap = wl.wasserstein_gap(LINEAR, x, width=16, seed=0)
    exact = fixture("wasserstein.json")["exact_w2"]["identity"]["w2"]["16"]
    assert gap.upper_method == "H" and gap.lower <= exact <= gap.upper < 3 * exact


def test_clipping_is_paid_for():
    """Khat is always 4 K, so W2 is 1. The clipped law alone is 0.41 away."""
    clipped = heat.tamed(np.array([[3.0]]), np.ones(1), 0)
    square = heat.bures_square(np.array([[3.0]]), clipped, np.ones(1))
    assert clipped[0, 0] == pytest.approx(0.99) and square == pytest.approx((2 - 1.99**0.5) ** 2)
    assert heat.heat_limit(sample_of(np.full((256, 1, 1), 3.0), np.ones(1), 1), 0.025) > 1


CHAINS = {
    "dense": (TWO_HIDDEN, np.array([[1.0, 0.5], [0.2, -1.0], [1.0, 0.5], [0.0, 0.0]])),
    "no bias": (wl.Network(*[wl.Dense(), wl.ReLU()] * 3, wl.Dense()), np.array([[1.0, 0.5], [0, 0], [-1.0, -0.5]])),
    "smooth": (wl.Network(DENSE, wl.Erf(), DENSE, wl.GELU(), DENSE, wl.Erf(), DENSE), np.array([[1, 0.5], [0.2, -1]])),
    **{name: (TABLE[name].net, TABLE[name].images(2)) for name in ("pooled", "transposed", "pools")},
}


@pytest.mark.parametrize("name", CHAINS)
def test_the_control_variate_has_mean_zero_and_follows_the_draws(name):
    architecture = architecture_of(*CHAINS[name], 1, False, None)
    rng = np.random.default_rng(0)
    controls = architecture.controlled(3).covariances(2000, rng)[:, 1]
    assert (np.abs(controls.mean(0)) <= 4.5 * stats.sem(controls) + 1e-14).all()
    covariances, controls = architecture.controlled(512).covariances(16, rng).swapaxes(0, 1)
    changes = covariances - architecture.limit(0, rng)
    assert np.linalg.norm(changes - controls) < 0.15 * np.linalg.norm(changes)


@pytest.mark.parametrize("layer", [wl.Residual([wl.ReLU(), wl.Dense()]), wl.Dropout(0.5), wl.LayerNorm(), wl.SiLU()])
def test_there_is_no_control_variate_without_an_exact_mean(layer):
    assert architecture_of(wl.Network(wl.Dense(), layer, wl.Dense()), [[1.0]], 1, False, None).controlled(8) is None


@pytest.mark.slow
def test_the_threads_do_not_change_the_result(digits):
    one, two = (wl.wasserstein_gap(TWO_HIDDEN, digits[0][:50], width=512, seed=0, draws=65, threads=n) for n in (1, 2))
    assert (one.lower, one.upper, one.estimate) == pytest.approx((two.lower, two.upper, two.estimate), rel=1e-9)


def test_progress_is_reported_and_an_interruption_ends_the_work(on_progress):
    stages = []

    def listen(name, fraction):
        stages.append(name)
        if name == "upper limit (heat flow)":
            raise KeyboardInterrupt

    with on_progress(listen), pytest.raises(KeyboardInterrupt):
        wl.wasserstein_gap(LINEAR, orthogonal(2), width=512, seed=0, draws=1024)
    limits = ["lower limit (quadratic witness)", "upper limit (heat flow)"]
    assert list(dict.fromkeys(stages))[-4:] == ["drawing networks", "estimate", *limits]


def test_too_many_draws_are_refused_at_once():
    with pytest.raises(wl.InputError, match="holding the draws"):
        wl.wasserstein_gap(LINEAR, orthogonal(1000), width=64, draws=10**6)
