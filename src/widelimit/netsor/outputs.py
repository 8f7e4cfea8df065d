"""A program as the distances read it: its outputs, and the lines that they depend on."""

import functools
from collections.abc import Sequence

from widelimit.netsor.limit import Estimate, Limit
from widelimit.netsor.program import Program
from widelimit.netsor.sampling import FiniteProgram, needed_lines
from widelimit.netsor.variables import Linear


class Outputs:
    def __init__(self, program: Program) -> None:
        self.scalars = list(program._outputs)
        self.count = len(self.scalars)
        self.tape = needed_lines(program._tape, self.scalars)

    @functools.cached_property
    def limit(self) -> Limit:
        return Limit(self.tape, self.scalars, seed=0, samples=2**15)

    def covariance(self, variables: Sequence[Linear]) -> Estimate:
        """Of G-vars or scalars in the limit, with its error."""
        return self.limit._covariance(variables)

    def at(self, width: int) -> FiniteProgram:
        return FiniteProgram(self.tape, self.scalars, width)
