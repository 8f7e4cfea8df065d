"""A diagnosis as users get it."""

import html
import textwrap
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from widelimit.errors import counted, printable
from widelimit.model.network import Network
from widelimit.support.disk import PathLike

FORMATS = {  # of the table's columns
    "variance": "{:.3g}",
    "correlation": "{:.3f}",
    "position_correlation": "{:.3f}",
    "gradient": "{:.3g}",
    "ntk_share": "{:.1%}",
    "width": "{:,.0f}",
    "width_share": "{:.0%}",
    "width_share_error": "{:.0%}",
}
HEADINGS = {
    "position_correlation": "by position",
    "ntk_share": "NTK",
    "width_share": "distance",
    "width_share_error": "+-",
}
SOUND = "No findings: the signal and the gradient pass through this network well."


@dataclass(frozen=True, repr=False)
class Diagnosis:
    """A network's layers at initialisation, as `diagnose` gives them. Print it for the table and the findings.

    The first five arrays have a value for each random layer's output, in the order of `layers`. One that is not
    defined, as a correlation is not for one image or one position, is NaN, and a dash in the table.

    Attributes:
        layers: The places of the random layers.
        variance: Of one value: the mean over images and positions.
        correlation: Between the feature maps of two different images: the mean over pairs.
        position_correlation: Between two different positions of one image: the mean over images.
        gradient: The squared length of an output's gradient in the layer's output. It is 1 at the output itself.
        ntk_share: The layer's share of the NTK's trace, with that of any gains and shifts after it.
        images: How many images were used.
        exact: Whether those five were computed, and not sampled.
        standard_error: For "variance" and "gradient", that of each value. It is 0 if they are exact.
        findings: What is wrong, each with its layer and a remedy. A sound network has none. They are heuristic.
        notes: How to read these numbers.
        net: The network; for a module its translation, or None if its limit was sampled.
        hidden: The indices in `layers` of those that have a width of their own, if the widths are known.
        width: Their channels, or None.
        width_share: Their shares of the distance from the limit, or None. They add up to 1, and are heuristic.
        width_share_error: The standard errors of those.
        ntk_distance: For a module, how far the NTK of one of its outputs is from the limit's, relative to that.
        largest_learning_rate: For a module, that from which SGD on `mse_loss(module(x), y) / 2` diverges at the start.
    """

    layers: list[str]
    variance: np.ndarray
    correlation: np.ndarray
    position_correlation: np.ndarray
    gradient: np.ndarray
    ntk_share: np.ndarray
    images: int
    exact: bool
    standard_error: Mapping[str, np.ndarray]
    findings: list[str]
    notes: list[str]
    net: Network | None = None
    hidden: list[int] = field(default_factory=list)
    width: np.ndarray | None = None
    width_share: np.ndarray | None = None
    width_share_error: np.ndarray | None = None
    ntk_distance: float | None = None
    largest_learning_rate: float | None = None

    @property
    def table(self) -> Any:
        """The numbers as a pandas `DataFrame`, with a row for each layer.

        >>> import widelimit as wl
        >>> wl.diagnose(wl.Network(wl.Dense(), wl.ReLU(), wl.Dense()), [[2.0]]).table["variance"].round(6).tolist()
        [4.0, 2.0]
        """
        import pandas as pd

        table = pd.DataFrame(index=range(len(self.layers)))
        for name in FORMATS:
            if (values := getattr(self, name)) is not None:
                table[name] = pd.Series(values, self.hidden if name.startswith("width") else None, dtype=float)
        return table.set_axis(pd.Index(self.layers, name="layer"))

    def plot(self, path: PathLike | None = None) -> Any:
        """All the numbers against the depth, in one Matplotlib `Figure`.

        Args:
            path: A .png, .pdf or .svg file to save it in.

        >>> import widelimit as wl
        >>> figure = wl.diagnose(wl.Network(wl.Dense(), wl.ReLU(), wl.Dense()), [[2.0], [1.0]]).plot("layers.png")
        """
        from widelimit.width.diagnosis.figures import layers_figure

        return layers_figure(self.table, path)

    def __repr__(self) -> str:
        return f"Diagnosis(layers=<{len(self.layers)}>, exact={self.exact}, findings=<{len(self.findings)}>)"

    def __str__(self) -> str:
        rows = [[printable(cell) for cell in row] for row in cells_of(self)]
        first, *others = (max(map(len, column)) for column in zip(*rows))
        lines = ["  ".join([row[0].ljust(first), *map(str.rjust, row[1:], others)]) for row in rows]
        wrapped = (textwrap.fill(printable(each), 100, subsequent_indent="  ") for each in sentences_of(self))
        return "\n".join([*lines, "", *wrapped])

    def _repr_html_(self) -> str:
        headings, *rows = ([html.escape(cell) for cell in row] for row in cells_of(self))
        head = "".join(f"<th>{cell}</th>" for cell in headings)
        body = "".join(f"<tr>{''.join(f'<td>{cell}</td>' for cell in row)}</tr>" for row in rows)
        paragraphs = "".join(f"<p>{html.escape(each)}</p>" for each in sentences_of(self))
        return f"<table><thead><tr>{head}</tr></thead><tbody>{body}</tbody></table>{paragraphs}"


def cells_of(diagnosis: Diagnosis) -> list[list[str]]:
    """The headings, and then a row for each layer."""
    table = diagnosis.table
    rows = [
        [layer, *("-" if np.isnan(value) else FORMATS[name].format(value) for name, value in row.items())]
        for layer, row in table.iterrows()
    ]
    return [["layer", *(HEADINGS.get(name, name) for name in table)], *rows]


def sentences_of(diagnosis: Diagnosis) -> list[str]:
    """What follows the table."""
    sentences = [f"Finding: {each}." for each in diagnosis.findings] or [SOUND]
    if diagnosis.ntk_distance is not None:
        sentences.append(f"The module's own NTK is {diagnosis.ntk_distance:.0%} from the limit's.")
    if diagnosis.largest_learning_rate is not None:
        rate = diagnosis.largest_learning_rate
        sentences.append(f"On half the mean squared error, its largest stable learning rate is {rate:.3g}.")
    how = "exact" if diagnosis.exact else "sampled"
    notes = [f"these are the limit's {how} numbers on {counted(diagnosis.images, 'image', 'images')}", *diagnosis.notes]
    return sentences + [f"Note: {each}." for each in notes]
