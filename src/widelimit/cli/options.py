"""Arguments and groups of options that several commands take."""

import os
import re
import warnings
from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import numpy as np
from typer import Argument, Option

import widelimit as wl
from widelimit.cli.display import tell
from widelimit.errors import InputError, lengths, one_of, shown
from widelimit.gram.cluster import connected
from widelimit.model.arrays import largest_magnitude
from widelimit.model.correlations import CORRELATIONS, Decaying
from widelimit.model.lowering import shape_text
from widelimit.model.presets import PRESETS

if TYPE_CHECKING:
    from widelimit.data.load import Images

FIGURE_SUFFIXES = (".png", ".pdf", ".svg")
DATA_SUFFIXES = (".npy", ".npz", ".csv", ".tsv", ".gz", ".bin")
LIKE_SCALES = 3  # the most that two sets' largest values may differ by, without a warning

Model = Annotated[str, Argument(metavar="MODEL", help=f"A TOML file, or a preset: {', '.join(PRESETS)}.")]
DATA_HELP = "Images: .npy, .npz, .csv, a folder of pictures, IDX or CIFAR-10 batches."
Data = Annotated[Path, Argument(metavar="DATA", help=DATA_HELP)]
OptionalData = Annotated[Path | None, Argument(metavar="[DATA]", help=f"{DATA_HELP} Or give --shape.")]
Readout = Annotated[
    str | None, Option(help="Replace the last layer's correlation: independent, mean_pool, or such as matern:17.")
]
Engine = Annotated[str, Option(help="auto, fused or reference.")]
Threads = Annotated[int | None, Option(help="How many threads to use.", show_default="all cores")]
Plot = Annotated[Path | None, Option(help="Save a figure here (.png, .pdf or .svg).")]
Store = Annotated[Path | None, Option(help="Keep the kernel here, so that the work resumes after a stop.")]


def _reading(text: str, *names: str) -> Any:
    return Option(*names, help=text, rich_help_panel="Reading the images")


@dataclass
class Loading:
    limit: Annotated[int | None, _reading("Take this many images, balanced over the classes.")] = None
    split: Annotated[str, _reading("train, test or val, where the data has several.")] = "train"
    shape: Annotated[str | None, _reading("The shape of one image, such as 28x28 or 3x32x32.")] = None
    layout: Annotated[str | None, _reading("Where the channel axis is: first, last or none.")] = None
    resize: Annotated[str | None, _reading("Resize every image, such as 32 or 24x32 (height x width).")] = None
    rescale: Annotated[bool, _reading("Divide each set of images by its largest magnitude.", "--rescale")] = False
    label_column: Annotated[str | None, _reading("In a CSV: a heading, a number from 1, first, last or none.")] = None
    labels: Annotated[Path | None, _reading("A .npy or IDX file of labels.")] = None

    def load(self, path: Path, **changes: Any) -> "Images":
        data = wl.load_images(path, **asdict(self) | changes)
        tell(f"{path}: {data.summary}")
        return data

    def load_beside(self, training: np.ndarray, path: Path, **changes: Any) -> tuple[np.ndarray, "Images"]:
        """The first set of images, and a second that matches it and need not have its labels."""
        from widelimit.data.table import MissingColumn

        try:
            data = self.load(path, **changes)
        except MissingColumn:
            data = self.load(path, **changes | {"label_column": "none"})
        theirs, ours = data.images.shape[1:], training.shape[1:]
        if {theirs[0], ours[0]} == {1, 3} and theirs[1:] == ours[1:] and len(ours) > 1:
            tell("One set is grey and the other coloured, so the grey one fills all three channels.")
            training, images = (np.broadcast_to(x, (len(x), 3, *ours[1:])) for x in (training, data.images))
            data = replace(data, images=images)
        elif theirs != ours:
            remedy = "save both with the same channels" if theirs[1:] == ours[1:] else "give one size with --resize"
            raise InputError(f"{path}: its images are {shape_text(theirs)}, and DATA's {shape_text(ours)}; {remedy}")
        small, large = sorted(map(largest_magnitude, (data.images, training)))
        if large > LIKE_SCALES * small > 0:
            message = f"{path}: its values and DATA's are on scales {large / small:.0f} times apart; try --rescale"
            warnings.warn(message, stacklevel=2)
        return training, data

    def load_labelled(self, path: Path) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The images, their labels and their sources."""
        data = self.load(path)
        if data.labels is None:
            raise InputError(f"{path}: it has no labels; use one subfolder for each class, --label-column or --labels")
        return data.images, data.labels, data.sources

    def image_shape(self, default: tuple[int, ...]) -> tuple[int, ...]:
        """From --shape alone, with the channels first."""
        from widelimit.data.contents import check_extent
        from widelimit.data.layout import channels_first, guess_layout

        shape = lengths("--shape", self.shape or default)
        check_extent((1, *shape))
        layout = one_of("--layout", self.layout, ("first", "last", "none")) if self.layout else guess_layout(shape)
        return channels_first(np.broadcast_to(0, (1, *shape)), layout).shape[1:]


@dataclass
class Computing:
    kind: Annotated[str, Option(help="nngp or ntk.")] = "nngp"
    dtype: Annotated[str, Option(help="float64, or float32, which is about three times as fast.")] = "float64"
    threads: Threads = None


@dataclass
class Whitening:
    zca: Annotated[bool, Option("--zca", help="Whiten the images first, with ZCA fitted on DATA.")] = False
    zca_regularization: Annotated[float, Option(help="Relative to the pixels' mean variance.")] = 0.1

    def fitted_on(self, images: np.ndarray) -> Callable[[np.ndarray], np.ndarray]:
        return wl.ZCA(regularization=self.zca_regularization).fit(images).transform if self.zca else np.asarray


@dataclass
class Cluster:
    workers: Annotated[int | None, Option(help="Start this many local Dask workers.", rich_help_panel="Dask")] = None
    scheduler: Annotated[str | None, Option(help="Use the scheduler at this address.", rich_help_panel="Dask")] = None

    def client(self, store: Path | None) -> AbstractContextManager:
        if store is None and (self.workers is not None or self.scheduler is not None):
            raise InputError("a cluster's tiles go to a store; give --store, or for `kernel` an output named *.zarr")
        return connected(self.scheduler, self.workers)


def load_model(model: str, readout: str | None = None) -> wl.Network:
    if Path(model).suffix.casefold() in DATA_SUFFIXES:
        raise InputError(f"MODEL: {model} looks like data; name the model first, and the data after it")
    is_file = Path(model).is_file() or Path(model).suffix or os.sep in model
    net = wl.Network.load(model) if is_file else PRESETS[one_of("MODEL (no such file, so a preset)", model, PRESETS)]
    if readout is None:
        return net
    name, _, scale = readout.partition(":")
    by_type: dict[str, Any] = {cls.type: cls for cls in CORRELATIONS}
    cls, scales = by_type[one_of("--readout", name, by_type)], numbers("--readout", scale or None, float) or []
    if len(scales) != issubclass(cls, Decaying):
        example = f"{cls.type}:4.5, with a lengthscale" if issubclass(cls, Decaying) else f"{cls.type} alone"
        raise InputError(f"--readout: expected {example}, got {shown(readout)}")
    return net.with_readout(cls(*scales))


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


def check_output(path: Path | None, suffixes: tuple[str, ...], *inputs: Path | None) -> None:
    """Before the work starts, so that none is lost."""
    if path is None:
        return
    if path.suffix.casefold() not in suffixes:
        raise InputError(f"{path}: expected a name that ends in {' or '.join(suffixes)}")
    if not path.parent.is_dir() or not os.access(path.parent, os.W_OK):
        raise InputError(
            f"{path}: the folder {path.parent} does not exist or is not writable; create it, or choose another"
        )
    if path.is_dir() and path.suffix.casefold() != ".zarr":
        raise InputError(f"{path}: it is a folder; name a file")
    if path.exists() and any(each and each.exists() and path.samefile(each) for each in inputs):
        raise InputError(f"{path}: it is also an input, and would be overwritten; choose another name")
