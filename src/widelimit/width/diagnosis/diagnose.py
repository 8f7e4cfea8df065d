"""`diagnose`."""

import sys
from typing import Any

from widelimit.errors import InputError, random_generator, shown
from widelimit.frontends.pytorch.translation import check_parts
from widelimit.kernels.by_layer.moments import LayerRecursion, spread_out
from widelimit.model.images import checked_images
from widelimit.model.network import Network
from widelimit.support.progress import showing
from widelimit.support.threads import thread_count
from widelimit.width.diagnosis.networks import of_network
from widelimit.width.diagnosis.rescaling import MOST_IMAGES
from widelimit.width.diagnosis.result import Diagnosis
from widelimit.width.finite.widths import Width


def diagnose(
    source: Any,
    x: Any,
    *,
    width: Width | None = None,
    seed: Any = None,
    threads: int | None = None,
    progress: bool | None = None,
) -> Diagnosis:
    """Follow the signal and the gradient through each layer of an infinitely wide network, and say what is wrong.

    A PyTorch module is followed through its exact limit or else its sampled one, in its present mode, and is left as
    it was. Its diagnosis also has the shares of its own widths, how far its own NTK is from the limit's, and its
    largest stable learning rate.

    Args:
        source: A `Network`, or a `torch.nn.Module` that has not been trained.
        x: Images as it takes them, `(n, channels, *spatial)`. About 16 are enough. Of more than 64 it takes that many,
            and 16 for a sampled limit.
        width: For a network, the channels of its hidden layers: one number, or one for each random layer but the last,
            depth first. With them comes each layer's share of the distance from the limit, which needs PyTorch.
        seed: For what is sampled: a whole number or a NumPy `Generator`.
        threads: For an exact limit. By default, all cores.
        progress: True shows it, and False hides it. By default, long work shows it in a terminal or a notebook.

    Returns:
        A `Diagnosis`, with `.variance`, `.correlation`, `.gradient`, `.width_share`, `.findings` and `.plot()`.

    >>> import widelimit as wl
    >>> net = wl.Network(*[wl.Dense(weight_var=3.0), wl.ReLU()] * 10, wl.Dense())
    >>> diagnosis = wl.diagnose(net, [[1.0, 0.0], [0.0, 1.0]])
    >>> diagnosis.variance[:3].round(3)
    array([1.5  , 2.25 , 3.375])
    >>> "the variance grows 1.5 times in each layer" in diagnosis.findings[0]
    True
    """
    is_module = "torch" in sys.modules and isinstance(source, sys.modules["torch"].nn.Module)
    if not is_module and not isinstance(source, Network):
        remedy = "; pass its .net" if hasattr(source, "net") else "; call it to make one" * callable(source)
        raise InputError(f"source: expected a Network or a torch.nn.Module, got {shown(source)}{remedy}")
    rng, threads = random_generator(seed), thread_count(threads)
    x = checked_images("x", x, check_layout=not is_module)
    x = x[spread_out(len(x), MOST_IMAGES)]
    if not x.any():
        raise InputError("x: the images are all blank, so there is no signal to follow; give some real ones")
    with showing(progress):
        if not is_module:
            return of_network(source, LayerRecursion(source, x), x, None, width, rng, threads)
        from widelimit.width.diagnosis.modules import of_module

        check_parts(source)
        if width is not None:
            raise InputError("width: a module has its own widths; leave this out, or diagnose from_torch(...).net")
        return of_module(source, x, rng, threads)
