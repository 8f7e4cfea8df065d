"""The kernels of one finite module."""

import itertools
import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from widelimit.errors import InputError
from widelimit.frontends.pytorch.probe import ModuleMaker, Probe
from widelimit.model.images import checked_images
from widelimit.support.memory import require_memory
from widelimit.support.threads import slices

BATCH = 64  # images in one forward pass, for the NNGP
TRIAL = 3  # images on which a module is tried for coupling
MOST_CHANNELS = 10  # whose gradients one draw takes
BLOCK_BYTES = 2**27  # of gradients; two blocks are held at a time


class Inputs(NamedTuple):
    images: Tensor  # both sets, one after the other
    first: range
    second: range


def checked_inputs(x1: Any, x2: Any) -> Inputs:
    sets = [checked_images(name, x, check_layout=False) for name, x in (("x1", x1), ("x2", x2)) if x is not None]
    if sets[0].shape[1:] != sets[-1].shape[1:]:
        raise InputError(f"x2: its inputs have shape {sets[1].shape[1:]}, and those of x1 {sets[0].shape[1:]}")
    images = torch.from_numpy(np.concatenate(sets))
    return Inputs(images, range(len(sets[0])), range(len(images) - len(sets[-1]), len(images)))


class EmpiricalKernels(Probe):
    """Each batch has a seed of its own, so that it meets the same dropout masks whenever it passes."""

    def __init__(self, maker: ModuleMaker, inputs: Inputs, rng: np.random.Generator) -> None:
        super().__init__(maker, inputs.images)
        self._inputs = inputs
        self._rng = rng
        self._seed = int(rng.integers(2**62))

        # Does the first image's output change with its companions?
        trial = self.images[:TRIAL]
        others = 1 - 3 * trial[1:] if trial.is_floating_point() else trial[1:].flip(-1)
        with torch.no_grad():
            self.run(trial)  # lazy layers draw their weights now, and not from a batch's seed
            first, again = (self.run(x, self._seed)[0] for x in (trial, torch.cat([trial[:1], others])))
        self._is_coupled = not torch.equal(first, again)
        entries = len(inputs.first) * len(inputs.second) * math.prod(self.shape[1:]) ** 2
        require_memory(80 * entries, "the kernel with its standard errors", "use fewer inputs")

    def _outputs(self, part: slice) -> Tensor:
        return self.run(self.images[part], self._seed + part.start)

    def nngp(self) -> np.ndarray:
        count = len(self.images)
        with torch.no_grad():
            parts = slices(count, count if self._is_coupled else BATCH)
            outputs = torch.cat([self._outputs(part) for part in parts]).double()
        left, right = (outputs[list(each)].mT.flatten(0, 1) for each in self._inputs[1:])
        return self._arranged((left @ right.T).cpu().numpy() / self.shape[0])

    def ntk(self) -> np.ndarray:
        parameters = [each for each in self.module.parameters() if each.requires_grad]
        if not parameters:
            raise InputError("make_module: the module has no parameter that requires a gradient, so it has no NTK")
        positions = range(math.prod(self.shape[1:]))
        rows, columns = (list(itertools.product(images, positions)) for images in self._inputs[1:])
        size = max(BLOCK_BYTES // sum(each.nbytes for each in parameters), 1)
        channels = self._rng.permutation(self.shape[0])[:MOST_CHANNELS].tolist()
        total = np.zeros((len(rows), len(columns)))
        is_symmetric = rows == columns
        for channel, part in itertools.product(channels, slices(len(rows), size)):
            left = self._jacobian(parameters, channel, rows[part])
            for other in slices(part.stop if is_symmetric else len(columns), size):
                is_left = is_symmetric and other == part
                right = left if is_left else self._jacobian(parameters, channel, columns[other])
                total[part, other] += (left @ right.T).double().cpu().numpy()
                del right  # before the next is made
        if is_symmetric:
            total = np.tril(total) + np.tril(total, -1).T
        return self._arranged(total / len(channels))

    @torch.enable_grad()
    def _jacobian(self, parameters: list[Tensor], channel: int, places: list[tuple[int, int]]) -> Tensor:
        """A row for each image and position of `places`."""
        dtype = torch.promote_types(parameters[0].dtype, torch.float32)
        jacobian = parameters[0].new_empty((len(places), sum(each.numel() for each in parameters)), dtype=dtype)
        for row, output in zip(jacobian, self._at(channel, places)):
            gradients = torch.autograd.grad(output, parameters, retain_graph=True, materialize_grads=True)
            torch.cat([each.ravel().to(dtype) for each in gradients], out=row)
        return jacobian

    def _at(self, channel: int, places: list[tuple[int, int]]) -> Iterator[Tensor]:
        """Images pass alone if they may, since each gradient goes back through its whole batch."""
        whole = self.run(self.images, self._seed) if self._is_coupled else None
        for image, group in itertools.groupby(places, key=lambda place: place[0]):
            outputs = self._outputs(slice(image, image + 1))[0] if whole is None else whole[image]
            yield from (outputs[channel, position] for _, position in group)

    def _arranged(self, matrix: np.ndarray) -> np.ndarray:
        """From rows and columns of image * positions + position."""
        counts = [len(each) for each in self._inputs[1:]]
        spatial = self.shape[1:]
        return (
            matrix.reshape(counts[0], -1, counts[1], math.prod(spatial)).swapaxes(1, 2).reshape(*counts, *spatial * 2)
        )
