"""What each of PyTorch's operations does to a `Value`. The methods have the signatures of PyTorch's functions."""

from widelimit.frontends.pytorch.operations.arithmetic import ArithmeticRules
from widelimit.frontends.pytorch.operations.axes import AxisRules
from widelimit.frontends.pytorch.operations.base import Rules
from widelimit.frontends.pytorch.operations.normalising import NormalisingRules
from widelimit.frontends.pytorch.operations.pooling import PoolingRules
from widelimit.frontends.pytorch.operations.weights import WeightRules


class Operations(WeightRules, PoolingRules, NormalisingRules, ArithmeticRules, AxisRules):
    @classmethod
    def has_rule(cls, name: str) -> bool:
        return not name.startswith("_") and hasattr(cls, name) and not hasattr(Rules, name)
