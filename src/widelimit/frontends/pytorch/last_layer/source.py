"""Draws of the covariance that a module's output has, given all but its last layer."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import torch
from torch.utils.flop_counter import FlopCounterMode

from widelimit.errors import InputError, shown
from widelimit.frontends.pytorch.last_layer.law import Law
from widelimit.frontends.pytorch.last_layer.layer import Drawn
from widelimit.frontends.pytorch.last_layer.redrawing import check_redrawn, marks
from widelimit.support.progress import progress_counter
from widelimit.width.finite.costs import MOVE, NORMAL, PRODUCT

PROBES = 8  # modules in which the last layer is sought, since in some the layer before it may be all 0
EARLY_CHECKS = (16, 256)  # the law is tested after so many modules, and at the end
FEWEST_MODULES = 256
CALL_SECONDS = 6e-4  # what Python and PyTorch take for a small module
LEAST_BYTES = 2**19  # keeps a batch short, and so Ctrl-C prompt


class ModuleSource:
    """`calibrate` comes before `covariances`."""

    def __init__(self, make_module: Callable[[], Any], x: np.ndarray) -> None:
        if isinstance(make_module, torch.nn.Module):
            raise InputError(
                f"net: expected a function that makes a new module, got {shown(make_module)}; pass its class, or "
                "lambda: Net(...)"
            )
        self._make_module = make_module
        self._x = torch.tensor(x)
        self.images = len(x)
        self._names: list[str] = []
        seen = []
        for drawn in self._modules(PROBES, np.random.default_rng(0), PROBES):
            seen.append(marks(drawn.module))
            drawn.check_repeats()
            self._names = max(self._names, drawn.last_layer(), key=len)
            drawn.check_linear(self._names)
            with FlopCounterMode(display=False) as counter, torch.no_grad():
                self.channels, self.size = drawn.outputs().shape
        check_redrawn("net", *seen[:2])
        weights = sum(each.numel() for each in drawn.parameters.values())
        jacobian = self.size * sum(drawn.parameters[name].numel() for name in self._names)
        self.is_gaussian = False
        self.covariance_seconds = CALL_SECONDS + NORMAL * weights + PRODUCT * counter.get_total_flops()
        self.covariance_seconds += (3 * MOVE + PRODUCT * self.size) * jacobian
        self.covariance_bytes = max(4 * weights + 16 * jacobian + 16 * self.size**2, LEAST_BYTES)
        self._variances = np.zeros(len(self._names))

    def calibrate(self, draws: int, rng: np.random.Generator) -> np.ndarray:
        """Measures the last layer's variances on at least that many modules, and returns their mean covariance."""
        draws = max(draws, FEWEST_MODULES)
        laws = [Law(name) for name in self._names]
        total = np.zeros((len(laws), self.size, self.size))
        advance = progress_counter("measuring the module's covariance", draws)
        for count, drawn in enumerate(self._modules(draws, rng, PROBES), 1):
            if count <= PROBES:
                drawn.check_channels(self._names)
            total += drawn.grams(self._names)
            for name, law in zip(self._names, laws):
                law.add(drawn.parameters[name].detach().double().cpu().numpy())
                if count in (*EARLY_CHECKS, draws):
                    law.check()
            advance(1)
        self._variances = np.array([law.variance for law in laws])
        return np.tensordot(self._variances, total / draws, 1)

    def covariances(self, draws: int, rng: np.random.Generator) -> np.ndarray:
        grams = (drawn.grams(self._names) for drawn in self._modules(draws, rng))
        return np.array([np.tensordot(self._variances, each, 1) for each in grams])

    def _modules(self, count: int, rng: np.random.Generator, probes: int = 0) -> Iterator[Drawn]:
        """The first few are probes. PyTorch is seeded, and its state is restored at the end."""
        with torch.random.fork_rng(), torch.inference_mode(False):
            torch.manual_seed(int(rng.integers(2**63)))
            for index in range(count):
                yield Drawn(self._made(), self._x, index < probes)

    def _made(self) -> Any:
        try:
            return self._make_module()
        except TypeError as error:
            raise InputError(f"net: calling it with no arguments fails ({error}); pass lambda: Net(...)") from error
