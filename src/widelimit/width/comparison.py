"""For brackets at several widths: how long they will take, and the proved bounds to set beside them."""

import math
from collections.abc import Mapping, Sequence

import numpy as np

from widelimit.errors import InputError
from widelimit.model.network import Network, steps_on
from widelimit.width.bounds.bound import bounds_of
from widelimit.width.bounds.result import WassersteinBound
from widelimit.width.bracket.costs import bound_seconds, longest_seconds
from widelimit.width.bracket.networks import architecture_of
from widelimit.width.bracket.result import WassersteinGap
from widelimit.width.required import pilot_width

USUAL_ATTEMPTS = 3  # at finding the width for a tolerance


def bracket_seconds(
    net: Network, x: np.ndarray, widths: Sequence[int], outputs: int, draws: int | None, threads: int
) -> float:
    """By the cost model. Without `widths`, for the search of `required_width`."""
    architecture = architecture_of(net, x, outputs, centred=False, threads=threads)
    widths = widths or [pilot_width(architecture.size)] * USUAL_ATTEMPTS
    seconds = sum(longest_seconds(architecture, width, draws) for width in widths) / threads
    return seconds + bound_seconds(steps_on(net, x.shape[1:]), len(x))


def bounds_beside(
    net: Network, x: np.ndarray, gaps: Mapping[int, WassersteinGap], outputs: int, centred: bool = False
) -> dict[int, WassersteinBound]:
    try:
        bounds = bounds_of(net, x, outputs, centred=centred)
        return {width: bounds.at(width) for width in gaps}
    except InputError as error:  # too large for the bounds, which must not cost the measured answer
        trivial = math.sqrt(2) * gaps[min(gaps)].scale
        return dict.fromkeys(gaps, WassersteinBound(None, None, trivial, reason=str(error)))
