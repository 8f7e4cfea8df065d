"""Inner products of gradients, layer by layer, for a module that takes its images apart.

A weight's gradient is the sum over positions p of d[p] a[p]^T, with a the layer's input patch and d the gradient in its
output. Where the positions are few, the inner product of two is far cheaper as the sum over p and q of
(a[p] . a'[q]) (d[p] . d'[q]) than from the gradients written out.
"""

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple, Self

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional
from torch.overrides import TorchFunctionMode

from widelimit.errors import InputError
from widelimit.frontends.pytorch.calls import leaves, tensors_in
from widelimit.frontends.pytorch.probe import Probe
from widelimit.frontends.pytorch.tangents import transformable
from widelimit.support.progress import Advance
from widelimit.support.threads import slices

WRITING_OUT = 4  # how much dearer than a product it is to move a number of a whole gradient
LIVE_ACTIVATIONS = 3  # times all the results of one image's pass
MOST_GRAM_SIDE = 2048  # rows times positions

Place = tuple[int, int]  # an image, and the flat index of one of its outputs


class Gradients(NamedTuple):
    """Of some rows."""

    whole: list[Tensor]  # (rows, values)
    factors: list[tuple[Tensor, Tensor]]  # a and d, each (rows, positions, values)


class Layerwise:
    def __init__(self, probe: Probe, trained: Mapping[str, Tensor]) -> None:
        self._probe = probe
        self._values = {name: each.detach() for name, each in trained.items()}
        watch = _Watch(self._values)
        with torch.no_grad(), watch:
            probe.run(probe.images[:1], replaced=self._values)
        self._shifts = {}  # zeros to add to the output of each layer that stays in factors
        numbers = LIVE_ACTIVATIONS * watch.results
        for name, each in self._values.items():
            output = watch.outputs.get(name) if watch.uses[name] == 1 else None
            positions = 0 if output is None else output.numel() // len(each)
            factors = positions * (len(each) + each[0].numel()) if positions else 0
            if output is not None and positions * factors < WRITING_OUT * each.numel():
                self._shifts[name] = torch.zeros_like(output)
            numbers += 3 * (factors if name in self._shifts else each.numel())
        self._bytes_per_row = numbers * max(each.element_size() for each in self._values.values())

    @classmethod
    def of(cls, probe: Probe, trained: Mapping[str, Tensor]) -> Self | None:
        """None unless `torch.func` can map the module over images, as it cannot with dropout or a branch on values."""
        has_hooks = any(each._backward_hooks for each in trained.values())  # noqa: SLF001, as nothing public tells
        if has_hooks or any(each.is_complex() for each in trained.values()):
            return None
        try:
            found = cls(probe, trained)
            found._gradients([(0, 0)] * 2)
        except (InputError, RuntimeError):
            return None
        return found

    def products(
        self, rows: Sequence[Place], columns: Sequence[Place], most_bytes: int, advance: Advance
    ) -> np.ndarray:
        size = min(max(most_bytes // self._bytes_per_row, 1), MOST_GRAM_SIDE)
        total = np.zeros((len(rows), len(columns)))
        is_symmetric = rows == columns
        jobs = [(part, slices(part.stop if is_symmetric else len(columns), size)) for part in slices(len(rows), size)]
        count = sum(len(others) for _, others in jobs)
        for part, others in jobs:
            left = self._gradients(rows[part])
            for other in others:
                total[part, other] = _products(
                    left, left if is_symmetric and other == part else self._gradients(columns[other])
                )
                advance(1 / count)
            del left  # before the next is made
        return np.tril(total) + np.tril(total, -1).T if is_symmetric else total

    def _gradients(self, places: Sequence[Place]) -> Gradients:
        whole = {name: each for name, each in self._values.items() if name not in self._shifts}

        def output(whole: dict, shifts: dict, image: Tensor, index: Tensor) -> tuple[Tensor, dict]:
            with _Watch({name: self._values[name] for name in shifts}, shifts) as watch:
                outputs = self._probe.run(image[None], replaced=self._values | whole)
            return outputs.ravel().gather(0, index[None])[0], watch.patches

        images, indices = torch.tensor(places, device=self._probe.images.device).T
        of_each = torch.vmap(torch.func.grad(output, argnums=(0, 1), has_aux=True), in_dims=(None, None, 0, 0))
        with transformable():
            (of_whole, of_shifts), patches = of_each(whole, self._shifts, self._probe.images[images], indices)
        factors = []
        for name, each in of_shifts.items():
            by_position = each.movedim(2, -1) if self._values[name].ndim == 4 else each
            factors.append((patches[name], by_position.reshape(len(places), -1, len(self._values[name]))))
        return Gradients([each.reshape(len(places), -1) for each in of_whole.values()], factors)


def _products(left: Gradients, right: Gradients) -> np.ndarray:
    total: Any = sum(_inner(first, second).double() for first, second in zip(left.whole, right.whole))
    for (a, d), (other_a, other_d) in zip(left.factors, right.factors):
        count, positions, _ = a.shape
        parts = []
        for part in slices(count, max(MOST_GRAM_SIDE**2 // (len(other_a) * positions**2), 1)):
            terms = _inner(a[part], other_a) * _inner(d[part], other_d)
            parts.append(terms.reshape(-1, positions, len(other_a), positions).sum((1, 3)))
        total = total + torch.cat(parts).double()
    return total.cpu().numpy()


def _inner(first: Tensor, second: Tensor) -> Tensor:
    precision = torch.promote_types(first.dtype, torch.float32)
    return first.flatten(0, -2).to(precision) @ second.flatten(0, -2).to(precision).T


class _Watch(TorchFunctionMode):
    """Sees what becomes of the `weights`. It keeps their layers' patches, and adds any `shifts` to their outputs."""

    def __init__(self, weights: Mapping[str, Tensor], shifts: Mapping[str, Tensor] | None = None) -> None:
        super().__init__()
        self._names = {id(each): name for name, each in weights.items()}
        self._shifts = shifts
        self.uses: Counter[str] = Counter()
        self.results = 0  # values
        self.outputs: dict[str, Tensor] = {}
        self.patches: dict[str, Tensor] = {}

    def __torch_function__(self, function: Any, _: Any, arguments: tuple = (), keywords: Any = None) -> Any:
        result = function(*arguments, **keywords or {})
        if made := tensors_in(result):
            self.results += sum(each.numel() for each in made)
            self.uses.update(self._names[id(each)] for each in leaves((arguments, keywords)) if id(each) in self._names)
        name = self._names.get(id(arguments[1])) if len(arguments) > 1 and not keywords else None
        if name is None or (patches := _patches(function, *arguments)) is None:
            return result
        self.outputs[name], self.patches[name] = result, patches
        return result + self._shifts[name] if self._shifts else result


def _patches(function: Any, x: Tensor, weight: Tensor, *options: Any) -> Tensor | None:
    """(positions, values), for a linear layer and for a plain convolution of pictures."""
    if function is functional.linear and weight.ndim == 2:
        return x.reshape(-1, x.shape[-1]).clone()  # as the module may yet change it in place
    if function is not functional.conv2d or len(options) != 5 or x.ndim != 4:
        return None
    _, stride, padding, dilation, groups = options
    if groups != 1 or isinstance(padding, str):
        return None
    return functional.unfold(x, weight.shape[2:], dilation, padding, stride).mT.flatten(0, 1)
