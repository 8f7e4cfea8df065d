"""The stages of planning in their order, from nodes to a program."""

import enum
import math
from collections.abc import Collection, Sequence
from dataclasses import dataclass

import numpy as np

from widelimit.kernels.engines.fused.planning.addresses import Arena, Profile
from widelimit.kernels.engines.fused.planning.costs import NTK_FACTOR, REVERSE_FACTOR, node_cycles
from widelimit.kernels.engines.fused.planning.layout import lay_out, split_into_runs
from widelimit.kernels.engines.fused.planning.nodes import HORIZONTAL, VERTICAL, Node, diagonal_pairs, has_variances
from widelimit.kernels.engines.fused.planning.replay import plan_replay
from widelimit.kernels.engines.fused.planning.schedule import make_schedule
from widelimit.kernels.engines.fused.planning.writer import GradientSlots, ProgramWriter
from widelimit.kernels.engines.fused.schema import GENERAL, Bytecode
from widelimit.kernels.task import Task
from widelimit.model.shapes import SMALLER_IMAGES
from widelimit.model.steps import Convolve
from widelimit.support.memory import require_memory

# Wide enough to repay a row's set-up, and narrow enough for a few rows to stay in the nearest cache.
GROUP_COLUMNS = 128
REVERSE_GROUP_COLUMNS = 64  # there every node of a run keeps its group, and an adjoint too
BATCH_BYTES = 2**21  # of all the arenas of a batch
LARGEST_BATCH = 16


class Purpose(enum.Enum):
    PAIRS = enum.auto()  # the kernel of two images whose profiles are complete
    VARIANCES = enum.auto()  # each image against itself, to complete its profile
    DIAGONAL = enum.auto()  # the same, and on to its kernel


@dataclass(frozen=True, eq=False)
class Plan:
    program: Bytecode
    arena_size: int  # in scalars
    batch: int  # of left images, each with an arena, that share every load of the right profiles into the cache
    cycles: float  # for one vector
    gradient_slots: list[GradientSlots]
    gradient_size: int


def make_plan(
    nodes: Sequence[Node], task: Task, purpose: Purpose, lanes: int, differentiated: Collection[Convolve] | None = None
) -> Plan:
    """With `differentiated`, the steps whose weights and bias want gradients, the plan is for the reverse pass."""
    profile = Profile(nodes, task.pixel_shape)
    if purpose is Purpose.VARIANCES:
        nodes = nodes[: max(index for index, node in enumerate(nodes) if has_variances(node)) + 1]
    last = nodes[-1]
    # Readouts stand side by side on the last node's diagonal.
    wants_every_pair = purpose is not Purpose.VARIANCES and not task.readouts
    if wants_every_pair:
        require_memory(50 * math.prod(last.shape) ** 2, "the kernel of one pair", SMALLER_IMAGES)
    wanted = [np.arange(length**2) if wants_every_pair else diagonal_pairs(length) for length in last.shape]

    runs = split_into_runs(nodes)
    replay = None if differentiated is None else plan_replay(runs, differentiated)
    needs_variances = purpose is not Purpose.PAIRS
    in_lines = not needs_variances and not replay  # variances must come first, and a replay keeps every table
    rows = lay_out(runs, VERTICAL, wanted[VERTICAL], needs_variances, 1, in_lines)
    group_size = REVERSE_GROUP_COLUMNS if replay else GROUP_COLUMNS // (2 if task.kind == "ntk" else 1)
    columns = lay_out(runs, HORIZONTAL, wanted[HORIZONTAL], needs_variances, group_size)
    schedule = make_schedule(runs, rows, columns, replay)
    arena = Arena(schedule, rows, columns, lanes)

    writer = ProgramWriter(rows, columns, arena, profile, lanes, replay)
    for node in nodes:
        writer.write_node(node)
    checkpointed = [index for index, run in enumerate(runs) if replay and replay.checkpoints.intersection(run)]
    for run, group in schedule.passes:
        writer.write_pass(runs[run], group, wanted=not replay or run <= max(checkpointed, default=-1))
    tangent = arena.size if task.kind == "ntk" else 0
    results = np.zeros(0) if purpose is Purpose.VARIANCES else _result_addresses(arena, last, wants_every_pair)
    program = Bytecode(
        **writer.finished_arrays(task.dtype),
        results=np.add.outer([tangent if kind == "ntk" else 0 for kind in task.kinds], results)
        .astype(np.int64)
        .ravel(),
        channels=task.pixel_shape[0],
        positions=math.prod(task.pixel_shape[1:]),
        sums=arena.sums,
        class_sums=arena.class_sums,
        buffer=arena.buffer,
        tangent=tangent,
        has_ntk=True if tangent else None,
        has_general=any(node.activation.code in GENERAL for node in nodes) or None,
        records_variances=needs_variances and not replay,
    )
    cycles = sum(node_cycles(node, written, task, lanes) for node, written in writer.written.items())
    cycles *= (NTK_FACTOR if tangent else 1) * (REVERSE_FACTOR if replay else 1)
    arena_size = arena.size + tangent
    fitting = BATCH_BYTES // (arena_size * task.itemsize)
    batch = 1 if needs_variances else min(max(fitting, 1), LARGEST_BATCH)
    return Plan(program, arena_size, batch, cycles, writer.gradient_slots, writer.gradient_size)


def _result_addresses(arena: Arena, node: Node, every_pair: bool) -> np.ndarray:
    """In the order of the kernel's entries."""
    height, width = node.shape
    if every_pair:
        y1, x1, y2, x2 = np.indices((height, width, height, width), sparse=True)
    else:
        y1, x1 = y2, x2 = np.indices((height, width), sparse=True)
    return arena.row_addresses(node, y1 * height + y2) + arena.places_in_row(node, x1 * width + x2)
