"""Activations, in one file for each family."""

from widelimit.model.activations.base import Pointwise

__all__ = ["Pointwise"]
