"""Draws of the covariance that a module's output has, given all but its last layer."""

from collections import defaultdict
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import torch
from torch.utils.flop_counter import FlopCounterMode

from widelimit.errors import InputError
from widelimit.frontends.pytorch.averages import RunningMean
from widelimit.frontends.pytorch.dependence import OutputTest, has_a_copy
from widelimit.frontends.pytorch.last_layer import LastLayerProbe
from widelimit.frontends.pytorch.probe import ModuleMaker, real_values, seeded
from widelimit.frontends.pytorch.weight_laws import PooledDraws, Variance
from widelimit.support.progress import progress_counter

TRIALS = 8  # modules in which the last layer is sought, since in some the layer before it may be all 0
EARLY_CHECKS = (16, 256)  # the law is tested after so many modules, and at the end
FEWEST_MODULES = 256
POOLED_VALUES = 2**19  # of each parameter, which give its variance to 0.2%


class ModuleCovariances:
    """`calibrate` comes before `covariances`. One draw takes `weights` new values, `flops` and so many `slopes`."""

    def __init__(self, make_module: Callable[[], Any], x: np.ndarray, redraws_readout: bool) -> None:
        self._redraws_readout = redraws_readout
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
            self._is_steady = probe.is_steady()
        self.flops: int = counter.get_total_flops()
        self.weights = sum(each.numel() for each in probe.parameters.values())
        self.slopes = self.size * sum(probe.parameters[name].numel() for name in self._names)
        self.module = probe.module  # one of them
        self.pooled: dict[str, np.ndarray] = {}  # each parameter's values in many modules
        self.reuses_weights = self._maker.reuses_weights
        self._variances = np.zeros(len(self._names))

    def calibrate(self, draws: int, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
        """Measures the variances on at least that many modules. Gives their mean covariance, and its standard error."""
        draws = max(draws, FEWEST_MODULES)
        pools = {name: PooledDraws() for name in self._names}
        values: defaultdict[str, list[np.ndarray]] = defaultdict(list)
        grams, sizes = RunningMean(), OutputTest()
        advance = progress_counter("measuring the module's covariance", draws)
        with seeded(rng):
            for count in range(1, draws + 1):
                probe = LastLayerProbe(self._maker, self._x, count <= TRIALS, self._is_steady)
                if count <= TRIALS:
                    probe.check_channels(self._names)
                with torch.random.fork_rng(), torch.no_grad():  # so that `grams` meets the same masks
                    outputs = probe.outputs()
                grams.add(found := probe.grams(self._names))
                drawn = {name: real_values(each.detach()).ravel() for name, each in probe.parameters.items()}
                for name, each in drawn.items():
                    if len(values[name]) * len(each) < POOLED_VALUES:
                        values[name].append(each[:POOLED_VALUES].double().cpu().numpy())
                last = [drawn[name].double().cpu().numpy() for name in self._names]
                for pool, each in zip(pools.values(), last):
                    pool.add(each)
                expected = sum(np.mean(each**2) * gram.diagonal().mean() for each, gram in zip(last, found))
                sizes.add(outputs, self.channels, expected)
                if count in (*EARLY_CHECKS, draws):
                    self._check(pools, sizes)
                advance(1)
        self.pooled = {name: np.concatenate(each) for name, each in values.items()}
        self._variances = np.array([pool.variance for pool in pools.values()])
        return np.tensordot(self._variances, grams.mean, 1), np.tensordot(self._variances, grams.standard_error, 1)

    def _check(self, pools: Mapping[str, PooledDraws], sizes: OutputTest) -> None:
        for name, pool in pools.items():
            pool.check_gaussian(name, self._redraws_readout)
        parameters = dict(self.module.named_parameters())
        if not sizes.fits or any(has_a_copy(parameters[name], self.module) for name in self._names):
            raise InputError(
                "net: the module's last layer depends on its other weights, as when it is copied from another layer; "
                f"draw {' and '.join(self._names)} anew with nn.init.normal_"
            )

    def share_variances(self, variances: Mapping[str, Variance]) -> dict[str, Variance]:
        """The last layer takes those that a limit was found with, so that their errors cancel. Returns the others."""
        own = zip(self._names, self._variances)
        self._variances = np.array([variances[name].value if name in variances else each for name, each in own])
        return {name: each for name, each in variances.items() if name not in self._names}

    def covariances(self, draws: int, rng: np.random.Generator) -> np.ndarray:
        with seeded(rng):
            probes = (LastLayerProbe(self._maker, self._x, is_steady=self._is_steady) for _ in range(draws))
            return np.array([np.tensordot(self._variances, each.grams(self._names), 1) for each in probes])
