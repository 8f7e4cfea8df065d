"""The options for reading images, and what it takes to use two sets together."""

import math
import warnings
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import numpy as np
from typer import Option

from widelimit.cli.display import tell
from widelimit.errors import InputError, lengths, one_of
from widelimit.model.arrays import largest_magnitude
from widelimit.model.lowering import shape_text

if TYPE_CHECKING:
    from widelimit.data.load import Loaded, ShapeCheck

LIKE_SCALES = 3  # the most that two sets' largest values may differ by, without a warning
COLUMN_HELP = "Which column or array holds the labels: a name, a number from 1, first, last, none, or one-hot 1-10."
LABELS_HELP = "A file of labels: a vector, or a table, whose rows may name the pictures' files."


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
    label_column: Annotated[str | None, _reading(COLUMN_HELP)] = None
    labels: Annotated[Path | None, _reading(LABELS_HELP)] = None
    encoding: Annotated[str | None, _reading("Of text that is not UTF-8, UTF-16 or Windows-1252: shift_jis, say.")] = (
        None
    )

    def load(self, path: Path, check_shape: "ShapeCheck", needs_labels: bool = False, **changes: Any) -> "Loaded":
        from widelimit.data.load import Reading

        loaded = Reading(**asdict(self) | changes).load(path, needs_labels, check_shape)
        tell(f"{path}: {loaded.data.summary}")
        return loaded

    def load_labelled(self, path: Path, check_shape: "ShapeCheck") -> tuple["Loaded", np.ndarray]:
        loaded = self.load(path, check_shape, needs_labels=True)
        if loaded.data.labels is None:
            raise InputError(f"{path}: it has no labels; use one subfolder for each class, --label-column or --labels")
        return loaded, loaded.data.labels

    def load_beside(
        self, first: "Loaded", path: Path, check_shape: "ShapeCheck", labels: Path | None = None, **changes: Any
    ) -> tuple[np.ndarray, "Loaded"]:
        """The first set's images, and a second set that matches them and need not have labels."""
        from widelimit.data.label_files import is_table

        changes["labels"] = labels
        if self.labels and is_table(self.labels) and not labels:  # the column is that table's
            changes["label_column"] = None
        try:
            second = self.load(path, check_shape, labels is not None, **changes)
        except InputError as error:
            if self.label_column is None:
                raise
            try:  # the second set may lack that column
                second = self.load(path, check_shape, labels is not None, **changes | {"label_column": "none"})
            except InputError:
                raise error from None
        ours, theirs = _with_like_channels(first.data.images, _on_one_scale(first, second, path), path)
        small, large = sorted(map(largest_magnitude, (ours, theirs)))
        if large > LIKE_SCALES * small > 0:
            message = f"{path}: its values and DATA's are on scales {large / small:.0f} times apart; try --rescale"
            warnings.warn(message, stacklevel=2)
        return ours, second._replace(data=replace(second.data, images=theirs))

    def image_shape(self, default: tuple[int, ...]) -> tuple[int, ...]:
        """From --shape and --resize alone, with the channels first."""
        from widelimit.data.contents import check_extent
        from widelimit.data.layout import channels_first, guess_layout
        from widelimit.data.load import picture_size

        shape = lengths("--shape", self.shape or default)
        check_extent((1, *shape), remedy="give a smaller --shape, as --resize would make it")
        layout = one_of("--layout", self.layout, ("first", "last", "none")) if self.layout else guess_layout(shape)
        shape = channels_first(np.broadcast_to(0, (1, *shape)), layout).shape[1:]
        return (shape[0], *picture_size(self.resize)) if self.resize and len(shape) == 3 else shape


def _on_one_scale(first: "Loaded", second: "Loaded", path: Path) -> np.ndarray:
    """The second set's images. Where each set's depth was guessed, one odd value must not set them apart."""
    images = second.data.images
    if not (first.guessed_divisor and second.guessed_divisor):
        return images
    ratio = (largest_magnitude(images) or 1) / (largest_magnitude(first.data.images) or 1)
    factor = second.guessed_divisor / first.guessed_divisor
    if abs(math.log(ratio * factor)) >= abs(math.log(ratio)):
        return images
    tell(
        f"{path}: its values are like DATA's as stored, so they are divided by {first.guessed_divisor:,} as those are."
    )
    return images * factor


def _with_like_channels(ours: np.ndarray, theirs: np.ndarray, path: Path) -> tuple[np.ndarray, np.ndarray]:
    if ours.shape[1:] == theirs.shape[1:]:
        return ours, theirs
    same_size = ours.shape[2:] == theirs.shape[2:]
    if same_size and ours.ndim > 2 and {ours.shape[1], theirs.shape[1]} == {1, 3}:
        tell("One set is grey and the other coloured, so the grey one fills all three channels.")
        ours, theirs = (np.broadcast_to(x, (len(x), 3, *x.shape[2:])) for x in (ours, theirs))
        return ours, theirs
    remedy = "save both with the same channels" if same_size else "give one size with --resize"
    raise InputError(
        f"{path}: its images are {shape_text(theirs.shape[1:])}, and DATA's {shape_text(ours.shape[1:])}; {remedy}"
    )
