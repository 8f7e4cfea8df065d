"""Finds a module's last layer by what it does: the output is linear in its parameters, and 0 without them."""

import functools
from collections.abc import Mapping, Sequence

import numpy as np
import torch
from torch import Tensor

from widelimit.errors import InputError
from widelimit.frontends.pytorch.probe import ModuleMaker, Probe
from widelimit.support.threads import slices

JACOBIAN_BYTES = 2**26  # of one backward pass
TOLERANCE = 1e-3  # relative; or more, in a precision that needs it


class LastLayerProbe(Probe):
    """In a trial, each pass meets the same dropout masks."""

    def __init__(self, maker: ModuleMaker, images: Tensor, is_trial: bool = False, is_steady: bool = False) -> None:
        super().__init__(maker.make(), images, maker.name, maker.images_name, is_steady)
        self._seed = int(torch.randint(2**62, ())) if is_trial else None
        self.parameters = dict(self.module.named_parameters())
        precisions = [torch.finfo(each.dtype).eps for each in self.parameters.values() if each.is_floating_point()]
        self._tolerance = max([TOLERANCE, *(8 * each for each in precisions)])

    def outputs(self, replaced: Mapping[str, Tensor] | None = None) -> Tensor:
        """(channels, images * positions)."""
        output = self.run(self.images, self._seed, replaced)
        if not output.isfinite().all():
            raise InputError("net: the module gives NaN or infinity; scale the inputs or weights down")
        return output.transpose(0, 1).flatten(1)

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
                "it in a Linear or a convolution that is neither tied to another nor a copy, with no activation, "
                "normalisation or residual sum after that"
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
