"""A widened module on its images: its kernels in one draw, and what that costs."""

import math

import numpy as np
import torch
from torch import Tensor, nn
from torch.autograd.forward_ad import unpack_dual

from widelimit.errors import InputError
from widelimit.frontends.pytorch.calls import Call
from widelimit.frontends.pytorch.caveats import caveats_of
from widelimit.frontends.pytorch.faithful import check_faithful, twins_of
from widelimit.frontends.pytorch.probe import Probe
from widelimit.frontends.pytorch.recording import ModuleFailure, Recording, record
from widelimit.frontends.pytorch.snapshot import preserved
from widelimit.frontends.pytorch.tangents import forward_mode
from widelimit.frontends.pytorch.weight_laws import Pooled
from widelimit.frontends.pytorch.wide.plan import REMEDY, Plan
from widelimit.frontends.pytorch.wide.running import Pass, last_readers

BATCH = 16  # images that pass together, unless the module couples them
OUTPUT_CHANNELS = 512  # that the last layer has at most for each copy before it; fewer would add noise
LIVE_TEMPORARIES = 5  # as large as a call's largest tensor


class WideNetwork:
    """Outputs are indexed by image * positions + position."""

    def __init__(self, probe: Probe, with_ntk: bool, pooled: Pooled | None = None) -> None:
        self.images = probe.images
        self.is_coupled = probe.is_coupled
        batch = probe.images if self.is_coupled else probe.images[:BATCH]
        trial = probe.trial
        with torch.enable_grad():
            first = _recorded(probe.module, trial)
            if not first.output.isfinite().all():  # the plan follows NaNs of its own
                raise InputError("module: its output holds NaN or infinity; scale the inputs or weights down")
            twins = twins_of(probe.module)
            self.plan = plan = Plan(probe.module, first.calls, trial, twins, pooled)
            check_faithful(probe.module, first.output, plan.output, twins if with_ntk else {}, REMEDY)
        with torch.no_grad():
            self.calls = _recorded(probe.module, batch).calls
        if [call.name for call in self.calls] != [call.name for call in first.calls]:
            raise InputError(f"module: its forward depends on the batch size, or it keeps a state. {REMEDY}")
        self.planned = dict(zip(self.calls, first.calls))
        self.variances = plan.laws.variances
        self.caveats = caveats_of(probe.module, first.calls, self.variances)

        shape, axes = self.calls[-1].shape, plan.axes.get(first.calls[-1], ())
        if shape[:1] != batch.shape[:1]:
            raise InputError(f"module: expected one tensor with a row for each input, got the shape {shape}")
        self._channel_axis = axes[0] if len(axes) == 1 and axes[0] else 1
        self.spatial = tuple(length for axis, length in enumerate(shape) if axis not in (0, self._channel_axis))
        last = [sketch for call, sketch in plan.sketches.items() if call in plan.ending]
        self.repeats = min((math.ceil(min(each.inputs, OUTPUT_CHANNELS) / each.outputs) for each in last), default=1)
        # The bias of a finite width is about the sum of the layers' inverse widths.
        self.width = len(plan.hidden_widths) / sum(1 / each for each in plan.hidden_widths) if plan.hidden_widths else 1

    def bytes_per_copy(self, kind: str) -> int:
        sizes = {call: self._copies_of(call, 1) * call.values for call in self.calls}
        ends = last_readers(self.calls)
        live = peak = 0
        for call in self.calls:
            peak = max(peak, live + LIVE_TEMPORARIES * max(sizes[each] for each in (call, *call.inputs)))
            live += sizes[call] - sum(sizes[each] for each in set(call.inputs) if ends[each] is call)
        outputs = 3 * sizes[self.calls[-1]] * len(self.images) // self.calls[0].shape[0]
        own = sum(law.values.numel() for law in self.plan.laws.by_identity.values())
        return (peak + outputs + 2 * own) * self.plan.output.element_size() * (2 if kind == "ntk" else 1)

    def kernel(self, kind: str, copies: int, seed: int) -> np.ndarray:
        """Of one draw. It is positive semidefinite."""
        batch, count = self.calls[0].shape[0], len(self.images)
        parts = []
        for start in range(0, count, batch):
            overlap = max(start + batch - count, 0)
            each_pass = Pass(self.plan, self.planned, copies, self.repeats, kind == "ntk", seed)  # the same weights
            with forward_mode():
                values, tangents = unpack_dual(each_pass.output(self.calls, self.images[start - overlap :][:batch]))
            if kind == "ntk":
                values = torch.zeros_like(values) if tangents is None else tangents
            parts.append(self._by_output(values)[overlap * math.prod(self.spatial) :])
        features = torch.cat(parts).double().cpu().numpy()
        return features @ features.T / features.shape[1]

    def _by_output(self, values: Tensor) -> Tensor:
        """(images * positions, copies * channels)."""
        values = values.unsqueeze(-1) if values.ndim == 2 else values
        return values.movedim((0, self._channel_axis + 1), (-2, -1)).flatten(-2).flatten(0, -2)

    def _copies_of(self, call: Call, copies: int) -> int:
        planned = self.planned[call]
        return copies * (self.repeats if planned in self.plan.ending else 1) if planned in self.plan.axes else 0


def wide_network(module: nn.Module, images: np.ndarray, with_ntk: bool, pooled: Pooled | None = None) -> WideNetwork:
    """The module is left as it was."""
    with preserved(module), torch.inference_mode(False):
        return WideNetwork(Probe(module, torch.tensor(images)), with_ntk, pooled)


def _recorded(module: nn.Module, x: Tensor) -> Recording:
    with preserved(module) as snapshot:
        try:
            found = record(module, x, remedy=REMEDY)
        except ModuleFailure as failure:
            raise InputError(f"{failure.place}: it fails on {len(x)} of these inputs ({failure.error})") from None
        if snapshot.has_drawn:
            raise InputError(
                "module: its forward draws random numbers other than dropout's, as stochastic depth does, and those do "
                f"not average out; set their rate to 0, or call .eval() on the layers that draw them. {REMEDY}"
            )
    return found
