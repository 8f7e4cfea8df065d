"""The lower confidence limit on W2^2 from a dual witness that is quadratic in the directions' squared norms (Q).

It sees all directions at once. No term of it is linear in Khat - K, so the draws need not grow with the width.
"""

import numpy as np

from widelimit.model.arrays import square_roots
from widelimit.width.bracket.lower import confidence_limit
from widelimit.width.bracket.result import LIMIT_NAMES
from widelimit.width.bracket.sample import Sample, couplings

TANGENTS = np.linspace(0, 1, 11)  # tau
MOST_POINTS = 64  # outputs that are drawn from each Khat
FEWEST_POINTS = 4
ENOUGH_POINTS = 2**18  # over all draws and channels


def quadratic_limit(sample: Sample, miss: float, rng: np.random.Generator) -> float:
    """It is too high with probability `miss`. A quarter of the draws fit the witness, and the others score it."""
    outputs = sample.outputs
    eigenvalues = sample.eigenvalues
    fitted = sample.pairs // 4
    total = sum(couplings(sample.deltas(block), outputs) for block in sample.blocks(range(fitted)))
    witness = fitted_witness(np.asarray(total) / (2 * fitted), eigenvalues, outputs)
    points = min(max(ENOUGH_POINTS // (2 * sample.pairs * outputs), FEWEST_POINTS), MOST_POINTS)
    seed = int(rng.integers(2**63))

    def scores(block: slice) -> np.ndarray:
        stream = np.random.default_rng([seed, block.start])
        deltas = sample.deltas(block)
        diagonals = np.einsum("sii->si", deltas)
        gains = outputs**2 * (diagonals @ witness * diagonals).sum(1)
        gains += 2 * outputs * np.einsum("sij,sij,ij->s", deltas, deltas, witness)
        roots = square_roots(deltas + np.eye(len(eigenvalues)))
        norms = np.array([_squared_norms(root, points, outputs, stream) for root in roots])
        return gains - 2 * remainder(witness, eigenvalues, outputs, norms).mean(1)

    name = f"lower limit ({LIMIT_NAMES['Q']})"
    values = np.concatenate(list(sample.map(name, scores, sample.blocks(range(fitted, sample.pairs)))))
    return max(confidence_limit(values, 1 - miss), 0.0)


def fitted_witness(k: np.ndarray, eigenvalues: np.ndarray, outputs: int) -> np.ndarray:
    """c, which is positive semidefinite and has 4 c_ii < lambda_i. Any such matrix gives a valid limit."""
    witness = k / (8 * outputs**2 * np.add.outer(1 / eigenvalues, 1 / eigenvalues))
    witness[np.diag_indices_from(witness)] *= outputs / (outputs + 2)
    units = np.outer(np.sqrt(eigenvalues), np.sqrt(eigenvalues))
    values, vectors = np.linalg.eigh(witness / units)
    witness = (vectors * np.maximum(values, 0)) @ vectors.T * units
    shrinkage = (1 + 8 * outputs * np.abs(witness).sum(1) / eigenvalues) ** -0.5
    return witness * np.outer(shrinkage, shrinkage)


@np.errstate(divide="ignore", invalid="ignore")
def remainder(witness: np.ndarray, eigenvalues: np.ndarray, outputs: int, norms: np.ndarray) -> np.ndarray:
    """r at the squared norms y, (..., size), for the best tangent."""
    pull = (norms - outputs) @ witness
    form = (pull * (norms - outputs)).sum(-1)
    least = np.full(form.shape, np.inf)
    for tangent in TANGENTS:
        slopes = tangent * pull - 2 * witness.diagonal()
        room = eigenvalues + 2 * slopes
        value = (1 - tangent) ** 2 * form / 2 + (2 * norms * slopes**2 / room).sum(-1)
        least = np.where((room > 0).all(-1), np.minimum(least, value), least)
    return least


def _squared_norms(root: np.ndarray, points: int, outputs: int, rng: np.random.Generator) -> np.ndarray:
    """Over the channels, of outputs whose covariance has that root: (points, size)."""
    z = rng.standard_normal((points * outputs, len(root))) @ root.T
    return (z**2).reshape(points, outputs, -1).sum(1)
