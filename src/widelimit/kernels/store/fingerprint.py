"""What must agree for two runs to share a store. It describes the matrix, and not how that is computed."""

import hashlib
import json
from typing import Any, assert_never

import numpy as np

from widelimit.kernels.store.seals import seal_of
from widelimit.kernels.task import Task
from widelimit.model import files
from widelimit.model.prior import Stationary
from widelimit.model.steps import (
    Activate,
    Add,
    Attend,
    Average,
    Convolve,
    Drop,
    Embed,
    Gate,
    Join,
    Mix,
    Multiply,
    Normalise,
    Resample,
    Step,
    Unpack,
    Unroll,
    Weigh,
    walk,
)
from widelimit.support.threads import slices

SIZES = np.logspace(-12, 12, 481)  # at which a user's activation is tried, with either sign
GAUSSIAN_PAIRS = np.array([0.3, -0.5]), np.ones(2), np.array([0.5, 4.0])  # at which its expectations are


def fingerprint(task: Task, x1: np.ndarray, x2: np.ndarray | None) -> dict[str, str]:
    model, readouts = (
        files.to_dict(records, lambda own: own.code_fingerprint())["layers"]
        for records in (task.net.layers, task.readouts)
    )
    data = hashlib.sha256()
    for images in (x1,) if x2 is None else (x1, x2):
        data.update(json.dumps(images.shape).encode())
        for part in slices(len(images), 256):
            data.update(images[part].astype("<f8").tobytes())
    described = {
        "model": seal_of([model, readouts]),
        "data": data.hexdigest(),
        "kind": task.kind,
        "dtype": task.dtype,
    }
    if task.invariance:  # within the model's hash, which every release compares
        described["model"] = seal_of([model, readouts, task.invariance])
    if task.part:  # then the data are what a projection made of the images
        described["anchors"] = described["data"]
    if not task.is_built_in:
        described["code"] = seal_of([_behaviour(step, task.kind) for step in walk(task.steps + task.readout_steps)])
    return described


@np.errstate(all="ignore")
def _behaviour(step: Step, kind: str) -> Any:
    """A user's own code cannot be compared, so the steps that it becomes are."""
    match step:
        case Convolve():
            prior = step.prior
            sigma = prior.by_lag(np.empty(0)) if isinstance(prior, Stationary) else prior.covariance
            described = [repr(step.window), _digits(sigma), _digits(step.bias_var), step.tangent_share]
            return [*described, "local"] if step.local else described
        case Average():
            return repr(step.window)
        case Multiply():
            return ["multiply", _digits(step.factor), *map(_digits, step.along_axes), *(step.tangent_share or ())]
        case Resample():
            return ["resample", *([axis.sources.tolist(), _digits(axis.weights)] for axis in step.axes)]
        case Unroll():
            return "unroll"
        case Normalise():
            return ["normalise", step.axes, _digits(step.eps), *["uncentred"] * (not step.centres)]
        case Drop():
            return ["drop", _digits(step.p)]
        case Activate():
            points = np.concatenate([-SIZES, SIZES])
            values = [step.activation.at_deviation(1.0, points), step.activation.moment(*GAUSSIAN_PAIRS)]
            if kind == "ntk":
                values.append(step.activation.slope_moment(*GAUSSIAN_PAIRS))
            return list(map(_digits, values))
        case Add():
            return [len(branch) for branch in step.branches.values()]
        case Join():
            return ["join", _digits(step.shares), *map(len, step.branches.values())]
        case Gate():
            return ["gate", *map(len, step.branches.values())]
        case Unpack():
            return ["unpack", step.mask_value, step.nodes]
        case Weigh():
            return ["weigh", step.axes, step.power]
        case Mix():
            return ["mix", None if step.matrix is None else _digits(step.matrix), step.keeps_mask]
        case Embed():
            return ["embed", _digits(step.covariance)]
        case Attend():
            return ["attend", step.mechanism, *map(len, step.branches.values())]
        case _:
            assert_never(step)


def _digits(values: Any) -> list[str]:
    """Those on which libraries agree."""
    return [f"{value:.6g}" for value in np.ravel(values)]
