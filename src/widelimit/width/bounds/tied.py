"""The tied-weights bound (T), for NETSOR programs, whose matrices may be used any number of times."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from widelimit.model.nonlinearity import Nonlinearity
from widelimit.netsor.limit import Limit
from widelimit.netsor.variables import AVar, GVar, HVar, Linear, Matrix, Scalar, Tape, Variable, function_name
from widelimit.width.bounds.scope import Unproved, checked_lipschitz

ROOT_GAIN = 2.7  # bounds |R - Id|_op / |R^T R - Id| for a Cholesky factor R
CLEAR_EIGENVALUE = 1e-10  # relative to the largest
INEXACT = 1e-6  # the relative error of moments that were sampled, and not integrated


class Operands(NamedTuple):
    """What one matrix multiplies, under the limit law."""

    norms: dict[Linear, float]  # sqrt(V_hh), for each product
    rank: int
    scatter: float  # at least v
    scatter_square: float  # at least v2

    def tau(self, width: float) -> float:
        return ROOT_GAIN * (3 * self.scatter**2 / width**2 + self.scatter_square / width**3) ** 0.25


class TiedBound:
    """Does once what no width changes. It is for one copy of the O-vars."""

    def __init__(self, tape: Tape, limit: Limit) -> None:
        self._tape = tape
        self._limit = limit
        self._depth = max(depth for line, depth in tape.depths().items() if not isinstance(line, Scalar))  # D
        self._reason = None
        self._operands: dict[Matrix, Operands] = {}
        try:
            self._slopes = {line: _lipschitz(line) for line in tape.lines if isinstance(line, HVar)}
            for matrix, products in tape.products().items():
                if matrix.variance:
                    self._operands[matrix] = self._described(matrix, products)
        except Unproved as obstacle:
            self._reason = str(obstacle)

    def obstacle(self, width: float) -> str | None:
        """Why the bound does not hold at this width."""
        for matrix, operands in self._operands.items():
            if not self._reason and operands.rank > width:
                return f"{matrix} multiplies {operands.rank} independent vectors, so the bound needs that width or more"
        return self._reason

    def at(self, width: float) -> float:
        """It is infinite where there is an obstacle."""
        if self.obstacle(width):
            return math.inf
        w: dict[Variable, float] = {}
        for line in self._tape.lines:
            if isinstance(line, HVar):
                w[line] = self._slopes[line] * w[line.arguments[0]]
            elif isinstance(line, Linear) and line.terms is not None:
                w[line] = sum(abs(factor) * w[term] for term, factor in line.terms.items())
            elif isinstance(line, Linear) and (operands := self._operands.get(line.source)):
                gain = math.sqrt(line.source.variance)
                if isinstance(line.source, AVar):
                    gain *= 1 + math.sqrt(2 * len(operands.norms) / width) + math.sqrt(4 * self._depth / width)
                w[line] = gain * (w[line.operand] + operands.tau(width) * operands.norms[line])
            else:
                w[line] = 0.0
        return math.hypot(*(w[scalar] for scalar in self._tape.outputs))

    def _described(self, matrix: Matrix, products: list[Linear]) -> Operands:
        """The whitened operands do not depend on each one's scale, so all is worked out at unit norms."""
        moments, error = (each / matrix.variance for each in self._limit.replicates.covariance(products))
        norms = np.sqrt(np.maximum(moments.diagonal(), 0))
        by_product = dict(zip(products, norms.tolist()))
        if not (present := np.flatnonzero(norms)).size:
            return Operands(by_product, 0, 0.0, 0.0)
        block = np.ix_(present, present)
        units = np.outer(norms, norms)[block]
        rank, least = _rank_and_least_eigenvalue(matrix, moments[block] / units, np.linalg.norm(error[block] / units))
        operands = [products[index].operand for index in present]
        if all(isinstance(each, GVar) for each in operands) and not self._limit.mean_of(*operands).any():
            return Operands(by_product, rank, *_gaussian_scatter(rank))
        steepness = float(((self._steepness(operands) / norms[present]) ** 2).sum())
        fourth, eighth = ((len(present) + (p - 2) * steepness) / least for p in (4, 8))  # b_4 and b_8
        return Operands(by_product, rank, fourth**2 - rank, (eighth**2 + rank) ** 2)

    def _steepness(self, operands: Sequence[Variable]) -> np.ndarray:
        """l: each one's Lipschitz constant as a function of standard normal variables."""
        arguments = [each.arguments[0] if isinstance(each, HVar) else each for each in operands]
        deviations = np.sqrt(np.maximum(self._limit.covariance_of(*arguments).diagonal(), 0))  # type: ignore[arg-type]
        return deviations * [self._slopes[each] if isinstance(each, HVar) else 1.0 for each in operands]


def _lipschitz(line: HVar) -> float:
    function = line.function
    place = f"{line} = {function_name(function)}(...)"
    if len(line.arguments) > 1:
        raise Unproved(f"{place}: no Lipschitz constant is known for a function of several G-vars, as a gate is")
    if not isinstance(function, Nonlinearity):
        raise Unproved(f"{place}: the bound needs its Lipschitz constant; wrap it in Activation(..., lipschitz=...)")
    return checked_lipschitz(place, function)


def _rank_and_least_eigenvalue(matrix: Matrix, correlations: np.ndarray, error: np.floating) -> tuple[int, float]:
    if error > INEXACT:
        raise Unproved(f"the moments of what {matrix} multiplies are only sampled, which would void the bound's proof")
    values = np.linalg.eigvalsh(correlations)
    kept = values[np.abs(values) > 4 * len(values) * np.finfo(float).eps * values[-1]]
    if kept[0] < CLEAR_EIGENVALUE * kept[-1] + 10 * error:
        raise Unproved(
            f"the vectors that {matrix} multiplies are so nearly dependent that their rank is in doubt, and the "
            "bound needs it exactly; use fewer, or more distinct, inputs"
        )
    return len(kept), float(kept[0] - error)


def _gaussian_scatter(rank: int) -> tuple[float, float]:
    """v and v2 exactly, where the whitened operands' squared norm is a chi-square."""
    first, second, third, fourth = np.cumprod(rank + 2.0 * np.arange(4)).tolist()
    return second - rank, fourth - 4 * third + (4 + 2 * rank) * second - 4 * rank * first + rank**2
