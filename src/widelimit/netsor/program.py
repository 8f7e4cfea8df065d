"""A NETSOR program."""

from collections import Counter
from collections.abc import Iterator
from typing import Any

import numpy as np

from widelimit.errors import InputError, random_generator, shown, whole_number
from widelimit.model.prior import check_covariance
from widelimit.netsor.limit import SAMPLES, Limit
from widelimit.netsor.run import Run
from widelimit.netsor.sampling import FiniteProgram
from widelimit.netsor.variables import AVar, GVar, InputGroup, OVar, Scalar, Tape, TypingError
from widelimit.support.batches import in_batches
from widelimit.support.progress import showing
from widelimit.support.threads import thread_count


class Program:
    """Declare inputs and matrices here, then write lines as `W @ h`, arithmetic on G-vars, and `nonlin`.

    >>> import widelimit as wl
    >>> program = wl.netsor.Program()
    >>> (x,) = program.inputs([[1.0]])
    >>> W = program.matrix(variance=2.0)
    >>> g = W @ wl.netsor.nonlin(wl.ReLU(), x)
    >>> program.output(program.readout() @ wl.netsor.nonlin(wl.ReLU(), g))
    >>> program.limit().covariance.round(12)
    array([[0.5]])
    """

    def __init__(self) -> None:
        self.tape = Tape()

    def inputs(self, covariance: Any, *, mean: Any = 0.0, name: str | None = None) -> list[GVar]:
        """A list of n input G-vars. Those of separate calls are independent.

        Args:
            covariance: Their joint covariance, `(n, n)`. It may be singular.
            mean: One number, or `(n,)`.
            name: For the listing.

        >>> from widelimit import netsor
        >>> netsor.Program().inputs([[1.0, 0.5], [0.5, 1.0]], name="x")
        [<G-var x[0]>, <G-var x[1]>]
        """
        try:
            matrix = np.atleast_2d(np.array(covariance, float))
            means = np.broadcast_to(np.array(mean, float), len(matrix))
        except (TypeError, ValueError):
            raise InputError(
                f"inputs: expected a covariance matrix and a mean for each row, got {shown((covariance, mean))}"
            ) from None
        if not matrix.size or not np.isfinite(means).all():
            raise InputError(
                f"inputs: expected at least one variable, and finite means, got {shown((covariance, mean))}"
            )
        check_covariance("covariance", matrix)
        return InputGroup(means, (matrix + matrix.T) / 2).declare(self.tape, name)

    def matrix(self, *, variance: float = 1.0, name: str | None = None) -> AVar:
        """An A-var: a `(width, width)` matrix, which may be used any number of times.

        Args:
            variance: Its entries are N(0, variance / width).
            name: For the listing.

        >>> from widelimit import netsor
        >>> netsor.Program().matrix(variance=2.0, name="W")
        <A-var W>
        """
        return AVar(self.tape, variance, name)

    def readout(self, *, variance: float = 1.0, name: str | None = None) -> OVar:
        """An O-var v, of shape `(width,)`. `v @ h` is a scalar, and scalars combine linearly.

        Args:
            variance: Its entries are N(0, variance / width).
            name: For the listing.

        >>> from widelimit import netsor
        >>> netsor.Program().readout(name="v")
        <O-var v>
        """
        return OVar(self.tape, variance, name)

    def output(self, *scalars: Scalar) -> None:
        """Add to the program's outputs.

        Args:
            *scalars: Products `v @ h` of an O-var and an H-var, or sums of those.

        >>> from widelimit import netsor
        >>> program = netsor.Program()
        >>> program.output(program.readout() @ program.inputs(1.0)[0])
        >>> program.counts()["outputs"]
        1
        """
        for scalar in scalars:
            if not isinstance(scalar, Scalar) or scalar.tape is not self.tape:
                raise TypingError(f"an output is this program's O-var times an H-var, as in v @ h, got {shown(scalar)}")
        for scalar in scalars:
            self.tape.record(scalar)
            self.tape.outputs.append(scalar)

    def limit(self, *, seed: Any = 0, samples: int = SAMPLES, progress: bool | None = None) -> Limit:
        """The program at infinite width.

        Args:
            seed: Of quasi-Monte Carlo, which is used where closed forms and quadrature do not apply.
            samples: How many points that takes.
            progress: True shows it, and False hides it. By default, long work shows it in a terminal or a notebook.

        Returns:
            A `Limit`, whose covariance is `(outputs, outputs)`.

        >>> import widelimit as wl
        >>> program = wl.netsor.from_network(wl.Network(wl.Dense(), wl.ReLU(), wl.Dense()), [[2.0]])
        >>> program.limit().covariance.round(6)
        array([[2.]])
        """
        with showing(progress):
            return Limit(self.tape, seed, samples)

    def run(self, *, width: int, seed: Any = None) -> Run:
        """One draw of the program at a finite width.

        Args:
            width: The length of its vectors.
            seed: A whole number or a NumPy `Generator`.

        Returns:
            A `Run`.

        >>> import widelimit as wl
        >>> program = wl.netsor.from_network(wl.Network(wl.Dense(), wl.ReLU(), wl.Dense()), [[2.0]])
        >>> program.run(width=100, seed=0).outputs.shape
        (1,)
        """
        return Run(self.tape, width, seed)

    def sample(
        self, *, width: int, draws: int, seed: Any = None, threads: int | None = None, progress: bool | None = None
    ) -> np.ndarray:
        """The outputs of many independent draws. They have the law of `run`, at a cost that is linear in the width.

        Args:
            width: The length of its vectors.
            draws: How many.
            seed: A whole number or a NumPy `Generator`. The result does not depend on the threads.
            threads: By default, all cores.
            progress: True shows it, and False hides it. By default, long work shows it in a terminal or a notebook.

        Returns:
            An array `(draws, outputs)`.

        >>> import widelimit as wl
        >>> program = wl.netsor.from_network(wl.Network(wl.Dense(), wl.ReLU(), wl.Dense()), [[2.0]])
        >>> program.sample(width=10_000, draws=5, seed=0).shape
        (5, 1)
        """
        finite = FiniteProgram(self.tape, width)
        shape = (len(self.tape.outputs),)
        draws = whole_number("draws", draws)
        rng = random_generator(seed)
        with showing(progress):
            return in_batches(finite.outputs, draws, shape, finite.covariance_bytes, rng, thread_count(threads))

    def counts(self) -> dict[str, int]:
        """How many variables there are of each type.

        >>> import widelimit as wl
        >>> program = wl.netsor.from_network(wl.Network(wl.Dense(), wl.ReLU(), wl.Dense()), [[2.0]])
        >>> program.counts()
        {'G-vars': 1, 'H-vars': 1, 'A-vars': 0, 'O-vars': 1, 'outputs': 1}
        """
        found = Counter(variable.kind for variable in self.tape.lines)
        counts = {f"{kind}s": found[kind] for kind in ("G-var", "H-var", "A-var", "O-var")}
        return counts | {"outputs": len(self.tape.outputs)}

    def lines(self) -> Iterator[str]:
        """The listing, one line at a time. `print(program)` shows all of it.

        >>> import widelimit as wl
        >>> program = wl.netsor.from_network(wl.Network(wl.Dense(), wl.ReLU(), wl.Dense()), [[2.0]])
        >>> next(program.lines())
        'Input    Z1 : G ~ N(0, 4)'
        """
        yield from (line.listed() for line in self.tape.lines)
        yield from (f"Output   {scalar}" for scalar in self.tape.outputs)

    def __str__(self) -> str:
        return "\n".join(self.lines())

    def __repr__(self) -> str:
        return f"<Program of {', '.join(f'{count:,} {kind}' for kind, count in self.counts().items())}>"
