"""Gaussian-process prediction and model selection with the kernel."""
