"""A program at infinite width (Theorem B.7 and Corollary B.8)."""

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from widelimit.errors import InputError, random_generator, whole_number
from widelimit.netsor.integrals import CLOSED_FORM, QUADRATURE, Integrator, check_integrable
from widelimit.netsor.moments import Moments, checked
from widelimit.netsor.structure import Structure
from widelimit.netsor.variables import TOO_LARGE, GVar, Tape, TypingError, check_function, function_name
from widelimit.support.memory import require_memory

FINE = 64  # nodes of the first quadrature
COARSE = 48  # and of the one that checks it
REPLICATES = 8
SAMPLES = 2**15
SMOOTH = 1e-7  # if the two differ by more than this share, a function has a kink or a jump that they do not allow for
UNRELIABLE = 0.05


class Estimate(NamedTuple):
    """A result of the limit.

    Attributes:
        value: The result.
        error: 0 after closed forms, the change under a coarser rule after quadrature, and else a standard error.
    """

    value: Any
    error: Any


class Limit:
    """A program at infinite width, where its outputs are jointly Gaussian with mean zero.

    Attributes:
        covariance: Of the outputs, `(outputs, outputs)`.
        error: An estimate of each entry's error. The whole recursion is repeated under other rules to find it, so it
            includes what earlier lines hand on.
    """

    def __init__(self, tape: Tape, seed: Any = 0, samples: int = SAMPLES) -> None:
        self._structure = Structure(tape)
        self.replicates = Replicates(self._structure, seed, samples)
        self.covariance, self.error = self.replicates.covariance(tape.outputs)

    def mean_of(self, *variables: GVar) -> np.ndarray:
        """The means of n G-vars, `(n,)`.

        Args:
            *variables: G-vars of the program.

        >>> from widelimit import netsor
        >>> program = netsor.Program()
        >>> (g,) = program.inputs(4.0, mean=1.0)
        >>> program.limit().mean_of(g, 3 * g)
        array([1., 3.])
        """
        return self._structure.coefficients(variables) @ self._structure.means

    def covariance_of(self, *variables: GVar) -> np.ndarray:
        """The covariance of n G-vars, `(n, n)`.

        Args:
            *variables: G-vars of the program.

        >>> from widelimit import netsor
        >>> program = netsor.Program()
        >>> (g,) = program.inputs(4.0, mean=1.0)
        >>> program.limit().covariance_of(3 * g)
        array([[36.]])
        """
        return self.replicates.covariance(variables).value

    def expectation(self, function: Callable, *variables: GVar) -> Estimate:
        """The limit of the mean over entries of a function of G-vars, which is Theorem B.7's right-hand side.

        Args:
            function: From NumPy arrays of one shape to another of that shape, entry by entry.
            *variables: G-vars of the program, one for each of its arguments.

        Returns:
            An `Estimate`, with a `value` and its `error`.

        >>> from widelimit import netsor
        >>> program = netsor.Program()
        >>> (g,) = program.inputs(4.0, mean=1.0)
        >>> round(program.limit().expectation(lambda z: z**2, g).value, 6)
        5.0
        """
        if not callable(function) or not variables:
            raise TypingError("an expectation takes a function and at least one G-var, as in expectation(np.square, g)")
        check_function(function, len(variables))
        mean = self.mean_of(*variables)
        rows = self._structure.coefficients(variables)

        def integrate(moments: Moments) -> np.ndarray:
            covariance = moments.covariance(rows, rows)
            check_integrable(f"the expectation of {function_name(function)}", checked(function), 1, mean, covariance)
            return moments.integrator.expectations(checked(function), mean[None], covariance[None])[0]

        return Estimate(*map(float, self.replicates.estimate(integrate)))


class Replicates:
    """The whole recursion under several rules, whose disagreement gives a result's error."""

    def __init__(self, structure: Structure, seed: Any, samples: int) -> None:
        self._structure = structure
        self._replicates = dict[tuple[int | None, int], Moments]()
        self._samples = whole_number("samples", samples, least=64, most=2**24) // REPLICATES
        self._seeds = random_generator(seed).integers(2**63, size=REPLICATES).tolist()
        self._method = self._replicate(FINE).integrator.method

    def covariance(self, variables: Sequence[Any]) -> Estimate:
        require_memory(32 * len(variables) ** 2, f"the covariance of {len(variables):,} variables", TOO_LARGE)
        rows = self._structure.coefficients(variables)
        value, error = self.estimate(lambda moments: moments.covariance(rows, rows))
        return Estimate((value + value.T) / 2, error)

    @np.errstate(all="ignore")
    def estimate(self, compute: Callable[[Moments], np.ndarray]) -> Estimate:
        first = self._replicate(FINE)
        first.integrator.method = self._method  # an earlier question must not change the answer to this one
        value = compute(first)
        if not np.isfinite(value).all():
            raise InputError("the limit overflows or diverges; reduce the variances")
        if first.integrator.method == CLOSED_FORM:
            return Estimate(value, np.zeros_like(value))
        rules: list[int | None] = [FINE, COARSE] * (REPLICATES // 2)
        if first.integrator.method == QUADRATURE:
            error = np.abs(value - compute(self._replicate(COARSE)))
            if (error <= SMOOTH * np.abs(value).max(initial=0) + 1e-13).all():
                return Estimate(value, error)
            rules = [None] * REPLICATES
        values = np.array([compute(self._replicate(nodes, index)) for index, nodes in enumerate(rules)])
        value = values.mean(0)
        error = values.std(0, ddof=1) / math.sqrt(REPLICATES)
        if error.max(initial=0) > UNRELIABLE * np.abs(value).max(initial=0) and (values > 0).all():
            raise InputError(
                f"samples: the replicates disagree by over {UNRELIABLE:.0%}, as where they miss a heavy tail; raise it "
                f"from {REPLICATES * self._samples:,}, or reduce the variances"
            )
        return Estimate(value, error)

    def _replicate(self, nodes: int | None, index: int = 0) -> Moments:
        if (nodes, index) not in self._replicates:
            self._replicates[nodes, index] = Moments(
                self._structure, Integrator(nodes, self._samples, self._seeds[index])
            )
        return self._replicates[nodes, index]
