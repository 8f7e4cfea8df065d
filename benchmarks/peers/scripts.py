"""Networks that are written once, and built with either library's `stax`."""

import numpy as np


def normalised(stax):
    """myrtle5 with a LayerNorm before each ReLU, and dropout after it."""
    block = [stax.Conv(64, (3, 3), padding="SAME", W_std=2**0.5), stax.LayerNorm(), stax.Relu(), stax.Dropout(0.9)]
    pool = stax.AvgPool((2, 2), (2, 2))
    return stax.serial(*block, *block, pool, *block, pool, *block, stax.GlobalAvgPool(), stax.Dense(10))


def transposed(stax):
    """Down to half the resolution, and up again."""
    options = {"padding": "SAME", "W_std": 2**0.5, "b_std": 0.1}
    return stax.serial(
        *(stax.Conv(64, (3, 3), **options), stax.Relu()),
        *(stax.Conv(64, (3, 3), (2, 2), **options), stax.Relu()),
        *(stax.ConvTranspose(64, (3, 3), (2, 2), **options), stax.Relu()),
        *(stax.GlobalAvgPool(), stax.Dense(10)),
    )


def flat(stax):
    """Three convolutions whose kernel is so cheap that any overhead shows."""
    return stax.serial(*[stax.Conv(64, (3, 3), padding="SAME"), stax.Relu()] * 3, stax.Flatten(), stax.Dense(10))


def convnext(stax):
    """One block after a stem. A plain convolution stands in for the depthwise one, whose kernel it has."""
    block = stax.serial(
        *(stax.Conv(64, (7, 7), padding="SAME"), stax.LayerNorm(eps=1e-6)),
        *(stax.Dense(256), stax.Gelu(), stax.Dense(64)),
    )
    return stax.serial(
        *(stax.Conv(64, (2, 2), (2, 2)), stax.LayerNorm(eps=1e-6)),
        *(stax.FanOut(2), stax.parallel(stax.Identity(), block), stax.FanInSum()),
        *(stax.GlobalAvgPool(), stax.Dense(10)),
    )


def gated(stax):
    """Two gated linear units after a stem."""
    conv = stax.Conv(64, (3, 3), padding="SAME")
    unit = stax.FanOut(2), stax.parallel(conv, stax.serial(conv, stax.Gelu())), stax.FanInProd()
    return stax.serial(stax.Conv(64, (2, 2), (2, 2)), stax.Relu(), *unit * 2, stax.GlobalAvgPool(), stax.Dense(10))


SCRIPTS = {each.__name__: each for each in (normalised, transposed, flat, convnext, gated)}


DECAYS = {"cauchy": lambda d: 1 / (1 + d), "exponential": lambda d: 0.5**d}
DECODERS = {
    "lhs": np.array,
    "rhs": np.array,
    "dimension_numbers": lambda given: tuple(
        each if isinstance(each, str) else tuple(map(tuple, each)) for each in given
    ),
    "pos_emb_decay_fn": DECAYS.get,
    "idx": lambda parts: tuple(slice(*each) if isinstance(each, list) else each for each in parts),
}


def build(stax, program):
    """From plain data: [name, arguments, keywords], where arguments that are programs come in a dictionary."""
    name, arguments, keywords = program
    arguments = [build(stax, each["layer"]) if isinstance(each, dict) else each for each in arguments]
    keywords = {key: DECODERS[key](value) if key in DECODERS else value for key, value in keywords.items()}
    return getattr(stax, name)(*(tuple(each) if isinstance(each, list) else each for each in arguments), **keywords)


def outcomes(nt, job, params):
    """All that is compared of one program, by name. `params` are those of the finite network, or None."""
    _, apply_fn, kernel_fn = build(nt.stax, job["program"])
    x1, x2, y = job["x1"], job["x2"], job["y"]
    options = {"mask_constant": job.get("mask_constant")}
    graphs = [np.array(each) for each in job.get("graphs", ())]
    kernel = kernel_fn(x1, x2, pattern=(graphs[0], graphs[x2 is not None]) if graphs else None, **options)
    found = {"nngp": kernel.nngp, "ntk": kernel.ntk, "cov1": kernel.cov1}
    if "ExpNormalized" not in str(job["program"]):  # after which the peer loses track of it
        found["shape"] = kernel.shape1
    if params is not None:
        options |= {"rng": np.zeros(2, np.uint32), "pattern": graphs[0] if graphs else None}
        found["apply_fn"] = nt.stax.unmask_fn(apply_fn)(params, x1, **options)
    # With an NTK of 0, as after a last Sign, nothing trains; yet the peer says that the targets are reached.
    if y is not None and kernel.nngp.ndim == 2 and kernel.ntk.any():
        options = {"diag_reg": 0.01, "diag_reg_absolute_scale": job["absolute"]}
        predict_fn = nt.predict.gradient_descent_mse_ensemble(kernel_fn, x1, y, learning_rate=0.7, **options)
        train, across, test = kernel_fn(x1), kernel_fn(x2, x1), kernel_fn(x2)
        results = [predict_fn(t, x, None, True) for t in (None, job["times"]) for x in (None, x2)]
        results.append(nt.predict.gp_inference(train, y, **options)(("nngp", "ntk", "ntkgp"), across, test))
        parts = [part for result in results for gaussian in result for part in gaussian]
        parts += nt.predict.gradient_descent_mse(train.ntk, y, 0.7, **options)(job["times"], y[::-1], 0.5, across.ntk)
        found |= {f"prediction {index}": part for index, part in enumerate(parts)}
    return found
