"""How a program's Gaussian variables depend on each other, worked out once and without any numbers but coefficients.

Every G-var and scalar is a linear combination of atoms: inputs and products W @ h. Atoms of different sources are
independent, and Cov(W @ h, W @ h') = variance * E h h'. So the only unknowns are the moments E h h' within each family:
the H-vars that are tied together by the matrices that multiply them.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from scipy import sparse
from scipy.cluster.hierarchy import DisjointSet

from widelimit.errors import InputError, shown
from widelimit.netsor.variables import TOO_LARGE, InputGroup, Linear, Matrix, Tape, TypingError
from widelimit.support.memory import require_memory

MAX_COEFFICIENTS = 200_000_000
BYTES_PER_MOMENT = 48  # with the arrays that computing a block needs


@dataclass(eq=False)
class Family:
    """`members` are H-vars, or G-vars that serve as such, by depth: a member's moments need only shallower ones."""

    members: list[Any] = field(default_factory=list)
    depths: list[int] = field(default_factory=list)


class Structure:
    def __init__(self, tape: Tape) -> None:
        self._expanded: dict[Linear, tuple[np.ndarray, np.ndarray]] = {}  # each variable's atoms and their factors
        self.atoms: list[Linear] = []
        self.families: list[Family] = []
        self.family_of: dict[Any, Family] = {}
        self._expand(tape)
        place_in_family = self._find_families(tape.depths())

        self.sources = list(dict.fromkeys(atom.source for atom in self.atoms))
        number = {source: index for index, source in enumerate(self.sources)}
        self.source_of = np.array([number[atom.source] for atom in self.atoms], int)
        # An atom's row in its source's covariance, or in its family's moments.
        self.row_of = np.zeros(len(self.atoms), int)
        self.means = np.zeros(len(self.atoms))
        for index, atom in enumerate(self.atoms):
            if isinstance(atom.source, InputGroup):
                self.row_of[index] = atom.operand
                self.means[index] = atom.source.mean[atom.operand]
            else:
                self.row_of[index] = place_in_family[atom.operand]

    def _expand(self, tape: Tape) -> None:
        coefficients = 0
        for line in tape.lines:
            if not isinstance(line, Linear):
                continue
            if line.terms is None:
                self._expanded[line] = np.array([len(self.atoms)]), np.ones(1)
                self.atoms.append(line)
            else:
                self._expanded[line] = self._combined(list(line.terms.items()))
                coefficients += len(self._expanded[line][0])
            if coefficients > MAX_COEFFICIENTS:
                raise InputError(f"the program's sums expand to over {MAX_COEFFICIENTS:,} terms; {TOO_LARGE}")

    def _find_families(self, depth: dict[Any, int]) -> dict[Any, int]:
        """Returns each member's place in its family."""
        ties = DisjointSet()
        for atom in self.atoms:
            if isinstance(atom.source, Matrix):
                ties.add(atom.source)
                ties.add(atom.operand)
                ties.merge(atom.source, atom.operand)
        places: dict[Any, int] = {}
        for tied in ties.subsets():
            members = sorted((each for each in tied if not isinstance(each, Matrix)), key=lambda h: (depth[h], h.line))
            self.families.append(Family(members, [depth[member] for member in members]))
            self.family_of |= dict.fromkeys(tied, self.families[-1])
            places |= {member: index for index, member in enumerate(members)}
        sizes = [len(family.members) ** 2 for family in self.families]
        require_memory(8 * sum(sizes) + BYTES_PER_MOMENT * max(sizes, default=0), "this program's limit", TOO_LARGE)
        return places

    def coefficients(self, variables: Sequence[Any]) -> sparse.csr_array:
        """One row for each variable, and one column for each atom."""
        rows = [self._row(variable) for variable in variables]
        atoms, factors = (np.concatenate([np.zeros(0, int), *(row[part] for row in rows)]) for part in (0, 1))
        starts = np.cumsum([0, *(len(row[0]) for row in rows)])
        return sparse.csr_array((factors.astype(float), atoms, starts), (len(rows), len(self.atoms)))

    def _row(self, variable: Any) -> tuple[np.ndarray, np.ndarray]:
        if not isinstance(variable, Linear):
            raise TypingError(f"the limit is a law of G-vars, got {shown(variable)}; for an H-var, use expectation")
        if variable in self._expanded:
            return self._expanded[variable]
        terms = list((variable.terms or {variable: 1.0}).items())
        if not all(term in self._expanded for term, _ in terms):
            raise InputError(f"{shown(variable)} is no variable of the program as it was when its limit was taken")
        return self._combined(terms)

    def _combined(self, terms: list[tuple[Linear, float]]) -> tuple[np.ndarray, np.ndarray]:
        atoms = np.concatenate([np.zeros(0, int), *(self._expanded[term][0] for term, _ in terms)])
        factors = np.concatenate([np.zeros(0), *(factor * self._expanded[term][1] for term, factor in terms)])
        distinct, where = np.unique(atoms, return_inverse=True)
        return distinct, np.bincount(where, factors, len(distinct))
