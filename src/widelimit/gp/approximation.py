"""An estimator's `rank=`: which projection of its kernel it gets, and how that is kept in a file."""

import math
from typing import Any

import numpy as np

from widelimit.errors import InputError, warn
from widelimit.gp.solvers.low_rank import low_rank_seconds
from widelimit.gp.solvers.spectrum import BYTES_PER_ENTRY, decomposition_seconds
from widelimit.kernels.exact import ExactKernel
from widelimit.kernels.features.forecast import SIZE_PER_RANK, Forecast, Workload, blank_projection
from widelimit.kernels.features.kernel import Measurement, ProjectedKernel
from widelimit.kernels.features.projection import Projection
from widelimit.kernels.speed import expected_seconds
from widelimit.model.shapes import Shape
from widelimit.support.memory import byte_size
from widelimit.support.progress import duration
from widelimit.support.spool import require_spool
from widelimit.support.threads import thread_count

USUAL_SIZE = 6144  # features, beyond which the solve would outweigh them
LONG_SECONDS = 3600
LARGE_SET = 10**6  # values; the exact kernel of fewer is not worth a forecast
TABLE_PREFIX = "table "


def check_one_approximation(rank: Any, inducing: Any) -> None:
    if rank is not None and inducing is not None:
        raise InputError("rank: it and `inducing=` are two approximations; give one")


def workload(kernel: ExactKernel, shape: Shape, images: int, budget: float, new: int = 0) -> Workload:
    """`budget` is the solver's, in bytes."""

    def solving(images: int, features: int | None) -> float:
        if features is None:
            return decomposition_seconds(images) if BYTES_PER_ENTRY * images**2 <= budget else math.inf
        return low_rank_seconds(images, min(features, images))

    return Workload(kernel, shape, images, new, solving)


def forecast_within(work: Workload, rank: Any, tail: Any, budget: float) -> Forecast:
    """With no more features than the solver's `budget` can decompose."""
    rank = blank_projection(work.exact, work.shape, rank).rank
    size = min(SIZE_PER_RANK * rank, max(USUAL_SIZE, 2 * rank))
    found = work.forecast(rank, tail, size)
    if found.projection and found.has_features:
        width = found.projection.modelled_widths[0]
        if (needed := BYTES_PER_ENTRY * width * min(width, work.images)) > budget:
            raise InputError(
                f"rank: {width:,} features need about {byte_size(needed)}, and the budget is {byte_size(budget)}; "
                "lower it, or give more `memory=`"
            )
        require_spool(8 * work.images * width, f"solving with {width:,} features of {work.images:,} images")
    return found


def warn_if_long(work: Workload) -> None:
    """Before exact work of hours, for which `rank=` would need far less."""
    if work.images * math.prod(work.shape) < LARGE_SET:
        return
    modelled = work.exact.cost(work.shape).seconds(work.images, None, thread_count(work.exact.threads))
    if modelled > LONG_SECONDS and (advice := work.advice(modelled)):
        time = duration(expected_seconds(modelled, work.exact.dtype))
        warn(f"the exact kernel of {work.images:,} images will take roughly {time}; you could use {advice}")


def packed_kernel(kernel: ProjectedKernel) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
    """What a file's header holds of it, beside the exact kernel's options; and its arrays."""
    projection = kernel.projection
    about = {name: getattr(projection, name) for name in ("rank", "size", "tail")}
    about |= {"shape": projection.task.shape, "measurement": kernel.measurement._asdict()}
    about["stands_alone"] = kernel.stands_alone
    tables = projection.tables.items()
    return about, {f"{TABLE_PREFIX}{key} {index}": each for key, table in tables for index, each in enumerate(table)}


def unpacked_kernel(exact: ExactKernel, about: dict[str, Any], arrays: dict[str, np.ndarray]) -> ProjectedKernel:
    projection = Projection(exact.unpaired_task(tuple(about["shape"])), about["rank"], about["size"], about["tail"])
    for name in sorted(name for name in arrays if name.startswith(TABLE_PREFIX)):
        if not np.isfinite(arrays[name]).all():
            raise InputError("it is damaged, as its anchors are not finite numbers; fit it again")
        projection.tables.setdefault(name.removeprefix(TABLE_PREFIX).rpartition(" ")[0], []).append(arrays[name])
    return ProjectedKernel(
        exact, projection, Measurement(**about["measurement"]), stands_alone=about.get("stands_alone", False)
    )
