# The public names. `lazy_loader` reads this file, and imports each on first use.

from . import netsor
from . import neural_tangents as neural_tangents
from . import plots as plots
from .data.cosine_whitening import Whiten
from .data.load import load_images
from .data.whitening import ZCA
from .errors import InputError
from .frontends.gpytorch.kernel import gpytorch_kernel
from .frontends.pytorch.empirical import empirical_kernel
from .frontends.pytorch.limit import limit_kernel
from .frontends.pytorch.sampling import sampled_kernel
from .frontends.pytorch.translation import from_torch
from .frontends.scikit_learn import SklearnKernel
from .gp.auto.estimator import AutoGP
from .gp.classifier import GPClassifier
from .gp.eigenlearning import spectrum
from .gp.features import Features
from .gp.regressor import GPRegressor
from .gp.sweeps import sweep
from .gp.training import GradientFlow
from .gp.tuning import tune
from .kernels.functions import kernel, kernel_diagonal, readout_kernels, store_gram
from .kernels.projected import projected_kernel
from .kernels.store.reading import open_gram
from .kernels.vjp import kernel_vjp
from .model.activations.custom import Activation
from .model.activations.exponentials import Exp, ExpNormalised, Gabor, Gaussian, Sin
from .model.activations.powers import Polynomial, RectifiedMonomial, Sign
from .model.activations.rectifiers import Abs, Identity, LeakyReLU, ReLU
from .model.activations.smooth import GELU, Erf, Sigmoid, Tanh
from .model.activations.soft import ELU, SiLU, Softplus
from .model.correlations import RBF, Exponential, Independent, Matern, MeanPool, Triangular
from .model.items import with_graphs
from .model.layers.branching import Concat, Product, Residual, Sum
from .model.layers.convolution import Conv, ConvLocal, ConvTranspose, Dense
from .model.layers.pooling import AvgPool, Flatten, GlobalAvgPool, GlobalSumPool, SumPool
from .model.layers.resizing import Resize
from .model.layers.scaling import Dropout, LayerNorm, Scale
from .model.layers.sequences import Aggregate, Attention, Index, LinearMap, Mask
from .model.network import Network
from .model.presets import preset
from .width.bounds.bound import wasserstein_bound
from .width.bracket.gap import wasserstein_gap
from .width.diagnosis.criticality import critical
from .width.diagnosis.diagnose import diagnose
from .width.diagnosis.rescaling import rescaled
from .width.finite.initialising import initialise_
from .width.finite.modules import correlated_normal_, torch_module
from .width.finite.sampling import sample
from .width.predictions.gap import prediction_gap
from .width.required import required_width

__all__ = [
    "ELU",
    "GELU",
    "RBF",
    "ZCA",
    "Abs",
    "Activation",
    "Aggregate",
    "Attention",
    "AutoGP",
    "AvgPool",
    "Concat",
    "Conv",
    "ConvLocal",
    "ConvTranspose",
    "Dense",
    "Dropout",
    "Erf",
    "Exp",
    "ExpNormalised",
    "Exponential",
    "Features",
    "Flatten",
    "GPClassifier",
    "GPRegressor",
    "Gabor",
    "Gaussian",
    "GlobalAvgPool",
    "GlobalSumPool",
    "GradientFlow",
    "Identity",
    "Independent",
    "Index",
    "InputError",
    "LayerNorm",
    "LeakyReLU",
    "LinearMap",
    "Mask",
    "Matern",
    "MeanPool",
    "Network",
    "Polynomial",
    "Product",
    "ReLU",
    "RectifiedMonomial",
    "Residual",
    "Resize",
    "Scale",
    "SiLU",
    "Sigmoid",
    "Sign",
    "Sin",
    "SklearnKernel",
    "Softplus",
    "Sum",
    "SumPool",
    "Tanh",
    "Triangular",
    "Whiten",
    "correlated_normal_",
    "critical",
    "diagnose",
    "empirical_kernel",
    "from_torch",
    "gpytorch_kernel",
    "initialise_",
    "kernel",
    "kernel_diagonal",
    "kernel_vjp",
    "limit_kernel",
    "load_images",
    "netsor",
    "open_gram",
    "prediction_gap",
    "preset",
    "projected_kernel",
    "readout_kernels",
    "required_width",
    "rescaled",
    "sample",
    "sampled_kernel",
    "spectrum",
    "store_gram",
    "sweep",
    "torch_module",
    "tune",
    "wasserstein_bound",
    "wasserstein_gap",
    "with_graphs",
]  # fmt: skip
__version__: str
