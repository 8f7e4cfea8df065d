"""The measured distance between a finite network and its limit."""

from collections.abc import Callable
from typing import Any

from widelimit.errors import InputError, one_of, random_generator, real_number, whole_number
from widelimit.model.network import Network
from widelimit.netsor.program import Program
from widelimit.support.progress import showing
from widelimit.support.threads import thread_count
from widelimit.width.bracket.costs import FEWEST_DRAWS
from widelimit.width.bracket.measurement import measure
from widelimit.width.bracket.networks import architecture_of
from widelimit.width.bracket.result import WassersteinGap
from widelimit.width.finite.widths import Width

CONFIDENCE = 0.99


def wasserstein_gap(
    net: Network | Program | Callable[[], Any],
    x: Any = None,
    *,
    width: Width | None = None,
    outputs: int = 1,
    centred: bool = False,
    readout: str | None = None,
    seed: Any = None,
    draws: int | None = None,
    confidence: float = CONFIDENCE,
    threads: int | None = None,
    progress: bool | None = None,
) -> WassersteinGap:
    """Bracket the Wasserstein-2 distance between a finite network and its limit, by Monte Carlo.

    Args:
        net: A network that ends in a random layer, or a NETSOR program. Or a function that makes a new PyTorch module
            whose last layer is linear and Gaussian. If its limit is sampled, the bracket holds that one's error too.
        x: Images, `(n, channels, *spatial)`. The distance is between the joint outputs on all of them. A program
            takes none.
        width: The channels of the hidden layers: one number, or one for each random layer but the last, depth first.
            A module takes none.
        outputs: The channels of the last layer. For a program, independent copies of its O-vars.
        centred: Measure the outputs less their mean over the images, which no bias of the last layer changes.
        readout: "gaussian" redraws a module's last layer from the normal law with the same variance, as PyTorch's
            uniform default needs. That of a network is Gaussian already.
        seed: A whole number or a NumPy `Generator`.
        draws: How many finite networks to draw, at least 64. By default a pilot run decides.
        confidence: The level of the bracket, from 0.5 to below 1.
        threads: By default, all cores.
        progress: True shows it, and False hides it. By default, long work shows it in a terminal or a notebook.

    Returns:
        A `WassersteinGap`.

    >>> import widelimit as wl
    >>> net = wl.Network(wl.Dense(), wl.ReLU(), wl.Dense())
    >>> gap = wl.wasserstein_gap(net, [[1.0]], width=16, draws=2000, seed=0)
    >>> 0.03 < gap.lower < gap.upper < 0.1
    True
    """
    rng = random_generator(seed)
    if not 0.5 <= real_number("confidence", confidence) < 1:
        raise InputError(f"confidence: expected a number from 0.5 to below 1, got {confidence:g}")
    draws = checked_draws(draws)
    redraws_readout = readout is not None and one_of("readout", readout, ("gaussian",)) == "gaussian"
    with showing(progress):
        architecture = architecture_of(net, x, outputs, centred, threads, redraws_readout)
        return measure(architecture, width, draws, confidence, rng, thread_count(threads))


def checked_draws(draws: int | None) -> int | None:
    return None if draws is None else whole_number("draws", draws, least=FEWEST_DRAWS)
