"""The variables of a program, and the typing rules of Definition B.1, which are checked as each line is written."""

import functools
import numbers
from collections.abc import Callable, Collection, Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any, ClassVar, NoReturn

import numpy as np

from widelimit.errors import InputError, real_number, shown
from widelimit.model.activations.smooth import Tanh
from widelimit.model.arrays import matrix_root
from widelimit.model.elementwise import check_elementwise
from widelimit.model.record import is_built_in

MAX_LINES = 1_000_000
TERMS_SHOWN = 5
TOO_LARGE = "for a network of layers, `kernel` gives the same limit at any size"


class TypingError(InputError, TypeError):
    """A line that breaks a rule of NETSOR.

    >>> from widelimit import netsor
    >>> netsor.Program().matrix(name="W").T  # doctest: +ELLIPSIS
    Traceback (most recent call last):
    widelimit.netsor.variables.TypingError: NETSOR has no transposes, ...
    """


@dataclass(eq=False)
class Tape:
    """A program's lines in order. Each comes after all that it reads, so nothing ever recurses."""

    lines: list["Variable"] = field(default_factory=list)
    outputs: list["Scalar"] = field(default_factory=list)

    def record(self, variable: "Variable") -> None:
        """A linear combination becomes a line only when something reads it, so a long sum is one line."""
        if variable.line is None:
            if len(self.lines) >= MAX_LINES:
                raise InputError(f"a program may have at most {MAX_LINES:,} lines; {TOO_LARGE}")
            variable.line = len(self.lines)
            self.lines.append(variable)

    def needed(self) -> "Tape":
        """With only the lines that the outputs depend on."""
        if not self.outputs:
            raise InputError("the program has no outputs; add some, as in program.output(v @ h)")
        needed: set[Variable] = set(self.outputs)
        for line in reversed(self.lines):
            if line in needed:
                needed.update(line.reads)
        return Tape([line for line in self.lines if line in needed], list(self.outputs))

    def products(self) -> "dict[Matrix, list[Linear]]":
        """Those of each matrix."""
        products: dict[Matrix, list[Any]] = {}
        for line in self.lines:
            if isinstance(line.source, Matrix):
                products.setdefault(line.source, []).append(line)
        return products

    def depths(self) -> "dict[Variable, int]":
        """The most matrices that lie between each line and the inputs."""
        depth: dict[Variable, int] = {}
        for line in self.lines:
            depth[line] = max((depth[each] for each in line.reads), default=0) + isinstance(line.source, Matrix)
        return depth


class Variable:
    kind: ClassVar[str]
    source: Any = None  # the matrix of a product, or the group of an input
    reads: Collection["Variable"] = ()  # the lines that it is made from

    def __init__(self, tape: Tape, name: str | None = None) -> None:
        self.tape = tape
        self.name = name
        self.line: int | None = None

    def __str__(self) -> str:
        return self.name or f"{self.kind[0].lower()}{'' if self.line is None else self.line}"

    def __repr__(self) -> str:
        return f"<{self.kind} {self}>"

    def listed(self) -> str:
        """Its line of the program's listing."""
        raise NotImplementedError

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *operands: Any, **_: Any) -> Any:
        """NumPy's scalars take part in LinComb; its functions are lines of their own."""
        name = {np.add: "add", np.subtract: "sub", np.multiply: "mul", np.matmul: "matmul"}.get(ufunc)
        if name is None or method != "__call__":
            raise TypingError(f"a function of {self} is a Nonlin line; write nonlin(np.{ufunc.__name__}, ...)")
        first, second = (each.item() if isinstance(each, np.generic) else each for each in operands)
        return getattr(self, f"__{name}__")(second) if first is self else getattr(self, f"__r{name}__")(first)

    def refuse_arithmetic(self, *_: Any) -> NoReturn:
        message = f"LinComb takes only G-vars, and {self} is an {self.kind}"
        if isinstance(self, HVar):
            message += "; make the whole expression one nonlin of G-vars, or multiply by the matrix first"
        raise TypingError(message)

    __add__ = __radd__ = __sub__ = __rsub__ = __mul__ = __rmul__ = __truediv__ = __neg__ = refuse_arithmetic

    def _refuse_product(self, _: Any) -> NoReturn:
        raise TypingError(
            f"MatMul is an A-var of program.matrix() times an H-var, in that order; {self} does not fit there"
        )

    __matmul__ = __rmatmul__ = _refuse_product

    def _refuse_value(self, *_: Any) -> NoReturn:
        raise TypingError(f"a program cannot look at the value of {self}; put conditions and functions inside nonlin")

    __bool__ = __float__ = __lt__ = __le__ = __gt__ = __ge__ = __pow__ = __abs__ = __rtruediv__ = _refuse_value


class HVar(Variable):
    """Nonlin: an elementwise function of G-vars."""

    kind = "H-var"

    def __init__(self, function: Callable, arguments: tuple["GVar", ...]) -> None:
        super().__init__(arguments[0].tape)
        self.function = function
        self.arguments = self.reads = arguments

    def listed(self) -> str:
        return f"Nonlin   {self} : H = {function_name(self.function)}({', '.join(map(str, self.arguments))})"


class Linear(Variable):
    """A Gaussian variable: an input, a product of a `source` matrix and its `operand`, or a sum of `terms`."""

    def __init__(
        self, tape: Tape, source: Any = None, operand: Any = None, terms: "dict[Linear, float] | None" = None
    ) -> None:
        super().__init__(tape)
        self.source = source
        self.operand = operand
        self.terms = terms
        self.reads = (source, operand) if isinstance(source, Matrix) else terms or ()

    def __add__(self, other: Any) -> Any:
        starts_a_sum = isinstance(other, numbers.Real) and other == 0
        return self if starts_a_sum else combination([(1.0, self), (1.0, other)])

    def __sub__(self, other: Any) -> Any:
        return combination([(1.0, self), (-1.0, other)])

    def __rsub__(self, other: Any) -> Any:
        return -self + other

    def __mul__(self, factor: Any) -> Any:
        if isinstance(factor, Variable):
            raise TypingError(f"LinComb's coefficients are constants; for {self} times {factor}, use nonlin")
        return combination([(real_number("a coefficient", factor), self)])

    def __truediv__(self, divisor: Any) -> Any:
        return self * (divisor if isinstance(divisor, Variable) else 1 / real_number("a divisor", divisor))

    def __neg__(self) -> Any:
        return self * -1

    __radd__ = __add__
    __rmul__ = __mul__

    def in_lines(self) -> Iterator[tuple["Linear", float]]:
        """This variable as a sum of the program's lines."""
        return iter(self.terms.items() if self.terms is not None and self.line is None else [(self, 1.0)])

    def listed(self) -> str:
        if isinstance(self.source, InputGroup):
            variance = self.source.covariance([self.operand], [self.operand])[0, 0]
            return f"Input    {self} : G ~ N({self.source.mean[self.operand]:.4g}, {variance:.4g})"
        if self.terms is None:
            start = f"MatMul   {self} : G" if isinstance(self, GVar) else f"Readout  {self}"
            return f"{start} = {self.source} @ {self.operand}"
        terms = [f"{factor:.4g} {term}".removeprefix("1 ") for term, factor in self.terms.items()]
        if len(terms) > TERMS_SHOWN:
            terms = [*terms[: TERMS_SHOWN - 2], f"({len(terms) - TERMS_SHOWN + 1} more)", terms[-1]]
        total = " + ".join(terms).replace("+ -1 ", "- ").replace("+ -", "- ") or "0"
        return f"LinComb  {self} : G = {total}" if isinstance(self, GVar) else f"Combine  {self} = {total}"


class GVar(Linear):
    """A vector whose entries tend to independent Gaussians. It is an H-var too."""

    kind = "G-var"


class Scalar(Linear):
    """An O-var times an H-var, or a sum of such: a number that a program may output."""

    kind = "scalar"


class Matrix(Variable):
    """Independent N(0, variance / width) entries."""

    product: ClassVar[type[Linear]]

    def __init__(self, tape: Tape, variance: float, name: str | None) -> None:
        super().__init__(tape, name)
        self.variance = real_number("variance", variance, least=0)
        tape.record(self)

    def __matmul__(self, operand: Any) -> Any:
        if not isinstance(operand, HVar | GVar):
            raise TypingError(f"MatMul multiplies {self} by an H-var or a G-var, got {shown(operand)}")
        same_program(self, operand).record(operand)
        self.tape.record(result := self.product(self.tape, self, operand))
        return result

    def listed(self) -> str:
        return f"Input    {self} : {self.kind[0]} ~ N(0, {self.variance:.4g} / n)"

    @property
    def T(self) -> NoReturn:
        raise TypingError(
            f"NETSOR has no transposes, as Theorem B.7 fails if {self} is used both ways; use a new matrix"
        )


class AVar(Matrix):
    kind = "A-var"
    product = GVar


class OVar(Matrix):
    kind = "O-var"
    product = Scalar


@dataclass(eq=False)
class InputGroup:
    """The joint law of some input G-vars. Each has this as its `source`, and its index as its `operand`.

    `matrix` is their covariance, or if `is_factor` an F whose F F^T is, which for a large image is far smaller.
    """

    mean: np.ndarray
    matrix: np.ndarray
    is_factor: bool = False

    def covariance(self, rows: Any, columns: Any) -> np.ndarray:
        if self.is_factor:
            return self.matrix[rows] @ self.matrix[columns].T
        return self.matrix[np.ix_(rows, columns)]

    def draw(self, count: int, rng: np.random.Generator) -> np.ndarray:
        """(variables, count)."""
        return self.mean[:, None] + self._root @ rng.standard_normal((self._root.shape[1], count))

    @functools.cached_property
    def _root(self) -> np.ndarray:
        return self.matrix if self.is_factor else matrix_root(self.matrix)

    def declare(self, tape: Tape, name: str | None) -> list[GVar]:
        """Write the group's variables as lines."""
        variables = [GVar(tape, self, index) for index in range(len(self.mean))]
        for index, variable in enumerate(variables):
            variable.name = name if name is None or len(variables) == 1 else f"{name}[{index}]"
            tape.record(variable)
        return variables


def nonlin(function: Callable, *arguments: GVar) -> HVar:
    """Nonlin: the H-var that is a function of one or several G-vars, entry by entry.

    Args:
        function: From NumPy arrays of one shape to another of that shape. An activation such as `ReLU()` brings its
            closed forms. It must be controlled (Definition B.2): it grows more slowly than exp(x^2).
        *arguments: G-vars of one program.

    >>> import numpy as np
    >>> from widelimit import netsor
    >>> a, b = netsor.Program().inputs(np.eye(2))
    >>> netsor.nonlin(np.maximum, a, b)
    <H-var h2>
    """
    if isinstance(function, type):
        raise TypingError(f"Nonlin takes a function, and {function.__name__} is a class; write {function.__name__}()")
    if not callable(function) or not arguments:
        raise TypingError(
            f"Nonlin takes a function and G-vars, as in nonlin(ReLU(), g), got {shown((function, *arguments))}"
        )
    for argument in arguments:
        if not isinstance(argument, GVar):
            message = f"Nonlin takes only G-vars, got {shown(argument)}"
            if isinstance(argument, HVar):
                message += "; compose the two functions into one, or put a MatMul between"
            raise TypingError(message)
    tape = same_program(*arguments)
    if len(arguments) > 1 or not is_built_in(function):
        check_function(function, len(arguments))
    result = HVar(Tanh() if function is np.tanh else function, arguments)
    for variable in (*arguments, result):
        tape.record(variable)
    return result


def check_function(function: Callable, arity: int) -> None:
    try:
        check_elementwise(function_name(function), function, arity)
    except InputError as error:
        raise TypingError(f"Nonlin: {error}") from None


def combination(terms: Iterable[tuple[float, Any]]) -> Any:
    """LinComb, or for scalars the post-processing of Algorithm 1."""
    terms = list(terms)
    first = terms[0][1]
    merged = dict[Linear, float]()
    for factor, variable in terms:
        if isinstance(variable, Variable) and not isinstance(variable, Linear):
            variable.refuse_arithmetic()
        if type(variable) is not type(first):
            message = f"LinComb adds a {first.kind} only to another, got {shown(variable)}"
            if isinstance(first, GVar) and not isinstance(variable, Variable):
                message += "; a constant is an input with that mean and variance 0"
            raise TypingError(message)
        same_program(first, variable)
        for line, weight in variable.in_lines():
            merged[line] = merged.get(line, 0.0) + factor * weight
    return type(first)(first.tape, terms=merged)


def same_program(first: Variable, *others: Variable) -> Tape:
    for other in others:
        if other.tape is not first.tape:
            raise TypingError(
                f"a line may read only its own program's variables, and {first} and {other} belong to two"
            )
    return first.tape


def function_name(function: Callable) -> str:
    return str(getattr(function, "name", None) or getattr(function, "__name__", "f")).strip("<>")
