"""What every layer answers: which steps it becomes, and what it makes of its input's law."""

import enum
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from widelimit.errors import InputError, shown
from widelimit.model.arrays import Array
from widelimit.model.record import Record
from widelimit.model.shapes import Shape
from widelimit.model.steps import Step, Steps


class Law(enum.Flag):
    """What is known of a tensor at infinite width. Every rule of validity follows from it."""

    ANY = 0
    ALIKE = enum.auto()  # it has ever more channels, of one law; the images do not, nor a concatenation
    CENTRED = enum.auto()  # its mean over the channels is 0
    NORMAL = enum.auto()  # and its tangent is independent of it
    UNCORRELATED = enum.auto()  # with all that lies outside its branch, so that second moments add
    INDEPENDENT = enum.auto()  # of all that lies outside its branch, so that second moments multiply
    GAUSSIAN = ALIKE | CENTRED | NORMAL  # so that an activation has a kernel recursion
    OWN = UNCORRELATED | INDEPENDENT
    FRESH = GAUSSIAN | OWN  # as a random layer gives


class Site(NamedTuple):
    """Where a layer stands."""

    path: str  # such as "layers[2].body[0]"
    spatial: Shape  # of its input
    overrides: Mapping[str, Array]  # tensors in the place of fields, by paths such as "layers[0].weight_var"
    is_masked: bool = False  # whether items may have positions that do not count

    def value(self, field: str, stated: Any) -> Array:
        return self.overrides.get(f"{self.path}.{field}", stated)

    def within(self, name: str) -> "Site":
        return self._replace(path=f"{self.path}.{name}")


class Layer(Record):
    """Anything that a `Network` can hold."""

    def to_steps(self, site: Site) -> Steps:
        """The primitives that the layer becomes, which may be none. It refuses a shape that does not fit.

        Args:
            site: The layer's path and its input's shape.
        """
        raise InputError(f"{site.path}: {type(self).__name__} is not a layer that widelimit knows")

    def output_law(self, path: str, law: Law) -> Law:
        """What the output is at infinite width. It refuses an input for which the layer has no kernel recursion.

        Args:
            path: The layer's place, for messages.
            law: What the input is.
        """
        return Law.ANY

    @property
    def chains(self) -> dict[str, Sequence["Layer"]]:
        """The lists of layers that it holds, by their places."""
        if self.variadic:
            return {f"{self.variadic}[{index}]": each for index, each in enumerate(getattr(self, self.variadic))}
        return {name: getattr(self, name) for name, base in self.nested.items() if base is Layer}


def require_gaussian(path: str, name: str, law: Law) -> None:
    if Law.GAUSSIAN not in law:
        raise InputError(
            f"{path}: {name} needs a Gaussian input, and gets the images or the output of an activation, Dropout, "
            "Concat, Flatten, Product, depthwise filter or trained gain, perhaps through pooling or a shortcut; put a "
            "Conv or Dense before it"
        )


def require_alike(path: str, name: str, law: Law) -> None:
    if Law.ALIKE not in law:
        raise InputError(
            f"{path}: {name} needs ever more channels of one law, and gets the images or the output of Concat or "
            "Flatten, perhaps through pooling or a shortcut; put a Conv or Dense before it"
        )


def chain_steps(layers: Sequence[Layer], site: Site) -> Steps:
    """The steps of layers that follow each other. `site` is that of the list."""
    steps: list[Step] = []
    for index, layer in enumerate(layers):
        spatial = output_shape(steps, site.spatial)
        steps += layer.to_steps(site._replace(path=f"{site.path}[{index}]", spatial=spatial))
    return tuple(steps)


def chain_law(layers: Sequence[Layer], place: str, law: Law) -> Law:
    for index, layer in enumerate(layers):
        law = layer.output_law(f"{place}[{index}]", law)
    return law


def output_shape(steps: Sequence[Step], input_shape: Shape) -> Shape:
    return steps[-1].spatial if steps else input_shape


def named_layers(layers: Sequence[Layer], place: str = "layers") -> Iterator[tuple[str, Layer]]:
    """Every layer with its path, depth first."""
    for index, layer in enumerate(layers):
        path = f"{place}[{index}]"
        yield path, layer
        for name, branch in layer.chains.items():
            yield from named_layers(branch, f"{path}.{name}")


def layer_tuple(place: str, layers: Any) -> tuple[Layer, ...]:
    if not isinstance(layers, Iterable) or isinstance(layers, str):
        raise InputError(f"{place}: expected a list of layers, got {shown(layers)}")
    layers = tuple(layers)
    for index, layer in enumerate(layers):
        if not isinstance(layer, Layer):
            hint = "; wrap a function in Activation" if callable(layer) and not isinstance(layer, type) else ""
            if type(layer).__module__.startswith("torch.nn"):
                hint = ", which is PyTorch's; use widelimit's own layers, or from_torch on the whole module"
            raise InputError(f"{place}[{index}]: expected a layer such as Conv(3) or ReLU(), got {shown(layer)}{hint}")
    return layers
