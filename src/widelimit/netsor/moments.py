"""The recursion of Theorem B.7, a block of H-vars at a time."""

from collections.abc import Callable
from functools import partial
from itertools import groupby
from typing import Any

import numpy as np
from scipy import sparse

from widelimit.errors import InputError
from widelimit.model.activations.base import Pointwise
from widelimit.model.activations.rectifiers import Identity
from widelimit.model.elementwise import apply_elementwise
from widelimit.model.nonlinearity import by_quadrature
from widelimit.model.record import is_built_in
from widelimit.netsor.integrals import Integrator, check_integrable
from widelimit.netsor.structure import Family, Structure
from widelimit.netsor.variables import HVar, InputGroup, function_name
from widelimit.support.progress import progress_counter


class Moments:
    """All the moments E h h' that a program needs, under one integrator."""

    def __init__(self, structure: Structure, integrator: Integrator) -> None:
        self.structure = structure
        self.integrator = integrator
        self._tables = {family: _Table(family, structure) for family in structure.families}
        blocks = [
            (depth, [index for index, _ in members], family)
            for family in structure.families
            for depth, members in groupby(enumerate(family.depths), key=lambda member: member[1])
        ]
        advance = progress_counter("the program's limit", sum(index + 1 for block in blocks for index in block[1]))
        for _, members, family in sorted(blocks, key=lambda block: block[0]):
            self._fill(self._tables[family], members[0], members[-1] + 1)
            advance(sum(index + 1 for index in members))  # the pairs

    def covariance(self, left: sparse.csr_array, right: sparse.csr_array) -> np.ndarray:
        """Between linear combinations of atoms."""
        structure = self.structure
        mine = np.unique(left.indices)
        theirs = np.unique(right.indices)
        theirs = theirs[np.argsort(structure.source_of[theirs], kind="stable")]
        their_sources = structure.source_of[theirs]
        mine = mine[np.argsort(structure.source_of[mine], kind="stable")]
        numbers, starts = np.unique(structure.source_of[mine], return_index=True)
        by_atom = left.tocsc()
        out = np.zeros((right.shape[0], left.shape[0]))
        for number, atoms in zip(numbers, np.split(mine, starts[1:])):
            others = theirs[np.searchsorted(their_sources, number) : np.searchsorted(their_sources, number, "right")]
            source = structure.sources[number]
            block = structure.row_of[atoms], structure.row_of[others]
            if isinstance(source, InputGroup):
                between = source.covariance(*block)
            else:
                between = source.variance * self._tables[structure.family_of[source]].moments[np.ix_(*block)]
            out += right[:, others] @ (by_atom[:, atoms] @ between).T
        return out.T

    @np.errstate(all="ignore")
    def _fill(self, table: "_Table", start: int, stop: int) -> None:
        """The moments of members start to stop, which have one depth, with themselves and with all before them."""
        first = table.starts[start]
        last = table.starts[stop]
        cross = self.covariance(table.arguments[first:last], table.arguments[:last])
        for index in range(start, stop):
            own = slice(table.starts[index], table.starts[index + 1])
            table.remember(index, cross[own.start - first : own.stop - first, own])
        for (f, f_arity), these in table.by_function(start, stop):
            for (g, g_arity), those in table.by_function(0, stop):
                a, b = (each.ravel() for each in np.meshgrid(these, those, indexing="ij"))
                is_new = a >= b
                a = a[is_new]
                b = b[is_new]
                rows = table.argument_rows(a, f_arity)
                columns = table.argument_rows(b, g_arity)
                between = cross[rows[:, :, None] - first, columns[:, None, :]]
                table.moments[a, b] = table.moments[b, a] = self._products(table, f, g, a, b, between)
        if not (finite := np.isfinite(table.moments[start:stop, :stop]).all(1)).all():
            member = table.members[start + int(np.argmin(finite))]
            raise InputError(f"the second moment of {member} overflows or diverges; reduce the variances")

    def _products(
        self, table: "_Table", f: Callable, g: Callable, a: np.ndarray, b: np.ndarray, between: np.ndarray
    ) -> np.ndarray:
        """E f(arguments of a) g(arguments of b), for pairs of members."""
        arity = between.shape[1]
        mean_a, own_a = table.laws(a, arity)
        mean_b, own_b = table.laws(b, between.shape[2])
        if f == g == Identity():
            return between[:, 0, 0] + mean_a[:, 0] * mean_b[:, 0]
        out = np.empty(len(a))
        pending = np.ones(len(a), bool)
        if isinstance(f, Pointwise) and f == g and not by_quadrature(f, "moment"):
            pending = (mean_a[:, 0] != 0) | (mean_b[:, 0] != 0)
            out[:] = f.moment(between[:, 0, 0], own_a[:, 0, 0], own_b[:, 0, 0]) if not pending.all() else 0
        if (own := pending & (a == b)).any():
            out[own] = self.integrator.expectations(lambda *z: checked(f)(*z) ** 2, mean_a[own], own_a[own])
            pending &= ~own
        if (apart := pending & ~between.any((1, 2))).any():
            out[apart] = self._means(table, f, a[apart], arity) * self._means(table, g, b[apart], between.shape[2])
        if (joint := pending & ~apart).any():
            law = np.block([[own_a[joint], between[joint]], [between[joint].mT, own_b[joint]]])
            out[joint] = self.integrator.expectations(
                lambda *z: checked(f)(*z[:arity]) * checked(g)(*z[arity:]), np.hstack([mean_a, mean_b])[joint], law
            )
        return out

    def _means(self, table: "_Table", function: Callable, members: np.ndarray, arity: int) -> np.ndarray:
        distinct, where = np.unique(members, return_inverse=True)
        means, covariances = table.laws(distinct, arity)
        if function == Identity():
            return means[where, 0]
        return self.integrator.expectations(checked(function), means, covariances)[where]


def checked(function: Callable) -> Callable:
    return partial(apply_elementwise, function_name(function), function)


class _Table:
    """A family's moments, and the law of each member's own arguments."""

    def __init__(self, family: Family, structure: Structure) -> None:
        self.members = family.members
        calls = [(h.function, h.arguments) if isinstance(h, HVar) else (Identity(), (h,)) for h in self.members]
        self.arguments = structure.coefficients([argument for _, arguments in calls for argument in arguments])
        self.starts = np.cumsum([0, *(len(arguments) for _, arguments in calls)])
        self.moments = np.zeros((len(calls), len(calls)))
        self._means = self.arguments @ structure.means
        self._own = np.zeros((len(self._means), np.diff(self.starts).max()))
        kinds: dict[tuple[Any, int], int] = {}
        self._kind_of = np.array([kinds.setdefault((f, len(arguments)), len(kinds)) for f, arguments in calls])
        self._kinds = list(kinds)

    def by_function(self, start: int, stop: int) -> list[tuple[tuple[Callable, int], np.ndarray]]:
        """Each function with its number of arguments, and the members in the range that apply it."""
        kinds = self._kind_of[start:stop]
        return [(self._kinds[kind], start + np.flatnonzero(kinds == kind)) for kind in np.unique(kinds)]

    def argument_rows(self, members: np.ndarray, arity: int) -> np.ndarray:
        return self.starts[members][:, None] + np.arange(arity)

    def laws(self, members: np.ndarray, arity: int) -> tuple[np.ndarray, np.ndarray]:
        rows = self.argument_rows(members, arity)
        return self._means[rows], self._own[rows, :arity]

    def remember(self, index: int, covariance: np.ndarray) -> None:
        own = slice(self.starts[index], self.starts[index + 1])
        function = self._kinds[self._kind_of[index]][0]
        self._own[own, : len(covariance)] = covariance
        if not np.isfinite(covariance).all():
            raise InputError(f"the variance of an argument of {self.members[index]} overflows; reduce the variances")
        if not is_built_in(function):
            what = f"the second moment of {self.members[index]} = {function_name(function)}(...)"
            check_integrable(what, checked(function), 2, self._means[own], covariance)
