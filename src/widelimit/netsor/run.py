"""A program at finite width."""

import math
from typing import Any

import numpy as np

from widelimit.errors import InputError, random_generator, shown, whole_number
from widelimit.model.elementwise import apply_elementwise
from widelimit.netsor.variables import AVar, GVar, HVar, InputGroup, Linear, Tape, Variable, function_name
from widelimit.support.memory import require_memory


class Run:
    """One draw of a program. `run[variable]` is a G-var's or an H-var's vector, of shape `(width,)`.

    Attributes:
        outputs: The program's outputs, of shape `(outputs,)`.
        width: The length of its vectors.
    """

    def __init__(self, tape: Tape, width: int, seed: Any) -> None:
        self.width = whole_number("width", width)
        rng = random_generator(seed)
        last_use = {line.source: line for line in tape.lines if line.source is not None}
        vectors = sum(isinstance(line, GVar | HVar) for line in tape.lines)
        require_memory(
            8 * self.width * (vectors + self.width * _most_matrices(tape, last_use)), "this run", "reduce the width"
        )
        self._values: dict[Variable, Any] = {}
        drawn: dict[Any, np.ndarray] = {}  # the inputs and matrices that are still to be used
        for line in tape.lines:
            if line.source is not None and line.source not in drawn:
                drawn[line.source] = self._draw(line.source, rng)
            if isinstance(line, HVar | Linear):
                self._values[line] = evaluate(line, self._values, drawn)
            if last_use.get(line.source) is line:
                del drawn[line.source]
        self.outputs = np.array([self._values[scalar] for scalar in tape.outputs])

    def __getitem__(self, variable: Variable) -> Any:
        terms = list(variable.in_lines()) if isinstance(variable, Linear) else [(variable, 1.0)]
        if not all(isinstance(term, Variable) and term in self._values for term, _ in terms):
            raise InputError(f"{shown(variable)} is no vector or scalar of the program as it was when it ran")
        return sum(factor * self._values[term] for term, factor in terms)

    def _draw(self, source: Any, rng: np.random.Generator) -> np.ndarray:
        if isinstance(source, InputGroup):
            return source.draw(self.width, rng)
        shape = (self.width, self.width) if isinstance(source, AVar) else self.width
        return rng.normal(0, math.sqrt(source.variance / self.width), shape)


@np.errstate(all="ignore")
def evaluate(line: HVar | Linear, values: dict[Variable, Any], drawn: dict[Any, Any]) -> Any:
    """From the `values` of earlier lines, and the inputs and matrices that were `drawn`."""
    if isinstance(line, HVar):
        arguments = (values[argument] for argument in line.arguments)
        value = apply_elementwise(function_name(line.function), line.function, *arguments)
    elif line.terms is not None:
        value = sum(factor * values[term] for term, factor in line.terms.items())
    elif isinstance(line.source, InputGroup):
        value = drawn[line.source][line.operand]
    else:
        value = drawn[line.source] @ values[line.operand]
    if not np.isfinite(value).all():
        raise InputError(f"{line} holds NaN or infinity in this run; is every nonlinearity controlled?")
    return value


def _most_matrices(tape: Tape, last_use: dict) -> int:
    """How many A-vars are alive at once, each from its first use to its last."""
    alive = set()
    most = 0
    for line in tape.lines:
        if isinstance(line.source, AVar):
            alive.add(line.source)
            most = max(most, len(alive))
            if last_use[line.source] is line:
                alive.remove(line.source)
    return most
