"""What all figures share. They use no pyplot state, and need no screen."""

import io

import matplotlib.figure
from matplotlib.axes import Axes
from matplotlib.backend_bases import FigureCanvasBase

from widelimit.errors import one_of
from widelimit.support.disk import PathLike, local_path, replacing

# Okabe and Ito's palette, which colour-blind readers can tell apart.
COLOURS = ("#0072B2", "#E69F00", "#009E73", "#D55E00", "#CC79A7", "#56B4E9")
BLUE, ORANGE, GREEN, RED = COLOURS[:4]
GREY = "#777777"


class Figure(matplotlib.figure.Figure):
    def _repr_png_(self) -> bytes:
        """So that a notebook shows it, although pyplot is not loaded."""
        picture = io.BytesIO()
        self.savefig(picture, format="png")
        return picture.getvalue()


def save(figure: matplotlib.figure.Figure, path: PathLike) -> None:
    kind = one_of(f"{path}, its suffix", local_path(path).suffix[1:], FigureCanvasBase.get_supported_filetypes())
    with matplotlib.rc_context({"pdf.fonttype": 42}), replacing(path) as file:
        figure.savefig(file, format=kind, dpi=170)


def saved(figure: Figure, path: PathLike | None) -> Figure:
    """For a result's `plot`, whose path is optional."""
    if path is not None:
        save(figure, path)
    return figure


def tidy(axes: Axes, title: str, xlabel: str, ylabel: str) -> None:
    axes.set_title(title, loc="left", fontsize=11, parse_math=False)
    axes.set(xlabel=xlabel, ylabel=ylabel)
    axes.spines[["top", "right"]].set_visible(False)
    axes.grid(alpha=0.25, linewidth=0.6)
