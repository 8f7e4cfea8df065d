"""What a module's Python code may do: work on sizes, record, and keep attributes; and what it may not."""

import copy
import logging
import math
import random
import threading
import types

import numpy as np
import pytest
import torch
from torch import nn
from torch.nn import functional as F

import widelimit as wl

SHAPE = (2, 4, 4)
# On images of ones the convolution gives the variance 1 / 3 + 1 / 6, which ReLU halves and the readout divides by 3.
KERNEL = 1 / 12


class Net(nn.Module):
    def __init__(self, middle=lambda m, x: x.flatten(1), features=64):
        super().__init__()
        self.conv, self.head, self.middle = nn.Conv2d(2, 4, 1), nn.Linear(features, 3, bias=False), middle
        self.batch_size = 48

    def forward(self, x):
        return self.head(self.middle(self, F.relu(self.conv(x))))


def kernel_of(module):
    return wl.kernel(wl.from_torch(module, SHAPE, variances="default").net, np.ones((1, *SHAPE))).item()


def loop_over_sizes(m, x):
    features = 1
    for length in x.size()[1:]:
        features *= length
    return x.view(-1, features)


def unpacked(m, x):
    n, c, *positions = x.shape
    return x.reshape(n, c * math.prod(positions)) / np.sqrt(c)


def squeezed(m, x):
    x = F.avg_pool2d(x, x.size()[2:]).squeeze()
    return x.unsqueeze(0) if x.dim() == 1 else x


@pytest.mark.parametrize(
    ("middle", "features", "factor"),
    [
        (loop_over_sizes, 64, 1),
        (unpacked, 64, 1 / 4),
        (squeezed, 4, 1),
        (lambda m, x: x.view(-1, np.prod(x.shape[1:])), 64, 1),
        (lambda m, x: x.view(int(x.shape[0]), x[0].numel()), 64, 1),
        (lambda m, x: x.view(-1, x.numel() // len(x)), 64, 1),
        (lambda m, x: x.view(-1, torch.tensor(x.shape[1:]).prod()), 64, 1),
        (lambda m, x: F.avg_pool2d(x, int(x.shape[2])).flatten(1), 4, 1),
        (lambda m, x: F.avg_pool2d(x, np.min(x.shape[2:])).flatten(1), 4, 1),
        (lambda m, x: nn.AvgPool2d(x.size(2))(x).flatten(1), 4, 1),
        (lambda m, x: x.sum(list(range(2, x.dim()))) / float(x.shape[2]), 4, 16),
        (lambda m, x: x.flatten(1) * x.new_tensor(x.size(1)), 64, 16),
        (lambda m, x: np.log2(x.size(1)) * x.flatten(1), 64, 4),
        (lambda m, x: x.flatten(1) / torch.sqrt(torch.tensor(x.size(1), device=x.device).type_as(x)), 64, 1 / 4),
        (lambda m, x: x.flatten(1) * {4: 3}[x.size(1)] if isinstance(x, torch.Tensor) else None, 64, 9),
    ],
)
def test_any_python_may_work_on_sizes(middle, features, factor):
    assert kernel_of(Net(middle, features)) == pytest.approx(factor * KERNEL)


@pytest.mark.parametrize(
    "factor",
    [
        lambda m, x: 1 / x.size(0),
        lambda m, x: len(x) ** -0.5,
        lambda m, x: 1 / x.numel(),
        lambda m, x: torch.ones(len(x)).sum(),
        lambda m, x: sum(1 for _ in x),
        lambda m, x: 2 if len(x) == 1 else 1,
        lambda m, x: 2 if len(x) == 64 else 1,
        lambda m, x: 2 if x.shape[0] == m.batch_size else 1,
        lambda m, x: 2 if x.size(0) % 5 == 0 else 1,
        lambda m, x: 2 if 10 < x.size(0) < 20 else 1,
        lambda m, x: max(1, x.size(0) / 1e3),
        lambda m, x: vars(m).setdefault("first_size", len(x)),
    ],
)
def test_a_forward_that_depends_on_the_batch_size_is_refused(factor):
    with pytest.raises(wl.InputError, match="depends on the batch size"):
        kernel_of(Net(lambda m, x: x.view(len(x), -1) * factor(m, x)))


def test_a_forward_for_one_batch_size_is_refused():
    with pytest.raises(wl.InputError, match="another batch size"):
        kernel_of(Net(lambda m, x: x.view(2, -1)))


@pytest.mark.parametrize(
    "note",
    [
        lambda x: x,
        lambda x: x.detach().cpu().numpy(),
        lambda x: x.data.view(x.size(0), -1).std(1).tolist(),
        lambda x: f"{x.abs().max().item():.2f}" if not x.isnan().any() else "NaN",
        lambda x: x.register_hook(lambda gradient: None),
    ],
)
def test_a_hook_that_only_records_changes_nothing(note):
    module, notes = Net(), []
    module.conv.register_forward_hook(lambda _, __, output: notes.append(note(output)))
    module.head.register_forward_pre_hook(lambda _, inputs: notes.append(note(inputs[0])))
    module.head.register_full_backward_hook(lambda _, __, gradients: notes.append(gradients))
    module.conv.weight.register_hook(notes.append)
    assert kernel_of(module) == pytest.approx(KERNEL)


def test_a_hook_that_acts_counts():
    module = Net()
    with module.conv.register_forward_hook(lambda _, __, output: 3 * output):
        assert kernel_of(module) == pytest.approx(9 * KERNEL)
    for register, hook in [
        (module.conv.register_forward_hook, lambda _, __, output: output / output.std().item()),
        (module.head.register_full_backward_hook, lambda _, inputs, __: (inputs[0].clamp(-5, 5),)),
    ]:
        with register(hook), pytest.raises(wl.InputError, match=r"values steer it|a hook that changes it"):
            kernel_of(module)


def test_a_forward_that_keeps_a_state_is_refused():
    def warming_up(m, x):
        m.batch_size += 1
        return x.flatten(1) * m.batch_size

    with pytest.raises(wl.InputError, match="keeps a state"):
        kernel_of(Net(warming_up))


def test_a_number_from_the_images_is_refused():
    with pytest.raises(wl.InputError, match="reads them with item"):
        kernel_of(Net(lambda m, x: x.flatten(1) / (255 if x.max().item() > 200 else 1)))


@pytest.mark.parametrize("ending", [lambda x: x, lambda x: x.softmax(1), lambda x: x.view(7, 7)])
def test_a_module_is_left_as_it_was(ending):
    """Whether it is translated, refused, or fails."""

    def recording(m, x):
        m.last = x
        m.history["outputs"].append(x.detach())
        m.meter.calls += 1
        m.seen += len(x)
        m.counts[0] += 1
        m.head.weight.data = m.head.weight.data * 1
        m.norm(x)
        m.generator.random()
        random.random()
        return ending(x.flatten(1))

    module = Net(recording).eval()
    module.history, module.meter, module.counts = {"outputs": []}, types.SimpleNamespace(calls=0), np.zeros(1)
    module.norm, module.generator = nn.BatchNorm2d(4), np.random.default_rng(0)
    module.lock, module.log = threading.Lock(), logging.getLogger(__name__)
    module.register_buffer("seen", torch.zeros(()))
    attributes, tensors = [dict(vars(part)) for part in module.modules()], copy.deepcopy(module.state_dict())
    address, state = module.head.weight.data_ptr(), random.getstate()
    try:
        assert kernel_of(module) == pytest.approx(KERNEL)
    except wl.InputError as error:
        assert "softmax" in str(error) or "[7, 7]" in str(error)
    for part, before in zip(module.modules(), attributes):
        assert vars(part).keys() == before.keys() and all(vars(part)[name] is before[name] for name in before)
    assert all(torch.equal(tensors[name], value) for name, value in module.state_dict().items())
    assert (module.history, module.meter.calls, module.counts[0]) == ({"outputs": []}, 0, 0)
    assert (module.head.weight.data_ptr(), random.getstate()) == (address, state)
    assert module.generator.random() == np.random.default_rng(0).random()
    assert all(each.grad is None for each in module.parameters())
