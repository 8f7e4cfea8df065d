"""The command's figures as functions. Each returns a Matplotlib `Figure`, which a notebook shows, and may save it."""

from widelimit.plots.curves import gap, sweep
from widelimit.plots.results import confusion, intervals, mistakes

__all__ = ["confusion", "gap", "intervals", "mistakes", "sweep"]
