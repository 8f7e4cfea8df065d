"""Makes the modules of a user's function, and runs them on images. All that samples modules goes through here."""

import contextlib
import functools
import itertools
import math
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.func import functional_call

from widelimit.errors import InputError, shown, warn
from widelimit.frontends.pytorch.snapshot import Snapshot
from widelimit.support.threads import slices

BATCH = 64  # images in one pass, unless the module couples them
WRAP = "; wrap it in a module that returns the one that you mean"
TRIAL = 3  # images on which a module is tried
MARKED_VALUES = 16  # of each parameter, which is enough to tell two draws apart


def seed_torch(seed: int) -> None:
    """`torch.manual_seed` saves a traceback for each absent kind of device, which costs more than a small pass."""
    has_only_cpu = hasattr(torch, "accelerator") and not torch.accelerator.is_available()
    (torch.default_generator if has_only_cpu else torch).manual_seed(seed)


@contextlib.contextmanager
def seeded(rng: np.random.Generator) -> Iterator[None]:
    """PyTorch draws from a seed of `rng` and may take gradients. Afterwards its generators are as they were."""
    with torch.random.fork_rng(), torch.inference_mode(False):
        seed_torch(int(rng.integers(2**63)))
        yield


def as_inputs(module: nn.Module, images: Tensor) -> Tensor:
    """On the module's device and in its precision, but for the indices of an embedding.

    They are in row-major order, even if they were transposed, as a module's `view` may need.
    """
    images = images.clone(memory_format=torch.contiguous_format)
    tensors = itertools.chain(module.parameters(), module.buffers(), [torch.empty(0)])
    model = next(real_values(each) for each in tensors if each.is_floating_point() or each.is_complex())
    takes_indices = any(isinstance(each, nn.Embedding | nn.EmbeddingBag) for each in module.modules())
    return images.to(model.device) if takes_indices and not images.is_floating_point() else images.to(model)


def real_values(tensor: Tensor) -> Tensor:
    """A complex parameter counts as two real ones."""
    return torch.view_as_real(tensor.resolve_conj()) if tensor.is_complex() else tensor


def logits_of(output: Any) -> Any:
    """Many libraries' classifiers give a record, with the tensor under this name."""
    return getattr(output, "logits", output)


class ModuleMaker:
    """Messages call the function `name`, and the images `images_name`."""

    def __init__(self, name: str, make_module: Callable[[], Any], images_name: str) -> None:
        if isinstance(make_module, nn.Module) or not callable(make_module):
            raise InputError(
                f"{name}: expected a function that makes a new module, got {shown(make_module)}; pass its class, or "
                "lambda: Net(...)"
            )
        self.name, self.images_name = name, images_name
        self._make_module = make_module
        self.reuses_weights = False
        self._marks: list[dict[str, list[float]]] = []

    def make(self) -> nn.Module:
        try:
            module = self._make_module()
        except TypeError as error:
            raise InputError(
                f"{self.name}: calling it with no arguments fails ({error}); pass lambda: Net(...)"
            ) from error
        if not isinstance(module, nn.Module):
            raise InputError(f"{self.name}: expected it to return a torch.nn.Module, got {shown(module)}")
        return module

    def check_redrawn(self, module: nn.Module) -> None:
        """Compares the first two. A trunk may be kept on purpose, and the mean is then over the other layers."""
        if len(self._marks) == 2:
            return
        self._marks.append(_marks(module))
        reused = [name for name, values in self._marks[0].items() if self._marks[-1].get(name) == values]
        if len(self._marks) == 1 or not reused:
            return
        self.reuses_weights = True
        remedy = "make every layer anew in the function, and set no seed there"
        if len(reused) == len(self._marks[0]):
            raise InputError(f"{self.name}: it gave the same weights twice, so there is nothing to average; {remedy}")
        warn(
            f"{self.name}: it gave the same weights twice in {reused[0]}, so the result is for those, and no mean over "
            f"new ones; unless you mean that, {remedy}"
        )


def _marks(module: nn.Module) -> dict[str, list[float]]:
    """Of the parameters that look drawn. Gains of 1 and biases of 0 are meant to be the same in every module."""
    values = {name: real_values(each) for name, each in module.named_parameters()}
    return {
        name: each.ravel()[:MARKED_VALUES].tolist()
        for name, each in values.items()
        if each.numel() and each.min() != each.max() and each.ravel()[:MARKED_VALUES].any()
    }


class Probe:
    """One module, and the images as it takes them. Messages call them `name` and `images_name`.

    Every pass is the module's next one, even if passes move its state, as they do under spectral normalisation. That
    takes time, which a module that `is_steady` is spared.
    """

    def __init__(
        self, module: nn.Module, images: Tensor, name: str = "module", images_name: str = "x1", is_steady: bool = False
    ) -> None:
        self.module = module
        self.name, self._images_name = name, images_name
        self.images = as_inputs(module, images)
        self.shape: tuple[int, ...] = ()  # (channels, *spatial) of the first pass, as one image alone may be squeezed
        self._start: Snapshot | None = None
        if any(map(nn.parameter.is_lazy, module.parameters())):
            self._trial_size()  # they draw their weights now, and not from the seed of a pass
        self._start = None if is_steady else Snapshot(module)

    @functools.cached_property
    def trial(self) -> Tensor:
        """A few of the images, unless the module needs them all, as a network on one graph needs its nodes."""
        return self.images[: self._trial_size()]

    @torch.no_grad()
    def _trial_size(self) -> int:
        try:
            return len(self.run(self.images[:TRIAL]))
        except InputError:
            return len(self.run(self.images))

    @torch.no_grad()
    def is_steady(self) -> bool:
        """Whether one pass leaves the next one's output as it was."""
        with torch.random.fork_rng():
            first = self.run(self.trial, seed=0)
            return first.equal(self._output(self.trial, 0, None).reshape(first.shape))

    @functools.cached_property
    def is_coupled(self) -> bool:
        """Whether the first image's output changes with its companions. NaN shows that even behind weights of 0."""
        if len(self.trial) > TRIAL:
            return True
        trial = torch.cat([self.trial] * 2) if len(self.trial) == 1 else self.trial
        companions = [1 - 3 * trial[1:], math.nan * trial[1:]] if trial.is_floating_point() else [trial[1:].flip(-1)]
        with torch.no_grad(), torch.random.fork_rng():
            first, *others = (self.run(torch.cat([trial[:1], each]), 0)[0] for each in (trial[1:], *companions))
        return not all(torch.equal(first, other) for other in others)

    @property
    def trained(self) -> dict[str, Tensor]:
        return {name: each for name, each in self.module.named_parameters() if each.requires_grad}

    @torch.no_grad()
    def all_outputs(self, seed: int) -> Tensor:
        """(images, channels, positions)."""
        parts = slices(len(self.images), len(self.images) if self.is_coupled else BATCH)
        return torch.cat([self.run(self.images[part], seed + part.start) for part in parts])

    def run(self, x: Tensor, seed: int | None = None, replaced: Mapping[str, Tensor] | None = None) -> Tensor:
        """(images, channels, positions), perhaps with other parameters. Passes of one seed meet the same masks."""
        if self._start:
            self._start.restore_module()
        try:
            output = self._output(x, seed, replaced)
        except (RuntimeError, ValueError, AssertionError, IndexError, TypeError) as error:
            raise InputError(
                f"{self._images_name}: the module fails on inputs of shape {tuple(x.shape[1:])} ({error})"
            ) from error
        if not torch.is_tensor(output) or (len(x) > 1 and output.shape[:1] != x.shape[:1]):
            raise InputError(f"{self.name}: expected one tensor with a row for each input, got {shown(output)}{WRAP}")
        if output.is_complex():
            raise InputError(f"{self.name}: its output is complex; return torch.view_as_real of it")
        self.shape = self.shape or tuple(output.shape[1:]) or (output.numel() // len(x),)
        return output.reshape(len(x), self.shape[0], -1)

    def _output(self, x: Tensor, seed: int | None, replaced: Mapping[str, Tensor] | None) -> Any:
        if seed is not None:
            seed_torch(seed)
        try:
            output = functional_call(self.module, dict(replaced), x.clone()) if replaced else self.module(x.clone())
        except RuntimeError:
            if torch.is_grad_enabled():
                raise
            with torch.enable_grad():  # its forward may take a gradient, as a physics-informed network's does
                return self._output(x, seed, replaced)
        return logits_of(output)
