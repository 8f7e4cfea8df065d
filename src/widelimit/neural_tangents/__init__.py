"""The interface of neural-tangents, in NumPy and on widelimit's engines: `import widelimit.neural_tangents as nt`.

Images are NHWC, and the arguments and defaults are those of neural-tangents 0.6.5. What is lacking is refused by name.
"""

from widelimit.neural_tangents import predict, stax
from widelimit.neural_tangents.batching import batch
from widelimit.neural_tangents.kernels import Kernel, to_network
from widelimit.neural_tangents.refusals import lacking

__all__ = ["Kernel", "batch", "predict", "stax", "to_network"]

_BY_SAMPLING = "widelimit.sampled_kernel gives the kernels of any PyTorch module"
monte_carlo_kernel_fn = lacking("monte_carlo_kernel_fn", _BY_SAMPLING)
empirical_kernel_fn = lacking("empirical_kernel_fn", _BY_SAMPLING)
empirical_nngp_fn = lacking("empirical_nngp_fn", _BY_SAMPLING)
empirical_ntk_fn = lacking("empirical_ntk_fn", _BY_SAMPLING)
empirical_ntk_vp_fn = lacking("empirical_ntk_vp_fn", _BY_SAMPLING)
linearize = lacking("linearize", "it needs JAX")
taylor_expand = lacking("taylor_expand", "it needs JAX")
