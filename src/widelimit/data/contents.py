"""What every reader is asked and returns, and the limits and conventions that they share."""

import gzip
import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import IO, TYPE_CHECKING, Any, NamedTuple

import numpy as np

from widelimit.errors import InputError
from widelimit.model.shapes import shape_text
from widelimit.support.memory import require_memory

if TYPE_CHECKING:
    from widelimit.data.pictures.stack import PictureStack

MAX_IMAGE_VALUES = 2**26
MAX_VALUES = 2**32
SPLITS = {"train": ("train", "training"), "test": ("test", "t10k", "testing"), "val": ("val", "valid", "validation")}


@dataclass(frozen=True)
class Request:
    """The arguments of `load_images` that bear on reading."""

    split: str = "train"
    label_column: str | None = None
    encoding: str | None = None
    shape: tuple[int, ...] | None = None
    layout: str | None = None
    size: tuple[int, int] | None = None
    chooses_size: str = ""  # the rule, if `resize=` names one
    groups: str | None = None  # the name of a column or an array, if there is one; or "folders"
    headings: Sequence[str] = ()  # of the training table
    text_columns: Sequence[str] = ()  # among those headings
    rate: int | None = None  # of the training sounds
    has_label_file: bool = False

    @property
    def wants_no_labels(self) -> bool:
        return (self.label_column or "").strip().casefold() == "none"


class Annotation(NamedTuple):
    """Labels or groups. They are read on demand, so that what is wrong with them stops only those who need them."""

    origin: str  # such as "column 3"
    read: Callable[[np.ndarray], np.ndarray]  # those of the images with these indices


@dataclass(frozen=True)
class Ready:
    """Signals or rows of features, which are neither arranged nor scaled as pixels are."""

    count: int
    take: Callable[[np.ndarray], Any]  # those with these indices, as `Images.images` holds them

    def __len__(self) -> int:
        return self.count


@dataclass
class Contents:
    """Pixels as they were stored, one image along the first axis."""

    pixels: "np.ndarray | PictureStack | Ready"
    labels: Annotation | None = None
    groups: Annotation | None = None
    layout: str | None = None  # of the channels, where the format says
    notes: list[str] = field(default_factory=list)  # what was decided on the way
    sources: np.ndarray | None = None  # each image's name, where it has one
    root: Path | None = None  # the folder that those names start from
    headings: Sequence[str] = ()  # of a table's columns of pixels, with "" where there is none
    ids: dict[str, Callable[[], list[str]]] = field(default_factory=dict)  # what names each image, by `id_key`
    outside_split: np.ndarray | bool = False  # a mask of the images
    rate: int | None = None  # of sounds, in samples a second, once they have been read


def vector_annotation(origin: str, read: Callable[[], np.ndarray], count: int) -> Annotation:
    def of_rows(rows: np.ndarray) -> np.ndarray:
        if (values := read()).shape[:1] != (count,) or values.ndim > 2:
            raise InputError(f"expected one label for each of the {count:,} images, got {values.shape} in {origin}")
        return values[rows]

    return Annotation(origin, of_rows)


def check_extent(shape: Sequence[int], bytes_per_value: int = 1, remedy: str = "split it") -> None:
    """Refuse a declared shape before anything of that size is read."""
    if math.prod(shape[1:]) > MAX_IMAGE_VALUES or math.prod(shape) > MAX_VALUES:
        raise InputError(
            f"it holds {shape_text(shape)} values, past the limit of {MAX_IMAGE_VALUES:,} in an image and "
            f"{MAX_VALUES:,} in all; {remedy}"
        )
    require_memory(math.prod(shape) * bytes_per_value, "loading it", remedy)


def read_at_most(file: IO[bytes], size: int) -> bytearray:
    """Grows with what is really there, whatever a header claims."""
    data = bytearray()
    while len(data) < size and (chunk := file.read(min(size - len(data), 2**22))):
        data += chunk
    return data


def opened(path: Path) -> Any:
    """For reading, through gzip if it is compressed."""
    with path.open("rb") as file:
        compressed = file.read(2) == b"\x1f\x8b"
    return gzip.open(path) if compressed else path.open("rb")


@contextmanager
def naming(place: object) -> Iterator[None]:
    """Whatever goes wrong with a file becomes an `InputError` that names it."""
    try:
        yield
    except InputError as error:
        raise InputError(f"{place}: {error}") from None
    except FileNotFoundError:
        raise InputError(f"{place}: there is no such file or folder") from None
    except (ImportError, Warning):  # a missing extra, or a warning that the caller has made an error
        raise
    except Exception as error:  # the formats' libraries raise nearly anything, and for sound files too
        cause = str(error) or type(error).__name__
        raise InputError(f"{place}: it cannot be read ({cause}); copy or save it again, or leave it out") from None
