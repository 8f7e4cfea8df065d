import math

import numpy as np
import pytest
from scipy import special, stats

import widelimit as wl
from widelimit.netsor import Program, TypingError, nonlin

from networks import relative_error

CORRELATED = [[1.0, 0.6], [0.6, 2.0]]


def rnn(tied, steps=3):
    program = Program()
    x, W = program.inputs(0.5 + 0.5 * np.eye(steps)), program.matrix(variance=2)
    states = [x[0]]
    for t in range(1, steps):
        states.append((W if tied else program.matrix(variance=2)) @ nonlin(wl.ReLU(), states[-1]) + x[t])
    return program, states


def gated_cell(steps=3):
    program = Program()
    x, W, G = program.inputs(0.5 + 0.5 * np.eye(steps), mean=0.3), program.matrix(), program.matrix(variance=2)
    gate, states = x[0], [x[0]]
    for t in range(1, steps):
        h = nonlin(lambda g, c: special.expit(g) * np.tanh(c), gate, states[-1])
        gate = G @ h - x[t]
        states.append(W @ h + x[t])
    return program, states


@pytest.mark.slow
@pytest.mark.parametrize("build", [lambda: rnn(tied=True), gated_cell], ids=["rnn", "gated"])
def test_finite_runs_converge_as_one_over_root_width(build):
    program, states = build()
    limit, errors = program.limit(), []
    expected = limit.covariance_of(*states) + np.outer(*2 * [limit.mean_of(*states)])
    for width in (32, 512):
        runs = (program.run(width=width, seed=seed) for seed in range(100))
        moments = np.array([(rows := np.array([run[g] for g in states])) @ rows.T / width for run in runs])
        errors.append(np.sqrt(((moments - expected) ** 2).mean()))
    assert -0.6 < math.log(errors[1] / errors[0], 16) < -0.4
    assert relative_error(moments.mean(0), expected) < 0.02


def test_tying_correlates_the_steps():
    (tied, a), (untied, b) = rnn(tied=True), rnn(tied=False)
    difference = tied.limit().covariance_of(*a) - untied.limit().covariance_of(*b)
    angle = math.acos(0.5 / 2**0.5)  # between the first two states, whose variances are 1 and 2
    shared = 2 * 2**0.5 * (math.sin(angle) + (math.pi - angle) * math.cos(angle)) / (2 * math.pi)
    np.testing.assert_allclose(difference, [[0, 0, 0], [0, 0, shared], [0, shared, 0]], atol=1e-13)


@pytest.mark.slow
def test_outputs_are_gaussian_with_the_limits_covariance():
    program, states = rnn(tied=True)
    v, w = program.readout(variance=3), program.readout()
    program.output(v @ states[1], v @ nonlin(wl.Erf(), states[2]), w @ states[1])
    outputs = np.array([program.run(width=100, seed=seed).outputs for seed in range(3000)])
    limit = program.limit()
    assert relative_error(outputs.T @ outputs / 3000, limit.covariance) < 0.08
    assert limit.covariance[0, 2] == 0 and limit.error.max() < 1e-9


def test_expectations_with_means():
    program = Program()
    a, b = program.inputs(CORRELATED, mean=[0.5, -1])
    c, d = program.inputs([[1.0, 1.0], [1.0, 1.0]])
    v = program.readout()
    program.output(v @ nonlin(wl.ReLU(), a), v @ nonlin(np.exp, b), v @ a)
    limit, normal = program.limit(), stats.norm
    assert limit.covariance[0, 0] == pytest.approx(1.25 * normal.cdf(0.5) + 0.5 * normal.pdf(0.5), rel=1e-11)
    assert limit.covariance[0, 1] == pytest.approx(1.1 * normal.cdf(1.1) + normal.pdf(1.1), rel=1e-11)
    assert limit.covariance[1:, 2].tolist() == pytest.approx([1.1, 1.25], rel=1e-11)
    assert limit.expectation(np.multiply, a, b).value == pytest.approx(0.1, rel=1e-11)
    assert limit.expectation(np.square, c - d).value == pytest.approx(0, abs=1e-14)
    assert limit.mean_of(2 * a - b / 2).item() == pytest.approx(1.5)

    def product(a, b, c, d):
        return a * b * c * d

    value, error = limit.expectation(product, a, b, c, d)
    assert 0 < error < 0.01 and abs(value - 0.1) < 5 * error
    assert program.limit().expectation(product, a, b, c, d) == (value, error)
    assert program.limit(seed=1).expectation(product, a, b, c, d).value != value


@pytest.mark.parametrize(
    "function", [lambda x: np.exp(x**2), lambda x: 1 / x, lambda x: 1 / (x - 1), np.log, lambda x: np.exp(x**4 / 1e3)]
)
def test_a_divergent_expectation_is_an_error(function):
    program = Program()
    a, b, c = program.inputs(np.eye(3))
    with pytest.raises(wl.InputError, match=r"diverges|undefined"):
        program.limit().expectation(function, a)
    with pytest.raises(wl.InputError, match=r"diverges|undefined"):
        program.limit().expectation(lambda a, b, c: function(a) + b * c, a, b, c)
    program.output(program.readout() @ nonlin(function, a))
    with pytest.raises(wl.InputError, match=r"diverges|undefined"):
        program.limit()


@pytest.mark.parametrize(
    ("line", "rule"),
    [
        ("nonlin(np.sin, h)", "Nonlin takes only G-vars"),
        ("h + h", "LinComb takes only G-vars"),
        ("g + h", "LinComb takes only G-vars"),
        ("2 * h", "LinComb takes only G-vars"),
        ("g * g", "coefficients are constants"),
        ("g + 1", "variance 0"),
        ("g + foreign", "own program"),
        ("W @ foreign", "own program"),
        ("nonlin(np.add, g, foreign)", "own program"),
        ("W.T @ h", "no transposes"),
        ("h @ W", "in that order"),
        ("W @ W", "MatMul"),
        ("W @ (v @ h)", "MatMul"),
        ("g + v @ h", "only to another"),
        ("program.output(h)", "O-var times"),
        ("g > 0", "cannot look"),
        ("np.tanh(g)", r"nonlin\(np.tanh"),
        ("nonlin(wl.ReLU, g)", r"write ReLU\(\)"),
        ("nonlin(wl.ReLU(), g, g)", "takes 1 argument"),
        ("nonlin(np.sin, g, g)", "takes 1 argument"),
        ("nonlin(lambda x: x - x.mean(), g)", "each entry alone"),
        ("nonlin(lambda x: np.exp(1j * x), g)", "real numbers"),
    ],
)
def test_ill_typed_lines_are_refused(line, rule):
    program = Program()
    (g,), (foreign,) = program.inputs(1.0), Program().inputs(1.0)
    names = {
        "program": program,
        "g": g,
        "foreign": foreign,
        "h": nonlin(np.sin, g),
        "W": program.matrix(),
        "v": program.readout(),
    }
    with pytest.raises(TypingError, match=rule):
        eval(line, globals(), names)


def test_jumps_and_narrow_bins():
    program = Program()
    (g,) = program.inputs(1.0)
    program.output(program.readout() @ nonlin(lambda x: x > 1, g))
    limit = program.limit()
    assert abs(limit.covariance.item() - stats.norm.sf(1)) < 4 * limit.error.item() < 1e-3
    value, error = limit.expectation(lambda x: abs(x - 1) < 0.05, g)
    assert abs(value - np.diff(stats.norm.cdf([0.95, 1.05]))) < 4 * error < 1e-3


def test_a_heavy_tail_is_refused():
    program = Program()
    variables = program.inputs(8 * np.eye(3))
    with pytest.raises(wl.InputError, match="samples: the replicates disagree"):
        program.limit().expectation(lambda x, y, z: np.exp(x + y + z), *variables)


def test_programs_print_readably():
    program = Program()
    (x,), W, v = program.inputs(2.0, name="x"), program.matrix(name="W"), program.readout(name="v")
    program.output(v @ nonlin(wl.ReLU(), np.float64(0.5) * (W @ x) - x))
    assert str(program).splitlines() == [
        "Input    x : G ~ N(0, 2)",
        "Input    W : A ~ N(0, 1 / n)",
        "Input    v : O ~ N(0, 1 / n)",
        "MatMul   g3 : G = W @ x",
        "LinComb  g4 : G = 0.5 g3 - x",
        "Nonlin   h5 : H = relu(g4)",
        "Readout  s6 = v @ h5",
        "Output   s6",
    ]


@pytest.mark.slow
def test_ten_thousand_lines_meet_no_recursion_limit():
    program = Program()
    (g,) = program.inputs(1.0)
    for _ in range(3334):
        g = program.matrix() @ nonlin(wl.Abs(), g)
    program.output(program.readout() @ g)
    assert len(str(program).splitlines()) > 10_000
    assert program.limit().covariance.item() == pytest.approx(1)
    assert np.isfinite(program.run(width=20, seed=0).outputs).all()
