"""How many draws a bracket takes, and how long it and the bounds will be.

Times are on one core, and come from a fixed cost model, so that a seed always gives the same result.
"""

from collections.abc import Sequence

import numpy as np

from widelimit.convergence import stages, upper
from widelimit.convergence.source import CovarianceSource
from widelimit.errors import InputError
from widelimit.model.steps import Step, random_steps
from widelimit.runtime import require_memory

FEWEST_DRAWS = 64
PILOT_DRAWS = 256
USUAL_DRAWS = 6144
QUICK_SECONDS = 3
USUAL_SECONDS = 16
MOST_SECONDS = 240
REFUSED_SECONDS = 3600
DRAW_BYTES = 2**28
FLOOR_SHARE = 0.03  # of W2^2, that a group's sampling noise may add


def check_affordable(source: CovarianceSource, size: int, draws: int | None) -> None:
    """`size` is that of the covariance."""
    remedy = "reduce the width, the number of images (`limit=` on loading) or their size (`resize=`)"
    require_memory(source.covariance_bytes, "one draw of this network", remedy)
    require_memory(24 * (draws or FEWEST_DRAWS) * size**2, "holding the draws", "reduce the draws or the images")
    seconds = FEWEST_DRAWS * source.covariance_seconds
    if draws is None and seconds > REFUSED_SECONDS:
        raise InputError(
            f"even {FEWEST_DRAWS} draws would take about {seconds / 3600:.2g} core-hours; {remedy}, or insist with "
            "`draws=`"
        )


def seconds_per_draw(source: CovarianceSource, size: int) -> float:
    if size > upper.MAX_FLOW_SIZE:
        return source.covariance_seconds
    flow = upper.TIMES * (2e-7 * size**2 + upper.POINTS * (6e-9 + 1e-10 * size**2))
    return source.covariance_seconds + flow


def affordable_draws(seconds: float, size: int) -> int:
    in_time = max(USUAL_SECONDS / seconds, min(MOST_SECONDS / seconds, USUAL_DRAWS))
    in_memory = DRAW_BYTES / (8 * size**2)
    return max(int(min(in_time, in_memory)), FEWEST_DRAWS)


def enough_draws(
    source: CovarianceSource, basis: np.ndarray, eigenvalues: np.ndarray, outputs: int, rng: np.random.Generator
) -> int:
    """From a pilot of its own, so that the choice does not bias the limits."""
    seconds = seconds_per_draw(source, len(eigenvalues))
    affordable = affordable_draws(seconds, len(basis))
    if affordable <= 4 * PILOT_DRAWS:
        return affordable
    wanted = wanted_draws(source.covariances(PILOT_DRAWS, basis, rng), eigenvalues, outputs)
    quick = min(QUICK_SECONDS / seconds, 2 * USUAL_DRAWS)
    return int(min(max(wanted, 4 * PILOT_DRAWS, quick), affordable))


def wanted_draws(sample: np.ndarray, eigenvalues: np.ndarray, outputs: int) -> float:
    """The mean of a group of M draws misses the true one, which adds about floor / M to the upper limit's square."""
    floor = outputs / 2 * (sample.var(0) / np.add.outer(eigenvalues, eigenvalues)).sum()
    _, fourth_order = upper.leading_order(sample, eigenvalues, outputs)
    return upper.GROUPS * floor / (FLOOR_SHARE * max(fourth_order, 1e-100))


def bound_seconds(steps: Sequence[Step], images: int) -> float:
    """For the eigenvalues of every stage; and nothing where the bounds will not be tried."""
    sizes = [images * step.positions for step in random_steps(steps)]
    if stages.bound_obstacle(steps) or max(sizes) > stages.MAX_SIZE:
        return 0.0
    return sum(1e-10 * size**3 + 3e-7 * size**2 for size in sizes)
