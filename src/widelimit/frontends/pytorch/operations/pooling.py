"""Padding, pooling and resizing."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import torch
from torch.nn import functional

from widelimit.errors import InputError
from widelimit.frontends.pytorch.operations.base import Rules
from widelimit.frontends.pytorch.traced import Traced, per_axis, shortest, window_geometry
from widelimit.model.layers.base import Layer, Site
from widelimit.model.layers.pooling import AvgPool, GlobalAvgPool, GlobalSumPool, SumPool
from widelimit.model.layers.resizing import Resize
from widelimit.model.layers.scaling import Scale
from widelimit.model.steps import Resample


class PoolingRules(Rules):
    def pad(self, input: Traced, pad: Sequence[int], mode: str = "constant", value: float | None = None) -> Traced:
        axes = len(input.channels_first.spatial)
        if mode not in ("constant", "circular") or value or len(pad) > 2 * axes or min(pad) < 0:
            raise InputError("only zeros and circular padding along the spatial axes are translated")
        cells = [*pad, *[0] * (2 * axes - len(pad))]
        padding = tuple(zip(cells[::2], cells[1::2]))[::-1] if any(pad) else ()
        return Traced(input.unpadded, input.layout, padding, "circular" if mode == "circular" and padding else "zeros")

    def avg_pool(
        self,
        input: Traced,
        kernel_size: Any,
        stride: Any = None,
        padding: Any = 0,
        ceil_mode: bool = False,
        count_include_pad: bool = True,
        divisor_override: int | None = None,
    ) -> Traced:
        size = per_axis(kernel_size, input)
        normalises_edges = not count_include_pad and not divisor_override and any(per_axis(padding, input))
        if normalises_edges and input.padding:  # which counts, unlike the pool's own, and so becomes part of the image
            input = self.avg_pool(input, 1)
        geometry = {
            name: shortest(each) for name, each in window_geometry(input, size, stride or size, padding).items()
        }
        layers: list[Layer]
        if divisor_override:
            layers = [SumPool(shortest(size), **geometry), Scale(1 / divisor_override)]
        else:
            layers = [AvgPool(shortest(size), normalise_edges=normalises_edges, **geometry)]
        return self.by_channel(Traced.plain(input.channels_first), *layers)

    def adaptive_avg_pool(self, input: Traced, output_size: Any) -> Traced:
        spatial = input.channels_first.spatial
        if any(length % outputs for length, outputs in zip(spatial, self.shape[2:])):
            return self.by_channel(input, Resize(self.shape[2:], method="area"))
        size = [length // outputs for length, outputs in zip(spatial, self.shape[2:])]
        return self.by_channel(input, AvgPool(shortest(size))) if max(size) > 1 else input

    def interpolate(
        self,
        input: Traced,
        size: Any = None,
        scale_factor: Any = None,
        mode: str = "nearest",
        align_corners: bool | None = None,
        recompute_scale_factor: bool | None = None,
        antialias: bool = False,
    ) -> Traced:
        spatial = input.channels_first.spatial
        method = "linear" if mode.endswith("linear") else "area" if mode == "area" else "nearest"
        by_factor = scale_factor is not None and not recompute_scale_factor
        extent = {"factor": scale_factor} if by_factor else {"size": self.shape[2:]}
        layer = Resize(**extent, method=method, align_corners=bool(align_corners) and method == "linear")
        # The values show what no option does, such as how PyTorch rounds the place of the nearest position.
        probe = torch.rand(1, 1, *spatial, dtype=torch.float64, generator=torch.Generator().manual_seed(0))
        theirs = functional.interpolate(
            probe, size, scale_factor, mode, align_corners, recompute_scale_factor, antialias
        )
        (step,) = layer.to_steps(Site(self.place, spatial, {}))
        assert isinstance(step, Resample)
        if not torch.allclose(step.apply(probe.ravel()), theirs.ravel(), rtol=0, atol=1e-9):
            raise InputError(f"its {mode} values are not those of Resize, which has nearest, linear and area")
        return self.by_channel(input, layer)

    def mean(self, input: Traced, dim: Any = None, keepdim: bool = False, *, axis: Any = None) -> Traced:
        return self._reduced(input, axis if dim is None else dim, keepdim, AvgPool, GlobalAvgPool())

    def sum(self, input: Traced, dim: Any = None, keepdim: bool = False, *, axis: Any = None) -> Traced:
        return self._reduced(input, axis if dim is None else dim, keepdim, SumPool, GlobalSumPool())

    def _reduced(self, x: Traced, dims: Any, keepdim: bool, pool: type, whole: Layer) -> Traced:
        letters = x.layout if dims is None else x.letters(dims)
        if set(letters) & set("nc"):
            raise InputError("it reduces over the images or the channels, and only positions can be pooled")
        layout = x.layout if keepdim else "".join(letter for letter in x.layout if letter not in letters)
        if layout == "nc":
            return replace(self.by_channel(x, whole), layout=layout)
        size = [length if {str(axis), "p"} & set(letters) else 1 for axis, length in enumerate(x.value.spatial)]
        return replace(self.by_channel(x, pool(shortest(size))), layout=layout)
