"""From the layers' numbers to a few sentences. The thresholds are heuristics, which docs/diagnosis.md states."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy import stats

LARGEST_FLOAT32 = float(np.finfo(np.float32).max)
LARGE_VARIANCE = 1e3
SMALL_VARIANCE = 1e-5
# A change over the whole depth counts from these factors on, if each layer has a clear part in it; or else from 100
# times as much. That spares a critical network, in which things drift by a power of the depth.
VARIANCE_GROWTH = 10
VARIANCE_LOSS = 50  # padding and pooling always lose some
GRADIENT_CHANGE = 100
CLEAR_FACTOR = 1.1
UNTRAINABLE_CHANGE = 1e6
COLLAPSE = 1e-3  # of the first layer's 1 - correlation
WORTHWHILE_WIDTHS = 0.6  # of the distance, that the best widths leave


class Fault(NamedTuple):
    text: str
    by_hand: str  # a remedy that needs no network to rescale
    despite_scale: str  # one for where no scale of the weights helps


class Trend(NamedTuple):
    factor: float  # from each layer to the next
    change: float  # from the first to the last
    span: str

    def exceeds(self, least: float) -> bool:
        change, factor = (max(each, 1 / each) for each in (self.change, self.factor))
        return change > 100 * least or (change > least and factor > CLEAR_FACTOR)

    @property
    def times(self) -> str:
        return f"{max(self.factor, 1 / self.factor):.3g} times in each layer"

    def fault(self, text: str, least: float, gain: float) -> Fault:
        """The weights' variances want to be `gain` times as large."""
        depth = max(int(math.log(least) / abs(math.log(self.factor))), 1)
        return Fault(
            f"{self.span}: {text}",
            f"multiply these layers' weights by {math.sqrt(gain):.3g}, and diagnose it again",
            f"no scale of the weights mends that, so keep to {depth} such layers in a row, or bypass them by shortcuts "
            "whose branches start small",
        )


def trend_of(names: Sequence[str], values: np.ndarray) -> Trend:
    """By Theil and Sen's median slope, which one odd layer does not sway. What is 0 or overflows is left out."""
    kept = np.flatnonzero((values > 1e-300) & (values < 1e300))
    if len(kept) < 3:
        return Trend(1.0, 1.0, "")
    slope = stats.theilslopes(np.log(values[kept]), kept).slope
    change = math.exp(np.clip(slope * (kept[-1] - kept[0]), -700, 700))
    return Trend(math.exp(slope), change, f"{names[kept[0]]} to {names[kept[-1]]}")


def faults_of(
    names: Sequence[str], variance: np.ndarray, correlation: np.ndarray, sensitivity: np.ndarray, is_normalised: bool
) -> list[Fault]:
    """The last layer has no part in a trend, since pooling often comes before it."""
    of_variance, of_gradient = (trend_of(names, each[:-1]) for each in (variance, sensitivity))
    faults = []
    if of_variance.exceeds(least := VARIANCE_GROWTH if of_variance.factor > 1 else VARIANCE_LOSS):
        grows, fate = ("grows", "explodes") if of_variance.factor > 1 else ("shrinks", "vanishes")
        text = f"the variance {grows} {of_variance.times}, so the signal {fate}"
        faults.append(of_variance.fault(text, least, 1 / of_variance.factor))
    if (beyond := variance > LARGEST_FLOAT32).any():
        place = int(beyond.argmax())
        if faults:
            return [faults[0]._replace(text=f"{faults[0].text}, and at {names[place]} it overflows float32")]
        return [_scale_fault(f"{names[place]}: the variance overflows float32", variance[place])]
    if not faults and (odd := _badly_scaled(variance)) is not None:
        text = f"{names[odd]}: the variance is {variance[odd]:.3g}, where about 1 is usual"
        faults.append(_scale_fault(text + ", so check the images' scale" * (odd == 0), variance[odd]))
    explodes = of_gradient.factor < 1  # which training soon damps, where the layers are normalised
    if len(names) > 1 and not faults and not sensitivity[:-1].any():
        remedy = "give its weights a weight_var of 1, and use activations that have a slope"
        faults.append(Fault(f"{names[-1]}: no gradient reaches the layers before it", remedy, remedy))
    elif of_gradient.exceeds(least := UNTRAINABLE_CHANGE if is_normalised and explodes else GRADIENT_CHANGE):
        faults.append(_gradient_fault(of_gradient, least))
    elif not faults and (alike := 1 - correlation < COLLAPSE * (1 - correlation[0] - 1e-9))[:-1].any():
        place = int(alike.argmax())
        text = f"{names[place]}: from here on all images look alike, with a correlation above {correlation[place]:.4f}"
        remedy = f"lower the biases, or keep to {place} layers"
        faults.append(Fault(text, remedy, remedy))
    return faults


def _badly_scaled(variance: np.ndarray) -> int | None:
    """A later layer may start small on purpose."""
    if 0 < variance[0] < SMALL_VARIANCE:
        return 0
    return int(large.argmax()) if (large := variance > LARGE_VARIANCE).any() else None


def _scale_fault(text: str, variance: float) -> Fault:
    remedy = f"divide its weights or its input by {math.sqrt(min(variance, 1e308)):.3g}"
    return Fault(text, remedy, remedy)


def _gradient_fault(trend: Trend, least: float) -> Fault:
    vanishes = trend.factor > 1
    if max(trend.change, 1 / trend.change) > UNTRAINABLE_CHANGE:
        outcome = "the network is untrainable as it is"
    else:
        outcome = f"the first layers will learn far {'more slowly' if vanishes else 'faster'} than the last"
    verbs = "vanishes, as its square shrinks" if vanishes else "explodes, as its square grows"
    text = f"the gradient {verbs} {trend.times} on its way back, so {outcome}"
    return trend.fault(text, least, trend.factor)


def width_findings(names: Sequence[str], widths: np.ndarray, shares: np.ndarray, errors: np.ndarray) -> list[str]:
    """With a distance of sum a / n, the same channels in all do best as n in proportion to sqrt(a)."""
    worst = int(shares.argmax())
    cautious = shares + 2 * errors
    cautious[worst] = max(shares[worst] - 2 * errors[worst], 0)
    roots = np.sqrt(cautious / cautious.sum() * widths)
    if roots.sum() ** 2 / widths.sum() > WORTHWHILE_WIDTHS or shares[worst] < 0.5:
        return []
    return [
        f"{names[worst]}: its {widths[worst]:,} channels make about {shares[worst]:.0%} of the distance from the "
        f"limit; {4 * widths[worst]:,} would take about {0.75 * shares[worst]:.0%} off that distance"
    ]
