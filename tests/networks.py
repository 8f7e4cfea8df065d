"""One table of networks, which drives every comparison between interpreters. A new layer adds a row."""

import json
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pytest

import widelimit as wl
from widelimit import GELU, Abs, AvgPool, Conv, Dense, Erf, GlobalAvgPool, LeakyReLU, ReLU, Residual, Tanh
from widelimit.kernels.dropout import check_masks
from widelimit.model.items import pixel_shape
from widelimit.model.network import steps_of

FIXTURES = Path(__file__).parent / "fixtures"


class Case(NamedTuple):
    net: wl.Network
    shape: tuple

    def images(self, count=3, seed=0):
        """With masks and graphs, if the network reads them."""
        rng = np.random.default_rng(seed)
        steps = steps_of(self.net, self.shape[1:])
        x = rng.normal(size=(count, *pixel_shape(steps, self.shape)))
        if getattr(steps[0], "mask_value", None) is not None:
            for index in range(count):
                x[index, ..., x.shape[-1] - index % 3 :] = steps[0].mask_value
        nodes = getattr(steps[0], "nodes", 0)
        return wl.with_graphs(x, np.eye(nodes) / 2 + rng.normal(size=(count, nodes, nodes)) / 3) if nodes else x

    def blanked(self, x):
        """With a blank image, and then one image twice. Graphs stay."""
        x[0, : pixel_shape(steps_of(self.net, self.shape[1:]), self.shape)[0]] = 0
        x[2] = x[1]
        return x

    def free_entries(self, x):
        """Those that may change a little without undoing a mask or a graph's mark."""
        first = steps_of(self.net, self.shape[1:])[0]
        is_free = x != getattr(first, "mask_value", None)
        if getattr(first, "nodes", 0):
            is_free[:, pixel_shape([first], self.shape)[0]].reshape(len(x), -1)[:, 0] = False
        return is_free


def case(shape, *layers):
    return Case(wl.Network(*layers), shape)


def random_covariance(size, seed=0, rank=None):
    root = np.random.default_rng(seed).normal(size=(size, rank or size))
    return root @ root.T / root.size


TABLE = {
    "dense": case((4,), Dense(weight_var=2, bias_var=0.1), ReLU(), Dense(weight_var=2), Erf(), Dense(bias_var=0.2)),
    "independent": case((2, 4, 3), Conv(3, weight_var=2, bias_var=0.1), ReLU(), Conv(2), GELU(), Dense()),
    "correlated": case(
        (2, 4, 3),
        Conv(3, weight_var=3, correlation=wl.Exponential(1.0)),
        ReLU(),
        Conv((2, 3), bias_var=0.1, correlation=wl.RBF(0.8)),
        LeakyReLU(0.2),
        Dense(correlation=wl.Matern(2.0)),
    ),
    "strided": case(
        (1, 5, 4),
        Conv(2, weight_var=2, bias_var=0.05),
        Abs(),
        Conv(3, stride=(2, 3), correlation=wl.Matern(1.5, nu=2.5)),
        ReLU(),
        Dense(correlation=wl.MeanPool()),
    ),
    "dilated": case(
        (2, 7),
        Conv(2, dilation=2, padding=1, bias_var=0.1),
        Tanh(),
        Conv(3, dilation=2, padding_mode="circular", correlation=wl.Matern(2.0, nu=0.5)),
        ReLU(),
        Dense(),
    ),
    "pooled": case(
        (2, 4, 4),
        Conv(3, weight_var=2),
        ReLU(),
        AvgPool(2),
        Conv(2, weight_var=2, bias_var=0.1),
        AvgPool(2, stride=1, padding="same"),
        ReLU(),
        GlobalAvgPool(),
        Dense(),
    ),
    "residual": case(
        (2, 4),
        Conv(3, bias_var=0.1),
        Residual([ReLU(), Conv(3, weight_var=2, correlation=wl.Exponential(2.0))]),
        Residual([Erf(), Conv(2, stride=2)], shortcut=[Conv(1, stride=2)]),
        ReLU(),
        Residual([Conv(2, bias_var=0.1)]),
        Dense(correlation=wl.Exponential(1.0)),
    ),
    "laws": case(
        (2, 4),
        wl.Identity(),
        Conv(3, bias_var=0.1),
        Residual([ReLU(), wl.Identity()], shortcut=[Conv(2), AvgPool(2, stride=1, padding="same"), wl.Identity()]),
        wl.Identity(),
        Residual([Conv(2, weight_var=2), Residual([Erf(), Conv(3)])]),
        Dense(correlation=wl.Exponential(1.0)),
        wl.Identity(),
    ),
    "explicit": case(
        (2, 3, 2),
        Conv((2, 2), covariance=random_covariance(4), bias_var=0.1),
        ReLU(),
        Conv((2, 1), covariance=random_covariance(2, rank=1), padding="valid"),
        wl.Identity(),
        Dense(covariance=random_covariance(4, seed=1)),
    ),
    "volume": case(
        (1, 3, 2, 2), Conv(2, weight_var=2), ReLU(), Conv((2, 1, 2), correlation=wl.RBF(1.0)), ReLU(), Dense()
    ),
    "triangular": case(
        (1, 5, 4), Conv((3, 4), correlation=wl.Triangular(1.5)), ReLU(), Dense(correlation=wl.Triangular(2.5))
    ),
    "positions": case((2, 3, 2), Conv(2, bias_var=0.1), ReLU(), Conv(2, stride=(2, 1), correlation=wl.Exponential(1))),
    "normalised": case(
        (2, 3, 2),
        Conv(2, bias_var=0.1, correlation=wl.RBF(1.0)),
        wl.LayerNorm(eps=0.05),
        ReLU(),
        Conv(2, weight_var=3),
        wl.LayerNorm("image"),
        Erf(),
        Conv(1, bias_var=0.1),
        wl.LayerNorm([0]),
        Dense(correlation=wl.Matern(2.0)),
    ),
    "dropout": case(
        (2, 3, 2),
        wl.Dropout(0.03),
        Conv(2, bias_var=0.1),
        ReLU(),
        wl.Dropout(0.4),
        Conv(2, weight_var=2, correlation=wl.RBF(1.0)),
        ReLU(),
        GlobalAvgPool(),
        wl.Dropout(0.3),
        Dense(),
    ),
    "transposed": case(
        (2, 2, 2),
        wl.ConvTranspose((3, 1), stride=(2, 1), bias_var=0.1, correlation=wl.Exponential(1.0)),
        ReLU(),
        wl.ConvTranspose(2, stride=(1, 2), padding=1, output_padding=(0, 1), covariance=random_covariance(4)),
        ReLU(),
        wl.ConvTranspose((2, 1), padding_mode="circular"),
        Dense(correlation=wl.RBF(2.0)),
    ),
    "local": case(
        (2, 3, 2),
        wl.ConvLocal(2, weight_var=2, bias_var=0.1),
        ReLU(),
        wl.ConvLocal(2, bias_var=0.1, correlation=wl.Matern(1.0)),
        ReLU(),
        wl.ConvLocal((2, 1), padding="valid", covariance=random_covariance(2)),
    ),
    "branches": case(
        (2, 4),
        Conv(2, bias_var=0.1),
        wl.Sum([], [ReLU(), Conv(2, correlation=wl.RBF(1.0))], [Conv(1), wl.Scale(-0.5)]),
        ReLU(),
        wl.Concat([], [Conv(3, weight_var=4, correlation=wl.Exponential(2.0)), Erf()], widths=(1, 3)),
        wl.Concat([Conv(2, padding="valid"), ReLU(), wl.Flatten()], [GlobalAvgPool()]),
        Dense(),
    ),
    "pools": case(
        (1, 4, 3),
        Conv(2, weight_var=2, bias_var=0.1),
        AvgPool((3, 2), stride=1, padding="same", normalise_edges=True),
        ReLU(),
        wl.SumPool(2, stride=(2, 1), padding="same", padding_mode="circular"),
        wl.Scale(0.25),
        Conv(1),
        ReLU(),
        wl.GlobalSumPool(),
        Dense(),
    ),
    "standard": case(
        (2, 3, 2),
        Conv(2, weight_var=2, bias_var=0.1, fan_in=8),
        ReLU(),
        Conv(2, correlation=wl.RBF(1.0), fan_in=3, trains_bias=True),
        Erf(),
        Dense(correlation=wl.Matern(2.0), fan_in=5),
    ),
    "soft": case(
        (3,),
        Dense(),
        wl.SiLU(),
        Dense(bias_var=0.1),
        wl.ELU(0.8),
        Dense(),
        wl.Softplus(2),
        Dense(),
        wl.Sigmoid(),
        Dense(),
    ),
    "closed forms": case(
        (2, 2),
        Conv(2, bias_var=0.1),
        wl.Sin(amplitude=1.3, rate=0.8, phase=0.4),
        wl.Concat(
            [Conv(1), wl.Exp(rate=0.4)],
            [Conv(1), wl.Gaussian(rate=-0.7)],
            [Conv(1), wl.Gabor()],
            [Conv(1), wl.Polynomial([0.1, 0.5, 0.2])],
            [Conv(1), wl.RectifiedMonomial(2)],
        ),
        Conv(2),
        Erf(amplitude=1.2, rate=1.5, shift=0.3),
        Dense(correlation=wl.MeanPool()),
    ),
    "sign": case(
        (3, 2),
        wl.Concat(
            [Conv(2), wl.Sign()],
            [Conv(2), wl.RectifiedMonomial(0)],
            [Conv(1, bias_var=0.1), wl.ExpNormalised(gamma=1.2)],
        ),
        Dense(correlation=wl.RBF(1.0)),
    ),
    "separable": case(
        (2, 3, 2),
        Conv(2, weight_var=2, bias_var=0.1),
        ReLU(),
        Residual(
            [
                Conv(3, depthwise=True, bias_var=0.1, correlation=wl.RBF(1.0)),
                wl.LayerNorm(eps=0.01),
                Conv(2, groups=2),
                GELU(),
                Conv(1),
            ]
        ),
        Conv((3, 2), depthwise=True, padding="valid"),
        Dense(),
    ),
    "gains": case(
        (2, 3),
        Conv(2, bias_var=0.1),
        wl.Scale(1.0, trains_shift=True),
        ReLU(),
        Residual([Conv(2, depthwise=True, fan_in=2), wl.Scale(0.5, trains_gain=True)]),
        wl.Scale(-1.0, trains_gain=True, trains_shift=True),
        Dense(correlation=wl.RBF(1.0)),
    ),
    "centred": case(
        (2, 3, 2),
        Conv(2, bias_var=0.1),
        ReLU(),
        wl.LayerNorm(centre=False, eps=0.1),
        Residual([wl.LayerNorm(eps=0.02), Conv(2), Erf(shift=0.4), wl.Scale(0.7), wl.LayerNorm(eps=0.05)]),
        AvgPool(2, stride=1, padding="same"),
        wl.LayerNorm(eps=0.01),
        Dense(correlation=wl.Matern(2.0)),
    ),
    "gated": case(
        (2, 3, 2),
        Conv(2, weight_var=2, bias_var=0.1),
        ReLU(),
        wl.Product([], [GlobalAvgPool(), Dense(weight_var=3), wl.Sigmoid()]),
        wl.LayerNorm(eps=0.05),
        Residual([wl.Product([Conv(1)], [Conv(2, bias_var=0.1), Erf()])]),
        Dense(correlation=wl.RBF(1.0)),
    ),
    "resized": case(
        (2, 2, 3),
        wl.Resize((3, 2), method="area"),
        Conv(2, weight_var=2, bias_var=0.1),
        wl.Resize(factor=(1, 1.5), method="linear"),
        ReLU(),
        wl.Resize(factor=(1.4, 1)),
        Conv(2),
        wl.Resize((3, 4), method="linear", align_corners=True),
        ReLU(),
        Dense(correlation=wl.Exponential(2.0)),
    ),
    "masked": case(
        (2, 2, 4),
        wl.Mask(0.25),
        Conv((1, 3), weight_var=2, bias_var=0.1),
        wl.LayerNorm("image", eps=0.05),
        Residual([Erf(shift=0.3), Conv(2, bias_var=0.1, correlation=wl.RBF(1.0))]),
        AvgPool((1, 2), stride=1),
        ReLU(),
        wl.Concat([GlobalAvgPool()], [Conv(2, stride=2, bias_var=0.2), ReLU(), wl.Flatten()]),
        Dense(),
    ),
    "graphs": case(
        (2 + 5, 4),
        wl.Mask(),
        wl.Aggregate(),
        Conv(1, weight_var=2, bias_var=0.1),
        Residual([ReLU(), wl.Aggregate(), Conv(1)]),
        wl.Aggregate(random_covariance(4) + np.eye(4, k=1)),
        Tanh(),
        wl.GlobalSumPool(),
        Dense(),
    ),
    "mapped": case(
        (2, 3, 2),
        Conv(2, weight_var=2, bias_var=0.1),
        wl.LinearMap(random_covariance(8)[:6] * 4, shape=(2, 2, 2)),
        ReLU(),
        wl.Index(-1, axis=2),
        wl.Index([1, 0, 1]),
        Conv(2),
        ReLU(),
        Dense(correlation=wl.RBF(1.0)),
    ),
    "attention": case(
        (2, 4),
        wl.Mask(-1.0),
        Conv(2, weight_var=2, bias_var=0.1),
        wl.Attention(score_var=0.7, bias_var=0.1, embedding=random_covariance(4), embeds_values=True, input_share=0.6),
        Residual([ReLU(), wl.Attention(mechanism="relu", score_var=0.2, embedding=0.5)]),
        ReLU(),
        wl.Index(0),
        Dense(),
    ),
}
ON_THE_REFERENCE_ENGINE = {"attention"}
WITHOUT_FUSED_GRADIENT = {"graphs", "mapped", "attention"}
SEQUENCES = ("masked", "graphs", "mapped", "attention")
WITHOUT_PROGRAM = dict.fromkeys(SEQUENCES, "masks, graphs") | {  # in NETSOR, and why
    "normalised": "LayerNorm",
    "dropout": "Dropout",
    "sign": "exp_normalised",
    "separable": "depthwise",
    "gains": "depthwise",
    "centred": "LayerNorm",
    "gated": "Product",
}

every_network = pytest.mark.parametrize("case", TABLE.values(), ids=TABLE)


def mlp(depth):
    return wl.Network(*[Dense(weight_var=2), ReLU()] * depth, Dense(weight_var=2))


def fixture(name):
    return json.loads((FIXTURES / name).read_text())


def stax_program(program):
    """From the plain data of fixtures/stax_programs.json or stax_sequences.json."""
    from widelimit.neural_tangents import stax

    match program:
        case list():
            return tuple(map(stax_program, program))
        case {"array": values}:
            return np.array(values)
        case {"slice": bounds}:
            return slice(*bounds)
        case {"decay": name}:
            return {"cauchy": lambda d: 1 / (1 + d), "exponential": lambda d: 0.5**d}[name]
    if not isinstance(program, dict):
        return program
    keywords = {name: stax_program(value) for name, value in program["kwargs"].items()}
    return getattr(stax, program["layer"])(*map(stax_program, program["args"]), **keywords)


def relative_error(actual, expected):
    assert np.shape(actual) == np.shape(expected)
    return np.abs(np.asarray(actual) - expected).max() / (np.abs(expected).max() or 1)


def as_matrix(kernel):
    """(n, n, *spatial, *spatial), indexed by input * positions + position."""
    n, positions = len(kernel), round((kernel.size / len(kernel) ** 2) ** 0.5)
    return kernel.reshape(n, n, positions, positions).transpose(0, 2, 1, 3).reshape(n * positions, -1)


def random_case(
    seed, largest=9, axes=(0, 1, 2, 2, 2, 2), channels=(1, 2, 3), more_activations=(), every_layer=False, gates=False
):
    """A network that mixes the features of the fused engine."""
    rng = np.random.default_rng(seed)

    def pick(*options):
        return options[rng.integers(len(options))]

    def per_axis(*options):
        return tuple(pick(*options) for _ in spatial)

    def prior(offsets):
        if rng.random() < 0.15:
            return {"covariance": random_covariance(offsets, seed, pick(1, None)), "bias_var": pick(0, 0.1)}
        scale = rng.uniform(0.5, 4)
        correlation = pick(None, None, None, wl.MeanPool(), wl.Exponential(scale), wl.Matern(scale), wl.RBF(scale))
        return {"weight_var": rng.uniform(1, 3), "correlation": correlation, "bias_var": pick(0, 0.1)}

    def conv(kind=Conv, **fixed):
        size = per_axis(1, 2, 3, 3, 4)
        geometry = {"stride": per_axis(1, 1, 1, 2, 3), "padding": pick("same", "same", "valid", per_axis(0, 1, 3))}
        geometry |= {"dilation": per_axis(1, 1, 2), "padding_mode": pick("zeros", "zeros", "circular")}
        if every_layer:
            fixed |= {"fan_in": pick(None, None, 7)}
        return kind(size, **geometry | fixed, **prior(int(np.prod(size))))

    def activation():
        return pick(
            ReLU(), ReLU(), LeakyReLU(rng.uniform(-1, 2)), Abs(), Erf(), GELU(), wl.Identity(), *more_activations
        )

    def pool():
        return AvgPool(per_axis(1, 2, 3), stride=per_axis(1, 2), padding=pick("same", "valid"))

    def residual(depth=0):
        stride = pick(1, 1, 2)
        inner = [residual(1)] if depth == 0 and rng.random() < 0.3 else []
        body = [*inner, *pick([], [activation()]), *pick([], [conv(stride=1, padding="same"), activation()])]
        shortcut = pick([conv(stride=stride, padding="same")], [AvgPool(2, stride=stride, padding="same")])
        return Residual([*body, conv(stride=stride, padding="same")], shortcut if stride > 1 else pick([], shortcut))

    def other():
        shaped = {"stride": 1, "padding": "same"}
        window = {"stride": per_axis(1, 2), "padding": "same", "padding_mode": pick("zeros", "zeros", "circular")}
        return pick(
            wl.LayerNorm(pick("channels", "image", [0], [1]), eps=pick(1e-3, 0.1)),
            wl.LayerNorm("image", eps=1e-3),
            wl.Dropout(rng.uniform(0, 0.6)),
            wl.Scale(rng.uniform(-2, 2)),
            conv(wl.ConvLocal),
            conv(wl.ConvTranspose, stride=per_axis(1, 2) if np.prod(spatial) < 20 else 1, dilation=1),
            wl.SumPool(per_axis(1, 2, 3), **window),
            AvgPool(per_axis(2, 3, 4), normalise_edges=True, **window),
            wl.Sum([conv(**shaped)], [], [activation(), wl.Dropout(0.2), conv(wl.ConvLocal, **shaped), wl.Scale(0.5)]),
            wl.Concat(
                [], [conv(**shaped), wl.LayerNorm("image", eps=0.01), activation()], [wl.Dropout(0.5)], widths=(1, 2, 4)
            ),
            pick(wl.Flatten(), wl.GlobalSumPool(), wl.Scale(2), wl.Scale(0.5)),
        )

    def of_architectures():
        shaped = {"stride": 1, "padding": "same"}
        norm = wl.LayerNorm(eps=0.05)
        squeezed = pick([GlobalAvgPool(), Dense(bias_var=0.1)], [wl.Resize(1, method="area"), Conv(1)])
        return pick(
            norm,
            norm,
            wl.LayerNorm(pick("channels", "image"), eps=0.05, centre=False),
            conv(depthwise=True),
            wl.Scale(rng.uniform(-2, 2), trains_gain=pick(True, False), trains_shift=pick(True, False)),
            wl.Resize(per_axis(1, 2, 3, 5), method=pick("nearest", "linear", "area")),
            wl.Product([], [*squeezed, activation()]),
            wl.Product([conv(**shaped), activation()], pick([], [norm]), [conv(**shaped), wl.Sigmoid()]),
            Residual([norm, wl.Product([conv(**shaped)], [conv(**shaped), activation()]), wl.Dropout(0.1)]),
            Residual([conv(**shaped), activation(), norm]),
        )

    def dense():
        return Dense(**prior(int(np.prod(spatial))))

    shape = (pick(*channels), *rng.integers(3, largest + 1, size=pick(*axes)).tolist())
    spatial, layers, length = shape[1:], [], rng.integers(3, 10)
    ending = [*pick([dense], [dense], [GlobalAvgPool, dense], [dense, activation, dense], [])]
    while len(layers) < length or ending:
        makers = [
            conv,
            conv,
            activation,
            activation,
            pool,
            residual,
            *[other] * (5 * every_layer),
            *[of_architectures] * (7 * gates),
        ]
        maker = pick(*makers) if len(layers) < length else ending.pop(0)
        try:
            longer = [*layers, maker()]
            steps = steps_of(wl.Network(*longer), shape[1:])
            check_masks(steps, 1e3 * np.eye(np.prod(shape)).reshape(-1, *shape))  # the images that average least
            spatial, layers = steps[-1].spatial, longer
        except wl.InputError:
            continue
    return case(shape, *layers)
