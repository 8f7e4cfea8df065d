"""Brackets at several widths, each with the proved bounds beside it."""

import math
from collections.abc import Sequence
from dataclasses import asdict
from typing import Any

import numpy as np

from widelimit.convergence.bounds import Bounds, WassersteinBound
from widelimit.convergence.costs import bound_seconds
from widelimit.convergence.gap import WassersteinGap, longest_seconds
from widelimit.convergence.width import PILOT_WIDTH
from widelimit.errors import InputError
from widelimit.model.network import Network, steps_of
from widelimit.runtime import thread_count
from widelimit.workflows.forecast import FEWER, SMALLER, Estimate

USUAL_ATTEMPTS = 3  # at finding the width for a tolerance
BOUND_FIELDS = ("theorem", "certified", "trivial", "vacuous", "reason")


def estimate_brackets(
    net: Network, x: np.ndarray, widths: Sequence[int], outputs: int, draws: int | None, threads: int | None
) -> Estimate:
    """Without `widths`, for the search of `required_width`."""
    threads = thread_count(threads)
    widths = widths or [PILOT_WIDTH] * USUAL_ATTEMPTS
    seconds = sum(longest_seconds(net, x, width, outputs, draws) for width in widths) / threads
    seconds += bound_seconds(steps_of(net, x.shape[2:]), len(x))
    return Estimate(seconds, threads, ["fewer `draws=`", FEWER, SMALLER])


def with_bounds(net: Network, x: np.ndarray, gaps: dict[int, WassersteinGap], outputs: int) -> list[dict[str, Any]]:
    """A row for each width, with the fields of its bracket and of its bounds."""
    try:
        bounds = list(map(Bounds(net, x, outputs).at, gaps))
    except InputError as error:  # too large for the bounds, which must not cost the measured answer
        bounds = [WassersteinBound(None, None, math.sqrt(2) * gap.scale, reason=str(error)) for gap in gaps.values()]
    return [
        {"width": width} | asdict(gap) | {name: getattr(bound, name) for name in BOUND_FIELDS}
        for (width, gap), bound in zip(gaps.items(), bounds)
    ]
