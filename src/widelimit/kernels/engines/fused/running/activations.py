"""The routines of each code of `schema`, in one form: from k and two columns' places in the profiles."""

from collections.abc import Callable
from typing import NamedTuple

from widelimit.kernels.engines.fused import schema
from widelimit.kernels.engines.fused.running import moments
from widelimit.kernels.engines.fused.running.access import Array, Places, Settings, summaries
from widelimit.kernels.engines.fused.running.angular import angular, angular_slopes
from widelimit.kernels.engines.fused.running.hermite import hermite, hermite_slopes
from widelimit.kernels.engines.fused.running.lanes import Vector, filled_like, inlined
from widelimit.kernels.engines.fused.running.mixture import mixture, mixture_slopes


class Routines(NamedTuple):
    alone: Callable  # V, and anything
    with_slope: Callable  # V and D
    slopes: Callable


def _from_summaries(closed_form: Callable) -> Callable:
    def apply(k: Vector, settings: Settings, left: Array, right: Array, here: Places, there: Places) -> tuple:
        s1, i1, s2, i2 = summaries(left, right, here, there)
        return closed_form(k, s1, i1, s2, i2, settings.kink)

    apply.__name__ = closed_form.__name__
    return inlined(apply)


@inlined
def _unchanged(k: Vector, settings: Settings, left: Array, right: Array, here: Places, there: Places) -> tuple:
    return k, filled_like(k, 1.0)


relu_alone = _from_summaries(moments.relu_alone)
_erf = _from_summaries(moments.erf)
_gelu = _from_summaries(moments.gelu)
_sign = _from_summaries(moments.sign)
_normalise = _from_summaries(moments.normalise)

ROUTINES = {
    schema.LINEAR: Routines(_unchanged, _unchanged, _unchanged),
    schema.RECTIFIER: Routines(
        *map(_from_summaries, [moments.rectifier_alone, moments.rectifier, moments.rectifier_slopes])
    ),
    schema.ERF: Routines(_erf, _erf, _from_summaries(moments.erf_slopes)),
    schema.GELU: Routines(_gelu, _gelu, _from_summaries(moments.gelu_slopes)),
    schema.SIGN: Routines(_sign, _sign, _from_summaries(moments.sign_slopes)),
    schema.NORMALISE: Routines(_normalise, _normalise, _from_summaries(moments.normalise_slopes)),
    schema.HERMITE: Routines(hermite, hermite, hermite_slopes),
    schema.ANGULAR: Routines(angular, angular, angular_slopes),
    schema.MIXTURE: Routines(mixture, mixture, mixture_slopes),
}
