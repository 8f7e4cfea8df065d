"""Writes a plan as CUDA source, with the arrays that its kernels read.

Sizes and addresses go into the source. Weights and biases do not, so other values of them need no new compilation.
"""

import math
import textwrap
from collections.abc import Iterator, Sequence
from importlib.resources import files
from typing import NamedTuple

import numpy as np

from widelimit.engines.fused import schema, series
from widelimit.engines.fused.cuda.plan import Plan, Table
from widelimit.engines.fused.cuda.scope import CLOSED_FORMS
from widelimit.engines.fused.cuda.stages import MOST_NODES, Stage, is_buffered, stencil_of
from widelimit.engines.fused.expanding.pieces import Expansion
from widelimit.engines.fused.planning.layout import Layout
from widelimit.engines.fused.planning.nodes import (
    HORIZONTAL,
    PADDING,
    VERTICAL,
    Contraction,
    Filter,
    Node,
    Pixels,
    has_variances,
    is_activated,
)
from widelimit.engines.fused.products import PARALLEL_ULPS as PRODUCT_ULPS
from widelimit.engines.task import Task
from widelimit.model.gaussian import PARALLEL_ULPS, tanh_mixture

POINTERS = "left_pixels right_pixels left_profiles right_profiles products arenas indices weights doubles"
NUMBERS = "weight bias own_weight own_bias shortcut_gain kink at_zero"
SHARED_CONSTANTS = "COEFFICIENTS MEAN ODD_COUNT EVEN_COUNT FIRST_DEGREE SLOPE_SIZES SLOPE_MATRICES FIRST_RANK"
CONTRACTING_THREADS = 64
MIN_BLOCKS = 1
UNROLL = 1


class Kernel(NamedTuple):
    name: str
    threads: tuple[int, int]  # of a block: columns, and bundles
    blocks: int  # for that many bundles
    arguments: np.ndarray  # with its nodes' numbers, and as yet no pointers
    runs: int


class _Feed(NamedTuple):
    """Pieces of source, for a `Down`."""

    name: str  # of the variable that gets its sums
    template: str
    numbers: str  # its weight and bias
    row: str  # what it takes


def arguments_type(dtype: str) -> np.dtype:
    numbers = np.dtype([(name, dtype) for name in NUMBERS.split()])
    pointers = [(name, np.uint64) for name in POINTERS.split()]
    return np.dtype([*pointers, ("bundles", np.int32), ("bundles_across", np.int32), ("numbers", numbers, MOST_NODES)])


class _Array:
    def __init__(self, dtype: type | str) -> None:
        self._parts = [np.zeros(4, dtype)]
        self._size = 4

    def add(self, values: np.ndarray | Sequence) -> int:
        """Returns where they begin, which is a multiple of 4, for loads of 16 bytes."""
        flat = np.ravel(values)
        self._parts.append(np.pad(flat, (0, -flat.size % 4)).astype(self._parts[0].dtype))
        self._size += len(self._parts[-1])
        return self._size - len(self._parts[-1])

    def whole(self) -> np.ndarray:
        return np.concatenate(self._parts)


class Source:
    @np.errstate(over="ignore")
    def __init__(self, plan: Plan, task: Task) -> None:
        self._plan = plan
        self._task = task
        self._indices = _Array(np.int32)
        self._weights = _Array(task.dtype)
        self._doubles = _Array(np.float64)
        self._expansions: dict[Expansion, str] = {}
        self.kernels: list[Kernel] = []
        headers = [files(__package__).joinpath(name).read_text("utf-8") for name in ("moments.cuh", "stage.cuh")]
        self.text = "\n".join([self._constants(), *headers, *map(self._kernel, plan.stages)])
        self.arrays = {
            "indices": self._indices.whole(),
            "weights": self._weights.whole(),
            "doubles": self._doubles.whole(),
        }

    def _constants(self) -> str:
        task = self._task
        bundle = self._plan.bundle
        limits = np.finfo(task.dtype)
        real = "float" if task.dtype == "float32" else "double"
        constants = {
            "bool HAS_NTK": bundle.parts - 1,
            "bool WITH_ITSELF": int(self._plan.with_itself),
            "int LEFTS": bundle.lefts,
            "int RIGHTS": bundle.rights,
            "int MOST_NODES": MOST_NODES,
            "long long PIXELS": math.prod(task.shape),
            "long long PROFILE_SIZE": self._plan.profile.size,
            "int ARENA_SIZE": self._plan.arena_size,
            "real TINY": float(limits.tiny),
            "real PARALLEL": float(PARALLEL_ULPS * limits.eps),
            "real NEARLY_ONE": float(1 - PRODUCT_ULPS * limits.eps),
        } | {f"int {name}": getattr(schema, name) for name in SHARED_CONSTANTS.split()}
        lines = [f"using real = {real};", f"using real2 = {real}2;"]
        lines += [f"constexpr {name} = {value};" for name, value in constants.items()]
        fits = {name: getattr(series, name) for name in ("EXCESS", "ANGLE_PER_SINE", "ARCSINE_RATIO")}
        fits["EXCESS_BY_THREE_EIGHTHS"] = series.EXCESS._replace(double=series.EXCESS.double * 3 / 8)
        for name, fit in fits.items():
            coefficients = fit.single if real == "float" else fit.double
            lines.append(f"__constant__ real {name}[] = {{{', '.join(map(str, coefficients.tolist()))}}};")
        return "\n".join(lines)

    def _kernel(self, stage: Stage) -> str:
        name = f"stage{len(self.kernels)}"
        arguments = np.zeros(1, arguments_type(self._task.dtype))
        if isinstance(stage.first, Contraction):
            kernel = Kernel(name, (CONTRACTING_THREADS, 1), stage.first.shape[HORIZONTAL], arguments, runs=1)
            geometry = ""
            body = [self._contraction(stage.first)]
        else:
            columns = self._plan.columns[stage]
            groups, group_size = columns.threads.shape
            arguments["numbers"][0, : len(stage.nodes)] = list(map(_numbers, stage.nodes))
            runs = 2 if self._plan.with_itself and any(map(has_variances, stage.nodes)) else 1
            blocks = groups * len(self._plan.rows[stage].steps)
            kernel = Kernel(name, (group_size, columns.bundles), blocks, arguments, runs)
            geometry = f"struct {name.title()} {{\n    static constexpr int {self._geometry(stage)};\n}};\n"
            body = self._loop(stage, name.title())
        self.kernels.append(kernel)
        bounds = f"__launch_bounds__({math.prod(kernel.threads)}, {MIN_BLOCKS})"
        head = f'extern "C" __global__ void {bounds} {name}(const __grid_constant__ Arguments arguments)'
        return geometry + "\n".join(_block(head, body)) + "\n"

    def _geometry(self, stage: Stage) -> str:
        rows = self._plan.rows[stage]
        columns = self._plan.columns[stage]
        height, width = stage.first.shape
        lag = max(stage.lags.values())
        steps = np.pad(rows.steps, ((0, 0), (lag, lag)), constant_values=PADDING)
        groups, group_size = columns.threads.shape
        has_subtotals = any(table.node in stage.lags for table in self._plan.subtotals)
        trades = has_subtotals or (stage.sliding(HORIZONTAL) and not columns.in_warps)
        trading = 2 * self._plan.bundle.chunks * (group_size * columns.bundles + 1) if trades else 1
        sizes = {
            "GROUPS": groups,
            "GROUP_SIZE": group_size,
            "BUNDLES": columns.bundles,
            "IN_WARPS": int(columns.in_warps),
            "BANDS": len(steps),
            "STEPS": steps.shape[1] - lag,
            "LAG": lag,
            "WIDTH": width,
            "POSITIONS": height * width,
            "ROW_SIZE": len(columns.layout.pairs),
            "SHARED": max(trading, columns.buffer_size * columns.bundles),
            "ROWS": self._indices.add(_places(steps, rows.layout, height, width)),
            "COLUMNS": self._indices.add(_places(columns.threads, columns.layout, width, 1)),
        }
        return ", ".join(f"{name} = {value}" for name, value in sizes.items())

    def _loop(self, stage: Stage, geometry: str) -> list[str]:
        """At each step every node makes one row, unless that falls between the lines."""
        start = [f"__shared__ Chunk shared[{geometry}::SHARED];", f"Thread<{geometry}> thread(arguments, shared);"]
        step = []
        for number, node in enumerate(stage.nodes):
            work = self._filter(stage, node, number) if isinstance(node, Filter) else [_input(node)]
            if (address := self._plan.addresses.get(Table(node))) is not None:
                work.append(f"thread.store<{address}>(row.index, node);")
            for table in (table for table in self._plan.subtotals if table.node is node):
                running = f"running{len(start)}"
                start.append(f"Running {running} = {{}};")
                work.append(f"thread.add_to_subtotals{self._subtotals(table)}({running}, row, node);")
            between_lines = []
            for feed in self._feeds(stage, node):
                start.append(f"Down{feed.template} {feed.name}_rows({feed.numbers});")
                step.append(f"Entry {feed.name};")
                work.append(f"{feed.name} = {feed.name}_rows({feed.row});")
                between_lines.append(f"{feed.name} = {feed.name}_rows.skip();")
            step += _block(f"if (Place row = thread.row(step - {stage.lags[node]}))", work)
            step += _block("else", between_lines)
        return [*start, f"#pragma unroll {UNROLL}"] + _block(
            f"for (int step = 0; step < {geometry}::STEPS; step++)", step
        )

    def _feeds(self, stage: Stage, node: Node) -> Iterator[_Feed]:
        """How the node's rows reach the later nodes of its stage."""
        for number, reader in enumerate(stage.nodes):
            late = stage.lags[reader] - stage.lags[node]
            if isinstance(reader, Filter) and reader.source is node:
                down = stencil_of(reader, VERTICAL)
                template = _template(down.size, down.dilation, late - down.after)
                numbers = f"arguments.numbers[{number}].weight, arguments.numbers[{number}].bias"
                row = f"thread.across{_template(*stencil_of(reader, HORIZONTAL))}(node)"
                yield _Feed(f"source{number}", template, numbers if self._weighs_as_it_sums else "1, 0", row)
            if isinstance(reader, Filter) and reader.shortcut is node:
                yield _Feed(f"shortcut{number}", _template(1, 1, late), "1, 0", "node")

    @property
    def _weighs_as_it_sums(self) -> bool:
        """That costs nothing, but the NTK needs the kernel's plain sum too."""
        return self._task.kind != "ntk"

    def _filter(self, stage: Stage, node: Filter, number: int) -> list[str]:
        numbers = f"arguments.numbers[{number}]"
        if node in stage.streamed:
            total = f"source{number}"
        else:
            total = self._buffered(stage, node) if is_buffered(node) else self._gathered_source(stage, node)
        if not (node in stage.streamed and self._weighs_as_it_sums):
            total = f"weighed<{int(node.is_random)}>({total}, {numbers})"
        lines = [f"Entry node = {total};"]
        if node.shortcut:
            shortcut = (
                f"shortcut{number}" if node.shortcut in stage.lags else self._gathered_shortcut(stage, node.shortcut)
            )
            lines.append(f"node.add({shortcut}, {numbers}.shortcut_gain);")
        if is_activated(node):
            start = self._plan.profile.starts[node.borrowed.owner if node.borrowed else node]
            lines.insert(0, f"Summaries summaries = thread.summaries{_template(start, self._owners(node))}(row);")
            activate = f"thread.activate{_template(start, int(has_variances(node)))}"
            lines.append(f"node = {activate}({self._activation(node)}, node, summaries, row, {numbers});")
        return lines

    def _owners(self, node: Filter) -> int:
        """Where to look up the position whose variance each position borrows, or 0."""
        if not node.borrowed:
            return 0
        owner, (rows, columns) = node.borrowed
        return self._indices.add(np.add.outer(rows * owner.shape[HORIZONTAL], columns))

    def _subtotals(self, table: Table) -> str:
        found = self._plan.subtotals[table]
        _, count, most_members = found.members.shape
        ends = self._indices.add(self._plan.addresses_of(table, found.ends))
        return _template(ends, count, most_members, self._indices.add(found.members.swapaxes(1, 2)))

    def _taps(self, stage: Stage, addresses: np.ndarray, places: np.ndarray) -> tuple[int, int, int, int]:
        """Each has a line for every row or column. Idle threads do as the last column does."""
        by_thread = places[self._plan.columns[stage].threads.ravel()].T
        return addresses.shape[1], self._indices.add(addresses), len(by_thread), self._indices.add(by_thread)

    def _gather(self, stage: Stage, source: Node, rows: np.ndarray, columns: np.ndarray) -> str:
        taps = self._taps(stage, self._plan.row_addresses(source, rows), self._plan.places_in_row(source, columns))
        return f"thread.gather{_template(*taps)}(row)"

    def _gathered_shortcut(self, stage: Stage, shortcut: Node) -> str:
        rows, columns = self._plan.pairs(stage.first)
        return self._gather(stage, shortcut, rows[:, None], columns[:, None])

    def _gathered_source(self, stage: Stage, node: Filter) -> str:
        table = self._plan.source_table(node)
        if not table.reader:
            return self._gather(stage, node.source, *self._plan.read_by(node))
        found = self._plan.subtotals[table]
        taps = self._taps(stage, self._plan.addresses_of(table, found.row_taps), found.column_taps)
        return f"thread.gather{_template(*taps)}(row)"

    def _buffered(self, stage: Stage, node: Filter) -> str:
        columns = self._plan.columns[stage]
        read_rows, read_columns = self._plan.read_by(node)
        sources = np.full((len(columns.sources), columns.source_count), PADDING)
        in_buffer = np.empty_like(read_columns)
        for group, pairs in enumerate(columns.sources):
            places = self._plan.places_in_row(node.source, pairs)
            sources[group, : len(pairs)] = np.sort(places)  # so that neighbouring threads read neighbouring entries
            part = slice(*columns.layout.bounds[group : group + 2])
            read = self._plan.places_in_row(node.source, read_columns[part])
            found = np.searchsorted(sources[group, : len(pairs)], read)
            found += node.taps[HORIZONTAL].classes * columns.source_count
            in_buffer[part] = np.where(read == PADDING, columns.buffer_size - 1, found)
        taps = self._taps(stage, self._plan.row_addresses(node.source, read_rows), in_buffer)
        weights = np.ones((1, 1)) if node.has_one_weight else node.weights.values * node.activation.gain
        buffer = columns.source_count, self._indices.add(sources), self._weights.add(weights), weights.shape[HORIZONTAL]
        return f"thread.buffered{_template(*taps, *buffer, *np.bincount(node.taps[VERTICAL].classes))}(row)"

    def _contraction(self, node: Contraction) -> str:
        rows = self._plan.row_addresses(node.source, node.pairs[VERTICAL])
        columns = self._plan.places_in_row(node.source, node.pairs[HORIZONTAL])
        table = len(rows), self._indices.add(rows), len(columns), self._indices.add(columns)
        ends = self._doubles.add(node.weights.values), self._plan.addresses[Table(node)]
        return f"contract{_template(CONTRACTING_THREADS, node.shape[HORIZONTAL], *table, *ends)}(arguments);"

    def _activation(self, node: Filter) -> str:
        activation = node.activation
        if expansion := activation.expansion:
            if expansion not in self._expansions:
                self._expansions[expansion] = self._expanded(expansion)
            return self._expansions[expansion]
        if activation.code == schema.MIXTURE:
            weights, spreads = tanh_mixture()
            return f"Mixture<{len(weights)}>(arguments.weights + {self._weights.add(weights + spreads)})"
        is_relu = activation.code == schema.RECTIFIER and activation.kink == 1
        return "Relu()" if is_relu else f"{CLOSED_FORMS[activation.code]}()"

    def _expanded(self, expansion: Expansion) -> str:
        pieces = []
        for piece in expansion.pieces:
            coefficients = np.zeros((expansion.factor_count, schema.COEFFICIENTS))
            coefficients[piece.places] = piece.coefficients
            pieces.append(np.append([piece.lower, piece.upper], coefficients))
        first_piece = f"arguments.doubles + {self._doubles.add(pieces)}"
        if expansion.code == schema.HERMITE:
            return f"Hermite{_template(*expansion.sizes)}({first_piece})"
        sizes = f"arguments.indices + {self._indices.add(expansion.sizes)}"
        matrices = f"arguments.weights + {self._weights.add(expansion.matrices)}"
        return f"Angular<{expansion.factor_count}>({first_piece}, {sizes}, {matrices})"


def _input(node: Node) -> str:
    """Only flattened images are wide enough for cuBLAS to repay a table of their products."""
    numbers = "arguments.numbers[0]"
    made = f"products({numbers})" if is_multiplied(node) else f"pixels(row, {numbers})"
    return f"Entry node = thread.{made};"


def is_multiplied(node: Node) -> bool:
    return isinstance(node, Pixels) and node.from_blas and node.shape == (1, 1)


def _numbers(node: Node) -> tuple[float, ...]:
    """In the order of NUMBERS. The activation's gain multiplies all that comes before it."""
    if isinstance(node, Pixels):
        return node.share, 0, 0, 0, 0, 0, 0
    assert isinstance(node, Filter)
    activation = node.activation
    weight = node.weights.values.item() * activation.gain if node.has_one_weight else 1
    at_zero = activation.expansion.at_zero if activation.expansion else 0
    terms = np.multiply([node.bias, *node.tangent_terms], activation.gain)
    return weight, *terms, activation.gain, activation.kink, at_zero


def _places(indices: np.ndarray, layout: Layout, length: int, stride: int) -> np.ndarray:
    """The fields of a `Place`, for each index, in 16 bytes."""
    left, right = np.divmod(layout.pairs[indices], length)
    return np.stack([indices, left * stride, right * stride, 0 * indices], axis=-1)


def _template(*values: int) -> str:
    return "<" + ", ".join(map(str, values)) + ">"


def _block(head: str, body: Sequence[str]) -> list[str]:
    return [head + " {", *(textwrap.indent(line, "    ") for line in body), "}"]
