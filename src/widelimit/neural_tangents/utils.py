"""Only says why it cannot be imported."""

from widelimit.neural_tangents.refusals import private_module

raise private_module(__name__)
