"""Exact kernels of infinitely wide CNNs with correlated weights, and how far finite networks are from them."""

import importlib
from typing import TYPE_CHECKING, Any

from widelimit.errors import InputError
from widelimit.gram.kernel import kernel, kernel_diagonal, readout_kernels
from widelimit.model.activations import GELU, Abs, Activation, Erf, Identity, LeakyReLU, ReLU, Tanh
from widelimit.model.correlations import RBF, Exponential, Independent, Matern, MeanPool
from widelimit.model.layers import AvgPool, Conv, Dense, GlobalAvgPool, Residual
from widelimit.model.network import Network
from widelimit.model.presets import preset
