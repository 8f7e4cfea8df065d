"""Scripts written for the first release import these from here."""

from widelimit.plots.curves import sweep_figure
from widelimit.plotting import save

__all__ = ["save", "sweep_figure"]
