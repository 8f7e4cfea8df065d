"""One or two sets of a module's inputs as one batch."""

from typing import Any, NamedTuple

import numpy as np

from widelimit.errors import InputError
from widelimit.model.images import checked_images


class Inputs(NamedTuple):
    images: np.ndarray  # both sets, one after the other
    first: range
    second: range


def checked_inputs(x1: Any, x2: Any) -> Inputs:
    sets = [checked_images(name, x, check_layout=False) for name, x in (("x1", x1), ("x2", x2)) if x is not None]
    if sets[0].shape[1:] != sets[-1].shape[1:]:
        raise InputError(f"x2: its inputs have shape {sets[1].shape[1:]}, and those of x1 {sets[0].shape[1:]}")
    images = np.concatenate(sets)
    return Inputs(images, range(len(sets[0])), range(len(images) - len(sets[-1]), len(images)))
