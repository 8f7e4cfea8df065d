"""The bracket and the tied-weights bound on NETSOR programs."""

import numpy as np
import pytest

import widelimit as wl
from widelimit import netsor

from networks import fixture
from wishart import LINEAR, exact_distance, orthogonal

KNOWN = fixture("finite_width.json")


def recurrent(activation):
    program = netsor.Program()
    W, v = program.matrix(variance=1.5), program.readout()
    state = None
    for x in program.inputs(0.5 + 0.5 * np.eye(6)):
        state = netsor.nonlin(activation, x if state is None else W @ state + x)
        program.output(v @ state)
    return program


def read_out(*calls, covariance=1.0, mean=0.0):
    """One output for each function of all the inputs."""
    program = netsor.Program()
    inputs, v = program.inputs(covariance, mean=mean), program.readout()
    program.output(*(v @ call(*inputs) for call in calls))
    return program


@pytest.mark.parametrize(("width", "value"), KNOWN["tied_bound"]["values"].items())
def test_known_values_of_the_bound(width, value):
    program = netsor.Program()
    (x,), A = program.inputs(1.0), program.matrix()
    program.output(program.readout() @ (A @ (A @ x)))
    netsor.nonlin(np.multiply, x, A @ x)  # no output reads this
    assert wl.wasserstein_bound(program, width=int(width)).certified == pytest.approx(value, rel=1e-12)
    assert wl.wasserstein_bound(program, width=int(width), outputs=4).certified == pytest.approx(2 * value)


def test_the_safe_moments():
    """For relu(x): V = 1/2 and l = 1, so b_4 = 5 and b_8 = 13."""
    bound = wl.wasserstein_bound(read_out(lambda x: netsor.nonlin(wl.ReLU(), x)), width=100)
    assert bound.certified == pytest.approx(2.7 * (3 * 24**2 / 100**2 + 170**2 / 100**3) ** 0.25 * 0.5**0.5)


def test_a_rare_activation_does_not_void_the_bound():
    """At this width 99.7% of the networks give 0, so the distance is most of the scale."""
    bound = wl.wasserstein_bound(read_out(lambda x: netsor.nonlin(wl.ReLU(), x), mean=-4.5), width=1000)
    assert bound.certified > bound.trivial > 0


def test_a_rare_activation_has_a_useful_bracket():
    gap = wl.wasserstein_gap(read_out(lambda x: netsor.nonlin(wl.ReLU(), x), mean=-4), width=8, seed=0, draws=1000)
    assert gap.heavy_tailed and gap.scale < gap.upper < 1.42 * gap.scale


@pytest.mark.slow
def test_a_recurrent_network_falls_as_one_over_width():
    program, widths = recurrent(wl.Tanh()), [16, 64]
    gaps = [wl.wasserstein_gap(program, width=width, seed=0, draws=4096) for width in widths]
    assert gaps[1].upper < 2 * gaps[1].lower
    assert all(gap.upper < wl.wasserstein_bound(program, width=width).certified for gap, width in zip(gaps, widths))
    for limits in ([gap.lower for gap in gaps], [gap.upper for gap in gaps]):
        assert -1.15 < np.polyfit(np.log(widths), np.log(limits), 1)[0] < -0.8


@pytest.mark.slow
@pytest.mark.parametrize(("inputs", "centred"), [(4, False), (5, True)])  # centring removes one direction
def test_a_program_has_the_distance_of_its_network(inputs, centred, known_distance):
    program = netsor.from_network(LINEAR, orthogonal(inputs))
    gap = wl.wasserstein_gap(program, width=16, centred=centred, seed=0, draws=2048)
    assert gap.lower <= known_distance[4, 16] <= gap.upper < 1.6 * gap.lower


@pytest.mark.slow
def test_the_width_of_a_program():
    program = netsor.from_network(LINEAR, orthogonal(3))
    found = wl.required_width(program, tolerance=0.02, seed=0, draws=1024)
    assert 0.01 < exact_distance(3, found.width) / 3**0.5 < 0.02 and found.theorem_width is None
    at, below = (wl.wasserstein_bound(program, width=found.certified_width - less).certified for less in (0, 1))
    assert at <= 0.02 * 3**0.5 < below


def test_a_jump_is_charged_where_the_limit_is_null():
    """1{A relu(x) = 0} is 0 in the limit, and 1 at width 2 whenever both x are negative."""
    program = netsor.Program()
    (x,), v = program.inputs(1.0), program.readout()
    is_dead = netsor.nonlin(lambda g: 1.0 * (g == 0), program.matrix() @ netsor.nonlin(wl.ReLU(), x))
    program.output(v @ is_dead)
    for _ in range(2):  # with a limit that is all null, and then beside an output of its own
        gap = wl.wasserstein_gap(program, width=2, seed=0, draws=1024)
        assert 0.5 <= gap.upper < 1
        program.output(program.readout() @ x)


@pytest.mark.parametrize(
    ("program", "width", "reason"),
    [
        (recurrent(wl.Tanh()), 4, "6 independent vectors"),
        (recurrent(np.sin), 64, "Activation"),
        (recurrent(wl.Sign()), 64, "no Lipschitz constant"),
        (read_out(lambda a, b: netsor.nonlin(np.multiply, a, b), covariance=np.eye(2)), 64, "gate"),
        (read_out(lambda a, b: a, lambda a, b: a + 1e-6 * b, covariance=np.eye(2)), 64, "rank is in doubt"),
    ],
)
def test_the_bound_is_refused_with_its_reason(program, width, reason):
    bound = wl.wasserstein_bound(program, width=width)
    assert bound.certified is None and reason in bound.reason and bound.vacuous


def test_a_repeated_operand_adds_no_rank():
    assert wl.wasserstein_bound(read_out(lambda x: x, lambda x: 2 * x), width=1).certified > 0


@pytest.mark.parametrize(
    ("call", "name"),
    [
        (lambda **shown: recurrent(wl.ReLU()).limit(**shown), "the program's limit"),
        (lambda **shown: recurrent(wl.ReLU()).sample(width=4, draws=2, **shown), "drawing networks"),
        (lambda **shown: wl.wasserstein_bound(recurrent(wl.ReLU()), width=8, **shown), "the program's limit"),
        (lambda **shown: wl.wasserstein_bound(LINEAR, [[1.0]], width=8, **shown), "the bounds' layers"),
    ],
)
def test_progress_shows_when_it_is_asked_for(call, name, capsys):
    call()
    assert not capsys.readouterr().err
    call(progress=True)
    assert name in capsys.readouterr().err


def test_refusals():
    with pytest.raises(wl.InputError, match="own inputs"):
        wl.wasserstein_gap(recurrent(wl.Tanh()), [[1.0]], width=4)
    with pytest.raises(wl.InputError, match="no outputs"):
        wl.wasserstein_bound(netsor.Program(), width=4)
    with pytest.raises(wl.InputError, match="width: give"):
        wl.wasserstein_gap(recurrent(wl.Tanh()))
    with pytest.raises(wl.InputError, match="x: give"):
        wl.wasserstein_gap(LINEAR, width=4)
    with pytest.raises(wl.InputError, match="needs about"):
        wl.wasserstein_gap(recurrent(wl.Tanh()), width=10**12)
