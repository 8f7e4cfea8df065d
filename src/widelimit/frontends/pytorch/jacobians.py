"""Inner products of the gradients of one module's outputs, by whichever of three contractions is cheapest.

- `layerwise` serves a module that takes its images apart.
- Otherwise the rows of the Jacobian are held for a block of the parameters at a time. That takes any module.
- Where the blocks are many, each row goes forward through the module again as a tangent, and is never held.
"""

import functools
import itertools
from collections.abc import Iterator, Sequence

import numpy as np
import torch
from torch import Tensor
from torch.autograd.forward_ad import unpack_dual

from widelimit.errors import InputError
from widelimit.frontends.pytorch.layerwise import Layerwise, Place
from widelimit.frontends.pytorch.probe import Probe, real_values
from widelimit.frontends.pytorch.tangents import forward_mode, has_true_tangents, with_tangents
from widelimit.support.progress import Advance

BLOCK_BYTES = 2**29  # of gradients
MOST_BLOCKS = 12  # beyond which a tangent for each row is usually cheaper

Block = list[tuple[Tensor, slice]]  # parameters, each with a run of its flat entries


class Jacobians:
    """Each image has a seed of its own, so that it meets the same dropout masks whenever it passes."""

    def __init__(self, probe: Probe, seed: int) -> None:
        self._probe = probe
        self._seed = seed
        self._trained = probe.trained
        if not self._trained:
            raise InputError(f"{probe.name}: the module has no parameter that requires a gradient, so it has no NTK")
        self._dtype = torch.promote_types(real_values(next(iter(self._trained.values()))).dtype, torch.float32)
        self._layerwise = None if probe.is_coupled else Layerwise.of(probe, self._trained)

    def products(self, rows: Sequence[Place], columns: Sequence[Place], advance: Advance) -> np.ndarray:
        """(rows, columns). `advance` counts up to 1."""
        if self._layerwise:
            return self._layerwise.products(rows, columns, BLOCK_BYTES, advance)
        places = rows if rows == columns else [*rows, *columns]
        blocks = self._blocks(max(BLOCK_BYTES // (len(places) * self._dtype.itemsize), 1))
        if self._probe.is_coupled and len(blocks) > MOST_BLOCKS and self._has_true_tangents:
            if len(columns) < len(rows):
                return self._by_tangents(columns, rows, advance).T
            return self._by_tangents(rows, columns, advance)
        total = np.zeros((len(rows), len(columns)))
        for block in blocks:
            jacobian = self._jacobian(block, places, advance, share=1 / len(blocks) / len(places))
            total += (jacobian[: len(rows)] @ jacobian[-len(columns) :].T).double().cpu().numpy()
            del jacobian  # before the next is made
        return total

    @functools.cached_property
    def _has_true_tangents(self) -> bool:
        return has_true_tangents(self._probe)

    def _blocks(self, size: int) -> list[Block]:
        """From the last parameters on, as a gradient in those need not go back through the earlier layers."""
        blocks: list[Block] = [[]]
        room = size
        for parameter in reversed(self._trained.values()):
            start, count = 0, real_values(parameter).numel()
            while start < count:
                if not room:
                    blocks.append([])
                    room = size
                stop = min(start + room, count)
                blocks[-1].append((parameter, slice(start, stop)))
                room -= stop - start
                start = stop
        return blocks

    @torch.enable_grad()
    def _jacobian(self, block: Block, places: Sequence[Place], advance: Advance, share: float) -> Tensor:
        parameters, parts = zip(*block)
        width = sum(part.stop - part.start for part in parts)
        jacobian = parameters[0].new_empty((len(places), width), dtype=self._dtype)
        for row, output in zip(jacobian, self._outputs_at(places)):
            gradients = _gradients(output, parameters)
            runs = (real_values(each).ravel()[part] for each, part in zip(gradients, parts))
            torch.cat([each.to(self._dtype) for each in runs], out=row)
            advance(share)
        return jacobian

    @torch.enable_grad()
    def _by_tangents(self, rows: Sequence[Place], columns: Sequence[Place], advance: Advance) -> np.ndarray:
        images, outputs = np.transpose(columns)
        found = []
        for output in self._outputs_at(rows):
            gradients = dict(zip(self._trained, _gradients(output, list(self._trained.values()))))
            with forward_mode():
                moved = self._probe.run(self._probe.images, self._seed, with_tangents(self._trained, gradients))
                tangents = unpack_dual(moved).tangent.flatten(1)
            found.append(tangents[images, outputs].double().cpu().numpy())
            advance(1 / len(rows))
        products = np.array(found)
        return (products + products.T) / 2 if rows == columns else products

    def _outputs_at(self, places: Sequence[Place]) -> Iterator[Tensor]:
        """Images pass alone if they may, since each gradient goes back through its whole batch."""
        probe = self._probe
        whole = probe.run(probe.images, self._seed) if probe.is_coupled else None
        for image, group in itertools.groupby(places, key=lambda place: place[0]):
            outputs = (
                probe.run(probe.images[image : image + 1], self._seed + image)[0] if whole is None else whole[image]
            )
            yield from (outputs.ravel()[index] for _, index in group)


def _gradients(output: Tensor, parameters: Sequence[Tensor]) -> list[Tensor]:
    if not output.requires_grad:
        return [torch.zeros_like(each) for each in parameters]
    try:
        found = torch.autograd.grad(output, parameters, retain_graph=True, materialize_grads=True)
    except RuntimeError as error:
        raise InputError(f"module: its backward pass fails, so it has no NTK ({error})") from error
    return [each.to_dense() for each in found]
