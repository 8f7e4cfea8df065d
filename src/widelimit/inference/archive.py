"""A fitted estimator as a file: an .npz of plain arrays, one of which is a JSON header."""

import json
import math
import os
import zipfile
from collections.abc import Callable, Sequence
from typing import Any, BinaryIO, NamedTuple, TypeVar

import numpy as np

from widelimit.disk import PathLike, check_replaceable, local_path, replacing, unlike_a_model
from widelimit.engines.task import Task
from widelimit.errors import InputError, shown
from widelimit.model.network import Network
from widelimit.npy import read_npy
from widelimit.runtime import require_memory

FORMAT = 3
REGRESSION_PARTS = ("intercept_", "_intercept_weights", "_intercept_variance", "_gains", "_vectors", "_values", "_unit")
OPTIONAL = ("feature_names_in_", "_headings", "copies_", "_held_groups", "_shares", "_labels", *REGRESSION_PARTS)

Result = TypeVar("Result")


class Contents(NamedTuple):
    header: dict[str, Any]  # with "format", and the name of the "estimator"
    arrays: dict[str, np.ndarray]


def write(path: PathLike, contents: Contents) -> None:
    def plain(value: Any) -> Any:
        return value.tolist() if hasattr(value, "tolist") else os.fspath(value)

    check_replaceable(local_path(path), unlike_a_model)
    # Some arrays are optional, so a lost one would go unnoticed without their list.
    text = json.dumps(contents.header | {"arrays": sorted(contents.arrays)}, default=plain)
    header = np.frombuffer(text.encode(), np.uint8)
    with replacing(path) as file:
        np.savez(file, allow_pickle=False, header=header, **contents.arrays)


def read(path: PathLike, build: Callable[[Contents], Result]) -> Result:
    with local_path(path).open("rb") as file:
        try:
            arrays = _arrays(file)
            header = json.loads(arrays.pop("header").tobytes())
            if header["format"] not in range(1, FORMAT + 1):
                raise InputError(
                    f"this widelimit reads estimator formats 1 to {FORMAT}, got {shown(header['format'])}; upgrade it"
                )
            if header.get("arrays", sorted(arrays)) != sorted(arrays):
                raise InputError("it is damaged, as some of its arrays are missing; fit it again")
            return build(Contents(header, arrays))
        except InputError as error:
            raise InputError(f"{path}: {error}") from None
        except Exception:  # a damaged archive can raise nearly anything
            raise InputError(f"{path}: not an estimator that widelimit saved, or a damaged one") from None


def _arrays(file: BinaryIO) -> dict[str, Any]:
    def check_size(shape: tuple[int, ...], itemsize: int) -> None:
        require_memory(math.prod(shape) * itemsize, "it is damaged or too large: one array", "use a larger machine")

    arrays = {}
    with zipfile.ZipFile(file) as archive:
        for name in archive.namelist():
            with archive.open(name) as member:
                arrays[name.removesuffix(".npy")] = read_npy(member, check_size)
    return arrays


def packed(estimator: Any, task: Task, learnt: dict[str, Any]) -> Contents:
    """`task` is the kernel that was fitted."""
    options = estimator.get_params(deep=False)
    options |= {"net": task.net.to_dict(), "kind": task.kind, "dtype": task.dtype, "invariance": task.invariance}
    arrays = {name: value for name, value in learnt.items() if isinstance(value, np.ndarray) and value.dtype != object}
    header = {
        "format": FORMAT,
        "estimator": type(estimator).__name__,
        "options": options,
        "learnt": {name: value for name, value in learnt.items() if name not in arrays},
    }
    return Contents(header, arrays)


def unpacked(contents: Contents, cls: Any, names: Sequence[str]) -> Any:
    header = contents.header
    if header["estimator"] != cls.__name__:
        raise InputError(f"it holds a {header['estimator']}; load it with that class")
    options = {name: tuple(value) if isinstance(value, list) else value for name, value in header["options"].items()}
    estimator = cls(**options | {"net": Network.from_dict(header["options"]["net"])})
    learnt = dict(contents.arrays)
    for name, value in header["learnt"].items():
        learnt[name] = np.array(value, object) if isinstance(value, list) else value
    expected = (len(learnt["X_train_"]), len(learnt.get("classes_", learnt["output_scale_"])))
    if learnt["weights_"].shape != expected or not np.isfinite(learnt["weights_"]).all():
        raise InputError(f"it is damaged, as its weights are not finite numbers of shape {expected}; fit it again")
    if not learnt["output_scale_"].all():  # version 0.1 gave a target of zeros no error bars at all
        learnt["output_scale_"] = np.where(learnt["output_scale_"] == 0, 1.0, learnt["output_scale_"])
    vars(estimator).update({name: learnt[name] for name in names if name in learnt or name not in OPTIONAL})
    return estimator
