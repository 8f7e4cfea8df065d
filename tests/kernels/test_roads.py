"""Every option on every road, against one truth: the plain reference kernel, with flips averaged by hand."""

import functools
import itertools

import numpy as np
import pytest
import torch

import widelimit as wl
from widelimit.kernels.engines.choice import ENGINES

from networks import TABLE, case, relative_error

BOTH = ("nngp", "ntk")
FIELD = "layers[0].weight_var"
CASES = {  # with two terms and with four, and with a diagonal that is not the limit of its neighbours
    "symmetric": case((2, 3, 4), wl.Conv(3, bias_var=0.1), wl.ReLU(), wl.Dense(correlation=wl.Matern(2.0))),
    "lopsided": case((2, 2, 5), wl.Conv(2, stride=2), wl.Erf(), wl.Dropout(0.2), wl.Dense(bias_var=0.1)),
}


def truth(net, x1, x2, kind, invariance, params=None):
    """As a tensor, with the kinds along the first axis."""
    first = x1 if invariance is None else torch.cat([x1, x1.flip(-1)])
    second = x2 if invariance is None or x2 is None else torch.cat([x2, x2.flip(-1)])
    kinds = BOTH if kind == BOTH else [kind]
    blocks = torch.stack(
        [wl.kernel(net, first, second, kind=each, engine="reference", params=params) for each in kinds]
    )
    return blocks if invariance is None else blocks.unflatten(2, (2, -1)).unflatten(1, (2, -1)).mean((1, 3))


def stacked(result):
    return np.stack([np.asarray(each) for each in (result if isinstance(result, tuple) else [result])])


@functools.cache
def expected(name, kind, invariance, shape):
    """The images, the values, a cotangent, and the gradients in each set of images and in the field."""
    net = CASES[name].net
    arrays = [CASES[name].images(3), CASES[name].images(2, seed=1)][: 2 if shape == "cross" else 1]
    inputs = [torch.tensor(each, requires_grad=True) for each in (*arrays, np.float64(1))]
    values = truth(net, inputs[0], inputs[1] if shape == "cross" else None, kind, invariance, {FIELD: inputs[-1]})
    values = values.diagonal(dim1=1, dim2=2) if shape == "diagonal" else values
    cotangent = np.random.default_rng(0).normal(size=values.shape)
    gradients = torch.autograd.grad(values, inputs, torch.tensor(cotangent))
    return arrays, values.detach().numpy(), cotangent, [each.numpy() for each in gradients]


@pytest.mark.parametrize("road", ["array", "tensor", "vjp", "store"])
@pytest.mark.parametrize("engine", ENGINES)
@pytest.mark.parametrize("dtype", ["float64", "float32"])
@pytest.mark.parametrize("invariance", [None, "flip"])
@pytest.mark.parametrize("kind", [*BOTH, BOTH], ids=str)
def test_every_combination(kind, invariance, dtype, engine, road, tmp_path):
    options = {"kind": kind, "invariance": invariance, "dtype": dtype, "engine": engine}
    tolerance = {"float64": 1e-9 if kind == "nngp" else 1e-6, "float32": 1e-4 if kind == "nngp" else 1e-3}[dtype]
    for name, shape in itertools.product(CASES, ["symmetric", "cross", "diagonal"]):
        net = CASES[name].net
        arrays, values, cotangent, gradients = expected(name, kind, invariance, shape)
        function = wl.kernel_diagonal if shape == "diagonal" else wl.kernel
        if road == "array":
            found, wanted = [stacked(function(net, *arrays, **options))], [values]
        elif road == "tensor":
            inputs = [torch.tensor(each, requires_grad=True) for each in (*arrays, np.float64(1))]
            result = function(net, *inputs[:-1], params={FIELD: inputs[-1]}, **options)
            result = torch.stack(result) if kind == BOTH else result[None]
            found = [result.detach().numpy(), *torch.autograd.grad(result, inputs, torch.tensor(cotangent).to(result))]
            wanted = [values, *gradients]
        elif road == "vjp":
            seeds = {"cotangent": cotangent if kind == BOTH else cotangent[0], "diagonal": shape == "diagonal"}
            whole, alone = (wl.kernel_vjp(net, *arrays, params=each, **seeds, **options) for each in ([FIELD], []))
            found = [*[whole.x1, whole.x2][: len(arrays)], whole.params[FIELD], *[alone.x1, alone.x2][: len(arrays)]]
            wanted = [*gradients, *gradients[:-1]]
        elif shape != "diagonal":  # a store holds a matrix of one kind
            stores = [
                wl.store_gram(tmp_path / f"{name}-{shape}-{each}", net, *arrays, tile=2, **options | {"kind": each})
                for each in (BOTH if kind == BOTH else [kind])
            ]
            found, wanted = [np.stack(stores)], [values]
        else:
            continue
        assert found[0].dtype == dtype
        assert max(relative_error(np.asarray(a), b) for a, b in zip(found, wanted, strict=True)) < tolerance, name


@pytest.mark.parametrize("name", ["explicit", "positions"])
def test_flips_in_a_field_that_could_break_their_symmetry(name):
    symmetric = wl.Network(wl.Conv((1, 3), covariance=np.eye(3)), wl.ReLU(), wl.Dense())
    net, path = (symmetric, "layers[0].covariance") if name == "explicit" else (TABLE[name].net, FIELD)
    x1, x2 = (TABLE["positions"].images(count, seed=count) for count in (2, 3))
    value = torch.tensor(np.eye(3) if name == "explicit" else np.float64(1), requires_grad=True)
    values = truth(net, torch.tensor(x1), torch.tensor(x2), "nngp", "flip", {path: value})[0]
    cotangent = np.random.default_rng(0).normal(size=values.shape)
    values.backward(torch.tensor(cotangent))
    found = wl.kernel_vjp(net, x1, x2, cotangent=cotangent, params=[path], invariance="flip")
    assert relative_error(found.params[path], value.grad.numpy()) < 1e-9
