"""Times a JAX peer in its own environment: `run_jax.py PEER IMAGES.npy WORKLOAD DTYPE`. Prints one line of JSON."""

import json
import sys
import time

import jax
import jax.numpy as jnp
import numpy as np
from scripts import SCRIPTS

DEPTHS = {"cnngp14": [14], "myrtle5": [2, 1, 1], "myrtle10": [3, 3, 3], "three": [3]}


def neural_tangents_kernel(workload, axes):
    """A workload's name is a network and then its variations, with hyphens between."""
    from neural_tangents import stax

    network, *variations = workload.split("-")
    if network == "dense":
        kernel = stax.serial(*[stax.Dense(1, W_std=2**0.5), stax.Relu()] * 3, stax.Dense(1))[2]
        return lambda x1, x2: kernel(x1, x2, "nngp")
    if network in SCRIPTS:
        kernel = SCRIPTS[network](stax)[2]
        return lambda x1, x2: kernel(x1, x2, "nngp")
    activation = stax.ElementwiseNumerical(jnp.tanh, deg=25) if "tanh" in variations else stax.Relu()
    layers = []
    for index, depth in enumerate(DEPTHS[network]):
        layers += [stax.AvgPool((2, 2), (2, 2))] if index else []
        layers += [stax.Conv(1, (3,) * axes, padding="SAME", W_std=2**0.5), activation] * depth
    if "triangular" in variations:  # it has no such readout, so its table of all pairs of positions is weighed here
        table = stax.serial(*layers)[2]
        weights = np.maximum(8 - np.abs(np.subtract.outer(range(32), range(32))), 0)
        weights = weights / weights.sum()
        return lambda x1, x2: jnp.einsum("abyvxu,yv,xu->ab", table(x1, x2, "nngp"), weights, weights)
    readout = stax.Flatten() if "independent" in variations else stax.GlobalAvgPool()
    kernel = stax.serial(*layers, readout, stax.Dense(1))[2]
    if "gradient" in variations:
        return lambda x1, x2: jax.value_and_grad(lambda x: kernel(x, x2, "nngp").sum())(x1)[::-1]
    if "both" in variations:
        return lambda x1, x2: kernel(x1, x2, ("nngp", "ntk"))[::-1]
    return lambda x1, x2: kernel(x1, x2, "nngp")


def plain_kernel(workload, axes):
    """The recursion with shifted adds, as one would write it in an afternoon."""

    def box(k, axes):
        for group in axes:
            padded = jnp.pad(k, [(1, 1) if axis in group else (0, 0) for axis in range(k.ndim)])
            windows = (
                tuple(slice(at, at + n) if axis in group else slice(None) for axis, n in enumerate(k.shape))
                for at in range(3)
            )
            k = sum(padded[window] for window in windows)
        return k * (2 / 9)

    def kernel(x1, x2):
        diagonal = workload.endswith("independent")
        k = jnp.einsum("ayxc,byxc->abyx" if diagonal else "ayxc,bvuc->abyxvu", x1, x2) / x1.shape[-1]

        def layer(_, state):
            k, v1, v2 = state
            k = box(k, [(2,), (3,)] if diagonal else [(2, 4), (3, 5)])
            v1, v2 = box(v1, [(1,), (2,)]), box(v2, [(1,), (2,)])
            product = v1[:, None] * v2 if diagonal else v1[:, None, :, :, None, None] * v2[None, :, None, None]
            cosine = jnp.clip(k / jnp.sqrt(product), -1, 1)
            k = jnp.sqrt(product) * (jnp.sqrt(1 - cosine**2) + (jnp.pi - jnp.arccos(cosine)) * cosine) / (2 * jnp.pi)
            return k, v1 / 2, v2 / 2

        # A loop keeps XLA from fusing the layers, which would compute each many times over.
        k = jax.lax.fori_loop(0, 14, layer, (k, (x1**2).mean(-1), (x2**2).mean(-1)))[0]
        return k.mean(tuple(range(2, k.ndim)))

    return kernel


def batch_sizes(workload):
    if workload == "dense":
        return 160, 320, 640, 1280
    return (4, 8, 16, 32, 64, 128) if "independent" in workload else (1, 2, 4, 8, 10)


def main(peer, path, workload, dtype):
    """The value that it reports is of the first image and the last; for a gradient, its norm in the first."""
    jax.config.update("jax_enable_x64", dtype == "float64")
    images = np.moveaxis(np.load(path), 1, -1).astype(dtype)
    kernel = jax.jit({"neural-tangents": neural_tangents_kernel, "jax": plain_kernel}[peer](workload, images.ndim - 2))
    timings = {}
    for batch in batch_sizes(workload):
        x1, x2 = jnp.asarray(images[:batch]), jnp.asarray(images[-batch:][::-1])
        compiled, times = kernel.lower(x1, x2).compile(), []
        while sum(times) < 2:
            start = time.perf_counter()
            jax.block_until_ready(compiled(x1, x2))
            times.append(time.perf_counter() - start)
        timings[batch] = min(times) / batch**2
        if timings[batch] > 1.5 * min(timings.values()) or min(times) > 4:
            break
    best = min(timings, key=timings.get)
    first = jax.tree.leaves(kernel(images[:1], images[-1:]))[0]
    value = jnp.linalg.norm(first.ravel()) if "gradient" in workload else first[0, 0]
    print(json.dumps({"seconds": timings[best], "batch": best, "value": float(value)}))


if __name__ == "__main__":
    main(*sys.argv[1:])
