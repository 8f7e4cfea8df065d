"""All that keeps a module from being translated, in one message; and stand-ins, so that the search for more goes on."""

from collections import defaultdict

from widelimit.errors import InputError
from widelimit.frontends.pytorch import activations
from widelimit.frontends.pytorch.calls import Call
from widelimit.frontends.pytorch.traced import Traced
from widelimit.frontends.values import Value
from widelimit.model.activations.rectifiers import ReLU
from widelimit.model.layers.convolution import Dense
from widelimit.model.layers.pooling import GlobalAvgPool
from widelimit.model.layers.resizing import Resize

MOST_PLACES = 4  # that are named for one reason


class Obstacles:
    def __init__(self) -> None:
        self._places: defaultdict[str, dict[str, None]] = defaultdict(dict)  # by reason

    def __len__(self) -> int:
        return sum(map(len, self._places.values()))

    def add(self, place: str, error: InputError | str) -> None:
        self._places[str(error).removeprefix(place).removeprefix(": ")][place] = None

    def error(self, remedy: str) -> InputError:
        sentences = []
        for reason, places in self._places.items():
            more = f" and {len(places) - MOST_PLACES} more" * (len(places) > MOST_PLACES)
            sentences.append(
                f"{' and '.join(list(places)[:MOST_PLACES])}{more}{'' if reason[0] == '.' else ': '}{reason}"
            )
        return InputError(". ".join([*sentences, remedy]))


def stand_in(call: Call, given: Traced | None, images: Value) -> Traced | None:
    """For the result of a call that has no rule, or whose input is unknown. It is None where its axes are unknown."""
    shape = call.shape
    if call.operation == "linear":
        channels, spatial, layout = shape[-1], shape[1:-1], None
    elif call.operation in ("conv", "conv_transpose"):
        channels, spatial, layout = shape[1], shape[2:], "nc" + "0123456789"[: len(shape) - 2]
    elif given and given.has_every_axis and len(given.layout) == len(shape):
        channels, spatial, layout = shape[given.layout.index("c")], given.spatial_in(shape), given.layout
    else:
        return None
    value = given.value if given else images
    if "pool" in call.operation:
        value = value.then(call.place, GlobalAvgPool())
    else:
        value = value.random(call.place, Dense(), channels)
    if call.operation in activations.NAMES:
        value = value.then(call.place, ReLU())
    value = value.then(call.place, Resize(spatial)) if spatial else value
    return Traced(value, layout) if layout else Traced.channels_last(value)
