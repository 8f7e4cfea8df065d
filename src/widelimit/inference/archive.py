"""A fitted estimator as a file: an .npz of plain arrays, one of which is a JSON header."""

import json
import math
import os
import zipfile
from collections.abc import Sequence
from typing import Any, BinaryIO

import numpy as np

from widelimit.disk import PathLike, local_path, replacing
from widelimit.engines.task import Task
from widelimit.errors import InputError, shown
from widelimit.model.network import Network
from widelimit.npy import read_npy
from widelimit.runtime import require_memory

FORMAT = 1


def write(path: PathLike, estimator: Any, task: Task, learnt: dict[str, Any]) -> None:
    """`task` is the kernel that was fitted."""
    options = estimator.get_params(deep=False) | {"net": task.net.to_dict(), "kind": task.kind, "dtype": task.dtype}
    if options.get("output_scale") is None:  # so that the first release still reads what it could have written
        options.pop("output_scale", None)
    arrays = {name: value for name, value in learnt.items() if isinstance(value, np.ndarray) and value.dtype != object}
    header = {
        "format": FORMAT,
        "estimator": type(estimator).__name__,
        "options": options,
        "learnt": {name: value for name, value in learnt.items() if name not in arrays},
    }
    text = json.dumps(header, default=lambda value: value.tolist() if hasattr(value, "tolist") else os.fspath(value))
    with replacing(path) as file:
        np.savez(file, allow_pickle=False, header=np.frombuffer(text.encode(), np.uint8), **arrays)


def read(path: PathLike, cls: Any, names: Sequence[str]) -> Any:
    with local_path(path).open("rb") as file:
        try:
            return _estimator(_arrays(file), cls, names)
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


def _estimator(learnt: dict[str, Any], cls: Any, names: Sequence[str]) -> Any:
    header = json.loads(learnt.pop("header").tobytes())
    if header["format"] != FORMAT:
        raise InputError(f"this widelimit reads estimator format {FORMAT}, got {shown(header['format'])}; upgrade it")
    if header["estimator"] != cls.__name__:
        raise InputError(f"it holds a {header['estimator']}; load it with that class")
    options = {name: tuple(value) if isinstance(value, list) else value for name, value in header["options"].items()}
    estimator = cls(**options | {"net": Network.from_dict(header["options"]["net"])})
    for name, value in header["learnt"].items():
        learnt[name] = np.array(value, object) if isinstance(value, list) else value
    expected = (len(learnt["X_train_"]), len(learnt.get("classes_", learnt["output_scale_"])))
    if learnt["weights_"].shape != expected or not np.isfinite(learnt["weights_"]).all():
        raise InputError(f"it is damaged, as its weights are not finite numbers of shape {expected}; fit it again")
    if not learnt["output_scale_"].all():  # version 0.1 gave a target of zeros no error bars at all
        learnt["output_scale_"] = np.where(learnt["output_scale_"] == 0, 1.0, learnt["output_scale_"])
    vars(estimator).update({name: learnt[name] for name in names if name in learnt or name != "feature_names_in_"})
    return estimator
