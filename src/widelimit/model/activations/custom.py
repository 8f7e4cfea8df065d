"""An activation from a user's function."""

from collections.abc import Callable
from dataclasses import field
from typing import Any

import numpy as np

from widelimit.errors import InputError, real_number
from widelimit.model.activations.base import Pointwise
from widelimit.model.arrays import Array
from widelimit.model.elementwise import apply_elementwise, check_elementwise
from widelimit.model.nonlinearity import GRID, steepest_slope
from widelimit.model.record import record


@record
class Activation(Pointwise):
    """Your own activation. It is fast and exact if it is smooth on each side of zero, and otherwise far slower.

    Args:
        function: From an array to one of the same shape, entry by entry.
            On the reference engine, gradients need it to take tensors.
        name: For messages. It defaults to the function's.
        derivative: The function's slope, in the same form. The NTK needs it.
        lipschitz: A bound on the slope's size. The Wasserstein bounds need it.

    >>> import widelimit as wl
    >>> softsign = wl.Activation(lambda x: x / (1 + abs(x)), name="softsign", lipschitz=1.0)
    >>> wl.kernel(wl.Network(wl.Dense(), softsign, wl.Dense()), [[1.0]]).round(3)
    array([[0.183]])
    """

    type = "activation"
    holds_code = True
    function: Callable[[Array], Array]
    name: str = field(default="", kw_only=True)
    derivative: Callable[[Array], Array] | None = field(default=None, kw_only=True)
    lipschitz: float | None = field(default=None, kw_only=True)

    def __post_init__(self) -> None:
        self._normalise(name=str(self.name or getattr(self.function, "__name__", "activation")))
        if not np.isfinite(self.values_on_grid()).all():
            raise InputError(f"activation {self.name!r} is not finite everywhere on [-10, 10]")
        check_elementwise(f"activation {self.name!r}", self.function, 1)
        if self.derivative is not None:
            points = GRID / 3 + 0.0123  # off the round numbers, where kinks lie
            slopes = (self(points + 1e-5) - self(points - 1e-5)) / 2e-5
            stated = apply_elementwise(self.name, self.derivative, points)
            if np.isclose(stated, slopes, rtol=1e-2, atol=1e-3).mean() < 0.95:
                raise InputError(
                    f"derivative: it does not match the slope of {self.name}; check its formula, and that neither "
                    "function rounds to float32"
                )
        if self.lipschitz is not None:
            self._normalise(lipschitz=real_number("lipschitz", self.lipschitz, least=0))
            if (steepest := steepest_slope(self)) > self.lipschitz:
                raise InputError(f"lipschitz: {self.name} has slope {steepest:.6g}, above {self.lipschitz:g}; raise it")

    def __call__(self, x: Array) -> Array:
        return apply_elementwise(self.name, self.function, x)

    def slope_at(self, x: Array) -> Array:
        if self.derivative is None:
            raise InputError(f"the NTK needs the derivative of {self.name!r}; pass Activation(..., derivative=...)")
        return apply_elementwise(self.name, self.derivative, x)

    def code_fingerprint(self) -> Any:
        # Rounded, because libraries differ in a function's last digit.
        return [self.name, self.values_on_grid().round(10).tolist()]

    def values_on_grid(self) -> np.ndarray:
        """Those of the function, and of its derivative if it has one, on [-10, 10]."""
        functions = [self.function] if self.derivative is None else [self.function, self.derivative]
        return np.array([apply_elementwise(self.name, function, GRID) for function in functions])
