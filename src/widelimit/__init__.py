"""Exact kernels of infinitely wide CNNs with correlated weights, and how far finite networks are from them."""

import importlib
from typing import TYPE_CHECKING, Any

from widelimit.errors import InputError
from widelimit.gram.kernel import kernel, kernel_diagonal, readout_kernels
from widelimit.gram.vjp import kernel_vjp
from widelimit.model.activations.custom import Activation
from widelimit.model.activations.exponentials import Exp, ExpNormalised, Gabor, Gaussian, Sin
from widelimit.model.activations.powers import Polynomial, RectifiedMonomial, Sign
from widelimit.model.activations.rectifiers import Abs, Identity, LeakyReLU, ReLU
from widelimit.model.activations.smooth import GELU, Erf, Sigmoid, Tanh
from widelimit.model.activations.soft import ELU, SiLU, Softplus
from widelimit.model.correlations import RBF, Exponential, Independent, Matern, MeanPool, Triangular
from widelimit.model.layers.branching import Concat, Residual, Sum
from widelimit.model.layers.convolution import Conv, ConvLocal, ConvTranspose, Dense
from widelimit.model.layers.pooling import AvgPool, Flatten, GlobalAvgPool, GlobalSumPool, SumPool
from widelimit.model.layers.scaling import Dropout, LayerNorm, Scale
from widelimit.model.network import Network
from widelimit.model.presets import preset

if TYPE_CHECKING:
    from widelimit import netsor
    from widelimit import plots as plots
    from widelimit.automatic.estimator import AutoGP
    from widelimit.convergence.bounds import wasserstein_bound
    from widelimit.convergence.gap import wasserstein_gap
    from widelimit.convergence.width import required_width
    from widelimit.data.cosine_whitening import Whiten
    from widelimit.data.load import load_images
    from widelimit.data.whitening import ZCA
    from widelimit.finite.modules import correlated_normal_, torch_module
    from widelimit.finite.sampling import sample
    from widelimit.gram.resume import store_gram
    from widelimit.gram.store import open_gram
    from widelimit.inference.classifier import GPClassifier
    from widelimit.inference.regressor import GPRegressor
    from widelimit.inference.sweeps import sweep
    from widelimit.inference.training import GradientFlow
    from widelimit.inference.tuning import tune
    from widelimit.interop.gaussian_processes import gpytorch_kernel
    from widelimit.interop.pytorch.sampling import sampled_kernel
    from widelimit.interop.pytorch.translation import from_torch
    from widelimit.interop.scikit_learn import SklearnKernel
    from widelimit.workflows.prediction_gap import prediction_gap

# These need SciPy, scikit-learn, Pillow or Zarr, and are imported on first use.
_LAZY = {
    "AutoGP": "automatic.estimator",
    "GPClassifier": "inference.classifier",
    "GPRegressor": "inference.regressor",
    "GradientFlow": "inference.training",
    "SklearnKernel": "interop.scikit_learn",
    "Whiten": "data.cosine_whitening",
    "ZCA": "data.whitening",
    "correlated_normal_": "finite.modules",
    "from_torch": "interop.pytorch.translation",
    "gpytorch_kernel": "interop.gaussian_processes",
    "load_images": "data.load",
    "open_gram": "gram.store",
    "prediction_gap": "workflows.prediction_gap",
    "required_width": "convergence.width",
    "sample": "finite.sampling",
    "sampled_kernel": "interop.pytorch.sampling",
    "store_gram": "gram.resume",
    "sweep": "inference.sweeps",
    "torch_module": "finite.modules",
    "tune": "inference.tuning",
    "wasserstein_bound": "convergence.bounds",
    "wasserstein_gap": "convergence.gap",
}

__all__ = [
    "ELU", "GELU", "RBF", "ZCA", "Abs", "Activation", "AutoGP", "AvgPool", "Concat", "Conv", "ConvLocal",
    "ConvTranspose", "Dense", "Dropout", "Erf", "Exp", "ExpNormalised", "Exponential", "Flatten", "GPClassifier",
    "GPRegressor", "Gabor", "Gaussian", "GlobalAvgPool", "GlobalSumPool", "GradientFlow", "Identity", "Independent",
    "InputError", "LayerNorm", "LeakyReLU", "Matern", "MeanPool", "Network", "Polynomial", "ReLU", "RectifiedMonomial",
    "Residual", "Scale", "SiLU", "Sigmoid", "Sign", "Sin", "SklearnKernel", "Softplus", "Sum", "SumPool", "Tanh",
    "Triangular", "Whiten", "correlated_normal_", "from_torch", "gpytorch_kernel", "kernel", "kernel_diagonal",
    "kernel_vjp", "load_images", "netsor", "open_gram", "prediction_gap", "preset", "readout_kernels", "required_width",
    "sample", "sampled_kernel", "store_gram", "sweep", "torch_module", "tune", "wasserstein_bound", "wasserstein_gap",
]  # fmt: skip
__version__ = "0.4.0"


def __getattr__(name: str) -> Any:
    if name in ("netsor", "neural_tangents", "plots"):
        return importlib.import_module(f"widelimit.{name}")
    if name in _LAZY:
        return getattr(importlib.import_module(f"widelimit.{_LAZY[name]}"), name)
    raise AttributeError(f"module 'widelimit' has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
