"""How two weights of one filter correlate, as a function of the distance between their patch indices."""

import math
from dataclasses import KW_ONLY
from typing import ClassVar

from widelimit.errors import InputError, real_number, shown
from widelimit.model.arrays import Array, namespace
from widelimit.model.record import Record, built_in, record


class Correlation(Record):
    scale_field: ClassVar[str] = "lengthscale"  # the field in whose units `profile` takes its distances, if it has one
    is_product_over_axes: ClassVar[bool] = False  # or else a function of the Euclidean distance

    def profile(self, distance: Array) -> Array:
        """The correlation at each distance.

        Args:
            distance: In lengthscales: an array of any shape, which the result has too.
        """
        raise NotImplementedError


@built_in
class Independent(Correlation):
    """Uncorrelated weights: the usual prior.

    >>> import numpy as np
    >>> import widelimit as wl
    >>> wl.Independent().profile(np.array([0.0, 1.0]))
    array([1., 0.])
    """

    type = "independent"

    def profile(self, distance: Array) -> Array:
        return namespace(distance).astype(distance == 0, distance.dtype)


@built_in
class MeanPool(Correlation):
    """Equal weights: the layer averages over its patch, then mixes the channels.

    >>> import numpy as np
    >>> import widelimit as wl
    >>> wl.MeanPool().profile(np.array([0.0, 1.0]))
    array([1., 1.])
    """

    type = "mean_pool"

    def profile(self, distance: Array) -> Array:
        return namespace(distance).ones_like(distance)


@record
class Decaying(Correlation):
    continuous = ("lengthscale",)
    lengthscale: float

    def __post_init__(self) -> None:
        self._normalise(lengthscale=real_number("lengthscale", self.lengthscale, above=0))


@built_in
class Exponential(Decaying):
    """The correlation exp(-d / lengthscale), at a distance d between two weights.

    Args:
        lengthscale: In steps between patch indices.

    >>> import numpy as np
    >>> import widelimit as wl
    >>> wl.Exponential(2.0).profile(np.array([0.0, 1.0])).round(3)  # at 0 and 1 lengthscales
    array([1.   , 0.368])
    """

    type = "exponential"

    def profile(self, distance: Array) -> Array:
        return namespace(distance).exp(-distance)


@built_in
class RBF(Decaying):
    """The correlation exp(-d^2 / (2 lengthscale^2)), at a distance d between two weights.

    Args:
        lengthscale: In steps between patch indices.

    >>> import numpy as np
    >>> import widelimit as wl
    >>> wl.RBF(2.0).profile(np.array([0.0, 1.0])).round(3)  # at 0 and 1 lengthscales
    array([1.   , 0.607])
    """

    type = "rbf"

    def profile(self, distance: Array) -> Array:
        return namespace(distance).exp(-(distance**2) / 2)


@built_in
@record
class Matern(Decaying):
    """The Matérn correlation, a function of sqrt(2 nu) d / lengthscale at a distance d between two weights.

    Args:
        lengthscale: In steps between patch indices.
        nu: The smoothness: 0.5, 1.5 or 2.5.

    >>> import numpy as np
    >>> import widelimit as wl
    >>> wl.Matern(2.0, nu=1.5).profile(np.array([0.0, 1.0])).round(3)  # at 0 and 1 lengthscales
    array([1.   , 0.483])
    """

    type = "matern"
    _: KW_ONLY
    nu: float = 1.5

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.nu not in (0.5, 1.5, 2.5):
            raise InputError(f"nu: expected 0.5, 1.5 or 2.5, got {shown(self.nu)}")
        self._normalise(nu=float(self.nu))

    def profile(self, distance: Array) -> Array:
        r = math.sqrt(2 * self.nu) * distance
        polynomial = 1
        if self.nu > 1:
            polynomial = polynomial + r
        if self.nu > 2:
            polynomial = polynomial + r**2 / 3
        return polynomial * namespace(r).exp(-r)


@built_in
@record
class Triangular(Correlation):
    """The product over axes of max(0, 1 - d / width), where two weights are d apart along the axis.

    With a whole width it is the correlation that local average pooling makes. It is exactly 0 from `width` on, and the
    fused engine skips those offsets, so as a readout it costs a fraction of `MeanPool`.

    Args:
        width: In steps between patch indices. Up to 1, the weights are independent.

    >>> import numpy as np
    >>> import widelimit as wl
    >>> wl.Triangular(4).profile(np.array([0.0, 0.25, 1.0]))  # at 0, 1 and 4 steps
    array([1.  , 0.75, 0.  ])
    """

    type = "triangular"
    continuous = ("width",)
    scale_field = "width"
    is_product_over_axes = True
    width: float

    def __post_init__(self) -> None:
        self._normalise(width=real_number("width", self.width, above=0))

    def profile(self, distance: Array) -> Array:
        xp = namespace(distance)
        return xp.where(xp.abs(distance) < 1, 1 - distance, xp.zeros_like(distance))
