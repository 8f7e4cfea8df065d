"""The thesis's lemmas, checked numerically."""

import numpy as np
import pytest
import scipy.linalg
from scipy import stats

import widelimit as wl
from widelimit.model.network import steps_of
from widelimit.width.bounds.recursions import normal_norm

from networks import as_matrix, random_covariance, relative_error

seeds = pytest.mark.parametrize("seed", range(4))


def root(matrix):
    values, vectors = np.linalg.eigh(matrix)
    return vectors * np.sqrt(np.maximum(values, 0))[..., None, :] @ vectors.mT


@pytest.mark.parametrize("p", [2, 3, 4.5, 8])
def test_lemma_1_1(p):
    assert normal_norm(p) == pytest.approx(stats.norm.expect(lambda z: abs(z) ** p) ** (1 / p))
    covariance = random_covariance(5)
    x = np.random.default_rng(0).multivariate_normal(np.zeros(5), covariance, 200_000)
    ratio = np.mean(np.linalg.norm(x, axis=1) ** p) ** (1 / p) / (normal_norm(p) * np.trace(covariance) ** 0.5)
    assert ratio == pytest.approx(1, abs=0.005) if p == 2 else ratio < 1


@seeds
def test_lemma_1_2_part_5(seed):
    a, b = random_covariance(4, seed), random_covariance(4, seed + 10)
    apart = np.linalg.norm(root(a) - root(b))
    assert np.trace(a + b - 2 * scipy.linalg.sqrtm(root(a) @ b @ root(a))).real ** 0.5 <= apart
    coupled = np.random.default_rng(seed).normal(size=(100_000, 4)) @ (root(a) - root(b))
    assert np.mean(np.linalg.norm(coupled, axis=1) ** 4) ** 0.25 <= normal_norm(4) * apart


@pytest.mark.parametrize("activation", [wl.ReLU(), wl.Tanh(), wl.GELU()], ids=repr)
@pytest.mark.parametrize("correlation", [wl.Independent(), wl.Exponential(3)], ids=repr)
def test_lemma_1_4(activation, correlation):
    net = wl.Network(wl.Conv(1), activation, wl.Conv(2, stride=3, padding="valid", correlation=correlation))
    covered, uncovered = ([[[0, 0, 0, 1.0, -1.0]]], [[[0, 0, 1.0, 0, 0]]])
    assert wl.kernel(net, covered).max() > 0.01 and not wl.kernel(net, uncovered).any()


@seeds
def test_lemma_2_1(seed):
    sigma, a = random_covariance(3, seed), np.random.default_rng(seed).normal(size=(2, 4, 5))
    net = wl.Network(wl.Conv(3, covariance=sigma))
    b = (
        wl.sample(net, a, width=1, draws=60_000, outputs=2, seed=seed, method="weights")
        .swapaxes(1, 2)
        .reshape(60_000, -1)
    )
    assert relative_error(b.T @ b / len(b), np.kron(np.eye(2), as_matrix(wl.kernel(net, a)))) < 0.03
    (layer,) = wl.wasserstein_bound(net, a, width=1).layers
    size = 2 / 4 * (a**2).sum()
    assert (b**2).sum(1).mean() <= layer.rho * size <= layer.c_patch * layer.sigma_op * size


@seeds
def test_lemma_2_2(seed):
    sigma, rng, n = random_covariance(2, seed), np.random.default_rng(seed), 20
    (step,) = steps_of(wl.Network(wl.Conv(2, covariance=sigma, padding="valid")), (4,))
    x = rng.exponential(size=(5000, n, 4))
    moment = 1 + np.eye(4)
    error = ((root(step.transport(x.mT @ x / n)) - root(step.transport(moment))) ** 2).sum((1, 2)).mean()
    spread = ((x[..., None] * x[..., None, :] - moment) ** 2).sum((2, 3)).mean()
    assert 0 < error <= np.abs(sigma).sum() ** 2 * spread / (n * np.linalg.eigvalsh(step.transport(moment))[0])
