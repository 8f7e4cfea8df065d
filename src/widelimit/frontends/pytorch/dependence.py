"""Heuristic tests of whether parameters were drawn independently of each other."""

import numpy as np
import scipy
import torch
from torch import Tensor, nn

from widelimit.frontends.pytorch.weight_laws import UNLIKELY, chi_square_tail, is_varied, looks_drawn

CORNER = 64  # rows and columns that are compared
CLOSE = 0.9  # a correlation


def is_copy(first: Tensor, second: Tensor) -> bool:
    """Perhaps a transposed, scaled, longer or slightly changed one. Equal constants are still independent."""
    have_like_rows = first.ndim > 1 and first.shape[1:] == second.shape[1:]
    if first.numel() != second.numel() and not have_like_rows:
        return False
    corner, other = _corner(first), _corner(second)
    if not looks_drawn(corner) or not looks_drawn(other):
        return False
    rows = min(len(corner), len(other))
    pairs = (corner[:rows], other[:rows]), (corner, other.T)
    return any(_go_together(one, another) for one, another in pairs if one.shape == another.shape)


def has_a_copy(tensor: Tensor, module: nn.Module) -> bool:
    """Among the module's other parameters and buffers."""
    held = (*module.parameters(), *(each for each in module.buffers() if each.layout == torch.strided))
    return any(is_copy(tensor, each) for each in held if each.is_floating_point() and each is not tensor)


def _corner(tensor: Tensor) -> np.ndarray:
    """Of filters, at their centres alone, since the entries of one may be correlated."""
    values = torch.atleast_2d(tensor.detach())
    centre = (length // 2 for length in values.shape[2:])
    return values[(slice(CORNER), slice(CORNER), *centre)].cpu().double().numpy()


def _go_together(first: np.ndarray, second: np.ndarray) -> bool:
    if not is_varied(first) or not is_varied(second):
        return False
    correlation = abs(np.corrcoef(first.ravel(), second.ravel())[0, 1])
    if correlation < CLOSE:
        return False
    return bool(scipy.special.betainc(first.size / 2 - 1, 0.5, max(1 - correlation**2, 0)) < UNLIKELY**2)


class OutputTest:
    """Whether modules' outputs are as large as they would be if the last layer were independent of the others."""

    def __init__(self) -> None:
        self._sum = 0.0
        self._channels = 0

    def add(self, outputs: Tensor, channels: int, expected: float) -> None:
        """Of one module. `expected` is the mean square that its last layer's input and variances give."""
        if expected:
            self._sum += channels * outputs.double().square().mean().item() / expected
            self._channels += channels

    @property
    def fits(self) -> bool:
        """The sum varies at most as a chi-square does, which it would be for one image."""
        return not self._channels or not chi_square_tail(np.array(self._sum), self._channels) < UNLIKELY
