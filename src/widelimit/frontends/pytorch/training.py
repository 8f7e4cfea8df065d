"""What one module's own NTK says of its training."""

import numpy as np
import torch
from scipy.sparse.linalg import LinearOperator, eigsh

from widelimit.frontends.pytorch.jacobians import Jacobians
from widelimit.frontends.pytorch.probe import Probe
from widelimit.frontends.pytorch.tangents import transformable
from widelimit.support.progress import progress_counter

COMPARED_OUTPUTS = 3
LANCZOS_VECTORS = 12
LANCZOS_TOLERANCE = 1e-2


def distance_of_ntk(probe: Probe, limit: np.ndarray, seed: int) -> float:
    """Of one output's NTK from the `limit`, relative and in the Frobenius norm: the root mean square of a few."""
    jacobians = Jacobians(probe, seed)
    outputs = min(probe.shape[0], COMPARED_OUTPUTS)
    advance = progress_counter("the module's own NTK", 100)
    squares = []
    for output in range(outputs):
        rows = [(image, output) for image in range(len(probe.images))]
        own = jacobians.products(rows, rows, lambda share: advance(100 * share / outputs))
        squares.append(np.sum((own - limit) ** 2) / np.sum(limit**2))
    return float(np.sqrt(np.mean(squares)))


@torch.enable_grad()
def largest_learning_rate(probe: Probe, seed: int) -> float | None:
    """On half the mean squared error it is 2 N / lambda, with lambda the largest eigenvalue of the N outputs' NTK.

    None if PyTorch cannot differentiate the way back, or the NTK is 0 or overflows.
    """
    parameters = list(probe.trained.values())
    with transformable():
        outputs = probe.run(probe.images, seed).ravel()
    weights = torch.zeros_like(outputs, requires_grad=True)

    def times_ntk(vector: np.ndarray) -> np.ndarray:
        cotangent = torch.as_tensor(vector.ravel()).to(outputs)
        step = torch.autograd.grad(outputs, list(linear), cotangent, retain_graph=True)
        return torch.autograd.grad(list(linear.values()), weights, step, retain_graph=True)[0].double().cpu().numpy()

    try:
        gradients = torch.autograd.grad(outputs, parameters, weights, create_graph=True, allow_unused=True)
        linear = {key: each for key, each in zip(parameters, gradients) if each is not None and each.requires_grad}
        start = times_ntk(np.random.default_rng(seed).normal(size=len(outputs)))
    except (RuntimeError, ValueError):
        return None
    if not np.isfinite(start).all() or not start.any():
        return None
    if len(outputs) <= LANCZOS_VECTORS:
        largest = np.linalg.eigvalsh([times_ntk(each) for each in np.eye(len(outputs))])[-1]
    else:
        ntk = LinearOperator((len(outputs),) * 2, times_ntk, dtype=float)
        (largest,) = eigsh(ntk, 1, v0=start, ncv=LANCZOS_VECTORS, tol=LANCZOS_TOLERANCE, return_eigenvectors=False)
    return float(2 * len(outputs) / largest)
