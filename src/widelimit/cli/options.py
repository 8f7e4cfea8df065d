"""Arguments and groups of options that several commands take."""

import os
import re
import unicodedata
from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any

import numpy as np
from typer import Argument, Option

import widelimit as wl
from widelimit.errors import InputError, one_of, real_number, shown, whole_number
from widelimit.kernels.exact import ExactKernel
from widelimit.kernels.store.cluster import connected
from widelimit.kernels.task import one_kind
from widelimit.model.correlations import Correlation
from widelimit.model.network import Network, check_alterable
from widelimit.model.presets import PRESETS
from widelimit.model.record import built_in_types
from widelimit.support.threads import slices

WHITENED_VALUES = 2**22  # at a time
DATA_SUFFIXES = (".npy", ".npz", ".csv", ".tsv", ".gz", ".bin", ".mat", ".h5", ".hdf5", ".parquet", ".ts", ".arff")

Model = Annotated[str, Argument(metavar="MODEL", help=f"A TOML file, or a preset: {', '.join(PRESETS)}.")]
DATA_HELP = "A folder of pictures or WAV, a table, .ts, ARFF, .npy, .npz, .mat, HDF5, Parquet, IDX or CIFAR batches."
Data = Annotated[Path, Argument(metavar="DATA", help=DATA_HELP)]
OptionalData = Annotated[Path | None, Argument(metavar="[DATA]", help=f"{DATA_HELP} Or give --shape.")]
Readout = Annotated[
    str | None, Option(help="Replace the last layer's correlation: independent, mean_pool, or such as matern:17.")
]
Engine = Annotated[str, Option(help="auto, fused or reference.")]
Threads = Annotated[int | None, Option(help="How many threads to use.", show_default="all cores")]
Shuffle = Annotated[bool, Option(help="Shuffle the images, always in the same way, before dividing them into folds.")]
Plot = Annotated[Path | None, Option(help="Save a figure here (.png, .pdf or .svg).")]
Inducing = Annotated[int | None, Option(help="Approximate the kernel through this many of the images.")]
GROUPS_HELP = "What must be held out together, such as patients: a column, a file, or 'folders' within the classes."
Groups = Annotated[str | None, Option(help=GROUPS_HELP)]
OnlyClasses = Annotated[str | None, Option(help="classification: the labels are classes, whatever they look like.")]
Store = Annotated[Path | None, Option(help="Keep the kernel here, so that the work resumes after a stop.")]


@dataclass
class Computing:
    kind: Annotated[str, Option(help="nngp or ntk.")] = "nngp"
    dtype: Annotated[str, Option(help="float64, or float32, which is about three times as fast.")] = "float64"
    threads: Threads = None
    invariance: Annotated[str | None, Option(help="flip: treat an image and its mirror image alike.")] = None

    def kernel(self, net: wl.Network, **options: Any) -> ExactKernel:
        """It checks the options before any data is read, so that no file takes the blame for one."""
        return ExactKernel(
            net, one_kind(self.kind), self.dtype, threads=self.threads, invariance=self.invariance, **options
        )


@dataclass
class Approximating:
    rank: Annotated[
        int | None, Option(help="Approximate the kernel in linear time, by features of this rank: 256, say.")
    ] = None
    tail: Annotated[str, Option(help="With --rank: how many of the last layers are exact, or auto.")] = "auto"

    def __post_init__(self) -> None:
        if self.rank is not None:
            whole_number("rank", self.rank)
        elif self.tail != "auto":
            raise InputError("--tail: it is the exact part of an approximation; give --rank too, or leave it out")

    @property
    def options(self) -> dict[str, Any]:
        return {"rank": self.rank, "tail": int(self.tail) if self.tail.lstrip("-").isdecimal() else self.tail}


@dataclass
class Whitening:
    whiten: Annotated[bool, Option("--whiten", help="Whiten each frequency first, which suits small sets.")] = False
    zca: Annotated[bool, Option("--zca", help="Whiten the images first, with ZCA fitted on DATA.")] = False
    zca_regularization: Annotated[float, Option(help="Relative to the pixels' mean variance.")] = 0.1

    def __post_init__(self) -> None:
        if self.whiten and self.zca:
            raise InputError("--whiten and --zca are two kinds of whitening; give one")

    def fitted_on(self, images: np.ndarray, net: Network, dtype: str = "float64") -> Callable[[np.ndarray], np.ndarray]:
        if not self.whiten and not self.zca:
            return np.asarray
        check_alterable(net, "--whiten" if self.whiten else "--zca")
        whitening = (wl.Whiten() if self.whiten else wl.ZCA(regularization=self.zca_regularization)).fit(images)

        def in_parts(x: np.ndarray) -> np.ndarray:
            out = np.empty(x.shape, dtype)
            for part in slices(len(x), max(WHITENED_VALUES // x[0].size, 1)):
                out[part] = whitening.transform(x[part])
            return out

        return whitening.transform if dtype == "float64" else in_parts


@dataclass
class Cluster:
    workers: Annotated[int | None, Option(help="Start this many local Dask workers.", rich_help_panel="Dask")] = None
    scheduler: Annotated[str | None, Option(help="Use the scheduler at this address.", rich_help_panel="Dask")] = None

    def client(self, store: Path | None) -> AbstractContextManager:
        if store is None and (self.workers is not None or self.scheduler is not None):
            raise InputError("a cluster's tiles go to a store; give --store, or for `kernel` an output named *.zarr")
        return connected(self.scheduler, self.workers)


def load_model(
    model: str, readout: str | None = None, remedy: str = "name the model first, and the data after it"
) -> wl.Network:
    """`remedy` is for a file of data in the model's place."""
    if Path(model).suffix.casefold() in DATA_SUFFIXES:
        raise InputError(f"MODEL: expected a network's TOML file or a preset, got {model}; {remedy}")
    is_file = Path(model).is_file() or Path(model).suffix or os.sep in model
    net = wl.Network.load(model) if is_file else PRESETS[one_of("MODEL (no such file, so a preset)", model, PRESETS)]
    return net if readout is None else net.with_readout(_correlation(readout))


def _correlation(text: str) -> Correlation:
    """From "mean_pool" or "matern:17", or as `sweep` prints them: "mean pooling" or "Matérn 17"."""
    spelling = unicodedata.normalize("NFKD", text).replace("\N{COMBINING ACUTE ACCENT}", "").strip()
    name, _, scale = re.sub(r"\s+(?=[\d.]+(e[-+]?\d+)?$)(?<!:\s)", ":", spelling).partition(":")
    name = re.sub("(?i)pooling$", "pool", name)
    by_type = built_in_types(Correlation)
    cls = by_type[one_of("--readout", name, by_type)]
    scales = numbers("--readout", scale or None, float) or []
    takes_a_scale = bool(cls.continuous)
    if len(scales) != (1 if takes_a_scale else 0):
        example = f"{cls.type}:4.5, with a {cls.scale_field}" if takes_a_scale else f"{cls.type} alone"
        raise InputError(f"--readout: expected {example}, got {shown(text)}")
    return cls(*(real_number(f"--readout, {cls.scale_field}", scale, above=0) for scale in scales))


def numbers(place: str, text: str | list[str] | None, kind: type = int) -> list[Any] | None:
    """From "16,64,256", or from an option that was given several times."""
    if text is None:
        return None
    text = text if isinstance(text, str) else ",".join(text)
    try:
        return [kind(part) for part in re.split(r"[,\s]+", text.strip())]
    except ValueError:
        what = "whole numbers" if kind is int else "numbers"
        raise InputError(f"{place}: expected {what} with commas between them, got {shown(text)}") from None
