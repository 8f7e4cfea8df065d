"""An activation with a kink at 0, or too sharp for a Hermite series, as a series in the angle t of cos t = rho.

A kink makes E phi(a) phi(b) singular in rho at 1 and -1, but leaves it smooth in t. The functions
psi(z) = (phi(sd z) - phi(0)) / sd, for all sd in range, nearly lie in a space of few dimensions. With u_r an
orthonormal basis of it and psi = sum c_r(sd) u_r,

    E psi1(a) psi2(b) = sum c_r(sd1) c_s(sd2) H_rs(t)        H_rs(t) = E u_r(a) u_s(b)

H comes from polar quadrature, and is kept as a Chebyshev series. So is J = dH/drho, which gives E phi'(a) phi'(b). Each
stage is refined until its own check of convergence passes; unlike the Hermite series, it has no proved bound.
"""

import itertools
import math
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.polynomial import chebyshev

from widelimit.kernels.engines.fused import schema
from widelimit.kernels.engines.fused.expanding.pieces import Expansion, Piece, deviations_on, fitted_pieces
from widelimit.model.gaussian import RADIUS, fine_rule, polar_rule
from widelimit.model.nonlinearity import Nonlinearity, value_at_zero

QUADRATURE_NODES = (48, 72, 108, 160)  # along the radius, and along each arc
DEGREES = (24, 40, 72, 128)
MOST_DIMENSIONS = 40
ACCURACY = 1e-13  # of each stage
TERM_SHARE = 1e-3  # of the tolerance, below which a term is dropped
Basis = Callable[[np.ndarray], np.ndarray]  # from points z to (dimensions, points)


def angular_expansion(
    activation: Nonlinearity, deviation: float, tolerance: float, with_slope: bool
) -> Expansion | None:
    """For standard deviations up to `deviation`, or None if a stage does not converge.

    J comes from the activation's derivative `with_slope`. Otherwise it comes from H, with an error of up to 1e-9 at
    parallel inputs, where a gradient of the NNGP does not depend on it.
    """
    from scipy.linalg import qr, solve_triangular

    at_zero = value_at_zero(activation)
    z, masses = fine_rule()
    roots = np.sqrt(masses[np.abs(z) < RADIUS + 3])
    z = z[np.abs(z) < RADIUS + 3]

    def psi(deviations: np.ndarray, points: np.ndarray) -> np.ndarray:
        return (activation(np.multiply.outer(deviations, points)) - at_zero) / deviations[:, None]

    pieces = fitted_pieces(lambda deviations: psi(deviations, z) * roots, deviation, at_zero, ACCURACY)
    if not pieces:
        return None
    # A few of the functions span the rest. As combinations of those, the basis can be evaluated anywhere.
    deviations = np.concatenate([deviations_on(piece.lower, piece.upper) for piece in pieces])
    samples = psi(deviations, z) * roots
    lengths = np.linalg.norm(samples, axis=1)
    if not (lengths > 0).all():
        return None
    vectors, triangle, order = qr((samples / lengths[:, None]).T, mode="economic", pivoting=True)
    importance = np.abs(np.diag(triangle))
    rank = int((importance > ACCURACY).sum())
    if rank > MOST_DIMENSIONS:
        return None

    chosen = order[:rank]
    combination = solve_triangular(triangle[:rank, :rank], np.diag(1 / lengths[chosen]), "T")

    def basis(points: np.ndarray) -> np.ndarray:
        return combination @ psi(deviations[chosen], points)

    def basis_slopes(points: np.ndarray) -> np.ndarray:
        return combination @ activation.slope_at(np.multiply.outer(deviations[chosen], points))

    weights = np.outer(importance[:rank], importance[:rank])
    moments = _converged_series(basis, weights, z, roots)
    if moments is None:
        return None
    slopes = _converged_series(basis_slopes, weights, z, roots) if with_slope else _slope_series(moments)
    if slopes is None:
        return None
    value_sizes, value_matrices = _packed(moments, weights, tolerance * TERM_SHARE)
    slope_sizes, slope_matrices = _packed(slopes, weights, tolerance * TERM_SHARE)
    header = [schema.FIRST_RANK + len(value_sizes), len(value_matrices)]
    projection = np.column_stack([roots, vectors[:, :rank]])
    return Expansion(
        schema.ANGULAR,
        [_projected(piece, projection) for piece in pieces],
        2 * (rank + 1),
        np.array(header + value_sizes + slope_sizes),
        np.concatenate([value_matrices, slope_matrices]),
        at_zero,
        cycles=50 + len(value_matrices),
        summary=f"a series of {len(value_matrices)} terms in the angle",
    )


def _moments_at(basis: Basis, angle: float, nodes: int) -> tuple[np.ndarray, np.ndarray]:
    """H at the angle and at pi less the angle, by the rule of `gaussian.product_expectation`.

    Along each of its two arcs, b takes the values of a in reverse order, and on the first with the other sign.
    """
    fractions, shares, radii, masses = polar_rule(nodes)
    at_angle: Any = 0.0
    at_supplement: Any = 0.0
    for is_first, start, length in ((True, 0.0, angle), (False, angle, math.pi - angle)):
        a = np.outer(np.sin(start + fractions * length), radii)
        mass = np.outer(shares * length, masses).ravel()
        above, below = (basis(each.ravel()).reshape(-1, *a.shape) for each in (a, -a))
        weighted = np.hstack([each.reshape(len(each), -1) * mass for each in (above, below)])
        mirrored = [each[:, ::-1].reshape(len(each), -1) for each in (above, below)]
        alike = weighted @ np.hstack(mirrored).T
        unlike = weighted @ np.hstack(mirrored[::-1]).T
        at_angle += unlike if is_first else alike
        at_supplement += alike if is_first else unlike
    return at_angle, at_supplement


def _converged_series(basis: Basis, weights: np.ndarray, z: np.ndarray, roots: np.ndarray) -> np.ndarray | None:
    """Shaped (degrees, dimensions, dimensions), in x = 2 t / pi - 1. At t = 0, a rule in one dimension checks it."""
    samples = basis(z) * roots
    parallel = samples @ samples.T
    scale = np.abs(parallel * weights).max()

    def is_small(errors: np.ndarray, allowed: float) -> bool:
        return bool(np.abs(errors * weights).max() <= allowed * scale)

    exact_enough = (each for each in QUADRATURE_NODES if is_small(_moments_at(basis, 0, each)[0] - parallel, ACCURACY))
    nodes = next(exact_enough, None)
    if nodes is None:
        return None
    for degree in DEGREES:
        points = chebyshev.chebpts1(degree)
        acute, obtuse = zip(*(_moments_at(basis, (x + 1) * math.pi / 2, nodes) for x in points[: degree // 2]))
        series = np.tensordot(np.linalg.inv(chebyshev.chebvander(points, degree - 1)), [*acute, *obtuse[::-1]], 1)
        if is_small(series[-2:], ACCURACY / 20):
            return series
    return None


def _slope_series(moments: np.ndarray) -> np.ndarray:
    """J = -(dH/dt) / sin t. Dividing would magnify rounding at both ends, so J sin t is fitted by least squares."""
    points = chebyshev.chebpts1(2 * len(moments))
    by_angle = chebyshev.chebval(points, chebyshev.chebder(moments.reshape(len(moments), -1))).T * (2 / math.pi)
    design = chebyshev.chebvander(points, len(moments) - 4) * -np.cos(points * math.pi / 2)[:, None]
    return np.linalg.lstsq(design, by_angle)[0].reshape(-1, *moments.shape[1:])


def _packed(series: np.ndarray, weights: np.ndarray, tolerance: float) -> tuple[list[int], np.ndarray]:
    """In the form of `schema`, without the terms that are too small to matter."""
    matters = np.abs(series) * weights > tolerance
    matters |= matters.mT  # so that the kernel is symmetric
    lengths = (matters * np.arange(1, len(weights) + 1)).max(2)
    lengths = np.maximum.accumulate(lengths[:, ::-1], axis=1)[:, ::-1]
    degrees = range(np.flatnonzero(lengths.any(1)).max(initial=0), -1, -1)
    rows = [lengths[degree][lengths[degree] > 0].tolist() for degree in degrees]
    sizes = [len(degrees), *itertools.chain.from_iterable([len(each), *each] for each in rows)]
    is_kept = np.arange(len(weights)) < lengths[degrees, :, None]
    return sizes, series[degrees][is_kept]


def _projected(piece: Piece, projection: np.ndarray) -> Piece:
    """Onto the mean and the basis. After each factor c comes the slope of sd c, which the gradients need."""
    factors = projection.T @ piece.coefficients
    half_width = (piece.upper - piece.lower) / 2
    slopes = np.zeros_like(factors)
    for slope, factor in zip(slopes, factors):
        product = chebyshev.chebmul([piece.lower + half_width, half_width], factor)
        derivative = chebyshev.chebder(product) / half_width
        slope[: len(derivative)] = derivative
    coefficients = np.stack([factors, slopes], axis=1).reshape(-1, schema.COEFFICIENTS)
    return piece._replace(places=np.arange(len(coefficients)), coefficients=coefficients)
