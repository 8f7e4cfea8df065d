"""A program at finite width."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from widelimit.errors import InputError, shown, whole_number
from widelimit.model.activations import apply_elementwise
from widelimit.netsor.variables import AVar, GVar, HVar, InputGroup, Linear, Scalar, Tape, Variable, function_name
from widelimit.runtime import random_generator, require_memory


class Run:
    """`outputs` holds the outputs, and `run[variable]` is a G-var's or an H-var's vector."""

    def __init__(self, tape: Tape, outputs: Sequence[Scalar], width: int, seed: Any) -> None:
        self.width, self._tape, rng = whole_number("width", width), tape, random_generator(seed)
        last_use = {line.source: line for line in tape.lines if isinstance(line, Linear) and line.source is not None}
        vectors = sum(isinstance(line, GVar | HVar) for line in tape.lines)
        require_memory(
            8 * self.width * (vectors + self.width * _most_matrices(tape, last_use)), "this run", "reduce the width"
        )
        self._values: dict[Variable, Any] = {}
        drawn: dict[Any, np.ndarray] = {}
        with np.errstate(all="ignore"):
            for line in tape.lines:
                if isinstance(line, HVar):
                    arguments = (self._values[argument] for argument in line.arguments)
                    value = apply_elementwise(function_name(line.function), line.function, *arguments)
                elif not isinstance(line, Linear):
                    continue
                elif line.terms is not None:
                    value = self._sum(line, line.terms.items())
                else:
                    if line.source not in drawn:
                        drawn[line.source] = self._draw(line.source, rng)
                    source = drawn.pop(line.source) if last_use[line.source] is line else drawn[line.source]
                    value = (
                        source[line.operand]
                        if isinstance(line.source, InputGroup)
                        else source @ self._values[line.operand]
                    )
                if not np.isfinite(value).all():
                    raise InputError(f"{line} holds NaN or infinity in this run; is every nonlinearity controlled?")
                self._values[line] = value
        self.outputs = np.array([self._values[scalar] for scalar in outputs])

    def __getitem__(self, variable: Variable) -> Any:
        terms = list(variable.in_lines()) if isinstance(variable, Linear) else [(variable, 1.0)]
        if not all(isinstance(term, Variable) and term in self._values for term, _ in terms):
            raise InputError(f"{shown(variable)} is no vector or scalar of the program as it was when it ran")
        return self._sum(variable, terms)

    def _sum(self, variable: Variable, terms: Any) -> Any:
        zero = np.zeros(() if isinstance(variable, Scalar) else self.width)
        return sum((factor * self._values[term] for term, factor in terms), zero)

    def _draw(self, source: Any, rng: np.random.Generator) -> np.ndarray:
        if isinstance(source, InputGroup):
            root = source.root()
            return source.mean[:, None] + root @ rng.standard_normal((root.shape[1], self.width))
        shape = (self.width, self.width) if isinstance(source, AVar) else self.width
        return rng.normal(0, math.sqrt(source.variance / self.width), shape)


def _most_matrices(tape: Tape, last_use: dict) -> int:
    """How many A-vars are alive at once, each from its first use to its last."""
    alive, most = set(), 0
    for line in tape.lines:
        if isinstance(line, Linear) and isinstance(line.source, AVar):
            alive.add(line.source)
            most = max(most, len(alive))
            if last_use[line.source] is line:
                alive.remove(line.source)
    return most
