"""The features of a product: the tensor product of its factors' vectors, as far as those of some anchors span it."""

import functools
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from widelimit.kernels.features.moments import with_rounding_ridge
from widelimit.kernels.features.spaces import Mirror, Space
from widelimit.kernels.features.vectors import Vectors, joined, multiplied
from widelimit.model.arrays import Array, namespace

Kinds = Sequence[Array]  # an array for the NNGP, and one for the NTK if it is wanted


def gated(factors: Sequence[Vectors], anchors: Kinds, has_mean: bool, mirror: Mirror) -> Vectors:
    """The factors are orthonormal. Each column of the `anchors` holds a vector of each, end to end."""
    by_factor = _split(anchors, factors)
    if has_mean:  # the product of the factors' constants is one more anchor
        by_factor = [_with_constant(own, factor.spaces[0].constant) for own, factor in zip(by_factor, factors)]

    def read(images: slice, positions: np.ndarray) -> list[Array]:
        vectors = (factor.read(images, positions) for factor in factors)
        return _product([list(map(multiplied, *each)) for each in zip(vectors, by_factor)])

    @functools.cache
    def grams() -> list[np.ndarray]:
        found = _product([[each.T.astype(float) @ each for each in own] for own in by_factor])
        return [with_rounding_ridge(gram, anchors[0].dtype) for gram in found]

    spaces = [Space(mirror, functools.partial(lambda kind: grams()[kind], kind)) for kind in range(len(anchors))]
    if has_mean:
        spaces[0] = spaces[0]._replace(constant=_product([[own[0][:, -1] @ own[0]] for own in by_factor])[0])
    return replace(factors[0], spaces=spaces, read=read)


def _split(anchors: Kinds, factors: Sequence[Vectors]) -> list[Kinds]:
    ends = np.cumsum([[space.width for space in factor.spaces] for factor in factors], axis=0).tolist()
    return [
        [each[end - space.width : end, :] for each, end, space in zip(anchors, own_ends, factor.spaces)]
        for factor, own_ends in zip(factors, ends)
    ]


def _with_constant(anchors: Kinds, constant: Array) -> Kinds:
    """It has no tangent."""
    values, *tangents = anchors
    zeros_like = namespace(values).zeros_like
    return [joined([values, constant[:, None]]), *(joined([each, zeros_like(each[:, :1])]) for each in tangents)]


def _product(factors: Sequence[Kinds]) -> list[Array]:
    """From each factor's inner products to those of the product."""
    k, *ntk = factors[0]
    for other_k, *other_ntk in factors[1:]:
        ntk = [own * other_k + k * other for own, other in zip(ntk, other_ntk)]
        k = k * other_k
    return [k, *ntk]
