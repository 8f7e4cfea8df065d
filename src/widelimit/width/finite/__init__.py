"""Finite random networks: exact samplers, and PyTorch modules."""
