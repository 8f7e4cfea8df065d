"""The kernels of one finite module, trained or not."""

import itertools
from typing import TYPE_CHECKING, Any

import numpy as np

from widelimit.errors import InputError, optional_package, random_generator, true_or_false
from widelimit.frontends.pytorch.inputs import Inputs, checked_inputs
from widelimit.frontends.pytorch.translation import check_parts
from widelimit.kernels.task import Kind, checked_kinds, named_by_kind
from widelimit.support.memory import require_memory
from widelimit.support.progress import progress_counter, showing

if TYPE_CHECKING:
    from widelimit.frontends.pytorch.probe import Probe


def empirical_kernel(
    module: Any,
    x1: Any,
    x2: Any = None,
    *,
    kind: Kind = "nngp",
    per_output: bool = False,
    seed: Any = None,
    progress: bool | None = None,
) -> Any:
    """The NNGP or the NTK of one given PyTorch module, with the weights that it has now.

    The NNGP is the product of two outputs, and the NTK the inner product of their gradients in all the parameters that
    require one. The module runs in its present mode and precision, and is left as it was. One that couples its images,
    as batch normalisation does in training mode, gets `x1` and `x2` as one batch, and takes about n times as long.

    Args:
        module: A `torch.nn.Module` from `(n, ...)` to `(n, ...)`. All that it gives for one input are its outputs.
        x1: Inputs as the module takes them, `(n1, ...)`. Real numbers are converted to its precision.
        x2: More inputs, `(n2, ...)`. By default `x1`.
        kind: "nngp", "ntk", or `("nngp", "ntk")` for a named pair.
        per_output: Whether to give every pair of outputs, and not the mean of each output with itself.
        seed: For the masks of any dropout: a whole number or a NumPy `Generator`.
        progress: True shows it, and False hides it. By default, long work shows it in a terminal or a notebook.

    Returns:
        A NumPy array `(n1, n2)`, or with `per_output` `(n1, n2, outputs, outputs)`.

    >>> import widelimit as wl
    >>> from torch import nn
    >>> wl.empirical_kernel(nn.Linear(2, 3), [[1.0, 2.0]], kind="ntk")  # x . x + 1
    array([[6.]])
    """
    torch = optional_package("torch", "torch", "empirical_kernel")
    from widelimit.frontends.pytorch.probe import Probe, seeded
    from widelimit.frontends.pytorch.snapshot import preserved

    check_parts(module, is_traced=False)
    kinds = checked_kinds(kind)
    per_output = true_or_false("per_output", per_output)
    rng = random_generator(seed)
    inputs = checked_inputs(x1, x2)
    with showing(progress), preserved(module), seeded(rng):
        probe = Probe(module, torch.tensor(inputs.images))
        masks = int(rng.integers(2**62))
        outputs = probe.all_outputs(masks).flatten(1).double().cpu().numpy()
        entries = len(inputs.first) * len(inputs.second) * (outputs.shape[1] ** 2 if per_output else 1)
        require_memory(32 * entries, "this kernel", "use fewer inputs" + ", or leave out per_output" * per_output)
        results = [
            _ntk(probe, inputs, outputs.shape[1], per_output, masks)
            if each == "ntk"
            else _nngp(outputs, inputs, per_output)
            for each in kinds
        ]
    if not all(np.isfinite(each).all() for each in results):
        raise InputError("module: its outputs or gradients hold NaN or infinity; scale the inputs or weights down")
    return named_by_kind(kinds, results)


def _nngp(outputs: np.ndarray, inputs: Inputs, per_output: bool) -> np.ndarray:
    first, second = outputs[inputs.first], outputs[inputs.second]
    return np.einsum("ia,jb->ijab", first, second) if per_output else first @ second.T / outputs.shape[1]


def _ntk(probe: "Probe", inputs: Inputs, outputs: int, per_output: bool, seed: int) -> np.ndarray:
    from widelimit.frontends.pytorch.jacobians import Jacobians

    jacobians = Jacobians(probe, seed)
    groups = [range(outputs)] if per_output else [[output] for output in range(outputs)]
    advance = progress_counter("gradients", 100)
    total: Any = 0.0
    for group in groups:
        rows, columns = (list(itertools.product(images, group)) for images in (inputs.first, inputs.second))
        total += jacobians.products(rows, columns, lambda share: advance(100 * share / len(groups))) / len(groups)
    return total.reshape(len(inputs.first), outputs, -1, outputs).swapaxes(1, 2) if per_output else total
