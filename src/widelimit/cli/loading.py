"""The options for reading data."""

from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import numpy as np
from typer import Option

from widelimit.cli.display import tell
from widelimit.errors import InputError
from widelimit.model.network import Network, check_alterable, reads_packed_items

if TYPE_CHECKING:
    from widelimit.data.layout import ShapeCheck
    from widelimit.data.load import Loaded

ENCODING_HELP = "Of text that is not UTF-8, UTF-16 or Windows-1252: shift_jis, say."
SPLIT_HELP = "train, test or val, where the data has several."
COLUMN_HELP = "The labels' column or array: a name, a number from 1, first, last, none, or several, as a,b or 1-10."
LABELS_HELP = "A file of labels: a vector, or a table, whose rows may name the pictures' files."


def _reading(text: str, *names: str) -> Any:
    return Option(*names, help=text, rich_help_panel="Reading the data")


@dataclass
class Loading:
    limit: Annotated[int | None, _reading("Take this many images, balanced over the classes.")] = None
    split: Annotated[str, _reading(SPLIT_HELP)] = "train"
    shape: Annotated[str | None, _reading("The shape of one image, such as 28x28, 3x32x32, or 1x150 for a signal.")] = (
        None
    )
    layout: Annotated[str | None, _reading("Where the channel axis is: first, last or none.")] = None
    resize: Annotated[str | None, _reading("Resize every image, as 32, 24x32 (height x width), auto or median.")] = None
    rescale: Annotated[bool, _reading("Divide each set of images by its largest magnitude.", "--rescale")] = False
    label_column: Annotated[str | None, _reading(COLUMN_HELP)] = None
    labels: Annotated[Path | None, _reading(LABELS_HELP)] = None
    encoding: Annotated[str | None, _reading(ENCODING_HELP)] = None

    def suited_to(self, net: Network) -> "Loading":
        """Rows stay flat for a network that was made for rows, and masks and graphs are read as `kernel` takes them."""
        if self.rescale or self.resize:
            check_alterable(net, "--rescale" if self.rescale else "--resize")
        if reads_packed_items(net):
            return replace(self, layout=self.layout or "first")
        if net.input_shape is None or len(net.input_shape) > 1 or self.shape:
            return self
        return replace(self, shape=str(net.input_shape[0]))

    def load(
        self, path: Path, check_shape: "ShapeCheck", needs_labels: bool = False, takes_any: bool = False, **changes: Any
    ) -> "Loaded":
        """Only a command that `takes_any` gets a list of signals or a data frame."""
        from widelimit.data.items import require_array
        from widelimit.data.load import Reading

        loaded = Reading(**asdict(self) | changes).load(path, needs_labels, check_shape)
        tell(f"{path}: {loaded.data.summary}")
        if not takes_any:
            require_array(loaded.data.images, path)
        return loaded

    def load_labelled(
        self, path: Path, check_shape: "ShapeCheck", takes_any: bool = False, **changes: Any
    ) -> tuple["Loaded", np.ndarray]:
        """Only a command that `takes_any` gets several targets."""
        loaded = self.load(path, check_shape, needs_labels=True, takes_any=takes_any, **changes)
        labels = loaded.data.labels
        if labels is None:
            raise InputError(f"{path}: it has no labels; use one subfolder for each class, --label-column or --labels")
        if labels.ndim > 1 and not takes_any:
            raise InputError(
                f"{path}: only `widelimit fit` takes {labels.shape[1]} targets; give --label-column one column"
            )
        return loaded, labels

    def load_beside(
        self, first: "Loaded", path: Path, check_shape: "ShapeCheck", labels: Path | None = None, **changes: Any
    ) -> "Loaded":
        """A second set, which is made like the first."""
        from widelimit.data.second_set import load_beside

        second = load_beside(first, path, asdict(self) | changes, labels, check_shape)
        tell(f"{path}: {second.data.summary}")
        return second

    def image_shape(self, net: Network, default: tuple[int, ...]) -> tuple[int, ...]:
        """Where there is no data."""
        from widelimit.data.layout import stated_shape

        if net.input_shape and not self.shape:
            return stated_shape(net.input_shape, "first", self.resize)
        return stated_shape(self.shape or default, self.layout, self.resize)


@dataclass
class TestLoading(Loading):
    split: Annotated[str, _reading(SPLIT_HELP)] = "test"
