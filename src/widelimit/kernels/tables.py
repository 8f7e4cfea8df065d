"""The recursion from second moments that are given, and not from images. It holds whole tables, on the array API."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from widelimit.errors import InputError
from widelimit.kernels.engines.reference.recursion import Kernels, Pairs, each_with_itself, needs_full, propagate
from widelimit.model.arrays import Array, namespace
from widelimit.model.steps import Step, Steps, mixes_offsets, walk


class LacksPairs(InputError):
    """A layer reads moments between different positions, or different items, and the tables have only a diagonal."""

    def __init__(self, place: str, option: str) -> None:
        what = "positions" if option == "diagonal_spatial" else "items"
        super().__init__(f"{place}: it reads pairs of {what}, which the kernel lacks; compute that with {option}=False")
        self.option = option


class Tables(NamedTuple):
    """Each ends in (positions, positions) if `full`, and otherwise in (positions,)."""

    nngp: Array  # (n1, n2, ...)
    ntk: Array | None
    covariances: list[Array]  # of one set or of two: (n, ...), or (n, n, ...) unless `of_each`
    full: bool
    of_each: bool
    counts: Sequence[int]  # of each set's items


def of_images(images: Sequence[Array], with_ntk: bool, full: bool, of_each: bool) -> Tables:
    """`images` are one set or two, each (n, *spatial, channels)."""
    sets = [(x * 1.0).reshape(len(x), -1, x.shape[-1]) for x in images]
    xp, channels = namespace(sets[0]), sets[0].shape[-1]
    if xp is np:
        sets = [x.astype(float, copy=False) for x in sets]

    def products(left: Array, right: Array, items: str) -> Array:
        positions = "pq" if full else "pp"
        result = "".join(dict.fromkeys(items + positions))
        subscripts = f"{items[0]}{positions[0]}c,{items[1]}{positions[1]}c->{result}"
        return xp.einsum(subscripts, left, right, optimize=True) / channels

    nngp = products(sets[0], sets[-1], "ij")
    own = [products(x, x, "ii" if of_each else "ij") for x in sets]
    if len(sets) == 1 and of_each:  # with the very same roundings, which the NTK's cusp would magnify
        own = [xp.moveaxis(xp.diagonal(nngp), -1, 0)]
    return Tables(nngp, xp.zeros_like(nngp) if with_ntk else None, own, full, of_each, list(map(len, sets)))


def through_steps(steps: Steps, tables: Tables, weights: Sequence[dict[Step, Array]], is_one_set: Array) -> Tables:
    """`weights` has what the masks of each set give. `is_one_set` may be traced."""
    full = tables.full
    if not full and needs_full(steps, False)[0]:
        raise LacksPairs(next(step.path for step in walk(steps) if mixes_offsets(step)), "diagonal_spatial")

    def across(nngp: Array, ntk: Array | None, left: dict, right: dict, is_one_set: Array) -> Kernels:
        same = is_one_set & np.eye(len(nngp), nngp.shape[1], dtype=bool)
        rows = {step: each[:, None] for step, each in left.items()}
        columns = {step: each[None] for step, each in right.items()}
        return propagate(steps, Kernels(nngp, ntk, full), full, Pairs.of(steps, rows, columns, same))

    own = [dict(each) for each in weights]
    covariances = []
    for covariance, found in zip(tables.covariances, own):
        xp = namespace(covariance)
        diagonal = covariance if tables.of_each else xp.moveaxis(xp.diagonal(covariance), -1, 0)
        alone = each_with_itself(steps, Kernels(diagonal, None, full), full, found)
        covariances.append((alone if tables.of_each else across(covariance, None, found, found, True)).nngp)
    result = across(tables.nngp, tables.ntk, own[0], own[-1], is_one_set)
    return tables._replace(nngp=result.nngp, ntk=result.ntk, covariances=covariances)
