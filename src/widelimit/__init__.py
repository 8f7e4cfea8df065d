"""Exact kernels of infinitely wide CNNs with correlated weights, and how far finite networks are from them."""

import lazy_loader

__version__ = "0.4.0"
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
