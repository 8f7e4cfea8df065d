"""NETSOR: Yang's language of tensor programs, as in section B of Garriga-Alonso and van der Wilk's supplement."""

from widelimit.netsor.program import Program
from widelimit.netsor.translation import from_network
from widelimit.netsor.variables import TypingError, nonlin

__all__ = ["Program", "TypingError", "from_network", "nonlin"]
