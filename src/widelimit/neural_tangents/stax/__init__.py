"""The layers of neural-tangents, with its arguments and defaults. Each returns `(init_fn, apply_fn, kernel_fn)`.

>>> from widelimit.neural_tangents import stax
>>> init_fn, apply_fn, kernel_fn = stax.serial(stax.Dense(64, W_std=2**0.5), stax.Relu(), stax.Dense(1))
>>> kernel_fn([[1.0, 1.0]], None, ("nngp", "ntk"))
AnalyticKernel(nngp=array([[1.]]), ntk=array([[2.]]))
>>> shape, params = init_fn(0, (-1, 2))
>>> shape, apply_fn(params, [[1.0, 1.0]]).shape
((-1, 1), (1, 1))
"""

from widelimit.neural_tangents.finite import MaskedArray
from widelimit.neural_tangents.refusals import lacking
from widelimit.neural_tangents.stax.activations import (
    ABRelu,
    Abs,
    Cos,
    Elementwise,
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
from widelimit.neural_tangents.stax.combinators import (
    FanInConcat,
    FanInProd,
    FanInSum,
    FanOut,
    Identity,
    layer,
    parallel,
    repeat,
    requires,
    serial,
)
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
from widelimit.neural_tangents.stax.options import (
    AggregateImplementation,
    AttentionMechanism,
    Padding,
    PositionalEmbedding,
)
from widelimit.neural_tangents.stax.sequences import (
    Aggregate,
    DotGeneral,
    GlobalSelfAttention,
    ImageResize,
    Index,
    Slice,
    unmask_fn,
)

__all__ = [
    "ABRelu", "Abs", "Aggregate", "AggregateImplementation", "AttentionMechanism", "AvgPool", "Conv", "ConvLocal",
    "ConvTranspose", "Cos", "Dense", "DotGeneral", "Dropout", "Elementwise", "ElementwiseNumerical", "Erf", "Exp",
    "ExpNormalized", "FanInConcat", "FanInProd", "FanInSum", "FanOut", "Flatten", "Gabor", "Gaussian", "Gelu",
    "GlobalAvgPool", "GlobalSelfAttention", "GlobalSumPool", "Hermite", "Identity", "ImageResize", "Index", "LayerNorm",
    "LeakyRelu", "MaskedArray", "Monomial", "Padding", "Polynomial", "PositionalEmbedding", "Rbf", "RectifiedMonomial",
    "Relu", "Sigmoid_like", "Sign", "Sin", "Slice", "SumPool", "layer", "parallel", "repeat", "requires", "serial",
    "unmask_fn",
]  # fmt: skip

supports_masking = lacking("stax.supports_masking", "a layer of your own takes no masks")
Bool = lacking("stax.Bool", "requires takes True or False")
Diagonal = lacking("stax.Diagonal", "requires takes True or False")
