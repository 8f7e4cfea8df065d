"""Before the work: what is too large is refused from the images' shape, and what is long says so."""

from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np

from widelimit.cli.display import tell
from widelimit.errors import warn
from widelimit.kernels.exact import ExactKernel
from widelimit.kernels.speed import expected_seconds
from widelimit.kernels.task import NO_POSITIONS, Task
from widelimit.model.shapes import Shape
from widelimit.model.steps import Convolve, mixes_offsets, walk
from widelimit.support.progress import duration

LONG_SECONDS = 60
FEWER = "fewer images (`limit=`)"
SMALLER = "smaller ones (`resize=`)"


def size_check(kernel: ExactKernel, readout: str | None = None) -> Callable[[Shape], None]:
    """For a reader, which calls it with (n, channels, *spatial) before it holds the pixels."""

    def check(shape: Shape) -> None:
        kernel.cost(shape[1:])
        last = kernel.task(shape[1:]).steps[-1]
        if readout is not None and isinstance(last, Convolve) and last.window.inputs == 1:
            warn(f"`readout=`: {NO_POSITIONS}")

    return check


def announce_kernels(
    kernel: ExactKernel,
    images: np.ndarray,
    sizes: Sequence[tuple[int, int | None]],
    solving_seconds: float = 0.0,
    workers: int | None = None,
    store: Path | None = None,
) -> None:
    """`sizes` are the rows and columns of each matrix, with None for the columns of a symmetric one."""
    cost = kernel.cost(images.shape[1:], images)
    threads = max(workers or cost.threads, 1)
    seconds = sum(cost.seconds(rows, columns, threads) for rows, columns in sizes)
    remedies = [FEWER, *(_cheaper_kernels(kernel.task(images.shape[1:])) if seconds > solving_seconds else [])]
    announce(seconds + solving_seconds, threads, remedies, kernel.dtype, store)


def announce(
    modelled: float, threads: int, remedies: Sequence[str], dtype: str = "float64", store: Path | None = None
) -> None:
    if (seconds := expected_seconds(modelled, dtype)) >= LONG_SECONDS:
        remark = ", less what the store holds" if store and store.exists() else ""
        time = f"{duration(seconds)} on {threads} thread(s){remark}"
        tell(f"This will take roughly {time}. To cut that: {', '.join(remedies)}.", "yellow")


def _cheaper_kernels(task: Task) -> list[str]:
    remedies = [SMALLER] if len(task.shape) == 3 else []
    if task.dtype == "float64":
        remedies.append("`dtype='float32'`")
    last = task.steps[-1]
    only_the_readout_mixes = list(filter(mixes_offsets, walk(task.steps))) == [last] and isinstance(last, Convolve)
    if only_the_readout_mixes and not task.readouts:
        remedies.append("`readout='independent'`")
    return remedies
