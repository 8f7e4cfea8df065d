"""The covariance that a module's distance is measured from: its infinite limit if it has one, and else its own."""

import math
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from widelimit.errors import InputError
from widelimit.frontends.pytorch.covariances import ModuleCovariances
from widelimit.frontends.pytorch.limit import exact_translation
from widelimit.frontends.pytorch.weight_laws import Variance
from widelimit.frontends.pytorch.wide.network import wide_network
from widelimit.frontends.pytorch.wide.plan import REMEDY
from widelimit.frontends.pytorch.wide.widening import relative_error, sampled_limit
from widelimit.kernels.functions import kernel
from widelimit.model.arrays import as_one_matrix

SHARPER = 2  # times the mean of the modules' own covariances, that a sampled limit is
ROUNDING = 1e-7


class Reference(NamedTuple):
    """Matrices are indexed by image * positions + position."""

    covariance: np.ndarray
    no_limit: str | None = None  # why it is the modules' own mean
    runs: np.ndarray | None = None  # of which it is the mean, if it is a sampled limit
    bias: float = 0.0  # in the Frobenius norm, where one was found
    scale_error: float = 0.0  # the relative standard error that measured variances leave in it


def reference_of(source: ModuleCovariances, x: np.ndarray, draws: int, rng: np.random.Generator) -> Reference:
    mean, error = source.calibrate(draws, rng)
    noise = relative_error(error, mean)
    if noise < ROUNDING:  # nothing random comes before the last layer
        return Reference(mean)
    if source.reuses_weights:
        return Reference(mean, "some of its weights are the same in every module")
    found = exact_translation(source.module, x, ("nngp",), source.pooled)
    if found and not found.translation.net.image_checks:  # which would leave out the law of the first layer
        blocks = kernel(found.translation.net, found.arranged(x))
        matrix = as_one_matrix(blocks, source.size // len(x))
        return Reference(matrix, scale_error=_scale_error(source, found.translation.variances))
    try:
        network = wide_network(source.module, x, with_ntk=False, pooled=source.pooled)
        limit = sampled_limit(network, "nngp", noise / SHARPER, rng, keeps=True)
    except InputError as refusal:
        return Reference(mean, str(refusal).removesuffix(f". {REMEDY}"))
    bias = float(np.linalg.norm(limit.bias))
    return Reference(limit.runs.mean, None, np.array(limit.runs.kept), bias, _scale_error(source, network.variances))


def _scale_error(source: ModuleCovariances, variances: Mapping[str, Variance]) -> float:
    """A heuristic: the kernel is taken to be in proportion to the variance of each layer's weights."""
    weights = {name for name, each in source.module.named_parameters() if each.ndim > 1}
    hidden = source.share_variances(variances)
    return math.hypot(*(each.relative_error for name, each in hidden.items() if name in weights))
