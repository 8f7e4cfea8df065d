"""Many draws of a program at a finite width, exactly, and without its matrices."""

import math
from typing import Any

import numpy as np

from widelimit.errors import whole_number
from widelimit.model.arrays import square_roots
from widelimit.netsor.run import evaluate
from widelimit.netsor.structure import Structure
from widelimit.netsor.variables import AVar, GVar, HVar, InputGroup, OVar, Tape, Variable

NEW_DIRECTION = 1e-12  # of an operand's norm; less than that is rounding error
ENTRY_SECONDS = 2e-8  # rough, on one core: for an entry of a vector
PRODUCT_SECONDS = 2e-9  # and for an entry of each earlier operand of a matrix


class LazyMatrices:
    """An A-var in each of several draws, of which only the images of the directions that it has met are drawn.

    A direction that is fixed by the past and orthogonal to the earlier ones has a fresh, independent image.
    """

    def __init__(self, variance: float, uses: int, draws: int, width: int, rng: np.random.Generator) -> None:
        self._directions = np.zeros((draws, uses, width))  # orthonormal, but 0 for an operand that brought nothing new
        self._images = rng.normal(0, math.sqrt(variance / width), (draws, uses, width))
        self._used = 0

    def __matmul__(self, operands: np.ndarray) -> np.ndarray:
        """(draws, width), as the result is."""
        known = self._directions[:, : self._used]
        rest = operands[:, None]
        coordinates = np.zeros((len(operands), 1, self._used + 1))
        for _ in range(2):  # the second pass removes the first one's rounding error
            along = rest @ known.mT
            rest = rest - along @ known
            coordinates[..., :-1] += along
        lengths = np.linalg.norm(rest[:, 0], axis=1)
        is_new = lengths > NEW_DIRECTION * np.linalg.norm(operands, axis=1)
        self._directions[is_new, self._used] = rest[is_new, 0] / lengths[is_new, None]
        coordinates[is_new, 0, -1] = lengths[is_new]
        self._used += 1
        return (coordinates @ self._images[:, : self._used])[:, 0]


class FiniteProgram:
    """Given all else, the outputs are Gaussian through the O-vars."""

    is_gaussian = False

    def __init__(self, tape: Tape, width: int) -> None:
        self._width = whole_number("width", width)
        self._size = len(tape.outputs)
        tape = tape.needed()
        self._vectors = [line for line in tape.lines if isinstance(line, GVar | HVar)]
        self._products = tape.products()
        structure = Structure(tape)
        coefficients = structure.coefficients(tape.outputs).tocsc()
        column_of = {atom: index for index, atom in enumerate(structure.atoms)}
        self._mixings = {
            matrix: coefficients[:, [column_of[product] for product in products]].toarray()
            for matrix, products in self._products.items()
            if isinstance(matrix, OVar)
        }

        uses = [len(products) for products in self._products.values()]
        inputs = sum(len(source.mean) for source in structure.sources if isinstance(source, InputGroup))
        terms = sum(len(line.terms or ()) for line in self._vectors if isinstance(line, GVar))
        vectors = len(self._vectors) + inputs + 2 * sum(uses) + self._size
        earlier = terms + sum(count**2 for count in uses)
        self.covariance_seconds = self._width * (ENTRY_SECONDS * vectors + PRODUCT_SECONDS * earlier)
        self.covariance_bytes = 8 * (self._width * vectors + 2 * self._size**2)

    def outputs(self, draws: int, rng: np.random.Generator) -> np.ndarray:
        """(draws, outputs)."""
        return (square_roots(self.covariances(draws, rng)) @ rng.standard_normal((draws, self._size, 1)))[..., 0]

    def covariances(self, draws: int, rng: np.random.Generator) -> np.ndarray:
        """Those of the outputs, given all but the O-vars: (draws, outputs, outputs)."""
        values: dict[Variable, np.ndarray] = {}
        drawn: dict[Any, Any] = {}
        for line in self._vectors:
            if line.source is not None and line.source not in drawn:
                drawn[line.source] = self._draw(line.source, draws, rng)
            values[line] = evaluate(line, values, drawn)
        total = np.zeros((draws, self._size, self._size))
        for readout, mixing in self._mixings.items():
            features = mixing @ np.stack([values[product.operand] for product in self._products[readout]], 1)
            total += readout.variance / self._width * features @ features.mT
        return total

    def _draw(self, source: AVar | InputGroup, draws: int, rng: np.random.Generator) -> Any:
        if isinstance(source, AVar):
            return LazyMatrices(source.variance, len(self._products[source]), draws, self._width, rng)
        return source.draw(draws * self._width, rng).reshape(-1, draws, self._width)
