"""The diagnosis of a network, and what a module's shares with it."""

import dataclasses
from collections.abc import Sequence

import numpy as np

from widelimit.errors import InputError, optional_package
from widelimit.kernels.by_layer.moments import LayerMoments, LayerRecursion
from widelimit.model.layers.base import named_layers
from widelimit.model.network import Network
from widelimit.model.steps import Normalise, walk
from widelimit.width.diagnosis.findings import Fault, faults_of, starts_at_zero, width_findings
from widelimit.width.diagnosis.rescaling import rescaled, weight_fields
from widelimit.width.diagnosis.result import Diagnosis
from widelimit.width.finite.widths import Width, count_channels

ALIKE = 1.15  # the ratio within which one weight_var is named for all the layers


def of_network(
    net: Network,
    recursion: LayerRecursion,
    x: np.ndarray,
    names: Sequence[str] | None,
    width: Width | None,
    rng: np.random.Generator,
    threads: int | None,
) -> Diagnosis:
    """`names` are those of a module's layers, if the network is its translation."""
    if not recursion.layers:
        raise InputError("layers: a diagnosis needs a random layer; add a Conv or Dense")
    if width is not None:
        count_channels(recursion.steps, x.shape[1:], width, 1)  # which refuses bad ones before the work
        optional_package("torch", "torch", "the layers' shares of the distance")
    kinds = {path: type(layer).__name__ for path, layer in named_layers(net.layers)}
    places = list(names or (f"{step.path} ({kinds.get(step.path, 'Conv')})" for step in recursion.layers))
    diagnosis, faults = _of_recursion(places, recursion, threads)
    how = "initialise_(module, rescaled(diagnosis.net, x))" if names else "rescaled(net, x)"
    variances = any(fault.despite_scale for fault in faults) and _by_rescaling(net, x, places, threads)
    findings = []
    for fault in faults:
        by_scale = f"{variances}; {how} does that" if variances else fault.despite_scale
        findings.append(f"{fault.text}; {by_scale if fault.despite_scale else fault.remedy}")
    diagnosis = dataclasses.replace(diagnosis, findings=findings, net=net)
    if len(recursion.pairs) < (pairs := len(x) * (len(x) - 1) // 2):
        diagnosis.notes.append(f"the correlation is the mean over {len(recursion.pairs):,} of their {pairs:,} pairs")
    if not recursion.has_tables:
        diagnosis.notes.append("the images are too large for the correlation between positions")
    if width is None:
        return diagnosis
    from widelimit.width.diagnosis.shares import shares_in_network

    hidden = [index for index, step in enumerate(recursion.layers) if not step.depthwise][:-1]
    return with_shares(diagnosis, hidden, shares_in_network(net, x, width, rng))


def _of_recursion(names: list[str], recursion: LayerRecursion, threads: int | None) -> tuple[Diagnosis, list[Fault]]:
    is_normalised = any(isinstance(step, Normalise) for step in walk(recursion.steps))
    return of_moments(names, recursion.moments(threads), recursion.pairs, is_normalised)


@np.errstate(all="ignore")
def of_moments(
    names: list[str], moments: LayerMoments, pairs: np.ndarray, is_normalised: bool
) -> tuple[Diagnosis, list[Fault]]:
    """It is taken to be exact, and has no findings yet."""
    variances = np.where(np.isnan(moments.variances), np.inf, moments.variances)  # only an overflow gives NaN
    deviations = np.sqrt(variances)
    correlation = _mean_of_known(moments.between_images / deviations[:, pairs[:, 0]] / deviations[:, pairs[:, 1]])
    variance = variances.mean(1)
    diagnosis = Diagnosis(
        _numbered(names),
        variance,
        correlation,
        _mean_of_known(moments.between_positions / variances),
        moments.gradients,
        moments.tangents / moments.tangents.sum(),
        images=variances.shape[1],
        exact=True,
        standard_error={name: np.zeros(len(names)) for name in ("variance", "gradient")},
        findings=[],
        notes=[],
    )
    if not len(pairs):
        diagnosis.notes.append("a correlation between images needs at least two")
    if not np.isfinite([variance, moments.gradients]).all():
        diagnosis.notes.append("a dash also stands for what an overflow hides")
    elif not moments.tangents.any():
        diagnosis.notes.append("the NTK is 0, so it has no shares")
    elif starts_at_zero(diagnosis):
        diagnosis.notes.append("its output starts at 0, so the gradient says nothing of the layers before the last")
    return diagnosis, faults_of(diagnosis, moments.sensitivities, is_normalised)


def with_shares(diagnosis: Diagnosis, hidden: list[int], shares: tuple | None) -> Diagnosis:
    if not hidden:
        notes = [*diagnosis.notes, "it has no hidden layer, so no width takes it nearer to its limit"]
        return dataclasses.replace(diagnosis, notes=notes)
    if shares is None:
        notes = [
            *diagnosis.notes,
            "there are no width shares, as in its finite networks they overflow or drown in noise",
        ]
        return dataclasses.replace(diagnosis, notes=notes)
    values, errors, widths = shares
    # Any other finding comes first, since its remedy changes the shares.
    findings = width_findings([diagnosis.layers[index] for index in hidden], widths, values, errors)
    return dataclasses.replace(
        diagnosis,
        findings=diagnosis.findings or findings,
        notes=[
            *diagnosis.notes,
            "the shares of the distance from the limit are heuristic, and +- is their standard error",
        ],
        hidden=hidden,
        width=widths,
        width_share=values,
        width_share_error=errors,
    )


def _numbered(names: Sequence[str]) -> list[str]:
    """Attention has several layers in one place, and so has a loop."""
    return [
        f"{name} #{names[: index + 1].count(name)}" if names.count(name) > 1 else name
        for index, name in enumerate(names)
    ]


def _mean_of_known(values: np.ndarray) -> np.ndarray:
    """Along rows. A blank image has no correlation."""
    is_known = np.isfinite(values)
    return values.sum(1, where=is_known) / is_known.sum(1)


def _by_rescaling(net: Network, x: np.ndarray, names: list[str], threads: int | None) -> str | None:
    """The variances that leave no fault, in words, if `rescaled` finds any."""
    try:
        mended = rescaled(net, x)
    except InputError:
        return None
    if _of_recursion(names, LayerRecursion(mended, x), threads)[1]:
        return None
    first, *others = map(np.sum, weight_fields(mended).values())
    if len(others) < 2:
        return f"weight_var={first:.3g} in the first layer, and the like in the others, mends it"
    low, middle, high = np.quantile(others[:-1], [0.1, 0.5, 0.9])
    later = f"weight_var={middle:.3g}" if high < ALIKE * low else f"weight_var from {low:.3g} to {high:.3g}"
    return f"{later} keeps it level, with {first:.3g} in the first layer"
