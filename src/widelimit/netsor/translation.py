"""A network as a NETSOR program: the supplement's Algorithm 1, with biases, pooling and residual sums."""

import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, assert_never

import numpy as np
from scipy import sparse

from widelimit.errors import InputError, one_of
from widelimit.model.images import checked_images
from widelimit.model.network import Network, steps_of
from widelimit.model.patches import Axis, Window
from widelimit.model.steps import Activate, Add, Average, Convolve, Step
from widelimit.model.underflow import check_underflow
from widelimit.netsor.program import Program
from widelimit.netsor.sizes import Roots, checked_roots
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
    steps = steps_of(net, x.shape[2:])
    if not isinstance(last := steps[-1], Convolve):
        raise InputError(f"{last.path}: a program's outputs come from a random layer; end the network in Conv or Dense")
    centred = one_of("patch_function", patch_function, ("thesis", "supplement")) == "supplement"
    roots = checked_roots(steps, x.shape)
    check_underflow(steps, x, "float64")
    translator = _Translator(x, roots, centred)
    features = translator.chain(steps[:-1], Features.of([None] * translator.pixels.shape[1]))
    translator.program.output(*translator.convolve(last, features, is_output=True))
    return translator.program


def supplement_axis(axis: Axis) -> Axis:
    """Definition A.2, q(p) = s q - h (p - ceil(P / 2)) counted from 1, as a window with a negative dilation."""
    return replace(
        axis, dilation=-axis.dilation, before=1 - axis.stride - axis.dilation * (math.ceil(axis.size / 2) - 1)
    )


@dataclass
class Features:
    """A feature map as `mixing @ variables`, with a row for each image and position. None stands for a pixel.

    LinComb takes only G-vars, so a sum of H-vars stays in this form until the next MatMul has made G-vars of them.
    """

    variables: list[Any]
    mixing: sparse.csr_array

    @classmethod
    def of(cls, variables: list[Any]) -> "Features":
        return cls(variables, sparse.eye_array(len(variables), format="csr"))


class _Translator:
    def __init__(self, x: np.ndarray, roots: Roots, centred: bool) -> None:
        self._roots = roots
        self.program = Program()
        self.images = len(x)
        self.centred = centred
        self.pixels = x.reshape(*x.shape[:2], -1).swapaxes(0, 1).reshape(x.shape[1], -1) / math.sqrt(x.shape[1])
        self._pixel_variables: list[GVar] = []
        self._layers = 0

    def chain(self, steps: Sequence[Step], features: Features) -> Features:
        for step in steps:
            match step:
                case Convolve():
                    features = Features.of(self.convolve(step, features, is_output=False))
                case Average():
                    mean = sparse.csc_array(np.full((step.window.offsets, 1), 1 / step.window.offsets))
                    features = Features(features.variables, self._filters(step.window, mean) @ features.mixing)
                case Activate():
                    gaussians = _combinations(features.mixing, features.variables)
                    features = Features.of([nonlin(step.activation, each) for each in gaussians])
                case Add():
                    branches = [self.chain(branch, features) for branch in step.branches.values()]
                    variables = [variable for branch in branches for variable in self._as_variables(branch)]
                    features = Features(variables, sparse.hstack([branch.mixing for branch in branches], "csr"))
                case _:
                    assert_never(step)
        return features

    def convolve(self, step: Convolve, features: Features, is_output: bool) -> list[Any]:
        """Equations (10) and (11): a MatMul by an independent U_s for each column s of R, then LinComb with R."""
        self._layers += 1
        window = Window(tuple(map(supplement_axis, step.window.axes))) if self.centred and step.spatial else step.window
        root = self._roots[step]
        size = self.images * window.outputs
        filters = self._filters(window, root) @ features.mixing
        if features.variables[0] is None and not is_output:  # Z^(1) is exactly Gaussian, and so an input
            patches = (filters @ self.pixels.T).reshape(root.shape[1], size, -1).swapaxes(0, 1)
            return self._inputs(patches.reshape(size, -1), step.bias_var, f"Z{self._layers}")

        variables = self._as_variables(features)
        new_matrix, letter = (self.program.readout, "o") if is_output else (self.program.matrix, "U")
        products: list[Any] = []
        product_of = np.empty(filters.nnz, int)  # for each of the filters' entries
        for index, (start, stop) in enumerate(itertools.pairwise(filters.indptr[::size])):
            used, places = np.unique(filters.indices[start:stop], return_inverse=True)
            product_of[start:stop] = len(products) + places
            matrix = new_matrix(name=f"{letter}{self._layers}[{index}]")
            products += [matrix @ variables[column] for column in used]
        entries = filters.tocoo()
        mixing = sparse.csr_array((entries.data, (entries.row % size, product_of)), (size, len(products)))
        if step.bias_var or not products:
            products.append(self._bias(step.bias_var, is_output))
            mixing = sparse.hstack([mixing, sparse.csr_array(np.ones((size, 1)))], "csr")
        return _combinations(mixing, products)

    def _inputs(self, factor: np.ndarray, bias_var: float, name: str) -> list[GVar]:
        """G-vars with the covariance factor factor^T + bias_var."""
        if len(factor) <= MAX_DENSE_INPUTS:
            return self.program.inputs(factor @ factor.T + bias_var, name=name)
        factor = np.column_stack([factor, np.full(len(factor), math.sqrt(bias_var))])
        return InputGroup(np.zeros(len(factor)), factor, is_factor=True).declare(self.program._tape, name)

    def _bias(self, variance: float, is_output: bool) -> Any:
        """An input G-var; or for the output, an O-var of its own on a constant."""
        if not is_output:
            return self.program.inputs(variance, name=f"b{self._layers}")[0]
        (one,) = self.program.inputs(0.0, mean=1.0, name="one")
        return self.program.readout(variance=variance, name=f"b{self._layers}") @ one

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

    def _as_variables(self, features: Features) -> list[Any]:
        """Pixels that must meet other variables become G-vars with the same second moments over channels."""
        if features.variables[0] is not None:
            return features.variables
        self._pixel_variables = self._pixel_variables or self._inputs(self.pixels.T, 0.0, "X")
        return self._pixel_variables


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
