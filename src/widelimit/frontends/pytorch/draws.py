"""Both kernels of one newly made module, as estimates of their means over all such modules."""

import itertools
import math
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor
from torch.autograd.forward_ad import unpack_dual
from torch.nn import functional
from torch.overrides import TorchFunctionMode

from widelimit.errors import InputError
from widelimit.frontends.pytorch.calls import Call, parameters_behind
from widelimit.frontends.pytorch.dependence import OutputTest, has_a_copy
from widelimit.frontends.pytorch.inputs import Inputs
from widelimit.frontends.pytorch.jacobians import Jacobians
from widelimit.frontends.pytorch.probe import BATCH, Probe
from widelimit.frontends.pytorch.recording import ModuleFailure, record
from widelimit.frontends.pytorch.tangents import forward_mode, has_true_tangents, signs, with_tangents
from widelimit.frontends.pytorch.weight_laws import UniformTest, are_correlated, irregularity, looks_drawn
from widelimit.support.threads import slices

MOST_CHANNELS = 10  # whose gradients one draw takes
FEWEST_WEIGHTS = 32  # of a head, for the tests of their law to see anything
HEADS = (functional.linear, functional.conv1d, functional.conv2d, functional.conv3d)


class OutputDraws:
    """From the outputs themselves, and their gradients. It takes any module."""

    def __init__(self, inputs: Inputs, kinds: tuple[str, ...]) -> None:
        self._inputs = inputs
        self._kinds = kinds

    def kernels(self, probe: Probe, rng: np.random.Generator) -> np.ndarray:
        """(versions, kinds, rows, columns), where rows and columns are image * positions + position."""
        seed = int(rng.integers(2**62))
        return np.stack(
            [self._ntk(probe, seed, rng) if each == "ntk" else self._nngp(probe, seed) for each in self._kinds]
        )[None]

    def right_version(self) -> int | None:
        """As the draws so far show. None if they show that no version is right."""
        return 0

    def _gram(self, features: Tensor) -> np.ndarray:
        """Of (images, values, positions)."""
        left, right = (features[list(each)].double().mT.flatten(0, 1) for each in self._inputs[1:])
        return (left @ right.T).cpu().numpy()

    def _nngp(self, probe: Probe, seed: int) -> np.ndarray:
        return self._gram(probe.all_outputs(seed)) / probe.shape[0]

    def _ntk(self, probe: Probe, seed: int, rng: np.random.Generator) -> np.ndarray:
        jacobians = Jacobians(probe, seed)
        positions = math.prod(probe.shape[1:])
        found = []
        for channel in rng.permutation(probe.shape[0])[:MOST_CHANNELS].tolist():
            outputs = range(channel * positions, (channel + 1) * positions)
            rows, columns = (list(itertools.product(images, outputs)) for images in self._inputs[1:])
            found.append(jacobians.products(rows, columns, lambda _: None))
        return np.mean(found, axis=0)


class HeadDraws(OutputDraws):
    """From the input h of a linear last layer, and its tangent dh along random signs for all the other parameters.

    With v and b that layer's variances, the NNGP is v h.h' + b and the NTK is h.h' + 1 + v dh.dh'. The first version
    takes v and b from each module's own values. The others take PyTorch's default for v, and for both.
    """

    def __init__(self, inputs: Inputs, kinds: tuple[str, ...], is_coupled: bool) -> None:
        super().__init__(inputs, kinds)
        self._is_coupled = is_coupled
        self._tests = UniformTest(), UniformTest()
        self._sizes = OutputTest()

    @classmethod
    def of(cls, first: Probe, second: Probe, inputs: Inputs, kinds: tuple[str, ...]) -> Self | None:
        """None unless both modules end in a layer of new, independent weights, and any tangents are right."""
        found = cls(inputs, kinds, first.is_coupled)
        heads = [_head_of(each) for each in (first, second)]
        if heads[0] is None or heads[1] is None or heads[0].equal(heads[1]) or heads[0].numel() < FEWEST_WEIGHTS:
            return None
        weights = torch.cat(heads).detach().double().cpu().numpy()
        rows = weights.reshape(len(weights), -1, 1)
        if not looks_drawn(weights) or are_correlated(weights) or irregularity(rows):
            return None
        return found if "ntk" not in kinds or has_true_tangents(first) else None

    def kernels(self, probe: Probe, rng: np.random.Generator) -> np.ndarray:
        trained = probe.trained if "ntk" in self._kinds else {}
        outputs, patches, moved = [], [], []
        with forward_mode():
            duals = with_tangents(trained, {name: signs(each.shape, None, each) for name, each in trained.items()})
            for part in slices(len(probe.images), len(probe.images) if self._is_coupled else BATCH):
                with _LastLayer() as head:
                    outputs.append(unpack_dual(probe.run(probe.images[part], replaced=duals)).primal)
                values, tangents = unpack_dual(head.patches())
                patches.append(values)
                moved.append(torch.zeros_like(values) if tangents is None else tangents)
            weight, bias = head.parameters()
        features, fan_in = torch.cat(patches), weight.primal[0].numel()
        products = self._gram(features)
        own_share = _mean_square(weight.tangent) * products + _mean_square(bias.tangent)
        of_trunk = self._gram(torch.cat(moved)) if "ntk" in self._kinds else 0.0
        default = 1 / (3 * fan_in)
        for test, each in zip(self._tests, (weight, bias)):
            test.add(each.primal.detach().double().cpu().numpy() / math.sqrt(3 * default))
        v, b = _mean_square(weight.primal), _mean_square(bias.primal)
        self._sizes.add(torch.cat(outputs), probe.shape[0], v * fan_in * _mean_square(features) + b)
        versions = [(v, b), (default, b), (default, default)]
        return np.array(
            [
                [own_share + v * of_trunk if kind == "ntk" else v * products + b for kind in self._kinds]
                for v, b in versions
            ]
        )

    def right_version(self) -> int | None:
        of_weight, of_bias = (test.fits for test in self._tests)
        return of_weight + (of_weight and of_bias) if self._sizes.fits else None


def _mean_square(values: Tensor | None) -> float:
    return 0.0 if values is None else values.double().square().mean().item()


def _head_of(probe: Probe) -> Tensor | None:
    """The weights of the layer that gives the output, if its parameters are its own."""
    try:
        with torch.no_grad():
            calls = record(probe.module, probe.trial).calls
            with _LastLayer() as last:
                probe.run(probe.trial)
    except (InputError, ModuleFailure):
        return None
    head = calls[-1]
    while head.operation in ("reshape", "copy") and head.shape[0] == head.inputs[0].shape[0]:
        head = head.inputs[0]
    if head.function not in HEADS or head.keywords or head.argument(6, "groups", 1) != 1:
        return None
    parts = head.arguments[1:3]
    own = parameters_behind(parts)
    others = [(call.arguments, call.keywords) for call in calls if call.reads_images and call is not head]
    is_read = not set(map(id, own)).isdisjoint(map(id, parameters_behind(others)))
    is_own = own and not is_read and not any(has_a_copy(each, probe.module) for each in own)
    is_fixed = not any(isinstance(each, Call) and each.reads_images for each in parts)
    is_last = last.function is head.function and last.arguments[1].shape == parts[0].shape
    has_channels_first = len(head.shape) == len(parts[0].shape) > 1 and head.shape[1] == probe.shape[0]
    return last.arguments[1] if is_own and is_fixed and is_last and has_channels_first else None


class _LastLayer(TorchFunctionMode):
    """Keeps the last call of a linear layer or a convolution."""

    function: Any = None
    arguments: tuple = ()

    def __torch_function__(self, function: Any, _: Any, arguments: tuple = (), keywords: Any = None) -> Any:
        if function in HEADS:
            self.function, self.arguments = function, arguments
        return function(*arguments, **keywords or {})

    def patches(self) -> Tensor:
        """(images, weights of one output channel, positions)."""
        x, weight, *options = self.arguments
        if self.function is functional.linear:
            return x.reshape(-1, x.shape[-1], 1)
        taps = math.prod(weight.shape[2:])
        one_for_each = torch.eye(taps).to(x).repeat(x.shape[1], 1).reshape(-1, 1, *weight.shape[2:])
        geometry = dict(zip(("stride", "padding", "dilation"), options[1:]))
        return self.function(x, one_for_each, groups=x.shape[1], **geometry).flatten(2)

    def parameters(self) -> list[Any]:
        """The weight and the bias, each with its tangent."""
        _, weight, bias, *_ = (*self.arguments, None)
        return [unpack_dual(weight), unpack_dual(torch.zeros(1) if bias is None else bias)]
