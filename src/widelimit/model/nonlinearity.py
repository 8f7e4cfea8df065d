"""What the interpreters need to know of an activation phi, with answers by quadrature that suit any function."""

from typing import Any

import numpy as np

from widelimit.errors import InputError
from widelimit.model import gaussian
from widelimit.model.arrays import Array
from widelimit.model.breaks import break_distances

GRID = np.linspace(-10.0, 10.0, 401)  # where a user's function is checked and fingerprinted
GRID.flags.writeable = False
# Each method with the formulas that follow from it. A class that overrides the method inherits none of those.
FORMULAS = {
    "__call__": ("slope_at", "moment", "slope_moment", "square_moment", "cost", "lipschitz"),
    "slope_at": ("slope_moment",),
}


class Nonlinearity:
    """A subclass defines `__call__`, for the NTK `slope_at`, and whichever expectations it has in closed form."""

    is_entrywise = True  # or else it is deviation * f(z) in the terms of `at_deviation`, which it then defines

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)

        def age(name: str) -> int:
            return next(index for index, each in enumerate(cls.__mro__) if name in vars(each))

        general = cls.__mro__.index(Nonlinearity)
        stale = [name for method, names in FORMULAS.items() for name in names if age(method) < age(name) < general]
        for name in stale:
            setattr(cls, name, None if name == "lipschitz" else vars(Nonlinearity)[name])

    @property
    def name(self) -> str:
        """For messages and listings."""
        return vars(type(self)).get("type") or type(self).__name__

    @property
    def lipschitz(self) -> float | None:
        """The steepest slope, or None if that is unknown."""
        return 1.0

    @property
    def cost(self) -> int:
        """Of one expectation, relative to a closed form."""
        return gaussian.quadrature_cost(self) if by_quadrature(self, "moment") else 1

    def __call__(self, x: Array) -> Array:
        """phi(x), entry by entry.

        Args:
            x: An array or a tensor of any shape, which the result has too.
        """
        raise NotImplementedError

    def at_deviation(self, deviation: Array, z: Array) -> Array:
        """phi(deviation z), on an input that has that standard deviation.

        Args:
            deviation: An array that broadcasts with `z`.
            z: The input, in units of its deviation.
        """
        return self(deviation * z)

    def slope_at(self, x: Array) -> Array:
        """phi'(x), which only an activation without a closed `slope_moment` defines.

        Args:
            x: An array or a tensor of any shape, which the result has too.
        """
        raise InputError(f"the NTK needs the derivative of {self.name}; give its class a slope_at or a slope_moment")

    def moment(self, k: Array, v1: Array, v2: Array) -> Array:
        """E phi(a) phi(b) for a centred Gaussian pair. The arguments broadcast to the result's shape.

        Args:
            k: Cov(a, b).
            v1: Var(a).
            v2: Var(b).
        """
        return gaussian.product_expectation(self, k, v1, v2)

    def slope_moment(self, k: Array, v1: Array, v2: Array) -> Array:
        """E phi'(a) phi'(b) for a centred Gaussian pair. The arguments broadcast to the result's shape.

        Args:
            k: Cov(a, b).
            v1: Var(a).
            v2: Var(b).
        """
        return gaussian.product_expectation(self.slope_at, k, v1, v2)

    def square_moment(self, k: Array, v1: Array, v2: Array) -> Array:
        """E phi(a)^2 phi(b)^2 for a centred Gaussian pair. The arguments broadcast to the result's shape.

        Args:
            k: Cov(a, b).
            v1: Var(a).
            v2: Var(b).
        """
        return gaussian.product_expectation(lambda x: self(x) ** 2, k, v1, v2)


def by_quadrature(activation: Nonlinearity, expectation: str) -> bool:
    """Whether the activation has no formula of its own for the method of that name."""
    return getattr(type(activation), expectation) is getattr(Nonlinearity, expectation)


@np.errstate(all="ignore")
def quadrature_error(activation: Nonlinearity, variance: float, expectation: str = "moment") -> float:
    """Of "moment" or "slope_moment": the larger error for equal and for independent inputs, as a share of the first.

    Those two are integrals over one variable, for which a far finer and longer rule is cheap.
    """
    deviation = np.sqrt(np.maximum(variance, 0.0))
    z, weights = gaussian.fine_rule(*np.divide(break_distances(activation), deviation))
    values = (activation if expectation == "moment" else activation.slope_at)(deviation * z)
    terms = (values * np.sqrt(weights)) ** 2
    if not np.isfinite(terms[np.abs(z) < gaussian.RADIUS]).all():
        raise InputError(
            f"{activation.name} gives NaN or infinity for inputs of variance {variance:.3g}; "
            "write it stably, or scale down the images or the weights"
        )
    kept = np.isfinite(terms)
    exact = np.array([terms[kept].sum(), (values[kept] @ weights[kept]) ** 2])
    v = np.full(2, variance)
    found = getattr(activation, expectation)(np.array([variance, 0.0]), v, v)
    return np.abs(found - exact).max() / exact[0] if exact[0] else 0.0


def value_at_zero(activation: Nonlinearity) -> float:
    return float(activation.at_deviation(0.0, np.zeros(1))[0])


def steepest_slope(activation: Nonlinearity) -> float:
    """As far as the grid shows, and less its rounding error."""
    return float(np.abs(np.diff(activation(GRID.copy())) / np.diff(GRID)).max()) / (1 + 1e-9)
