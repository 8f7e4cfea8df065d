"""How far weights or biases that are not normal move a kernel.

A hidden layer sums ever more weights as it widens, so their law fades. That of the first layer's weights stays, as far
as few values carry a patch of the images; and a bias is a single draw in any layer. Both act through the next
activation, whose second moments are measured here under both laws.
"""

import functools
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple, assert_never

import numpy as np
from scipy import special

from widelimit.errors import InputError
from widelimit.frontends.pytorch.weight_laws import NonNormal
from widelimit.frontends.values import Draw, Value
from widelimit.model.activations import Pointwise
from widelimit.model.layers.base import Site, chain_steps
from widelimit.model.layers.convolution import RandomLayer
from widelimit.model.layers.scaling import LayerNorm, Scale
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
from widelimit.support.threads import slices

TOLERANCE = 0.05  # of a second moment's shift, over the largest mean square
UNITS = 8192  # that are drawn, at which a shift has a standard error of about 0.5%
SAMPLE = 8  # images that are judged, and positions in them
TERMS = 128  # of a patch; those beyond its largest have a normal sum
STEP = 1e-9  # of a difference quotient, so small that it meets no jump


class NextActivation(NamedTuple):
    """An activation, with what lies between a random layer and it."""

    function: Pointwise
    gain: float
    normalises: bool

    @classmethod
    def after(cls, value: Value, function: Pointwise) -> "NextActivation":
        gain, normalises = 1.0, False
        while value.previous and not any(draw.width for draw in value.draws):
            normalises = normalises or isinstance(value.layer, LayerNorm)
            gain *= value.layer.factor if isinstance(value.layer, Scale) and not normalises else 1
            value = value.previous
        return cls(function, gain, normalises)

    @np.errstate(all="ignore")  # the kernel itself reports an overflow
    def shift(self, own: np.ndarray, normal: np.ndarray, kind: str) -> float:
        """From the layer's outputs, (positions, images, units), under its own law and under the normal one."""
        # Both have the same variances, and making them so takes out most of the sampling error.
        deviations = [np.sqrt(np.mean(z**2, axis=-1, keepdims=True)).clip(1e-150) for z in (own, normal)]
        scale = self.gain * (1 if self.normalises else deviations[1])
        inputs = [scale / deviation * z for z, deviation in zip((own, normal), deviations)]
        features = [[self.function(z) for z in inputs]]
        if kind == "ntk":
            features.append([(self.function(z + STEP) - value) / STEP for z, value in zip(inputs, features[0])])
        moments = [[np.mean(each @ each.mT, axis=0) for each in pair] for pair in features]
        return max(np.abs(first - second).max() / max(second.max(), 1e-300) for first, second in moments)


@dataclass(frozen=True, eq=False)
class FirstLayer:
    """A layer on the images whose parameters are not normal, and an activation that reads it."""

    steps: Sequence[Step]  # from the images to its own
    layer: RandomLayer
    weight: NonNormal | None
    bias: NonNormal | None
    activation: NextActivation

    def __call__(self, x: np.ndarray, kind: str) -> None:
        """Refuses images, (n, channels, *spatial), on which the module's kernel is not the network's."""
        patches = _patches(self.steps, _sample_of(x))
        weight_var = np.trace(self.layer.covariance) if self.layer.weight_var is None else self.layer.weight_var
        own, normal = np.empty((2, *patches.shape[:2], UNITS))
        weights, normals = _drawn(self.weight)[:TERMS], _drawn(None)
        for position, terms in enumerate(patches * math.sqrt(weight_var / patches.shape[-1])):
            large, small = np.split(terms[:, np.argsort(-np.abs(terms).max(0))], [TERMS], axis=1)
            variances, axes = np.linalg.eigh(small @ small.T)
            rest = axes * np.sqrt(variances.clip(0)) @ normals[TERMS : TERMS + len(terms)]
            own[position] = large @ weights[: large.shape[1]] + rest
            normal[position] = large @ normals[: large.shape[1]] + rest
        deviation = math.sqrt(self.layer.bias_var)
        shift = self.activation.shift(own + deviation * _drawn(self.bias)[-1], normal + deviation * normals[-1], kind)
        if shift > TOLERANCE:
            laws = " and ".join(f"{each.kind} {each.name}" for each in (self.weight, self.bias) if each)
            fan_in = np.sum(np.sum(patches**2, axis=-1) ** 2) / max(np.sum(patches**4), 1e-300)
            raise InputError(
                f"net: these images have an effective fan-in of {fan_in:.2g}, at which the module's {laws} move the "
                f"first layer's kernel by {shift:.0%}; draw that layer with nn.init.normal_ and translate again, or "
                "use limit_kernel or sampled_kernel. Network(*net.layers) has the kernels of normal draws of the same "
                "variances"
            )


class NonNormalLayers:
    """The random layers of a module that are not normal, as its translation meets them."""

    def __init__(self) -> None:
        self._layers: dict[Draw, tuple[Value, NonNormal | None, NonNormal | None]] = {}
        self.first_layers: list[FirstLayer] = []

    def add(self, output: Value, weight: NonNormal | None, bias: NonNormal | None) -> None:
        if weight or bias:
            self._layers[output.draws[0]] = output, weight, bias

    def add_part(self, whole: Value, part: Value) -> None:
        """Some of a layer's channels."""
        if known := self._layers.get(whole.draws[0]):
            self.add(part, *known[1:])

    def activate(self, value: Value, function: Pointwise) -> None:
        activation = NextActivation.after(value, function)
        for output, weight, bias in (each for draw, each in self._layers.items() if draw in value.origins):
            history = output.history
            assert isinstance(output.layer, RandomLayer)
            if history[-2].origins == {None}:
                layers = [each.layer for each in history if each.layer]
                steps = chain_steps(layers, Site("layers", history[0].spatial, {}))
                self.first_layers.append(FirstLayer(steps, output.layer, weight, bias, activation))
            elif bias:
                _check_bias(bias, math.sqrt(output.layer.bias_var), activation)


def _check_bias(law: NonNormal, deviation: float, activation: NextActivation) -> None:
    """Beside the normal sum of a hidden layer's weights, which may have any size."""
    own, normal = deviation * _drawn(law)[-1], deviation * _drawn(None)[-1]
    sums = [size * deviation * _drawn(None)[None, :2] for size in (0, 0.5, 1)]
    if (shift := max(activation.shift(each + own, each + normal, "nngp") for each in sums)) > TOLERANCE:
        raise InputError(
            f"the {law.kind} {law.name} moves this activation's kernel by up to {shift:.0%}, at any width; draw it "
            "with nn.init.normal_"
        )


def _sample_of(x: np.ndarray) -> np.ndarray:
    """The images that the fewest values carry, and others from all over the set, as (n, channels, positions)."""
    carriers = []
    for part in slices(len(x), 256):
        squares = x[part].reshape(len(x[part]), -1).astype(float) ** 2
        with np.errstate(all="ignore"):  # a blank image gets NaN, which sorts last
            carriers.append(squares.sum(1) ** 2 / (squares**2).sum(1))
    sparsest = np.argsort(np.concatenate(carriers))[: SAMPLE // 2]
    chosen = np.union1d(sparsest, np.linspace(0, len(x) - 1, SAMPLE // 2).astype(int))
    return x[chosen].reshape(len(chosen), x.shape[1], -1).astype(float)


def _patches(steps: Sequence[Step], x: np.ndarray) -> np.ndarray:
    """(positions, images, terms), at positions that are chosen in proportion to the images' energy."""
    layer = steps[-1]
    assert isinstance(layer, Convolve)
    padded = np.pad(_pooled(steps[:-1], x), [(0, 0), (0, 0), (0, 1)])
    energy = np.cumsum(np.sum(padded**2, axis=(0, 1))[layer.window.patches].sum(0))
    positions = np.unique(np.searchsorted(energy, (np.arange(SAMPLE) + 0.5) / SAMPLE * energy[-1]))
    return np.stack([padded[..., patch].reshape(len(x), -1) for patch in layer.window.patches.T[positions]])


def _pooled(steps: Sequence[Step], x: np.ndarray) -> np.ndarray:
    """After the steps before any random layer, but for dropout."""
    for step in steps:
        match step:
            case Average() | Resample() | Multiply():
                x = step.apply(x)
            case Unroll():
                x = x.reshape(len(x), -1, 1)
            case Join():
                x = np.concatenate([_pooled(branch, x) for branch in step.branches.values()], axis=1)
            case Drop():
                pass
            case Convolve() | Activate() | Normalise() | Add() | Gate() | SequenceStep():
                raise AssertionError(f"{step.path}: this step needs a random layer before it")
            case _:
                assert_never(step)
    return x


def _drawn(law: NonNormal | None) -> np.ndarray:
    """Rows of independent values of variance 1. Those of all laws rise and fall together, so their errors cancel."""
    ranks, normals = _ranks()
    return normals if law is None else law.quantiles[ranks * len(law.quantiles) // UNITS]


@functools.cache
def _ranks() -> tuple[np.ndarray, np.ndarray]:
    ranks = np.random.default_rng(0).permuted(np.tile(np.arange(UNITS), (TERMS + SAMPLE + 1, 1)), axis=1)
    return ranks, special.ndtri((ranks + 0.5) / UNITS)
