"""What becomes of each call's result, on which some rules depend."""

from collections import defaultdict
from collections.abc import Collection, Sequence

from widelimit.frontends.pytorch import activations
from widelimit.frontends.pytorch.calls import NORMALISATIONS, WEIGHT_LAYERS, Call


class Readers:
    def __init__(self, calls: Sequence[Call]) -> None:
        self._readers: defaultdict[Call, list[Call]] = defaultdict(list)
        self._ahead: defaultdict[Call, set[str]] = defaultdict(set)  # the operations before the next layer of weights
        for call in reversed(calls):
            for each in call.inputs:
                self._readers[each].append(call)
                if call.operation not in WEIGHT_LAYERS:
                    self._ahead[each] |= {call.operation, *self._ahead[call]}

    def reaches_an_activation(self, call: Call) -> bool:
        return self._reaches(call, activations.NAMES)

    def reaches_a_normalisation(self, call: Call) -> bool:
        return self._reaches(call, NORMALISATIONS)

    def reads_alone(self, call: Call) -> bool:
        """Whether its input is a layer's output, perhaps rearranged, that only this call and its other parts read."""
        source = call.inputs[0]
        if any(reader.arguments is not call.arguments for reader in self._readers[source]):
            return False
        return source.operation in WEIGHT_LAYERS or (bool(source.inputs) and self.reads_alone(source))

    def _reaches(self, call: Call, operations: Collection[str]) -> bool:
        return not self._ahead[call].isdisjoint(operations)
