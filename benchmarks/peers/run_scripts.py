"""Times JAX scripts with either library: `run_scripts.py MODULE WORKLOAD`. It prints the seconds and a value to check.

Each script is the same for both. It runs in float32 under `jit`, at each of its sizes of batch, and the best counts.
"""

import functools
import importlib
import json
import sys
import time

import jax
import jax.numpy as jnp
import numpy as np

MASK = 100.0
rng = np.random.default_rng(0)


def normal(*shape):
    return jnp.asarray(rng.normal(size=shape), jnp.float32)


def myrtle5(stax):
    conv = stax.Conv(64, (3, 3), padding="SAME", W_std=2**0.5), stax.Relu()
    pool = stax.AvgPool((2, 2), (2, 2))
    return stax.serial(*conv, *conv, pool, *conv, pool, *conv, stax.GlobalAvgPool(), stax.Dense(10))


def in_batches(nt, kernel_fn, sizes, *arguments, **options):
    def job(size):
        function = nt.batch(kernel_fn, size, device_count=0) if size else jax.jit(kernel_fn, static_argnums=2)
        return functools.partial(function, *arguments, **options)

    return list(map(job, sizes))


def distillation(nt):
    """The gradient of kernel ridge regression's loss on 16 images, in 10 images that it is fitted to."""
    kernel_fn = myrtle5(nt.stax)[2]
    support, targets, y = normal(10, 32, 32, 3), normal(16, 32, 32, 3), normal(16, 10)

    def loss(support, kernel):
        fitted = jnp.linalg.solve(kernel(support, None) + 1e-3 * jnp.eye(10), jnp.eye(10))
        return jnp.mean((kernel(targets, support) @ fitted - y) ** 2)

    def by_rows(x1, x2):
        """As the peer needs it, whose whole graph takes more memory than there is."""
        row = jax.checkpoint(lambda x: kernel_fn(x[None], x1 if x2 is None else x2, "nngp")[0])
        return jax.lax.map(row, x1)

    kernels = [by_rows] if nt.__name__ == "neural_tangents" else [functools.partial(kernel_fn, get="nngp")]
    return [functools.partial(jax.jit(jax.grad(functools.partial(loss, kernel=each))), support) for each in kernels]


def sentences(count, length):
    is_padding = np.arange(length) >= rng.integers(length // 2, length + 1, size=(count, 1))
    return jnp.where(is_padding[..., None], MASK, normal(count, length, 50))


def text(nt):
    """Three convolutions and a mean, on 64 x 64 sentences of up to 100 words."""
    stax = nt.stax
    conv = stax.Conv(1, (5,), padding="SAME", W_std=2**0.5, b_std=0.1), stax.Relu()
    kernel_fn = stax.serial(*conv * 3, stax.GlobalAvgPool(), stax.Dense(1))[2]
    return in_batches(nt, kernel_fn, (0, 4, 16), sentences(64, 100), sentences(64, 100), "ntk", mask_constant=MASK)


def graphs(nt):
    """Three rounds of aggregation with two dense layers each, on 192 x 192 graphs of 30 nodes."""
    stax = nt.stax
    block = stax.Aggregate(), *[stax.Dense(1, 2**0.5, 0.1), stax.Relu()] * 2
    kernel_fn = stax.serial(*block * 3, stax.GlobalSumPool(), stax.Dense(1))[2]
    edges = rng.random((2, 192, 30, 30)) < 0.06
    pattern = tuple(jnp.asarray((edges | edges.swapaxes(2, 3) | np.eye(30, dtype=bool)) / 4, jnp.float32))
    return in_batches(nt, kernel_fn, (0, 16, 64), normal(192, 30, 7), normal(192, 30, 7), "ntk", pattern=pattern)


def attention(nt):
    """The network of the peer's example for film reviews, on 12 x 12 texts of up to 300 words."""
    stax = nt.stax
    attending = stax.GlobalSelfAttention(1, 1, 1, 1, pos_emb_type="SUM", pos_emb_decay_fn=lambda d: 1 / (1 + d**2))
    layers = stax.Conv(1, (9,)), stax.Relu(), attending, stax.Relu(), stax.GlobalAvgPool(), stax.Dense(1)
    x1, x2 = sentences(12, 300), sentences(12, 300)
    return in_batches(nt, stax.serial(*layers)[2], (0, 2, 6), x1, x2, "ntk", mask_constant=MASK)


def empirical(nt, layers, shape):
    """At the best of the three implementations."""
    init_fn, apply_fn, _ = nt.stax.serial(*layers)
    params = jax.tree.map(lambda each: normal(*each.shape), init_fn(jax.random.PRNGKey(0), shape)[1])
    functions = [nt.empirical_ntk_fn(apply_fn, trace_axes=(), vmap_axes=0, implementation=each) for each in (1, 2, 3)]
    x1, x2 = normal(*shape), normal(*shape)
    return [functools.partial(jax.jit(function), x1, x2, params) for function in functions]


def empirical_dense(nt):
    """Three layers of 1,024 units and 10 outputs, on 16 x 16 inputs."""
    return empirical(nt, [*[nt.stax.Dense(1024, 1.4, 0.1), nt.stax.Relu()] * 3, nt.stax.Dense(10)], (16, 784))


def empirical_convolutional(nt):
    """Three convolutions of 32 channels and 10 outputs, on 8 x 8 images of 32x32x3."""
    stax = nt.stax
    block = stax.Conv(32, (3, 3), padding="SAME", W_std=1.4, b_std=0.1), stax.Relu(), stax.AvgPool((2, 2), (2, 2))
    return empirical(nt, [*block * 3, stax.Flatten(), stax.Dense(10)], (8, 32, 32, 3))


def shortest_time(job):
    jax.block_until_ready(job())
    times = []
    while sum(times) < 2 or len(times) < 2:
        start = time.perf_counter()
        jax.block_until_ready(job())
        times.append(time.perf_counter() - start)
    return min(times)


if __name__ == "__main__":
    if sys.argv[1] == "neural_tangents":  # its structured derivatives look for these where an older JAX had them
        jax.interpreters.ad.config = jax.config
        jax.interpreters.ad.source_info_util = importlib.import_module("jax._src.source_info_util")
    jobs = globals()[sys.argv[2]](importlib.import_module(sys.argv[1]))
    print(json.dumps({"seconds": list(map(shortest_time, jobs)), "value": float(jnp.linalg.norm(jobs[0]().ravel()))}))
