"""The interface of neural-tangents, on widelimit's engines: `import widelimit.neural_tangents as nt`.

The arguments and defaults are those of neural-tangents 0.6.5. It answers JAX's arrays with JAX's, under any of its
transformations, and all else with NumPy's. What differentiates a user's function needs JAX, and loads it on first use.
"""

import importlib
import sys
from typing import Any

from widelimit.errors import optional_package
from widelimit.neural_tangents import predict, stax
from widelimit.neural_tangents.batching import batch
from widelimit.neural_tangents.kernel_record import Kernel
from widelimit.neural_tangents.kernels import to_network
from widelimit.neural_tangents.refusals import PrivateModules

_IN_JAX = {
    "NtkImplementation": "empirical",
    "empirical_kernel_fn": "empirical",
    "empirical_nngp_fn": "empirical",
    "empirical_ntk_fn": "empirical",
    "empirical_ntk_vp_fn": "empirical",
    "linearize": "taylor",
    "monte_carlo_kernel_fn": "monte_carlo",
    "taylor_expand": "taylor",
}
__all__ = ["Kernel", "batch", "predict", "stax", "to_network"]
__all__ += _IN_JAX
sys.meta_path.append(PrivateModules)


def __getattr__(name: str) -> Any:
    PrivateModules.find_spec(f"{__name__}.{name}")
    if name not in _IN_JAX:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    optional_package("jax", "jax", name)
    return getattr(importlib.import_module(f"{__name__}.{_IN_JAX[name]}"), name)
