import itertools

import numpy as np
import pytest
from scipy import stats

import widelimit as wl
from widelimit.width.predictions.posterior import FinitePosterior

import deep_linear
from networks import fixture

KNOWN = fixture("finite_width.json")
LINEAR = KNOWN["posterior_linear"]
X, Y = np.array(LINEAR["x"]), np.array(LINEAR["y"])
DEEP_LINEAR = deep_linear.network(2)
DENSE = wl.Dense(weight_var=2, bias_var=0.1)
RELU = wl.Network(DENSE, wl.ReLU(), DENSE, wl.ReLU(), DENSE)


def on_the_known_data(net, **options):
    noise = LINEAR["noise"] / wl.kernel_diagonal(net, X[:3]).mean()
    return wl.prediction_gap(net, X[:3], Y, X[3:], noise=noise, output_scale=1, seed=0, **options)


@pytest.mark.slow
@pytest.mark.parametrize(("width", "exact"), LINEAR["finite"].items())
def test_the_exact_posterior_of_a_deep_linear_network(width, exact):
    gap = on_the_known_data(DEEP_LINEAR, width=int(width), draws=20_000)
    assert (gap.gp_mean[0], gap.gp_variance[0]) == pytest.approx((LINEAR["gp"]["mean"], LINEAR["gp"]["variance"]))
    assert gap.mean[0] == pytest.approx(exact["mean"], abs=3 * gap.mean_error[0])
    assert gap.variance[0] == pytest.approx(exact["variance"], abs=3 * gap.variance_error[0])
    assert gap.method == "importance sampling" and abs(exact["mean"] - gap.gp_mean[0]) > 5 * gap.mean_error[0]


@pytest.mark.slow
def test_the_standard_errors_are_the_scatter_over_seeds():
    exact = LINEAR["finite"]["16"]
    noise = LINEAR["noise"] / np.mean(X[:3] ** 2)
    options = {"width": 16, "noise": noise, "output_scale": 1, "draws": 1000}
    gaps = [wl.prediction_gap(DEEP_LINEAR, X[:3], Y, X[3:], seed=seed, **options) for seed in range(100)]
    for name in ("mean", "variance"):
        scores = [(getattr(gap, name)[0] - exact[name]) / getattr(gap, f"{name}_error")[0] for gap in gaps]
        assert stats.kstest(scores, "norm").pvalue > 0.01


def test_the_known_relu_posterior():
    known = KNOWN["posterior_relu"]
    gap = on_the_known_data(RELU, width=16, draws=40_000)
    assert (gap.gp_mean[0], gap.gp_variance[0]) == pytest.approx((known["gp"]["mean"], known["gp"]["variance"]))
    errors = np.hypot(known["standard_errors"], [gap.mean_error[0], gap.variance_error[0]])
    assert (np.abs([gap.mean[0] - known["mean"], gap.variance[0] - known["variance"]]) < 3 * errors).all()


def test_the_first_order_exactly():
    """The expansion is quadratic in Delta, so any draws with the mean and covariance of two Wishart layers will do."""
    root = X / 3**0.5
    units = [np.outer(root[:, i], root[:, j]) for i, j in itertools.product(range(3), repeat=2)]
    changes = np.array([sign * 3 * (unit + unit.T) / 100 for unit in units for sign in (1, -1)])  # as at width 100^2
    posterior = FinitePosterior(root @ root.T, Y[:, None], LINEAR["noise"])
    moments = posterior.expansion(posterior.terms(root @ root.T + changes))
    shifts = 100**2 * (moments.mean - posterior.gp_mean), 100**2 * (moments.variance - posterior.gp_variance)
    assert np.ravel(shifts) == pytest.approx([LINEAR["first_order"]["mean"], LINEAR["first_order"]["variance"]])


def parity(digits, count):
    return digits[0][:count], 2.0 * (digits[1][:count] % 2) - 1, digits[0][-4:]


@pytest.mark.slow
def test_where_both_methods_fail(digits):
    with pytest.warns(UserWarning, match="neither"):
        gap = wl.prediction_gap(
            DEEP_LINEAR, *parity(digits, 32), width=256, noise=0.01, output_scale=1, seed=0, draws=512
        )
    assert not gap.trusted and gap.effective_draws < 10 and gap.zeta > 1
    assert np.isinf(gap.mean_error).all() and "not trusted" in str(gap) and gap.plot()


def on_a_line(width):
    """With more noise than they have, all of the targets lie along one direction of the kernel."""
    x = np.linspace(0.5, 1.5, 100)[:, None]
    data = x, x[:, 0], np.array([[2.0]])
    gap = wl.prediction_gap(deep_linear.network(1), *data, width=width, noise=1, seed=0, draws=512)
    return gap, deep_linear.exact_moments(*data, hidden=1, width=width, noise=1, output_scale=gap.output_scale[0])


def test_many_images_do_not_hide_that_the_targets_pull_hard():
    with pytest.warns(UserWarning, match="neither.* about 2[0-9] times as wide, try another `noise=`"):
        gap, _ = on_a_line(16)
    assert not gap.trusted and gap.zeta == pytest.approx(100 / 16, rel=0.15)


@pytest.mark.slow
@pytest.mark.parametrize("width", [512, 2048])
def test_the_expansions_errors_cover_its_bias(width):
    gap, (mean, variance) = on_a_line(width)
    assert gap.method == "expansion" and gap.shift > 2 * gap.shift_error
    assert gap.mean == pytest.approx(mean, abs=2 * gap.mean_error[0])
    assert gap.variance == pytest.approx(variance, abs=2 * gap.variance_error[0])


@pytest.mark.slow
def test_the_expansion_takes_over_and_agrees_with_sampling(digits):
    options = {"width": 512, "noise": 0.1, "output_scale": 3, "seed": 0}
    few, many = (wl.prediction_gap(RELU, *parity(digits, 16), draws=draws, **options) for draws in (128, 3000))
    assert (few.method, many.method) == ("expansion", "importance sampling") and "heuristic: the method" in str(few)
    assert (np.abs(few.mean - many.mean) < 4 * np.hypot(few.mean_error, many.mean_error)).all()
    assert (np.abs(few.variance - many.variance) < 4 * np.hypot(few.variance_error, many.variance_error)).all()


@pytest.mark.parametrize("output_scale", [None, 3.0])
def test_the_gaussian_process_is_the_regressors(digits, output_scale):
    x, y, new = parity(digits, 8)
    y = np.column_stack([y, 10 * digits[1][:8]])
    gap = wl.prediction_gap(RELU, x, y / 30, new, width=2048, output_scale=output_scale, seed=0, draws=256)
    model = wl.GPRegressor(RELU, output_scale=output_scale).fit(x, y / 30)
    mean, deviation = model.predict(new, return_std=True, include_noise=False)
    np.testing.assert_allclose([gap.gp_mean, gap.gp_variance], [mean, deviation**2], rtol=1e-8)
    assert gap.mean.shape == (4, 2) and gap.noise == model.noise_ and np.abs(gap.shift).max() < 0.05


def test_targets_share_one_network():
    """One hidden linear unit on one input: Khat is a chi-square, so the posterior is one integral."""
    y = np.array([2.0, -1.5, 0.3])
    gap = wl.prediction_gap(
        wl.Network(wl.Dense(), wl.Dense()), [[1.0]], [y], [[1.0]], width=1, noise=0.5, output_scale=2, seed=0
    )
    k = stats.chi2.ppf((np.arange(20_000) + 0.5) / 20_000, 1)
    weights = stats.norm.pdf(y[:, None], scale=np.sqrt(2 * (k + 0.5))).prod(0)
    assert (np.abs(gap.mean[0] - y * np.average(k / (k + 0.5), weights=weights)) < 3 * gap.mean_error[0]).all()


def test_a_noise_that_drowns_the_targets_is_pointed_out():
    with pytest.warns(UserWarning, match="ignore the targets"):
        gap = wl.prediction_gap(DEEP_LINEAR, [[1.0], [1.1]], [1.0, -1.0], [[2.0]], width=2, seed=0, draws=256)
    assert "at the noise 100" in str(gap) and "give `noise=`" in gap.advice


def test_a_gaussian_network_has_no_gap():
    gap = wl.prediction_gap(wl.Network(wl.Dense()), X[:3], Y, X[3:], width=1, noise=0.1)
    assert gap.trusted and not gap.shift.any() and gap.variance == gap.gp_variance


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"y": [1.0, 2.0]}, r"y: expected shape \(3,\)"),
        ({"y": ["a", "b", "c"]}, "y: expected numbers"),
        ({"y": [1, np.nan, 0]}, "NaN"),
        ({"x_new": [[1.0]]}, "x_new: its images"),
        ({"x_new": np.ones((5000, 3))}, "past the limit"),
        ({"output_scale": 0}, "output_scale"),
        ({"noise": 0, "width": 1}, "cannot fit"),
        ({"draws": 10**12}, "holding the draws"),
        ({"net": wl.Network(wl.Dense(), wl.ReLU())}, "end in a Dense"),
    ],
)
def test_refusals(changes, message):
    with pytest.raises(wl.InputError, match=message):
        wl.prediction_gap(**{"net": DEEP_LINEAR, "x": X[:3], "y": Y, "x_new": X[3:], "width": 8, "seed": 0} | changes)
