"""Measured confidence limits on the distance."""
