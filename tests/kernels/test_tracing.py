"""Under PyTorch's compiler, tracers and transforms, the kernel is right or refused."""

import numpy as np
import pytest
import torch
from torch.autograd import forward_ad
from torch.fx.experimental.proxy_tensor import make_fx

import widelimit as wl

NET = wl.Network(wl.Dense(), wl.ReLU(), wl.Dense())
FIRST, SECOND = torch.tensor(np.random.default_rng(0).random((2, 3, 4)))
every_route = pytest.mark.parametrize(
    "function",
    [
        lambda x: 2 * wl.kernel(NET, x.sin()),
        lambda x: 2 * wl.kernel_diagonal(NET, x.sin()),
        lambda x: 2 * wl.kernel(NET, np.eye(2), params={"layers[0].weight_var": x.sum()}),
    ],
    ids=["kernel", "diagonal", "params"],
)


class Module(torch.nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, x):
        return self.function(x)


@pytest.mark.slow
@every_route
def test_a_compiled_step_is_right(function):
    def step(x):
        value = function(x)
        value.sum().backward()
        return value.detach(), x.grad

    torch.compiler.reset()
    compiled = torch.compile(step, backend="aot_eager")
    for x in (FIRST, SECOND):
        torch.testing.assert_close(compiled(x.clone().requires_grad_()), step(x.clone().requires_grad_()))


def forward_mode(function):
    with forward_ad.dual_level():
        function(forward_ad.make_dual(FIRST, SECOND))


@every_route
@pytest.mark.parametrize(
    ("tool", "name"),
    [
        (lambda f: torch.jit.trace(f, FIRST), "torch.jit.trace"),
        (lambda f: torch.export.export(Module(f), (FIRST,), strict=False), "torch.export"),
        (lambda f: torch.fx.symbolic_trace(Module(f)), "torch.fx"),
        (lambda f: make_fx(f)(FIRST), "torch.fx"),
        (lambda f: torch.func.vmap(f)(FIRST[None]), "torch.func"),
        (lambda f: torch.func.jacrev(f)(FIRST), "torch.func"),
        (lambda f: torch.autograd.functional.jacobian(f, FIRST, vectorize=True), "vmap"),
        (forward_mode, "forward-mode"),
        (lambda f: f(FIRST.to("meta")), "meta"),
    ],
)
def test_what_cannot_follow_the_kernel_is_refused_by_name(function, tool, name):
    with pytest.raises(wl.InputError, match=f"does not work with [^,]*{name}"):
        tool(function)
