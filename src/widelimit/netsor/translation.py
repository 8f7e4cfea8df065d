"""A network as a NETSOR program: the supplement's Algorithm 1, with biases, pooling, sums and concatenation."""

import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, assert_never

import numpy as np
from scipy import sparse

from widelimit.errors import InputError, one_of
from widelimit.model.images import checked_images
from widelimit.model.network import Network, steps_on
from widelimit.model.patches import Axis, Window
from widelimit.model.steps import (
    Activate,
    Add,
    Average,
    Convolve,
    Drop,
    Gate,
    Join,
    Multiply,
    Normalise,
    Resample,
    SequenceStep,
    Step,
    Unroll,
)
from widelimit.model.underflow import check_underflow
from widelimit.netsor.program import Program
from widelimit.netsor.sizes import Roots, checked_roots, no_rule
from widelimit.netsor.variables import GVar, InputGroup, combination, nonlin

MAX_DENSE_INPUTS = 512  # beyond it, the inputs' covariance is kept as a factor


def from_network(net: Network, x: Any, *, patch_function: str = "thesis") -> Program:
    """The program whose outputs are one output channel of the network, in the order image * positions + position.

    Args:
        net: A network that ends in a random layer.
        x: Images, `(n, channels, *spatial)`.
        patch_function: "thesis" for the patches that `kernel` uses, or "supplement" for the centred and flipped ones of
            Definition A.2.

    >>> import widelimit as wl
    >>> net = wl.Network(wl.Dense(weight_var=2.0), wl.ReLU(), wl.Dense())
    >>> wl.netsor.from_network(net, [[1.0, 1.0], [1.0, -1.0]]).limit().covariance.round(4)
    array([[1.    , 0.3183],
           [0.3183, 1.    ]])
    """
    x = checked_images("x", x)
    steps = steps_on(net, x.shape[1:])
    if not isinstance(last := steps[-1], Convolve):
        raise InputError(f"{last.path}: a program's outputs come from a random layer; end the network in Conv or Dense")
    centred = one_of("patch_function", patch_function, ("thesis", "supplement")) == "supplement"
    roots = checked_roots(steps, x.shape)
    check_underflow(steps, x, "float64")
    translator = _Translator(x, roots, centred)
    features = translator.chain(steps[:-1], FeatureMap.of([None] * translator.pixels.shape[1]))
    translator.program.output(*translator.convolve(last, features, is_output=True))
    return translator.program


def supplement_axis(axis: Axis) -> Axis:
    """Definition A.2, q(p) = s q - h (p - ceil(P / 2)) counted from 1, as a window with a negative dilation."""
    return replace(
        axis, dilation=-axis.dilation, before=1 - axis.stride - axis.dilation * (math.ceil(axis.size / 2) - 1)
    )


@dataclass
class FeatureMap:
    """A feature map as `mixing @ variables`, with a row for each image and position. None stands for a pixel.

    LinComb takes only G-vars, so a sum of H-vars stays in this form until the next MatMul has made G-vars of them.
    Concatenated channels are several groups, each with a mixing of its own, and meet independent matrices.
    """

    variables: list[Any]
    mixings: list[sparse.csr_array]

    def mixed(self, *matrices: sparse.sparray) -> "FeatureMap":
        """Each group through each of the matrices."""
        return FeatureMap(self.variables, [(matrix @ mixing).tocsr() for mixing in self.mixings for matrix in matrices])

    @classmethod
    def of(cls, variables: list[Any]) -> "FeatureMap":
        return cls(variables, [sparse.eye_array(len(variables), format="csr")])


class _Translator:
    def __init__(self, x: np.ndarray, roots: Roots, centred: bool) -> None:
        self._roots = roots
        self.program = Program()
        self.images = len(x)
        self.centred = centred
        self.pixels = x.reshape(*x.shape[:2], -1).swapaxes(0, 1).reshape(x.shape[1], -1) / math.sqrt(x.shape[1])
        self._pixel_variables: list[GVar] = []
        self._layers = 0

    def chain(self, steps: Sequence[Step], features: FeatureMap) -> FeatureMap:
        for step in steps:
            match step:
                case Convolve():
                    features = FeatureMap.of(self.convolve(step, features, is_output=False))
                case Average():
                    mean = sparse.csc_array(np.full((step.window.offsets, 1), 1 / step.window.offsets))
                    features = features.mixed(self._filters(step.window, mean))
                case Resample():
                    features = features.mixed(sparse.kron(sparse.eye_array(self.images), _matrix_of(step)))
                case Multiply():
                    features = features.mixed(sparse.diags_array(np.tile(step.gains, self.images)))
                case Unroll():
                    features = features.mixed(*self._each_position(step.window.inputs))
                case Activate():
                    (mixing,) = features.mixings
                    gaussians = _combinations(mixing, features.variables)
                    features = FeatureMap.of([nonlin(step.activation, each) for each in gaussians])
                case Add() | Join():
                    features = self._merged(step, [self.chain(branch, features) for branch in step.branches.values()])
                case Normalise() | Drop() | Gate() | SequenceStep():
                    raise no_rule(step, "this layer")
                case _:
                    assert_never(step)
        return features

    def _merged(self, step: Add | Join, branches: list[FeatureMap]) -> FeatureMap:
        variables = [variable for branch in branches for variable in self._as_variables(branch)]
        identity = sparse.eye_array(len(variables), format="csr")
        ends = itertools.accumulate(len(branch.variables) for branch in branches)
        mixings = [
            math.sqrt(share) * mixing @ identity[end - len(branch.variables) : end]
            for branch, share, end in zip(branches, step.shares, ends)
            for mixing in branch.mixings
        ]
        return FeatureMap(variables, mixings if isinstance(step, Join) else [sum(mixings[1:], start=mixings[0])])

    def _each_position(self, positions: int) -> list[sparse.csr_array]:
        """For each position, the matrix that takes its row from each image, with its share of the channels."""
        identity = sparse.eye_array(self.images * positions, format="csr") / math.sqrt(positions)
        return [identity[position::positions] for position in range(positions)]

    def convolve(self, step: Convolve, features: FeatureMap, is_output: bool) -> list[Any]:
        """Equations (10) and (11): a MatMul by an independent U_s for each column s of R, then LinComb with R.

        A local layer has such matrices, and a bias, for each position.
        """
        self._layers += 1
        window = step.window
        if self.centred and step.spatial and not window.is_transposed:
            window = Window(tuple(map(supplement_axis, window.axes)))
        size = self.images * window.outputs
        filters = sparse.vstack(features.mixed(self._filters(window, self._roots[step])).mixings, "csr")
        set_of_row = np.arange(size) % (window.outputs if step.local else 1)  # which set of weights makes it
        if features.variables[0] is None and not is_output:  # Z^(1) is exactly Gaussian, and so an input
            patches = (filters @ self.pixels.T).reshape(-1, size, len(self.pixels)).swapaxes(0, 1).reshape(size, -1)
            if step.local:
                covariance = (patches @ patches.T + step.bias_var) * np.equal.outer(set_of_row, set_of_row)
                return self.program.inputs(covariance, name=f"Z{self._layers}")
            return self._inputs(patches, step.bias_var, f"Z{self._layers}")

        variables = self._as_variables(features)
        new_matrix, letter = (self.program.readout, "o") if is_output else (self.program.matrix, "U")
        entries = filters.tocoo()
        columns_of_root, rows = np.divmod(entries.row.astype(int), size)
        sets = int(set_of_row.max()) + 1
        matrix_of_entry = columns_of_root * sets + set_of_row[rows]
        used, product_of_entry = np.unique(matrix_of_entry * len(variables) + entries.col, return_inverse=True)
        matrices = [new_matrix(name=f"{letter}{self._layers}[{at}]") for at in range(filters.shape[0] // size * sets)]
        products = [matrices[each // len(variables)] @ variables[each % len(variables)] for each in used.tolist()]
        mixing = sparse.csr_array((entries.data, (rows, product_of_entry)), (size, len(products)))
        if step.bias_var or not products:
            names = [f"b{self._layers}[{at}]" for at in range(sets)] if step.local else [f"b{self._layers}"]
            products += [self._bias(step.bias_var, name, is_output) for name in names]
            mixing = sparse.hstack([mixing, sparse.eye_array(sets, format="csr")[set_of_row]], "csr")
        return _combinations(mixing, products)

    def _inputs(self, factor: np.ndarray, bias_var: float, name: str) -> list[GVar]:
        """G-vars with the covariance factor factor^T + bias_var."""
        if len(factor) <= MAX_DENSE_INPUTS:
            return self.program.inputs(factor @ factor.T + bias_var, name=name)
        factor = np.column_stack([factor, np.full(len(factor), math.sqrt(bias_var))])
        return InputGroup(np.zeros(len(factor)), factor, is_factor=True).declare(self.program.tape, name)

    def _bias(self, variance: float, name: str, is_output: bool) -> Any:
        """An input G-var; or for the output, an O-var of its own on a constant."""
        if not is_output:
            return self.program.inputs(variance, name=name)[0]
        (one,) = self.program.inputs(0.0, mean=1.0, name="one")
        return self.program.readout(variance=variance, name=name) @ one

    def _filters(self, window: Window, weights: sparse.csc_array) -> sparse.csr_array:
        """Convolutions with each column of `weights`, with a row for each column, image and output position."""
        taps = weights.tocoo()
        reads = window.patches[taps.row][:, None, :]
        images = np.arange(self.images)[:, None]
        rows = (taps.col[:, None, None].astype(int) * self.images + images) * window.outputs + np.arange(window.outputs)
        columns = images * window.inputs + reads
        values = np.broadcast_to(taps.data[:, None, None], rows.shape)
        inside = np.broadcast_to(reads < window.inputs, rows.shape)
        shape = (weights.shape[1] * self.images * window.outputs, self.images * window.inputs)
        return sparse.csr_array((values[inside], (rows[inside], columns[inside])), shape)

    def _as_variables(self, features: FeatureMap) -> list[Any]:
        """Pixels that must meet other variables become G-vars with the same second moments over channels."""
        if features.variables[0] is not None:
            return features.variables
        self._pixel_variables = self._pixel_variables or self._inputs(self.pixels.T, 0.0, "X")
        return self._pixel_variables


def _matrix_of(step: Resample) -> sparse.csr_array:
    length, sources, weights = step.whole
    outputs = np.broadcast_to(np.arange(step.positions), sources.shape)
    return sparse.csr_array((weights.ravel(), (outputs.ravel(), sources.ravel())), (step.positions, length))


def _combinations(mixing: sparse.csr_array, variables: list[Any]) -> list[Any]:
    results = []
    for start, stop in zip(mixing.indptr, mixing.indptr[1:]):
        terms = [
            (factor, variables[at])
            for factor, at in zip(mixing.data[start:stop].tolist(), mixing.indices[start:stop].tolist())
        ]
        if len(terms) == 1 and terms[0][0] == 1:
            results.append(terms[0][1])
        else:
            results.append(combination(terms or [(0.0, variables[0])]))
    return results
