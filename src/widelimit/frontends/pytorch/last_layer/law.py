"""Measures the variance of a parameter's entries over many modules, and tests that they are independent normals."""

import math

import numpy as np
from scipy import stats

from widelimit.errors import InputError

KEPT_VALUES = 2**15  # for the test of their shape
FEWEST_VALUES = 64
FEWEST_MODULES = 64
UNLIKELY = 1e-7
SURE = 5.5  # the same in standard errors


class Law:
    """The tests are heuristics."""

    def __init__(self, name: str) -> None:
        self._name = name
        self._size = 1
        self._values: list[np.ndarray] = []
        self._means: list[float] = []  # of each module's entries
        self._mean_squares: list[float] = []

    def add(self, values: np.ndarray) -> None:
        self._size = values.size
        if len(self._values) * values.size < KEPT_VALUES:
            self._values.append(values.ravel()[:KEPT_VALUES])
        self._means.append(float(values.mean()))
        self._mean_squares.append(float(np.mean(values**2)))

    @property
    def variance(self) -> float:
        return float(np.mean(self._mean_squares))

    def check(self) -> None:
        if self.variance and len(set(self._means)) == 1:
            raise InputError(
                f"net: the module's last layer is not random, as {self._name} is the same in every module; make a "
                "new module at each call, draw that with nn.init.normal_ or set it to 0, and set no seed there"
            )
        if self.variance and (fault := self._fault()):
            raise InputError(
                f"net: the module's last layer is not Gaussian, as {self._name} {fault}; draw it anew in each module "
                "with nn.init.normal_, or set it to 0"
            )

    def _fault(self) -> str | None:
        values = np.concatenate(self._values) / math.sqrt(self.variance)
        modules = len(self._means)
        if abs(values.mean()) * math.sqrt(len(values)) > SURE and len(values) >= FEWEST_VALUES:
            return "is not centred on 0"
        if len(values) >= FEWEST_VALUES and stats.normaltest(values).pvalue < UNLIKELY**2:
            return f"has a kurtosis of {np.mean(values**4):.2f} (3 if normal, and 1.8 for PyTorch's uniform default)"
        if modules >= FEWEST_MODULES and self._size > 1:
            sums = self._size * np.sum(np.square(self._means)) / self.variance  # a chi-square
            norms = self._size * np.array(self._mean_squares) / self.variance
            tails = stats.chi2.cdf(sums, modules), stats.chi2.sf(sums, modules)
            spread = math.log(norms.var() / (2 * self._size) + 1e-300) / math.sqrt((2 + 12 / self._size) / modules)
            if min(tails) < UNLIKELY or abs(spread) > 1.5 * SURE:
                return "has entries that depend on each other, as correlated or orthogonal ones do"
        return None
