"""What a network is: its description, and the few primitives that it lowers to."""

# Model files may name the classes of these, which register themselves as they are imported.
from widelimit.model.activations import custom, exponentials, powers, rectifiers, smooth, soft  # noqa: F401
from widelimit.model.layers import branching, convolution, pooling, scaling  # noqa: F401
