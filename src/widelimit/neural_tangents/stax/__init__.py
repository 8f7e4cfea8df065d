"""The layers of neural-tangents, with its arguments and defaults. Each returns `(init_fn, apply_fn, kernel_fn)`.

>>> from widelimit.neural_tangents import stax
>>> init_fn, apply_fn, kernel_fn = stax.serial(stax.Dense(64, W_std=2**0.5), stax.Relu(), stax.Dense(1))
>>> kernel_fn([[1.0, 1.0]], None, ("nngp", "ntk"))
AnalyticKernel(nngp=array([[1.]]), ntk=array([[2.]]))
>>> shape, params = init_fn(0, (-1, 2))
>>> shape, apply_fn(params, [[1.0, 1.0]]).shape
((-1, 1), (1, 1))
"""

from widelimit.neural_tangents.refusals import lacking
from widelimit.neural_tangents.stax.activations import (
    ABRelu,
    Abs,
    Cos,
    ElementwiseNumerical,
    Erf,
    Exp,
    ExpNormalized,
    Gabor,
    Gaussian,
    Gelu,
    Hermite,
    LeakyRelu,
    Monomial,
    Polynomial,
    Rbf,
    RectifiedMonomial,
    Relu,
    Sigmoid_like,
    Sign,
    Sin,
)
from widelimit.neural_tangents.stax.combinators import FanInConcat, FanInSum, FanOut, Identity, parallel, repeat, serial
from widelimit.neural_tangents.stax.linear import (
    AvgPool,
    Conv,
    ConvLocal,
    ConvTranspose,
    Dense,
    Dropout,
    Flatten,
    GlobalAvgPool,
    GlobalSumPool,
    LayerNorm,
    SumPool,
)

__all__ = [
    "ABRelu", "Abs", "AvgPool", "Conv", "ConvLocal", "ConvTranspose", "Cos", "Dense", "Dropout", "ElementwiseNumerical",
    "Erf", "Exp", "ExpNormalized", "FanInConcat", "FanInSum", "FanOut", "Flatten", "Gabor", "Gaussian", "Gelu",
    "GlobalAvgPool", "GlobalSumPool", "Hermite", "Identity", "LayerNorm", "LeakyRelu", "Monomial", "Polynomial", "Rbf",
    "RectifiedMonomial", "Relu", "Sigmoid_like", "Sign", "Sin", "SumPool", "parallel", "repeat", "serial",
]  # fmt: skip

_BY_SAMPLING = "widelimit.sampled_kernel estimates the kernels of any PyTorch module"
Aggregate = lacking("stax.Aggregate", _BY_SAMPLING)
DotGeneral = lacking("stax.DotGeneral", _BY_SAMPLING)
FanInProd = lacking("stax.FanInProd", _BY_SAMPLING)
GlobalSelfAttention = lacking("stax.GlobalSelfAttention", _BY_SAMPLING)
ImageResize = lacking("stax.ImageResize", _BY_SAMPLING)
Index = lacking("stax.Index", _BY_SAMPLING)
MaskedArray = lacking("stax.MaskedArray", "there are no masks")
Elementwise = lacking("stax.Elementwise", "ElementwiseNumerical needs only the function, and is exact here")
layer = lacking("stax.layer", "for an activation of your own there is ElementwiseNumerical")
requires = lacking("stax.requires", "it serves layers of your own")
supports_masking = lacking("stax.supports_masking", "there are no masks")
unmask_fn = lacking("stax.unmask_fn", "there are no masks")
