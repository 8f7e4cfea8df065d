"""What every reader returns, and the limits and conventions that they share."""

import gzip
import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import IO, Any

import numpy as np

from widelimit.errors import InputError
from widelimit.model.lowering import shape_text
from widelimit.runtime import require_memory

MAX_IMAGE_VALUES = 2**26
MAX_VALUES = 2**32
SPLITS = {"train": ("train", "training"), "test": ("test", "t10k", "testing"), "val": ("val", "valid", "validation")}


@dataclass
class Contents:
    """Pixels as they were stored, one image along the first axis."""

    pixels: np.ndarray
    labels: np.ndarray | None = None
    layout: str | None = None  # of the channels, where the format says
    notes: list[str] = field(default_factory=list)  # what was decided on the way
    sources: np.ndarray | None = None  # each image's file, where it has its own


def check_extent(shape: Sequence[int], bytes_per_value: int = 1) -> None:
    """Refuse a declared shape before anything of that size is read."""
    if math.prod(shape[1:]) > MAX_IMAGE_VALUES or math.prod(shape) > MAX_VALUES:
        raise InputError(
            f"it holds {shape_text(shape)} values, past the limit of {MAX_IMAGE_VALUES:,} in an image and "
            f"{MAX_VALUES:,} in all; split it or shrink the images"
        )
    require_memory(math.prod(shape) * bytes_per_value, "loading it", "split it, or try --limit or --resize")


def opened(path: Path) -> Any:
    """For reading, through gzip if it is compressed."""
    with path.open("rb") as file:
        compressed = file.read(2) == b"\x1f\x8b"
    return gzip.open(path) if compressed else path.open("rb")


def read_at_most(file: IO[bytes], size: int) -> bytearray:
    """Grows with what is really there, whatever a header claims."""
    data = bytearray()
    while len(data) < size and (chunk := file.read(min(size - len(data), 2**22))):
        data += chunk
    return data


def balanced_subset(labels: np.ndarray | None, count: int, limit: int | None) -> np.ndarray | slice:
    """The first images of each class in equal numbers, as far as the classes last, in their own order."""
    if labels is None or limit is None or limit >= count:
        return slice(limit)
    order = np.argsort(labels, kind="stable")
    ranks = np.empty(count, int)
    ranks[order] = np.arange(count) - np.searchsorted(labels[order], labels[order])
    return np.sort(np.argsort(ranks, kind="stable")[:limit])
