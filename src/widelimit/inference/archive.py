"""A fitted estimator as a file: an .npz of plain arrays, one of which is a JSON header."""

import json
import os
import zipfile
import zlib
from collections.abc import Sequence
from typing import Any

import numpy as np

from widelimit.errors import InputError, shown
from widelimit.model.network import Network
from widelimit.runtime import PathLike, replacing

FORMAT = 1


def write(path: PathLike, estimator: Any, learnt: dict[str, Any]) -> None:
    task = estimator._task
    options = estimator.get_params(deep=False) | {"net": task.net.to_dict(), "kind": task.kind, "dtype": task.dtype}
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
    try:
        with open(path, "rb") as file:
            learnt = dict(np.load(file, allow_pickle=False))
        header = json.loads(learnt.pop("header").tobytes())
        if header["format"] != FORMAT:
            raise InputError(
                f"this widelimit reads estimator format {FORMAT}, got {shown(header['format'])}; upgrade it"
            )
        if header["estimator"] != cls.__name__:
            raise InputError(f"it holds a {header['estimator']}; load it with that class")
        options = {
            name: tuple(value) if isinstance(value, list) else value for name, value in header["options"].items()
        }
        estimator = cls(**options | {"net": Network.from_dict(header["options"]["net"])})
        for name, value in header["learnt"].items():
            learnt[name] = np.array(value, object) if isinstance(value, list) else value
        vars(estimator).update({name: learnt[name] for name in names if name in learnt or name != "feature_names_in_"})
    except InputError as error:
        raise InputError(f"{path}: {error}") from None
    except (ValueError, KeyError, TypeError, EOFError, MemoryError, zipfile.BadZipFile, zlib.error):
        raise InputError(f"{path}: not an estimator that widelimit saved, or a damaged one") from None
    return estimator
