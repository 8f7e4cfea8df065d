"""Brackets at several widths, each with the proved bounds beside it."""

import math
from collections.abc import Sequence
from dataclasses import asdict
from typing import Any

import numpy as np

from widelimit.errors import InputError
from widelimit.model.network import Network, steps_on
from widelimit.width.bounds.bound import bounds_of
from widelimit.width.bounds.result import WassersteinBound
from widelimit.width.bracket.costs import bound_seconds, longest_seconds
from widelimit.width.bracket.networks import subject_of
from widelimit.width.bracket.result import WassersteinGap
from widelimit.width.required import pilot_width

USUAL_ATTEMPTS = 3  # at finding the width for a tolerance
BOUND_FIELDS = ("theorem", "certified", "trivial", "vacuous", "reason")


def bracket_seconds(
    net: Network, x: np.ndarray, widths: Sequence[int], outputs: int, draws: int | None, threads: int
) -> float:
    """By the cost model. Without `widths`, for the search of `required_width`."""
    subject = subject_of(net, x, outputs, centred=False, threads=threads)
    widths = widths or [pilot_width(subject.size)] * USUAL_ATTEMPTS
    seconds = sum(longest_seconds(subject, width, draws) for width in widths) / threads
    return seconds + bound_seconds(steps_on(net, x.shape[1:]), len(x))


def with_bounds(net: Network, x: np.ndarray, gaps: dict[int, WassersteinGap], outputs: int) -> list[dict[str, Any]]:
    """A row for each width, with the fields of its bracket and of its bounds."""
    centred = any(gap.centred for gap in gaps.values())
    try:
        bounds = list(map(bounds_of(net, x, outputs, centred=centred).at, gaps))
    except InputError as error:  # too large for the bounds, which must not cost the measured answer
        bounds = [WassersteinBound(None, None, math.sqrt(2) * gap.scale, reason=str(error)) for gap in gaps.values()]
    return [
        {"width": width} | _fields(gap) | {name: getattr(bound, name) for name in BOUND_FIELDS}
        for (width, gap), bound in zip(gaps.items(), bounds)
    ]


def _fields(gap: WassersteinGap) -> dict[str, Any]:
    """JSON has no infinity."""
    return asdict(gap) | {"upper": gap.upper if math.isfinite(gap.upper) else None}
