import numpy as np
import pytest
import torch

import widelimit as wl
from widelimit.kernels.engines.reference import autograd
from widelimit.model.layers.base import named_layers

from networks import TABLE, every_network, relative_error

both_kinds = pytest.mark.parametrize("kind", ["nngp", "ntk"])


def free_parameters(net):
    """Logarithms of the scales, and a root A of each covariance."""
    free = {}
    for path, layer in named_layers(net.layers):
        if isinstance(layer, wl.Conv | wl.Dense):
            free[f"{path}.bias_var"] = np.log(layer.bias_var + 0.05)
            if layer.covariance is not None:
                free[f"{path}.covariance"] = np.linalg.cholesky(layer.covariance + 0.1 * np.eye(len(layer.covariance)))
                continue
            free[f"{path}.weight_var"] = np.log(layer.weight_var)
            for name in layer.correlation.continuous:
                free[f"{path}.correlation.{name}"] = np.log(getattr(layer.correlation, name))
    return {path: torch.tensor(value, requires_grad=True) for path, value in free.items()}


@pytest.mark.slow
@every_network
def test_gradcheck(case):
    free = free_parameters(case.net)

    def kernel(x, *values):
        params = {path: value @ value.T if value.ndim else value.exp() for path, value in zip(free, values)}
        return tuple(wl.kernel(case.net, x.where(is_free, start), kind=("nngp", "ntk"), params=params))

    start, is_free = torch.tensor(case.images(2)), torch.tensor(case.free_entries(case.images(2)))
    x = start.clone().requires_grad_()
    assert torch.autograd.gradcheck(kernel, (x, *free.values()), fast_mode=True)


@pytest.mark.slow
@every_network
@pytest.mark.parametrize("engine", ["auto", "reference"])
def test_tensors_give_the_values_of_arrays(case, engine):
    x = case.images()
    for dtype, tolerance in [(torch.float64, 1e-9), (torch.float32, 1e-3)]:
        kernel = wl.kernel(case.net, torch.tensor(x, dtype=dtype), kind="ntk", engine=engine)
        assert kernel.dtype == dtype and relative_error(kernel, wl.kernel(case.net, x, kind="ntk")) < tolerance


@pytest.mark.slow
@pytest.mark.parametrize("name", ["pooled", "positions"])
def test_gradients_across_tiles(name, monkeypatch):
    monkeypatch.setattr(autograd, "CPU_TILE_WORK", 1)
    case = TABLE[name]
    x1, x2 = (torch.tensor(case.images(n, seed=n), requires_grad=True) for n in (3, 2))
    for function, inputs in [(wl.kernel, (x1,)), (wl.kernel, (x1, x2)), (wl.kernel_diagonal, (x1,))]:
        assert torch.autograd.gradcheck(
            lambda *x, f=function: f(case.net, *x, engine="reference"), inputs, fast_mode=True
        )


def test_gradient_at_zero_and_duplicate_rows():
    x = torch.tensor([[0.0, 0, 0], [1, 2, 3], [1, 2, 3]], dtype=torch.float64, requires_grad=True)
    wl.kernel(wl.Network(wl.Dense(), wl.ReLU(), wl.Dense()), x, kind="ntk").trace().backward()
    torch.testing.assert_close(x.grad, 2 * x.detach() / 3)


@pytest.mark.slow
@every_network
@both_kinds
def test_gradients_are_finite_at_zero_and_duplicate_images(case, kind):
    x = torch.tensor(case.blanked(case.images()), requires_grad=True)
    wl.kernel(case.net, x, kind=kind).sum().backward()
    assert x.grad.isfinite().all() and x.grad[1].any()


def test_a_hessian_is_refused():
    with pytest.raises(wl.InputError, match="first derivatives"):
        torch.autograd.functional.hessian(lambda x: wl.kernel(wl.Network(wl.Dense()), x).sum(), torch.ones(1, 1))


def test_nothing_is_kept_for_each_pair():
    x, saved = torch.rand(40, 1, 8, 8, requires_grad=True), []
    with torch.autograd.graph.saved_tensors_hooks(lambda tensor: saved.append(tensor.numel()) or tensor, lambda t: t):
        wl.kernel(wl.preset("digits"), x)
    assert sum(saved) == 2 * x.numel()


def test_an_activation_written_for_tensors():
    own, built_in = (wl.Network(wl.Dense(), each, wl.Dense()) for each in (wl.Activation(torch.tanh), wl.Tanh()))
    x = torch.tensor([[1.0, 0.5], [-0.3, 2.0]], dtype=torch.float64, requires_grad=True)
    ours, theirs = (torch.autograd.grad(wl.kernel(net, x).sum(), x)[0] for net in (own, built_in))
    torch.testing.assert_close(ours, theirs)


@pytest.mark.parametrize(
    ("params", "message"),
    [
        ({"layers[0].wieght_var": 1.0}, r"it has .*layers\[0\].weight_var"),
        ({"layers[0].weight_var": -1.0}, r"layers\[0\].weight_var.*-1"),
        ({"layers[4].lengthscale": [1.0, 2.0]}, r"layers\[4\].correlation.lengthscale"),
    ],
)
def test_bad_params(params, message):
    case = TABLE["correlated"]
    with pytest.raises(wl.InputError, match=message):
        wl.kernel(case.net, case.images(), params={key: torch.tensor(value) for key, value in params.items()})


def kernel_and_gradient(net, x, **options):
    x = x.clone().requires_grad_()
    kernel = wl.kernel(net, x, **options)
    return kernel.detach(), torch.autograd.grad(kernel.sum(), x)[0]


def test_an_activation_that_works_in_place():
    def net(function):
        return wl.Network(wl.Dense(), wl.Residual([wl.Activation(function), wl.Dense()]))

    x = torch.tensor([[1.0, 0.5], [-0.3, 2.0]], dtype=torch.float64)
    pairs = [(torch.nn.SiLU(inplace=True), torch.nn.SiLU())]
    torch.testing.assert_close(*(kernel_and_gradient(net(each), x) for each in pairs[0]), rtol=1e-12, atol=0)
    pairs.append((lambda v: np.maximum(v, 0, out=v), lambda v: np.maximum(v, 0)))
    for pair in pairs:
        np.testing.assert_array_equal(*(wl.kernel(net(each), x.numpy()) for each in pair))
        np.testing.assert_array_equal(*(wl.sample(net(each), x.numpy(), width=4, draws=3, seed=0) for each in pair))
    assert wl.Activation(np.sin).values_on_grid()[0, 0] == np.sin(-10)


def test_autocast_changes_nothing():
    net, x = TABLE["correlated"].net, torch.tensor(TABLE["correlated"].images(), dtype=torch.float32)
    expected = kernel_and_gradient(net, x, engine="reference")
    with torch.autocast("cpu"):
        torch.testing.assert_close(kernel_and_gradient(net, x, engine="reference"), expected, rtol=0, atol=0)


@pytest.mark.parametrize("engine", ["fused", "reference"])
def test_the_result_can_be_changed_in_place(engine):
    net, x = TABLE["dense"].net, torch.tensor(TABLE["dense"].images(), requires_grad=True)
    kernel = wl.kernel(net, x, engine=engine)
    kernel += 1e-3 * torch.eye(3)
    kernel.sum().backward()
    torch.testing.assert_close(x.grad, kernel_and_gradient(net, x.detach())[1])


def test_no_gradient_is_written_into_an_activations_own_tensors():
    prelu = torch.nn.PReLU(dtype=torch.float64)
    net = wl.Network(wl.Dense(), wl.Activation(prelu), wl.Dense())
    x = torch.tensor([[1.0, 0.5], [-0.3, 2.0]], dtype=torch.float64)
    expected = kernel_and_gradient(wl.Network(wl.Dense(), wl.LeakyReLU(0.25), wl.Dense()), x)
    torch.testing.assert_close(kernel_and_gradient(net, x), expected)
    assert prelu.weight.grad is None


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_half_precision_is_computed_in_float32(dtype):
    x = torch.tensor(TABLE["dense"].images()).to(dtype)
    kernel, gradient = kernel_and_gradient(TABLE["dense"].net, x)
    assert torch.equal(kernel, wl.kernel(TABLE["dense"].net, x.float())) and gradient.dtype == dtype
