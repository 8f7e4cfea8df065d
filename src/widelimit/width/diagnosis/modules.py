"""The diagnosis of a PyTorch module, through its exact or its sampled limit."""

import copy
import dataclasses
import warnings
from typing import Any

import numpy as np
import torch

from widelimit.errors import InputError
from widelimit.frontends.pytorch.calls import NORMALISATIONS
from widelimit.frontends.pytorch.caveats import first_of, is_in_eval_mode
from widelimit.frontends.pytorch.limit import exact_translation, limit_kernel
from widelimit.frontends.pytorch.probe import Probe, seeded
from widelimit.frontends.pytorch.redrawing import ShuffledModule
from widelimit.frontends.pytorch.snapshot import preserved
from widelimit.frontends.pytorch.training import distance_of_ntk, largest_learning_rate
from widelimit.frontends.pytorch.translation import Translated
from widelimit.frontends.pytorch.wide.by_layer import SampledLayers
from widelimit.frontends.pytorch.wide.network import BATCH, wide_network
from widelimit.frontends.pytorch.wide.plan import channel_axis
from widelimit.kernels.by_layer.moments import LayerRecursion, all_pairs, spread_out
from widelimit.width.diagnosis.networks import of_moments, of_network, with_shares
from widelimit.width.diagnosis.result import Diagnosis
from widelimit.width.diagnosis.shares import shares_in_draws

MOST_EXACT_ENTRIES = 2**26  # of all the tables of one image, beyond which sampling is far quicker
NTK_TOLERANCE = 0.05
AS_NORMAL = "its first layer is taken to be drawn from a normal law, which changes them by a few percent at most"


def of_module(module: Any, x: np.ndarray, rng: np.random.Generator, threads: int | None) -> Diagnosis:
    few = x[spread_out(len(x), BATCH)]
    found = exact_translation(module, x, ("ntk",))
    diagnosis = (found and _exact(found, x, rng, threads)) or _sampled(_in_range(module, few), few, rng)
    if frozen := [name for name, each in module.named_parameters() if not each.requires_grad]:
        diagnosis.notes.append(f"{first_of(frozen)}: what is frozen has no share of the NTK")
    with preserved(module), seeded(rng):
        probe = Probe(module, torch.tensor(few), images_name="x")
        seed = int(rng.integers(2**62))
        rate = largest_learning_rate(probe, seed)
    if rate is None:
        diagnosis.notes.append("its own NTK is left out, as it is 0 or overflows, or PyTorch lacks a second derivative")
        return diagnosis
    if len(few) < diagnosis.images:
        diagnosis.notes.append(f"its own NTK and the learning rate are those of {len(few)} of the images")
    diagnosis = dataclasses.replace(diagnosis, largest_learning_rate=rate)
    if len(probe.shape) > 1:
        diagnosis.notes.append("its own NTK is not compared with the limit's, as its output has positions")
        return diagnosis
    try:
        with warnings.catch_warnings(action="ignore"):  # which are among the notes
            limit = limit_kernel(module, few, kind="ntk", tolerance=NTK_TOLERANCE, seed=rng)
    except InputError as error:
        diagnosis.notes.append(f"its own NTK is not compared with the limit's ({error})")
        return diagnosis
    with preserved(module), seeded(rng):
        return dataclasses.replace(diagnosis, ntk_distance=distance_of_ntk(probe, limit.mean, seed))


def _exact(found: Translated, x: np.ndarray, rng: np.random.Generator, threads: int | None) -> Diagnosis | None:
    """None unless each of the module's layers is one of the network's, and the images are small."""
    net, x = found.translation.net, found.arranged(x)
    recursion = LayerRecursion(net, x)
    if len({each.weight for each in found.layers}) < len(found.layers) or recursion.entries > MOST_EXACT_ENTRIES:
        return None
    names = [each.place for each in found.layers]
    diagnosis = of_network(net, recursion, x, names, found.translation.width, rng, threads)
    diagnosis.notes.extend([*found.caveats, *[AS_NORMAL] * bool(net.image_checks)])
    return diagnosis


def _in_range(module: Any, x: np.ndarray) -> Any:
    """The module; or if it overflows, a copy in float64, which shows by how much."""
    with preserved(module), torch.no_grad():
        is_finite = Probe(module, torch.tensor(x), images_name="x").all_outputs(0).isfinite().all()
    return module if is_finite else copy.deepcopy(module).double()


def _sampled(module: Any, x: np.ndarray, rng: np.random.Generator) -> Diagnosis:
    network, pairs = wide_network(module, x, with_ntk=True), all_pairs(len(x))
    sampled = SampledLayers(network, pairs)
    if not sampled.layers:
        raise InputError("source: a diagnosis needs a linear layer or a convolution, and the module runs none")
    moments, errors = sampled.moments(rng)
    is_normalised = any(call.name in NORMALISATIONS and not is_in_eval_mode(call) for call in network.calls)
    diagnosis, faults = of_moments([call.place for call in sampled.layers], moments, pairs, is_normalised)
    diagnosis = dataclasses.replace(
        diagnosis,
        exact=False,
        standard_error={"variance": errors.variances, "gradient": errors.gradients},
        findings=[f"{each.text}; {(is_normalised and each.despite_scale) or each.remedy}" for each in faults],
    )
    with np.errstate(all="ignore"):
        relative = np.concatenate([each / getattr(diagnosis, name) for name, each in diagnosis.standard_error.items()])
    largest = relative.max(initial=0, where=np.isfinite(relative))
    diagnosis.notes.append(
        f"it was widened to about {sampled.width:,.0f} channels, and the standard errors reach {largest:.0%}"
    )
    if len(pairs) and np.isnan(moments.between_images).any():
        diagnosis.notes.append("a layer that has the images and their positions on one axis gets no correlations")
    diagnosis.notes.extend(network.caveats)
    shuffled = ShuffledModule(network)
    widths = np.array([call.shape[channel_axis(call)] for call in shuffled.hidden])
    hidden = [sampled.layers.index(call) for call in shuffled.hidden]
    return with_shares(diagnosis, hidden, shares_in_draws(shuffled.outputs, widths, widths, rng))
