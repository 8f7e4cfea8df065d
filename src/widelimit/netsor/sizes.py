"""How large a network's program will be, found before any of it is written."""

import math
from collections.abc import Sequence
from typing import NamedTuple, assert_never

import numpy as np
from scipy import sparse

from widelimit.errors import InputError
from widelimit.model.prior import Prior, Stationary
from widelimit.model.shapes import SMALLER_IMAGES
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
    mixes_offsets,
)
from widelimit.netsor.variables import MAX_LINES, TOO_LARGE

MAX_TERMS = 20_000_000
MAX_LAYER_VARIABLES = 8192  # images times positions
MAX_DENSE_OFFSETS = 1024  # beyond it, an eigendecomposition of Sigma would outweigh the program
REMEDY = f"{SMALLER_IMAGES}; {TOO_LARGE}"

Roots = dict[Convolve, sparse.csc_array]  # for each random layer, an R with R R^T = Sigma


class _MapSize(NamedTuple):
    variables: int
    spread: int  # how many of them one position mixes
    groups: int = 1  # of channels, as in `FeatureMap`


def no_rule(step: Step, what: str) -> InputError:
    return InputError(f"{step.path}: NETSOR has no rule for {what}; `kernel` and `sample` take this network")


def checked_roots(steps: Sequence[Step], shape: Sequence[int]) -> Roots:
    """The layers' roots, whose ranks decide the size. `shape` is (n, channels, *spatial)."""
    size = _ProgramSize(images=shape[0])
    size.follow(steps, _MapSize(shape[0] * math.prod(shape[2:]), spread=1))
    if size.lines > MAX_LINES or size.terms > MAX_TERMS:
        raise InputError(
            f"the program would have about {size.lines:,} lines and {size.terms:,} terms, past the limits of "
            f"{MAX_LINES:,} and {MAX_TERMS:,}; {REMEDY}"
        )
    return size.roots


class _ProgramSize:
    def __init__(self, images: int) -> None:
        self._images = images
        self.roots: Roots = {}
        self.lines = 0
        self.terms = 0

    def follow(self, steps: Sequence[Step], features: _MapSize) -> _MapSize:
        for step in steps:
            outputs = self._images * step.positions
            if (variables := max(features.variables, outputs)) > MAX_LAYER_VARIABLES:
                raise InputError(
                    f"{step.path}: the program needs {variables:,} variables here (images times positions), "
                    f"and the limit is {MAX_LAYER_VARIABLES:,}; {REMEDY}"
                )
            match step:
                case Convolve() if step.depthwise:
                    raise no_rule(step, "depthwise filters, whose output is not Gaussian")
                case Convolve():
                    self._count_convolution(step, features, outputs)
                    features = _MapSize(outputs, spread=1)
                case Average():
                    features = features._replace(spread=features.spread * step.window.offsets)
                case Resample():
                    features = features._replace(spread=features.spread * step.whole.taps)
                case Multiply():
                    pass
                case Unroll():
                    features = features._replace(groups=features.groups * step.window.inputs)
                case Activate():
                    if not step.activation.is_entrywise:
                        raise no_rule(step, f"{step.activation.name}, which reads a moment of its input")
                    self.lines += outputs
                    features = _MapSize(outputs, spread=1)
                case Normalise():
                    raise no_rule(step, "LayerNorm, which reads a moment of its input")
                case Drop():
                    raise no_rule(step, "Dropout, whose mask is not Gaussian")
                case Gate():
                    raise no_rule(step, "Product as a layer, though a program of your own may multiply in `nonlin`")
                case SequenceStep():
                    raise no_rule(step, "masks, graphs, linear maps and attention")
                case Add() | Join():
                    branches = [self.follow(branch, features) for branch in step.branches.values()]
                    variables, spread, groups = map(sum, zip(*branches))
                    if isinstance(step, Add) and groups > len(branches):
                        raise no_rule(step, "a sum of channels that differ in law, as after Concat or Flatten")
                    features = _MapSize(variables, spread, groups if isinstance(step, Join) else 1)
                case _:
                    assert_never(step)
        return features

    def _count_convolution(self, step: Convolve, features: _MapSize, outputs: int) -> None:
        self.roots[step] = _root(step.path, step.prior, step.window.offsets)
        rank = self.roots[step].shape[1] * features.groups
        reach = features.spread * step.window.offsets if mixes_offsets(step) else features.spread
        terms = outputs * rank * min(reach, features.variables // self._images)
        self.lines += (terms if step.local else min(rank * features.variables, terms)) + outputs
        self.terms += terms


def _root(path: str, prior: Prior, offsets: int) -> sparse.csc_array:
    if isinstance(prior, Stationary) and prior.independent:
        root = sparse.eye_array(offsets, format="csc") * math.sqrt(prior.weight_var / offsets)
        root.eliminate_zeros()
        return root
    if isinstance(prior, Stationary) and offsets > MAX_DENSE_OFFSETS:
        return sparse.csc_array(_pivoted_cholesky(path, prior, offsets))
    return sparse.csc_array(prior.root)


def _pivoted_cholesky(path: str, prior: Stationary, offsets: int) -> np.ndarray:
    """Reads one column of Sigma for each column of the root, and stops as soon as the program would be too long."""
    by_lag = prior.by_lag(np.empty(0))
    places = np.indices(prior.size).reshape(len(prior.size), -1)
    columns = np.zeros((MAX_LINES // offsets, offsets))
    left = np.full(offsets, by_lag.flat[0])
    for rank in range(len(columns)):
        pivot = left.argmax()
        if left[pivot] <= offsets * np.finfo(float).eps * by_lag.flat[0]:
            return columns[: max(rank, 1)].T
        of_sigma = by_lag[tuple(np.abs(places - places[:, pivot, None]))]
        columns[rank] = (of_sigma - columns[:rank, pivot] @ columns[:rank]) / math.sqrt(left[pivot])
        left -= columns[rank] ** 2
    raise InputError(f"{path}: its correlation over {offsets:,} offsets needs over {MAX_LINES:,} lines; {REMEDY}")
