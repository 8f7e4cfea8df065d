"""The machine differentiates in each random step's Sigma and bias. This takes that on to the fields of its layer."""

import dataclasses
from typing import Any

import numpy as np

from widelimit.errors import optional_package
from widelimit.kernels.task import Task
from widelimit.model.layers.base import named_layers
from widelimit.model.network import steps_of
from widelimit.model.parameters import layer_of, parameter_values
from widelimit.model.prior import Explicit
from widelimit.model.record import is_built_in
from widelimit.model.steps import Convolve, Steps, random_steps

IMAGINARY_STEP = 1e-20


def is_of_built_in_layer(task: Task, path: str) -> bool:
    """A user's own layer may put its field anywhere."""
    return is_built_in(_layer(task, path))


def step_of(steps: Steps, path: str) -> Convolve:
    return next(step for step in random_steps(steps) if step.path == layer_of(path))


def gradient(task: Task, path: str, of_entries: np.ndarray, of_bias: np.ndarray) -> Any:
    """In one field, from the adjoints of Sigma's entries and of the bias."""
    prior = step_of(task.steps, path).prior
    if path.endswith("bias_var"):
        return float(of_bias)
    if isinstance(prior, Explicit):
        matrix = of_entries.reshape(prior.covariance.shape)
        return (matrix + matrix.T) / 2
    if path.endswith("weight_var"):
        return float(of_entries @ dataclasses.replace(prior, weight_var=1.0).entries(of_entries))
    if not is_built_in(_layer(task, path).correlation):
        return _by_autograd(task, path, of_entries)
    # A step along the imaginary axis gives a slope with no difference of near numbers, so it is exact.
    step_size = IMAGINARY_STEP * prior.lengthscale
    moved = dataclasses.replace(prior, lengthscale=np.complex128(prior.lengthscale, step_size))
    return float(of_entries @ moved.entries(np.empty(0, complex)).imag / step_size)


def _by_autograd(task: Task, path: str, of_entries: np.ndarray) -> float:
    """A user's own correlation need not take complex numbers."""
    torch = optional_package("torch", "torch", "this gradient (a field of your own class)")
    value = torch.tensor(parameter_values(task.net)[path], dtype=torch.float64, requires_grad=True)
    with torch.enable_grad():
        entries = step_of(steps_of(task.net, task.shape[1:], {path: value}), path).prior.entries(value)
        return float(torch.autograd.grad(entries, value, torch.from_numpy(of_entries))[0]) if entries.grad_fn else 0.0


def _layer(task: Task, path: str) -> Any:
    return dict(named_layers(task.net.layers))[layer_of(path)]
