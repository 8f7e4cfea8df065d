"""Draws of the covariance that a module's output has, given all but its last layer."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch.utils.flop_counter import FlopCounterMode

from widelimit.frontends.pytorch.last_layer import LastLayerProbe
from widelimit.frontends.pytorch.probe import ModuleMaker, seeded
from widelimit.frontends.pytorch.weight_laws import PooledDraws
from widelimit.support.progress import progress_counter

TRIALS = 8  # modules in which the last layer is sought, since in some the layer before it may be all 0
EARLY_CHECKS = (16, 256)  # the law is tested after so many modules, and at the end
FEWEST_MODULES = 256


class ModuleCovariances:
    """`calibrate` comes before `covariances`. One draw takes `weights` new values, `flops` and so many `slopes`."""

    def __init__(self, make_module: Callable[[], Any], x: np.ndarray) -> None:
        self._maker = ModuleMaker("net", make_module, "x")
        self._x = torch.tensor(x)
        self.images = len(x)
        self._names: list[str] = []
        with seeded(np.random.default_rng(0)):
            for _ in range(TRIALS):
                probe = LastLayerProbe(self._maker, self._x, is_trial=True)
                probe.check_repeats()
                self._names = max(self._names, probe.last_layer(), key=len)
                probe.check_linear(self._names)
                self._maker.check_redrawn(probe.module)
                with FlopCounterMode(display=False) as counter, torch.no_grad():
                    self.channels, self.size = probe.outputs().shape
        self.flops: int = counter.get_total_flops()
        self.weights = sum(each.numel() for each in probe.parameters.values())
        self.slopes = self.size * sum(probe.parameters[name].numel() for name in self._names)
        self._variances = np.zeros(len(self._names))

    def calibrate(self, draws: int, rng: np.random.Generator) -> np.ndarray:
        """Measures the last layer's variances on at least that many modules, and returns their mean covariance."""
        draws = max(draws, FEWEST_MODULES)
        pools = {name: PooledDraws() for name in self._names}
        total = np.zeros((len(pools), self.size, self.size))
        advance = progress_counter("measuring the module's covariance", draws)
        with seeded(rng):
            for count in range(1, draws + 1):
                probe = LastLayerProbe(self._maker, self._x, is_trial=count <= TRIALS)
                if count <= TRIALS:
                    probe.check_channels(self._names)
                total += probe.grams(self._names)
                for name, pool in pools.items():
                    pool.add(probe.parameters[name].detach().double().cpu().numpy())
                    if count in (*EARLY_CHECKS, draws):
                        pool.check_gaussian(name)
                advance(1)
        self._variances = np.array([pool.variance for pool in pools.values()])
        return np.tensordot(self._variances, total / draws, 1)

    def covariances(self, draws: int, rng: np.random.Generator) -> np.ndarray:
        with seeded(rng):
            grams = (LastLayerProbe(self._maker, self._x).grams(self._names) for _ in range(draws))
            return np.array([np.tensordot(self._variances, each, 1) for each in grams])
