"""A network as a NETSOR program: the supplement's Algorithm 1, with biases, pooling and residual sums."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy import sparse

from widelimit.errors import InputError, one_of
from widelimit.model.activations import Identity
from widelimit.model.images import checked_images
from widelimit.model.lowering import lower
from widelimit.model.network import Network, checked_network
from widelimit.model.patches import Axis, Window
from widelimit.model.steps import Activate, Add, Average, Convolve, Step
from widelimit.netsor.program import Program
from widelimit.netsor.variables import MAX_LINES, TOO_LARGE, GVar, combination, nonlin

MAX_TERMS = 20_000_000
MAX_LAYER_VARIABLES = 8192  # images times positions


def from_network(net: Network, x: Any, *, patch_function: str = "thesis") -> Program:
    """The program whose outputs are one output channel of the network, in the order image * positions + position.

    With `patch_function="supplement"`, each Conv reads the centred and flipped patches of Definition A.2.
    """
    x = checked_images("x", x)
    steps = lower(checked_network(net).layers, x.shape[2:])
    if not isinstance(last := steps[-1], Convolve):
        raise InputError(f"{last.path}: a program's outputs come from a random layer; end the network in Conv or Dense")
    _check_size(steps, x)
    translator = _Translator(x, one_of("patch_function", patch_function, ("thesis", "supplement")) == "supplement")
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
    def __init__(self, x: np.ndarray, centred: bool) -> None:
        self.program, self.images, self.centred = Program(), len(x), centred
        self.pixels = x.reshape(*x.shape[:2], -1).swapaxes(0, 1).reshape(x.shape[1], -1) / math.sqrt(x.shape[1])
        self._pixel_variables: list[GVar] = []
        self._layers = 0

    def chain(self, steps: Sequence[Step], features: Features) -> Features:
        for step in steps:
            match step:
                case Convolve():
                    features = Features.of(self.convolve(step, features, is_output=False))
                case Average():
                    mean = np.full(step.window.offsets, 1 / step.window.offsets)
                    features = Features(features.variables, self._filter(step.window, mean) @ features.mixing)
                case Activate() if not isinstance(step.activation, Identity):
                    gaussians = _combinations(features.mixing, features.variables)
                    features = Features.of([nonlin(step.activation, each) for each in gaussians])
                case Add():
                    body, shortcut = self.chain(step.body, features), self.chain(step.shortcut, features)
                    features = Features(
                        body.variables + self._as_variables(shortcut),
                        sparse.hstack([body.mixing, shortcut.mixing], "csr"),
                    )
        return features

    def convolve(self, step: Convolve, features: Features, is_output: bool) -> list[Any]:
        """Equations (10) and (11): a MatMul by an independent U_s for each column s of R, then LinComb with R."""
        self._layers += 1
        window = Window(tuple(map(supplement_axis, step.window.axes))) if self.centred and step.spatial else step.window
        filters = [self._filter(window, column) @ features.mixing for column in step.prior.root.T]
        if features.variables[0] is None and not is_output:  # Z^(1) is exactly Gaussian, and so an input
            patches = np.hstack([each @ self.pixels.T for each in filters])
            return self.program.inputs(patches @ patches.T + step.bias_var, name=f"Z{self._layers}")

        variables, products, columns = self._as_variables(features), [], []
        new_matrix, letter = (self.program.readout, "o") if is_output else (self.program.matrix, "U")
        for index, each in enumerate(filters):
            used, matrix = np.unique(each.indices), new_matrix(name=f"{letter}{self._layers}[{index}]")
            products += [matrix @ variables[column] for column in used]
            columns.append(each[:, used])
        if step.bias_var or not products:
            products.append(self._bias(step.bias_var, is_output))
            columns.append(sparse.csr_array(np.ones((filters[0].shape[0], 1))))
        return _combinations(sparse.hstack(columns, "csr"), products)

    def _bias(self, variance: float, is_output: bool) -> Any:
        """An input G-var; or for the output, an O-var of its own on a constant."""
        if not is_output:
            return self.program.inputs(variance, name=f"b{self._layers}")[0]
        (one,) = self.program.inputs(0.0, mean=1.0, name="one")
        return self.program.readout(variance=variance, name=f"b{self._layers}") @ one

    def _filter(self, window: Window, weights: np.ndarray) -> sparse.csr_array:
        """The convolution of every image with one fixed filter."""
        taps = np.flatnonzero(weights)
        reads = window.patches[taps]
        entries = (
            np.repeat(weights[taps], window.outputs),
            (np.tile(np.arange(window.outputs), len(taps)), reads.ravel()),
        )
        one_image = sparse.csr_array(entries, (window.outputs, window.inputs + 1))[:, :-1]
        return sparse.block_diag([one_image] * self.images, "csr")

    def _as_variables(self, features: Features) -> list[Any]:
        """Pixels that must meet other variables become G-vars with the same second moments over channels."""
        if features.variables[0] is not None:
            return features.variables
        self._pixel_variables = self._pixel_variables or self.program.inputs(self.pixels.T @ self.pixels, name="X")
        return self._pixel_variables


def _combinations(mixing: sparse.csr_array, variables: list[Any]) -> list[Any]:
    results = []
    for start, stop in zip(mixing.indptr, mixing.indptr[1:]):
        terms = [
            (factor, variables[at])
            for factor, at in zip(mixing.data[start:stop].tolist(), mixing.indices[start:stop].tolist())
        ]
        results.append(
            terms[0][1] if len(terms) == 1 and terms[0][0] == 1 else combination(terms or [(0.0, variables[0])])
        )
    return results


def _check_size(steps: Sequence[Step], x: np.ndarray) -> None:
    lines = terms = 0

    def count(chain: Sequence[Step], variables: int, spread: int) -> tuple[int, int]:
        """Follows how many variables the features hold, and how many of them one position mixes."""
        nonlocal lines, terms
        for step in chain:
            if max(variables, size := len(x) * step.positions) > MAX_LAYER_VARIABLES:
                raise InputError(
                    f"{step.path}: the program needs {max(variables, size):,} variables here (images times positions), "
                    f"and the limit is {MAX_LAYER_VARIABLES:,}; {TOO_LARGE}"
                )
            match step:
                case Convolve():
                    offsets, rank = (
                        step.window.offsets,
                        step.window.offsets if step.prior.independent else step.prior.root.shape[1],
                    )
                    added = size * rank * min(spread * (offsets if step.mixes_offsets else 1), variables // len(x))
                    lines, terms = lines + min(rank * variables, added) + size, terms + added
                    variables, spread = size, 1
                case Average():
                    spread *= step.window.offsets
                case Activate():
                    lines, variables, spread = lines + size, size, 1
                case Add():
                    body, shortcut = count(step.body, variables, spread), count(step.shortcut, variables, spread)
                    variables, spread = body[0] + shortcut[0], body[1] + shortcut[1]
        return variables, spread

    count(steps, len(x) * math.prod(x.shape[2:]), 1)
    if lines > MAX_LINES or terms > MAX_TERMS:
        raise InputError(
            f"the program would have about {lines:,} lines and {terms:,} terms, past the limits of {MAX_LINES:,} and "
            f"{MAX_TERMS:,}; {TOO_LARGE}"
        )
