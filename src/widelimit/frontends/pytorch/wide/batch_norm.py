"""Batch normalisation of all the copies at once. PyTorch's general routes for it and its tangent are slower."""

import torch
from torch import Tensor
from torch.autograd.forward_ad import make_dual, unpack_dual
from torch.nn import functional


def batch_normalised(x: Tensor, gains: Tensor, shifts: Tensor, eps: float) -> Tensor:
    """`x` is (copies, n, channels, *spatial), and the other two are (copies * channels,)."""
    last = x.movedim((0, 2), (-2, -1))
    (x, dx), (gains, of_gains), (shifts, of_shifts) = map(unpack_dual, (last.reshape(-1, len(gains)), gains, shifts))
    y, mean, inverse = torch.native_batch_norm(x, gains, shifts, None, None, True, 0.0, eps)
    terms = []
    if dx is not None:  # the Jacobian is symmetric, so the backward pass gives the tangent
        wanted = [True, False, False]
        terms.append(
            torch.ops.aten.native_batch_norm_backward(dx, x, gains, None, None, mean, inverse, True, eps, wanted)[0]
        )
    if of_gains is not None or of_shifts is not None:
        own_gains = torch.zeros_like(gains) if of_gains is None else of_gains
        terms.append(functional.batch_norm(x, mean, torch.zeros_like(mean), own_gains * inverse, of_shifts, eps=1.0))
    if terms:
        y = make_dual(y, terms[0].add_(terms[1]) if len(terms) == 2 else terms[0])
    return y.reshape(last.shape).movedim((-2, -1), (0, 2))
