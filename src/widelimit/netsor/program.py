"""A NETSOR program."""

from collections import Counter
from collections.abc import Iterator
from typing import Any

import numpy as np

from widelimit.errors import InputError, shown
from widelimit.model.prior import check_covariance
from widelimit.netsor.limit import Limit
from widelimit.netsor.run import Run
from widelimit.netsor.variables import (
    AVar,
    GVar,
    HVar,
    InputGroup,
    Linear,
    Matrix,
    OVar,
    Scalar,
    Tape,
    TypingError,
    Variable,
    function_name,
)

TERMS_SHOWN = 5


class Program:
    """Declare inputs and matrices here, then write lines as `W @ h`, arithmetic on G-vars, and `nonlin`."""

    def __init__(self) -> None:
        self._tape = Tape()
        self._outputs: list[Scalar] = []

    def inputs(self, covariance: Any, *, mean: Any = 0.0, name: str | None = None) -> list[GVar]:
        """G-vars with this joint covariance, which may be singular. Those of separate calls are independent."""
        try:
            matrix = np.atleast_2d(np.array(covariance, float))
            means = np.broadcast_to(np.array(mean, float), len(matrix))
        except (TypeError, ValueError):
            raise InputError(
                f"inputs: expected a covariance matrix and a mean for each row, got {shown((covariance, mean))}"
            ) from None
        if not matrix.size or not np.isfinite(means).all():
            raise InputError(
                f"inputs: expected at least one variable, and finite means, got {shown((covariance, mean))}"
            )
        check_covariance("covariance", matrix)
        return InputGroup(means, (matrix + matrix.T) / 2).declare(self._tape, name)

    def matrix(self, *, variance: float = 1.0, name: str | None = None) -> AVar:
        """An A-var, with entries N(0, variance / width). It may be used any number of times."""
        return AVar(self._tape, variance, name)

    def readout(self, *, variance: float = 1.0, name: str | None = None) -> OVar:
        """An O-var v, with entries N(0, variance / width). `v @ h` is a scalar; scalars combine linearly."""
        return OVar(self._tape, variance, name)

    def output(self, *scalars: Scalar) -> None:
        """Add to the program's outputs."""
        for scalar in scalars:
            if not isinstance(scalar, Scalar) or scalar.tape is not self._tape:
                raise TypingError(f"an output is this program's O-var times an H-var, as in v @ h, got {shown(scalar)}")
        for scalar in scalars:
            self._tape.record(scalar)
            self._outputs.append(scalar)

    def limit(self, *, seed: Any = 0, samples: int = 2**15) -> Limit:
        """The program at infinite width. `seed` and `samples` matter only for quasi-Monte Carlo."""
        return Limit(self._tape, list(self._outputs), seed, samples)

    def run(self, *, width: int, seed: Any = None) -> Run:
        """One draw of the program at a finite width."""
        return Run(self._tape, self._outputs, width, seed)

    def counts(self) -> dict[str, int]:
        """How many variables there are of each type."""
        found = Counter(variable.kind for variable in self._tape.lines)
        return {f"{kind}s": found[kind] for kind in ("G-var", "H-var", "A-var", "O-var")} | {
            "outputs": len(self._outputs)
        }

    def lines(self) -> Iterator[str]:
        yield from map(_line, self._tape.lines)
        yield from (f"Output   {scalar}" for scalar in self._outputs)

    def __str__(self) -> str:
        return "\n".join(self.lines())

    def __repr__(self) -> str:
        return f"<Program of {', '.join(f'{count:,} {kind}' for kind, count in self.counts().items())}>"


def _line(variable: Variable) -> str:
    if isinstance(variable, Matrix):
        return f"Input    {variable} : {variable.kind[0]} ~ N(0, {variable.variance:.4g} / n)"
    if isinstance(variable, HVar):
        return (
            f"Nonlin   {variable} : H = {function_name(variable.function)}({', '.join(map(str, variable.arguments))})"
        )
    assert isinstance(variable, Linear)
    source, is_vector = variable.source, isinstance(variable, GVar)
    if isinstance(source, InputGroup):
        index = variable.operand
        return f"Input    {variable} : G ~ N({source.mean[index]:.4g}, {source.covariance([index], [index])[0, 0]:.4g})"
    if variable.terms is None:
        return (
            f"MatMul   {variable} : G = {source} @ {variable.operand}"
            if is_vector
            else f"Readout  {variable} = {source} @ {variable.operand}"
        )
    terms = [f"{factor:.4g} {term}".removeprefix("1 ") for term, factor in variable.terms.items()]
    if len(terms) > TERMS_SHOWN:
        terms = [*terms[: TERMS_SHOWN - 2], f"({len(terms) - TERMS_SHOWN + 1} more)", terms[-1]]
    total = " + ".join(terms).replace("+ -1 ", "- ").replace("+ -", "- ") or "0"
    return f"LinComb  {variable} : G = {total}" if is_vector else f"Combine  {variable} = {total}"
