"""The mean of the empirical kernels over random networks."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import jax
import jax.numpy as jnp

from widelimit.errors import InputError, whole_number
from widelimit.neural_tangents.batching import batch
from widelimit.neural_tangents.empirical import NtkImplementation, empirical_kernel_fn


def monte_carlo_kernel_fn(
    init_fn: Callable,
    apply_fn: Callable,
    key: Any,
    n_samples: int | Iterable[int],
    batch_size: int = 0,
    device_count: int = -1,
    store_on_device: bool = True,
    trace_axes: Sequence[int] = (-1,),
    diagonal_axes: Sequence[int] = (),
    vmap_axes: Any = None,
    implementation: int = NtkImplementation.JACOBIAN_CONTRACTION,
    **internal: Any,
) -> Callable:
    """An estimate of the kernels, from finite networks. Its error falls as one over the root of their number.

    Args:
        init_fn: From a key and the input's shape to the output's shape and the parameters.
        apply_fn: From those, an input and a key as `rng`, to the output.
        key: JAX's, from which every call draws the same networks.
        n_samples: How many networks; or several numbers, for a generator of the estimate after each.
        batch_size: As for `batch`.
        device_count: As for `batch`.
        store_on_device: As for `batch`.
        trace_axes: As for `empirical_ntk_fn`.
        diagonal_axes: Likewise.
        vmap_axes: Likewise.
        implementation: Likewise.
        **internal: Likewise.

    Returns:
        `kernel_fn(x1, x2=None, get=None, **kwargs)`.

    >>> import jax
    >>> import widelimit.neural_tangents as nt
    >>> init_fn, apply_fn, _ = nt.stax.Dense(1, W_std=2.0)
    >>> nt.monte_carlo_kernel_fn(init_fn, apply_fn, jax.random.key(0), 2)(jax.numpy.ones((1, 1)), None, "ntk").tolist()
    [[4.0]]
    """
    has_several = isinstance(n_samples, Iterable) and getattr(n_samples, "ndim", 1) > 0
    given: Any = n_samples if has_several else [n_samples]
    counts = {whole_number("n_samples", each) for each in jnp.array(list(given)).tolist()}
    if not counts:
        raise InputError("n_samples: expected at least one number")
    of_network = empirical_kernel_fn(apply_fn, trace_axes, diagonal_axes, vmap_axes, implementation, **internal)
    batched = batch(of_network, batch_size, device_count, store_on_device)

    def estimates(x1: Any, x2: Any = None, get: Any = None, **keywords: Any) -> Iterator[Any]:
        drawn = jax.jit(lambda key: init_fn(key, jax.tree.map(jnp.shape, x1))[1])
        rest, total = key, None
        for count in range(1, max(counts) + 1):
            rest, of_params, of_dropout = jax.random.split(rest, 3)
            draw = batched(x1, x2, get, drawn(of_params), **{"rng": of_dropout} | keywords)
            total = draw if count == 1 else jax.tree.map(jnp.add, total, draw)
            if count in counts:
                yield jax.tree.map(lambda each: each / count, total)  # noqa: B023

    def kernel_fn(x1: Any, x2: Any = None, get: Any = None, **keywords: Any) -> Any:
        return next(estimates(x1, x2, get, **keywords))

    return estimates if has_several else kernel_fn
