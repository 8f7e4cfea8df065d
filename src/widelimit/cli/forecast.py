"""Before the work: what is too large is refused from the images' shape, and what is long is announced."""

import warnings
from collections.abc import Sequence
from dataclasses import dataclass

from widelimit.cli.display import LONG_SECONDS, duration, tell
from widelimit.cli.options import Cluster, Computing
from widelimit.engines.choice import choose_engine
from widelimit.engines.task import NO_POSITIONS, Engine, Task
from widelimit.gram.tiles import estimated_seconds, usable_threads
from widelimit.model.correlations import Correlation
from widelimit.model.network import Network
from widelimit.model.steps import Average, Convolve, walk

Shape = tuple[int, ...]  # (n, channels, *spatial)


def announce(seconds: float, remedies: Sequence[str], remark: str = "") -> None:
    if seconds >= LONG_SECONDS:
        tell(f"This will take roughly {duration(seconds)}{remark}. To cut that: {', '.join(remedies)}.", "yellow")


@dataclass
class Forecast:
    """For a command that computes kernels."""

    net: Network
    computing: Computing
    engine: str = "auto"
    readouts: Sequence[Correlation] = ()
    readout_was_chosen: bool = False

    def check(self, shape: Shape) -> None:
        engine = self.engine_for(shape)
        usable_threads(engine, self.computing.threads)
        last = engine.task.steps[-1]
        if self.readout_was_chosen and isinstance(last, Convolve) and last.window.inputs == 1:
            warnings.warn(f"--readout: {NO_POSITIONS}", stacklevel=2)

    def engine_for(self, shape: Shape) -> Engine:
        task = Task.checked(self.net, shape[1:], self.computing.kind, self.computing.dtype, self.readouts)
        return choose_engine(task, self.engine)

    def announce(
        self,
        shape: Shape,
        kernels: Sequence[tuple[int, int | None]],
        cluster: Cluster,
        *,
        solving_seconds: float = 0.0,
        may_resume: bool = False,
    ) -> None:
        """`kernels` holds the rows and columns of each, with None for the columns of a symmetric one."""
        engine = self.engine_for(shape)
        threads = max(cluster.workers or usable_threads(engine, self.computing.threads), 1)
        seconds = sum(estimated_seconds(engine, *each, threads) for each in kernels)
        remedies = ["fewer images (--limit)"]
        if seconds > solving_seconds:
            remedies += self._cheaper_kernels(engine.task)
        remark = f" on {threads} thread(s)" + (", less what the store holds" if may_resume else "")
        announce(seconds + solving_seconds, remedies, remark)

    def _cheaper_kernels(self, task: Task) -> list[str]:
        remedies = ["smaller ones (--resize)"] if len(task.shape) == 3 else []
        if task.dtype == "float64":
            remedies.append("--dtype float32")
        mixing = [step for step in walk(task.steps) if isinstance(step, Convolve | Average) and step.mixes_offsets]
        if mixing == [task.steps[-1]] and isinstance(mixing[0], Convolve) and not self.readouts:
            remedies.append("--readout independent")
        return remedies
