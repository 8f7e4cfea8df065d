"""The products of wide inputs, from BLAS. Images are arranged as (positions, images, channels)."""

import math
from collections.abc import Sequence

import numpy as np

from widelimit.kernels.engines.fused.planning.inputs import InputRoute
from widelimit.kernels.engines.fused.schema import Products
from widelimit.support.threads import slices

PARALLEL_ULPS = 1024  # far above the rounding of a matrix product
REPAIR_CHUNK = 2**20  # numbers


def per_pair(route: InputRoute, positions: int) -> int:
    counts = {InputRoute.FLATTENED: 1, InputRoute.EQUAL_POSITIONS: positions, InputRoute.ALL_POSITIONS: positions**2}
    return counts.get(route, 0)


def no_products(dtype: str) -> Products:
    return Products(np.zeros(0, dtype), 0, 0, 0)


def arranged(images: np.ndarray, route: InputRoute, dtype: str) -> np.ndarray:
    channels = images[0].size if route is InputRoute.FLATTENED else images.shape[1]
    return np.ascontiguousarray(images.reshape(len(images), channels, -1).transpose(2, 0, 1), dtype)


def in_whole_vectors(images: np.ndarray, lanes: int) -> np.ndarray:
    missing = -images.shape[1] % lanes
    return np.pad(images, ((0, 0), (0, missing), (0, 0))) if missing else images


def for_machine(table: np.ndarray) -> Products:
    """`table` is (left positions, left images, right positions, right images). The third is 1 if they are equal."""
    _, lefts, right_positions, rights = table.shape
    per_left_image = right_positions * rights
    return Products(table.reshape(-1), lefts * per_left_image, per_left_image, rights if right_positions > 1 else 0)


def across(left: np.ndarray, right: np.ndarray, route: InputRoute) -> np.ndarray:
    """The table of every left image with every right one."""
    if route is InputRoute.ALL_POSITIONS:
        return (_rows(left) @ _rows(right).T).reshape(*left.shape[:2], *right.shape[:2])
    return (left @ right.mT)[:, :, None]


def paired(left: np.ndarray, right: np.ndarray, route: InputRoute) -> np.ndarray:
    """The table of each left image with the right one beside it, as if there were one left image."""
    if route is InputRoute.ALL_POSITIONS:
        # Copies, since NumPy would take another routine, with other roundings, for an array and its own transpose.
        tables = left.swapaxes(0, 1).copy() @ right.swapaxes(0, 1).copy().mT
        return np.ascontiguousarray(tables.transpose(1, 2, 0))[:, None]
    return np.vecdot(left, right)[:, None, None]


def repair_parallel(
    table: np.ndarray, images: Sequence[np.ndarray], lengths: Sequence[np.ndarray], route: InputRoute
) -> None:
    """Gives copies of an image the very roundings that it has against itself, which the NTK's cusp would magnify."""
    left, right = images
    whole = np.einsum("pipj->ij", table) if route is InputRoute.ALL_POSITIONS else table.sum((0, 2))
    threshold = 1 - PARALLEL_ULPS * np.finfo(table.dtype).eps
    rows, columns = np.nonzero(np.abs(whole[:, : len(lengths[1])]) > np.outer(threshold * lengths[0], lengths[1]))
    per_pair = len(left) * max(left.shape[2], table.shape[2])
    for part in slices(len(rows), math.ceil(REPAIR_CHUNK / per_pair)):
        again = paired(left[:, rows[part]], right[:, columns[part]], route)
        table[:, rows[part], :, columns[part]] = again[:, 0].transpose(2, 0, 1)


def across_in_reverse(
    adjoint: np.ndarray, left: np.ndarray, right: np.ndarray, route: InputRoute
) -> tuple[np.ndarray, np.ndarray]:
    """The adjoints of the two sets of images, each (images, pixels), from that of their table, which is flat."""
    if route is InputRoute.ALL_POSITIONS:
        matrix = adjoint.reshape(len(_rows(left)), -1)
        of_left = (matrix @ _rows(right)).reshape(left.shape)
        of_right = (matrix.T @ _rows(left)).reshape(right.shape)
        return _by_image(of_left), _by_image(of_right)
    matrices = adjoint.reshape(*left.shape[:2], -1)
    return _by_image(matrices @ right), _by_image(matrices.mT @ left)


def paired_in_reverse(adjoint: np.ndarray, images: np.ndarray, route: InputRoute) -> np.ndarray:
    """The same for images that were paired with themselves."""
    positions = len(images)
    if route is InputRoute.ALL_POSITIONS:
        tables = adjoint.reshape(positions, positions, -1).transpose(2, 0, 1)
        return _by_image(((tables + tables.mT) @ images.swapaxes(0, 1)).swapaxes(0, 1))
    return _by_image(2 * adjoint.reshape(positions, -1, 1) * images)


def _by_image(images: np.ndarray) -> np.ndarray:
    return images.transpose(1, 2, 0).reshape(images.shape[1], -1)


def _rows(images: np.ndarray) -> np.ndarray:
    return images.reshape(-1, images.shape[2])
