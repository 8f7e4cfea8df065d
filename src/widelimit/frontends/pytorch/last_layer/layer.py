"""Finds a module's last layer by what it does: the output is linear in its parameters, and 0 without them."""

import functools
import itertools
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from widelimit.errors import InputError, shown
from widelimit.support.threads import slices

JACOBIAN_BYTES = 2**26  # of one backward pass
TOLERANCE = 1e-3  # relative; or more, in a precision that needs it


def checked_module(module: Any, place: str) -> nn.Module:
    if not isinstance(module, nn.Module):
        raise InputError(f"{place}: expected it to return a torch.nn.Module, got {shown(module)}")
    return module


def as_inputs(module: nn.Module, images: Tensor) -> Tensor:
    """On the module's device and in its precision, but for the indices of an embedding."""
    tensors = itertools.chain(module.parameters(), module.buffers(), [torch.empty(0)])
    model = next(each for each in tensors if each.is_floating_point())
    takes_indices = any(isinstance(each, nn.Embedding) for each in module.modules())
    return images.to(model.device) if takes_indices and not images.is_floating_point() else images.to(model)


class Drawn:
    """One module on the images. In a probe, each pass meets the same dropout masks."""

    def __init__(self, module: Any, images: Tensor, is_probe: bool) -> None:
        self.module = checked_module(module, "net")
        self._images = as_inputs(module, images)
        self._seed = int(torch.randint(2**62, ())) if is_probe else None
        if any(isinstance(each, nn.UninitializedParameter) for each in module.parameters()):
            self.outputs()  # lazy layers draw their weights now
        self.parameters = dict(module.named_parameters())
        precisions = [torch.finfo(each.dtype).eps for each in self.parameters.values() if each.is_floating_point()]
        self._tolerance = max([TOLERANCE, *(8 * each for each in precisions)])

    def outputs(self, replaced: Mapping[str, Tensor] | None = None) -> Tensor:
        """(channels, images * positions)."""
        if self._seed is not None:
            torch.manual_seed(self._seed)
        images = self._images.clone()
        try:
            output = (
                torch.func.functional_call(self.module, dict(replaced), images) if replaced else self.module(images)
            )
        except (RuntimeError, ValueError) as error:
            raise InputError(f"x: the module fails on inputs of shape {tuple(images.shape[1:])} ({error})") from error
        if not torch.is_tensor(output) or (len(images) > 1 and output.shape[:1] != images.shape[:1]):
            raise InputError(f"net: expected one tensor with a row for each input, got {shown(output)}")
        if not output.isfinite().all():
            raise InputError("net: the module gives NaN or infinity; scale the inputs or weights down")
        channels = output.shape[1] if output.ndim > 1 else output.numel() // len(images)
        return output.reshape(len(images), channels, -1).transpose(0, 1).flatten(1)

    @torch.enable_grad()
    def last_layer(self) -> list[str]:
        """The fewest of the parameters that are used last, without which the output is 0."""
        latest_first: list[str] = []
        leaves = {name: each.detach().requires_grad_() for name, each in self.parameters.items()}
        for name, leaf in leaves.items():
            leaf.register_hook(functools.partial(lambda name, _: latest_first.append(name), name))
        if (output := self.outputs(leaves)).requires_grad:
            output.sum().backward()
        for count in range(1, len(latest_first) + 1):
            if not self.outputs({name: leaves[name].detach() * 0 for name in latest_first[:count]}).any():
                return latest_first[:count]
        raise InputError(
            "net: the module's last layer is not linear, as its output is not 0 when its parameters are; end it in a "
            "Linear or a convolution, with no softmax, sigmoid or constant after that"
        )

    @torch.no_grad()
    def check_repeats(self) -> None:
        first = self.outputs()
        if any((self.outputs() - first).norm() > self._tolerance * first.norm() for _ in range(3)):
            raise InputError(
                "net: the module's output changes from call to call under one seed of PyTorch's, so its last layer "
                "cannot be found; draw what is random in forward with torch, and not with NumPy or random"
            )

    def check_linear(self, names: Sequence[str]) -> None:
        one, other = ({name: torch.randn_like(self.parameters[name]) for name in names} for _ in range(2))
        with torch.no_grad():
            expected = self.outputs(one) - 2 * self.outputs(other)
            found = self.outputs({name: one[name] - 2 * other[name] for name in names})
        if (found - expected).norm() > self._tolerance * expected.norm():
            raise InputError(
                f"net: the module's last layer is not linear, as its output is not linear in {', '.join(names)}; end "
                "it in a Linear or a convolution, with no activation, normalisation or residual sum after that"
            )

    def check_channels(self, names: Sequence[str]) -> None:
        """They are independent and alike if and only if every unit mixture of them has the first one's covariance."""
        mixture = torch.randn(len(self.outputs()))
        for first, mixed in zip(self.grams(names), self.grams(names, mixture / mixture.norm())):
            if np.linalg.norm(mixed - first) > self._tolerance * np.linalg.norm(first):
                raise InputError(
                    "net: the module's output channels, on axis 1, share weights or differ in law; if they lie on "
                    "another axis, transpose them; give each its own row of one last layer, with no dropout after it"
                )

    @torch.enable_grad()
    def grams(self, names: Sequence[str], mixture: Tensor | None = None) -> np.ndarray:
        """J J^T for each parameter, J being the slope in it of the first channel, or of that mixture of channels."""
        leaves = {name: each.detach().requires_grad_(name in names) for name, each in self.parameters.items()}
        parameters = [leaves[name] for name in names]
        outputs = self.outputs(leaves)
        channel = outputs[0] if mixture is None else mixture.to(outputs) @ outputs
        rows = max(JACOBIAN_BYTES // sum(each.nbytes for each in parameters), 1)
        identity = torch.eye(len(channel)).to(channel)
        parts = [
            torch.autograd.grad(channel, parameters, identity[part], retain_graph=True, is_grads_batched=True)
            for part in slices(len(channel), rows)
        ]
        return np.array([_gram(torch.cat(slopes).reshape(len(channel), -1)) for slopes in zip(*parts)])


def _gram(jacobian: Tensor) -> np.ndarray:
    used = jacobian[:, jacobian.any(0)].double()  # most belong to other channels
    return (used @ used.T).cpu().numpy()
