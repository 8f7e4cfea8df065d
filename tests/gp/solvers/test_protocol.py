"""Every solver answers as dense linear algebra does."""

import numpy as np
import pytest

import widelimit as wl
from widelimit.gp.solvers.base import Solver
from widelimit.gp.solvers.iterative import ConjugateGradients
from widelimit.gp.solvers.spectrum import Spectrum

from networks import mlp

X = np.random.default_rng(0).normal(size=(30, 4))
RIGHT = np.random.default_rng(1).normal(size=(30, 2))


class Direct(Solver):
    """The least that a solver must be."""

    def __init__(self, gram):
        self.gram, self.unit, self.least_noise = gram, gram.diagonal().mean(), 0.0

    def solve(self, right, noise):
        return np.linalg.solve(self.gram + noise * self.unit * np.eye(len(self.gram)), right)


SOLVERS = {
    "spectrum": lambda store: Spectrum(np.asarray(store)),
    "conjugate gradients": lambda store: ConjugateGradients(store, np.asarray(store).diagonal().mean(), memory=1e4),
    "direct": lambda store: Direct(np.asarray(store)),
}


@pytest.mark.parametrize("make", SOLVERS.values(), ids=SOLVERS)
def test_against_the_inverse(make, tmp_path):
    store = wl.store_gram(tmp_path / "k.zarr", mlp(1), X)
    solver, gram = make(store), np.asarray(store)
    inverse = np.linalg.inv(gram + 0.1 * gram.diagonal().mean() * np.eye(30))
    np.testing.assert_allclose(solver.solve(RIGHT, 0.1), inverse @ RIGHT, atol=1e-9)
    left, right = solver.inverse_form(RIGHT, 0.1)
    np.testing.assert_allclose(left.T @ right, RIGHT.T @ inverse @ RIGHT, atol=1e-8)
    (predictions,) = solver.predictions(gram[:3], RIGHT, [0.1])
    np.testing.assert_allclose(predictions, gram[:3] @ inverse @ RIGHT, atol=1e-8)


def test_a_shortlist_finds_the_best_noise_for_many_targets():
    rng = np.random.default_rng(0)
    x = rng.normal(size=(60, 10))
    gram, targets = x @ x.T, x @ rng.normal(size=(10, 300)) + 2 * rng.normal(size=(60, 300))
    spectrum, each = Spectrum(gram), np.arange(60)
    grid = np.unique(spectrum.noise_grid())
    errors = (spectrum.held_out(targets, grid, each).errors ** 2).sum((0, 2))
    assert spectrum.noise_by_held_out(targets, each, np.ones(60)) == grid[errors.argmin()]
