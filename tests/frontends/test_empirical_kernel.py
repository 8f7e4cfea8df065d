"""One module's kernels against its explicit Jacobian, by every contraction."""

import copy
import types

import numpy as np
import pytest
import torch
from torch import nn

import widelimit as wl
from widelimit.frontends.pytorch import jacobians

from architectures import ARCHITECTURES, Forward
from networks import relative_error

X = np.random.default_rng(0).normal(size=(5, 6))


def explicit(module, x):
    """Both kernels, (n, n, outputs, outputs)."""
    outputs = module(torch.tensor(x)).reshape(len(x), -1)
    trained = [each for each in module.parameters() if each.requires_grad]
    rows = (torch.autograd.grad(each, trained, retain_graph=True, materialize_grads=True) for each in outputs.ravel())
    jacobian = torch.stack([torch.cat([part.ravel() for part in row]) for row in rows]).reshape(*outputs.shape, -1)
    return torch.einsum("ia,jb->ijab", outputs, outputs).detach().numpy(), torch.einsum(
        "iap,jbp->ijab", jacobian, jacobian
    ).numpy()


def check(module, x):
    expected = explicit(module, x)
    for found, known in zip(wl.empirical_kernel(module, x, kind=("nngp", "ntk"), per_output=True), expected):
        assert relative_error(found, known) < 1e-12
    means = np.einsum("ijaa->ij", expected[1]) / expected[1].shape[-1]
    assert relative_error(wl.empirical_kernel(module, x[:1], x[1:], kind="ntk"), means[:1, 1:]) < 1e-12


def without_dropout(module):
    for part in module.modules():
        if isinstance(part, nn.Dropout | nn.MultiheadAttention):
            part.eval()
    return module


@pytest.mark.slow
@pytest.mark.parametrize("name", [name for name in ARCHITECTURES if name not in ("U-Net", "Graph network")])
def test_architectures(name):
    make, shape = ARCHITECTURES[name]
    torch.manual_seed(0)
    check(without_dropout(make(8).double()), np.random.default_rng(0).normal(size=(3, *shape)))


class Doubling(torch.autograd.Function):
    """In the old style, which `torch.func` refuses, and with a gradient that is not its own."""

    @staticmethod
    def forward(_, x):
        return x.clone()

    @staticmethod
    def backward(_, gradient):
        return 2 * gradient


def unseen(m, x):
    with torch.no_grad():
        y = m.b(x)
    return x + y


def changes_its_input(m, x):
    y = m.b(x.clone())
    return y.add_(x).relu_()


BETWEEN = {
    "plain": lambda m, x: m.b(x.tanh()),
    "tied": lambda m, x: m.b(m.b(x).tanh()),
    "read twice": lambda m, x: m.b(x) @ m.b.weight,
    "a backward of its own": lambda m, x: Doubling.apply(m.b(x)),
    "no_grad": unseen,
    "in place": changes_its_input,
    "a branch on values": lambda m, x: torch.stack([m.b(row) if row.sum() > 0 else row for row in x]),
}


@pytest.mark.parametrize("name", BETWEEN)
@pytest.mark.parametrize("norm", [nn.Identity, nn.BatchNorm1d])
@pytest.mark.parametrize("block_bytes", [2**29, 600])
def test_every_contraction(name, norm, block_bytes, monkeypatch):
    monkeypatch.setattr(jacobians, "BLOCK_BYTES", block_bytes)
    torch.manual_seed(0)
    module = nn.Sequential(nn.Linear(6, 8), norm(8), Forward(BETWEEN[name], b=nn.Linear(8, 8)), nn.Linear(8, 2))
    module[0].bias.requires_grad_(False)
    check(module.double(), X)


def test_complex_parameters_count_as_two_real_ones():
    module = Forward(lambda m, x: ((1 + 2j) * x.cdouble() @ m.w).imag, w=nn.Parameter(torch.randn(6, 2).cdouble()))
    assert relative_error(wl.empirical_kernel(module, X, kind="ntk"), 5 * X @ X.T) < 1e-12
    with pytest.raises(wl.InputError, match="view_as_real"):
        wl.empirical_kernel(Forward(lambda m, x: 1j * x), X)


@pytest.mark.parametrize("normalised", [nn.utils.spectral_norm, nn.utils.parametrizations.spectral_norm])
def test_a_module_whose_passes_move_its_state_gives_the_kernels_of_its_next_pass(normalised):
    torch.manual_seed(0)
    module = nn.Sequential(normalised(nn.Linear(6, 8).double()), nn.ReLU(), nn.Linear(8, 2).double())
    found = wl.empirical_kernel(module, X, kind=("nngp", "ntk"), per_output=True)
    assert all(relative_error(each, known) < 1e-12 for each, known in zip(found, explicit(module, X)))


def test_a_forward_that_changes_its_own_weights():
    def halving(m, x):
        m.a.weight.data.mul_(0.5)
        return m.a(x)

    module = Forward(halving, a=nn.Linear(6, 1, bias=False).double())
    outputs = X @ module.a.weight.detach().numpy().T / 2
    assert relative_error(wl.empirical_kernel(module, X), outputs @ outputs.T) < 1e-12


def test_a_forward_that_takes_a_gradient():
    def slope(m, x):
        return torch.autograd.grad(m.a(x.requires_grad_()).tanh().sum(), x, create_graph=True)[0]

    check(Forward(slope, a=nn.Linear(6, 8).double()), X)


def test_a_batch_that_shows_only_in_the_gradients():
    module = nn.Sequential(nn.Linear(6, 8), nn.BatchNorm1d(8), nn.Linear(8, 2)).double()
    nn.init.zeros_(module[2].weight)
    check(module, X)


def test_the_nodes_of_one_graph_as_the_inputs():
    adjacency = torch.rand(5, 5, dtype=torch.float64)
    check(Forward(lambda m, x: adjacency @ m.a(x), a=nn.Linear(6, 2).double()), X)


def test_a_record_of_logits():
    layer = nn.Linear(6, 2)
    module = Forward(lambda m, x: types.SimpleNamespace(logits=m.a(x)), a=layer)
    assert np.array_equal(wl.empirical_kernel(module, X, kind="ntk"), wl.empirical_kernel(layer, X, kind="ntk"))


def test_the_module_stays_as_it_was_and_a_seed_repeats():
    module = nn.Sequential(nn.Linear(6, 8), nn.BatchNorm1d(8), nn.Dropout(), nn.Linear(8, 2))
    before, state = copy.deepcopy(module.state_dict()), torch.get_rng_state()
    with torch.no_grad():
        first, second = (wl.empirical_kernel(module, X, kind="ntk", seed=0) for _ in range(2))
    assert np.array_equal(first, second) and torch.equal(state, torch.get_rng_state())
    assert all(torch.equal(before[name], value) for name, value in module.state_dict().items())
    assert all(each.grad is None for each in module.parameters())


@pytest.mark.parametrize(
    ("module", "options", "message"),
    [
        (nn.Linear, {}, "call it to make one"),
        (nn.Linear(5, 1), {}, "fails on inputs of shape"),
        (nn.LSTM(6, 1), {}, "one tensor"),
        (nn.ReLU(), {"kind": "ntk"}, "no parameter"),
        (nn.Sequential(nn.Linear(6, 2), nn.Tanh(), nn.ReLU(inplace=True)), {"kind": "ntk"}, "backward pass fails"),
        (nn.Threshold(9, float("nan")), {}, "NaN"),
        (nn.ReLU(), {"per_output": "yes"}, "per_output"),
        (nn.ReLU(), {"x2": X[:, None]}, "x2"),
        (nn.Linear(6, 10**5), {"per_output": True}, "leave out per_output"),
    ],
)
def test_mistakes(module, options, message):
    with pytest.raises(wl.InputError, match=message):
        wl.empirical_kernel(module, X, **options)
