"""NETSOR: Yang's language of tensor programs, as in section B of Garriga-Alonso and van der Wilk's supplement.

>>> from widelimit import ReLU, netsor
>>> program = netsor.Program()
>>> (x,) = program.inputs([[1.0]])
>>> W, v = program.matrix(variance=2.0), program.readout()
>>> program.output(v @ netsor.nonlin(ReLU(), W @ netsor.nonlin(ReLU(), x)))
>>> program.limit().covariance.round(12)
array([[0.5]])
"""

from widelimit.netsor.program import Program
from widelimit.netsor.translation import from_network
from widelimit.netsor.variables import TypingError, nonlin

__all__ = ["Program", "TypingError", "from_network", "nonlin"]
