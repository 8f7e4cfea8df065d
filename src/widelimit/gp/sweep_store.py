"""A sweep's store, as `classify` meets it: it may already hold the kernel, and otherwise it takes one more."""

from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np

from widelimit.errors import InputError
from widelimit.gp.sweeps import LENGTHSCALES, block_store, sweep_order, sweep_readouts
from widelimit.kernels.store.fingerprint import fingerprint
from widelimit.kernels.store.reading import METADATA, open_gram
from widelimit.kernels.store.seals import seal_of
from widelimit.kernels.task import Task
from widelimit.model.correlations import Correlation, Matern
from widelimit.model.network import Network


class Swept(NamedTuple):
    gram: np.ndarray
    readout: Correlation  # the sweep's own, of which it prints three digits


def is_sweep_store(store: Path) -> bool:
    return block_store(store, 0).is_dir() and not (store / METADATA).exists()


def store_within(store: Path, task: Task, x1: np.ndarray, x2: np.ndarray | None) -> Path:
    """A place for another kernel, named after it."""
    return store / f"classify-{seal_of(fingerprint(task, x1, x2))[:12]}.zarr"


def swept_gram(store: Path, net: Network, task: Task, x: np.ndarray, classes: np.ndarray) -> Swept | None:
    """The task's kernel, if a finished sweep of `net` on all these images had its readout."""
    try:
        stored = open_gram(block_store(store, 0))
        readouts = sweep_readouts(LENGTHSCALES if stored.lengthscales is None else stored.lengthscales)
        matches = [each for each in readouts if task.net in map(net.with_readout, _spellings(each))]
    except InputError:
        return None
    matches.sort(key=lambda each: net.with_readout(each) != task.net)
    for shuffle in (True, False) if matches else ():
        order = sweep_order(classes, shuffle)
        if stored.fingerprint == fingerprint(replace(task, net=net, readouts=tuple(readouts)), x[order], None):
            places = np.argsort(order)
            return Swept(stored[:, :, readouts.index(matches[0])][np.ix_(places, places)], matches[0])
    return None


def _spellings(readout: Correlation) -> list[Correlation]:
    if isinstance(readout, Matern):
        return [readout, Matern(float(f"{readout.lengthscale:.3g}"))]
    return [readout]
