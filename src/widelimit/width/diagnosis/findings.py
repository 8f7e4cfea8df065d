"""From the layers' numbers to a few sentences. The thresholds are heuristics, which docs/diagnosis.md states."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy import stats

from widelimit.errors import counted
from widelimit.width.diagnosis.result import Diagnosis

LARGEST_FLOAT32 = float(np.finfo(np.float32).max)
LARGE_VARIANCE = 1e3
SMALL_VARIANCE = 1e-5
# A change over the whole depth counts from these factors on, if each layer has a clear part in it; or else from 100
# times as much. That spares a critical network, in which things drift by a power of the depth.
VARIANCE_GROWTH = 10.0
VARIANCE_LOSS = 50.0  # padding and pooling always lose some
GRADIENT_CHANGE = 100.0
UNTRAINABLE_CHANGE = 1e6
CLEAR_FACTOR = 1.1
ONE_STEP = 0.75  # of a change's logarithm; if one layer makes more, it is no trend
ALIKE = 1e-3  # of one minus the correlation
BOTTLENECK = 4  # times narrower than the median of the other layers
BOTTLENECK_SHARE = 2 / 3


class Fault(NamedTuple):
    text: str
    remedy: str
    # Where the variances may be at fault, `rescaled` knows better than that remedy; and this is for when it fails.
    despite_scale: str | None = None


class Trend(NamedTuple):
    factor: float = 1.0  # from each layer to the next
    change: float = 1.0  # from the first to the last, or its inverse if that is larger
    span: str = ""

    @property
    def step(self) -> float:
        return max(self.factor, 1 / self.factor)

    def exceeds(self, least: float) -> bool:
        return self.change > 100 * least or (self.change > least and self.step > CLEAR_FACTOR)

    def fault(self, text: str, least: float, gain: float) -> Fault:
        """The weights' variances want to be `gain` times as large."""
        depth = counted(max(int(math.log(least) / math.log(self.step)), 1), "such layer", "such layers")
        return Fault(
            f"{self.span}: {text}",
            f"multiply these layers' weights by {math.sqrt(gain):.3g}, and diagnose it again",
            f"no scale of the weights mends that, so keep to {depth} in a row, or add shortcuts whose branches start "
            "small",
        )


def trend_of(names: Sequence[str], values: np.ndarray) -> Trend:
    """By Theil and Sen's median slope, without the last layer, as pooling often comes before that."""
    kept = np.flatnonzero((values[:-1] > 1e-300) & (values[:-1] < 1e300))
    if len(kept) < 3:
        return Trend()
    logs = np.log(values[kept])
    slope = stats.theilslopes(logs, kept).slope
    steps = np.diff(logs) * np.sign(slope)
    if steps.max() > ONE_STEP * steps.sum():
        return Trend()
    change = math.exp(min(abs(slope) * (kept[-1] - kept[0]), 700))
    return Trend(math.exp(slope), change, f"{names[kept[0]]} to {names[kept[-1]]}")


def faults_of(found: Diagnosis, sensitivity: np.ndarray, is_normalised: bool) -> list[Fault]:
    """Normalisation undoes a change of the variance, and training soon damps a gradient that it makes grow."""
    of_variance = _variance_fault(found.layers, found.variance, is_normalised)
    if (found.variance > LARGEST_FLOAT32).any():
        return [of_variance] if of_variance else []
    of_gradient = _gradient_fault(trend_of(found.layers, sensitivity), is_normalised)
    faults = [each for each in (of_variance, of_gradient) if each]
    return faults or [each for each in (_cut(found), _likeness(found.layers, found.correlation)) if each][:1]


def _variance_fault(names: Sequence[str], variance: np.ndarray, is_normalised: bool) -> Fault | None:
    trend = trend_of(names, variance)
    least = UNTRAINABLE_CHANGE if is_normalised else VARIANCE_GROWTH if trend.factor > 1 else VARIANCE_LOSS
    overflows = np.flatnonzero(variance > LARGEST_FLOAT32)
    if trend.exceeds(least):
        grows, fate = ("grows", "explodes") if trend.factor > 1 else ("shrinks", "vanishes")
        text = f"the variance {grows} {trend.step:.3g} times in each layer, so the signal {fate}"
        end = f", and at {names[overflows[0]]} it overflows float32" if len(overflows) else ""
        return trend.fault(text + end, least, 1 / trend.factor)
    is_odd = variance > (LARGEST_FLOAT32 if is_normalised or len(overflows) else LARGE_VARIANCE)
    is_odd[0] |= 0 < variance[0] < SMALL_VARIANCE and not is_normalised  # a later layer may start small on purpose
    if not is_odd.any():
        return None
    place = int(is_odd.argmax())
    state = "overflows float32" if len(overflows) else f"is {variance[place]:.3g}, where about 1 is usual"
    deviation = math.sqrt(min(variance[place], 1e308))
    change = f"divide {{}} by {deviation:.3g}" if deviation > 1 else f"multiply {{}} by {1 / deviation:.3g}"
    return Fault(f"{names[place]}: the variance {state}", change.format("its weights" if place else "the images"))


def _gradient_fault(trend: Trend, is_normalised: bool) -> Fault | None:
    vanishes = trend.factor > 1
    if not trend.exceeds(least := UNTRAINABLE_CHANGE if is_normalised and not vanishes else GRADIENT_CHANGE):
        return None
    fate, effect, pace = ("vanishes", "less", "more slowly") if vanishes else ("explodes", "more", "faster")
    outcome = f"the first layers will learn far {pace} than the last"
    if trend.change > UNTRAINABLE_CHANGE:
        outcome = "the network is untrainable as it is"
    text = f"the gradient {fate}, as each layer has {trend.step:.3g} times {effect} effect on the output than the next"
    return trend.fault(f"{text}, so {outcome}", least, trend.factor)


def _cut(found: Diagnosis) -> Fault | None:
    if found.gradient[0] != 0 or starts_at_zero(found):
        return None
    last = found.layers[max(int(np.argmax(found.gradient > 0)) - 1, 0)]
    return Fault(
        f"{last}: no gradient reaches it, or any layer before it",
        "look after it for weights that are all 0, an activation with no slope at its input, or a detach",
    )


def starts_at_zero(found: Diagnosis) -> bool:
    """A last layer of zeros lets the gradient through after one step."""
    return found.variance[-1] == 0 and found.ntk_share[-1] > 0


def _likeness(names: Sequence[str], correlation: np.ndarray) -> Fault | None:
    gaps = 1 - correlation[:-1]
    if len(gaps) and gaps[0] < ALIKE:
        return Fault(
            f"{names[0]}: all images look alike, as its bias or their common offset drowns their differences",
            "check that the images differ, subtract their mean and scale them to a variance of 1",
        )
    if not (are_alike := gaps < ALIKE * gaps[:1]).any():
        return None
    place = int(are_alike.argmax())
    remedy = f"raise its weights or lower its bias, or keep to {counted(place, 'layer', 'layers')}"
    text = f"from here on all images look alike, with a correlation within {max(gaps[place], 1e-9):.0e} of 1"
    return Fault(f"{names[place]}: {text}", remedy, remedy)


def width_findings(names: Sequence[str], widths: np.ndarray, shares: np.ndarray, errors: np.ndarray) -> list[str]:
    worst = int(shares.argmax())
    is_narrow = len(widths) > 1 and BOTTLENECK * widths[worst] <= np.median(np.delete(widths, worst))
    if not is_narrow or shares[worst] - 2 * errors[worst] < BOTTLENECK_SHARE:
        return []
    return [
        f"{names[worst]}: its {widths[worst]:,} channels make about {shares[worst]:.0%} of the distance from the "
        f"limit; {4 * widths[worst]:,} would take about {0.75 * shares[worst]:.0%} off that distance"
    ]
