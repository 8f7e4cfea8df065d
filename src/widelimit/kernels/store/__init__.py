"""Kernel matrices on disk, which resume."""
