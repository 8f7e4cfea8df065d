"""The PyTorch path on a CUDA device, against the same on the CPU. Skipped where there is none."""

import pytest
import torch

import widelimit as wl

from networks import TABLE, relative_error

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
# On a device both engines' names lead to one recursion, which the CPU's tests take through every network.
some_networks = pytest.mark.parametrize(
    "case", [TABLE[name] for name in ("correlated", "pooled", "explicit", "normalised", "dropout", "soft")]
)


@some_networks
@pytest.mark.parametrize("dtype, tolerance", [(torch.float64, 1e-9), (torch.float32, 1e-3)])
def test_values_equal_those_of_arrays(case, dtype, tolerance):
    x = case.images()
    tensor = torch.tensor(x, dtype=dtype, device="cuda")
    for function in (wl.kernel, wl.kernel_diagonal):
        found = function(case.net, tensor, kind="ntk")
        assert found.dtype == dtype and found.is_cuda
        assert relative_error(found.cpu(), function(case.net, x, kind="ntk", engine="reference")) < tolerance


@some_networks
def test_gradients_equal_those_on_the_cpu(case):
    def gradients(device):
        x1, x2 = (torch.tensor(case.images(n, seed=n), device=device, requires_grad=True) for n in (3, 2))
        bias = torch.tensor(0.3, dtype=torch.float64, device=device, requires_grad=True)
        first = next(index for index, layer in enumerate(case.net.layers) if hasattr(layer, "bias_var"))
        options = {"kind": "ntk", "invariance": "flip", "params": {f"layers[{first}].bias_var": bias}}
        kernels = [wl.kernel(case.net, x1, x2, **options), wl.kernel(case.net, x1, **options)]
        kernels.append(wl.kernel_diagonal(case.net, x2, **options))
        return torch.autograd.grad(sum(each.square().sum() for each in kernels), (x1, x2, bias))

    for found, expected in zip(gradients("cuda"), gradients("cpu")):
        assert found.is_cuda and relative_error(found.cpu(), expected.numpy()) < 1e-6


def test_autocast_and_tf32_change_nothing(request):
    net = TABLE["correlated"].net
    x = torch.tensor(TABLE["correlated"].images(16), dtype=torch.float32, device="cuda")
    expected = wl.kernel(net, x)
    torch.set_float32_matmul_precision("high")
    request.addfinalizer(lambda: torch.set_float32_matmul_precision("highest"))
    with torch.autocast("cuda"):
        assert torch.equal(wl.kernel(net, x), expected)


def test_params_may_stay_on_the_cpu():
    case = TABLE["pooled"]
    scale = torch.tensor(2.0, dtype=torch.float64, requires_grad=True)
    kernel = wl.kernel(case.net, torch.tensor(case.images(), device="cuda"), params={"layers[7].weight_var": scale})
    kernel.sum().backward()
    assert scale.grad.item() == pytest.approx(kernel.sum().item() / 2)


@some_networks
def test_a_finite_module_moves_to_the_device(case):
    module = wl.torch_module(case.net, case.shape, width=8, seed=0).double()
    x = torch.tensor(case.images())
    expected = module(x)
    torch.testing.assert_close(module.cuda()(x.cuda()).cpu(), expected)


def test_weights_are_drawn_on_the_device():
    weight = wl.correlated_normal_(torch.empty(256, 16, 3, 3, device="cuda"), correlation=wl.MeanPool())
    assert weight.sum((2, 3)).var().item() == pytest.approx(1 / 16, rel=0.15)
