import numpy as np
import pytest
from scipy import stats

import widelimit as wl
from widelimit import netsor

from networks import fixture


@pytest.mark.slow
def test_moments_of_powers_of_one_matrix():
    program = netsor.Program()
    powers, A, v = program.inputs(1.0), program.matrix(), program.readout()
    for _ in range(3):
        powers.append(A @ powers[-1])
    program.output(*(v @ each for each in powers))
    outputs = program.sample(width=4, draws=2_000_000, seed=0)
    for key, exact in fixture("finite_width.json")["tied_moments"]["values"].items():
        products = outputs[:, list(map(int, key.split(",")))].prod(1)
        assert products.mean() == pytest.approx(exact, abs=4 * stats.sem(products)) and stats.sem(products) < 0.01


@pytest.mark.slow
@pytest.mark.parametrize(("activation", "width"), [(np.tanh, 2), (wl.ReLU(), 3), (np.tanh, 8)])
def test_the_law_is_that_of_explicit_matrices(activation, width):
    """At the first two widths the matrix is used more often than it has columns."""
    program = netsor.Program()
    W, v, bias = program.matrix(variance=3), program.readout(), program.readout(variance=0.01)
    (g,) = program.inputs(1.0, mean=0.3)
    for _ in range(5):
        h = netsor.nonlin(activation, g)
        g = W @ h - 0.5 * (W @ h) + 0.3 * g
        program.output(v @ h - 2 * (v @ g) + bias @ g)
    sampled = program.sample(width=width, draws=50_000, seed=0)
    explicit = np.array([program.run(width=width, seed=seed).outputs for seed in range(3000)])
    for statistic in (lambda z: z[:, -1], lambda z: z[:, 2] * z[:, 4], lambda z: z[:, 3] - z[:, 4], lambda z: z.sum(1)):
        assert stats.ks_2samp(statistic(sampled), statistic(explicit)).pvalue > 1e-3
