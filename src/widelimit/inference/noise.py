"""A regression's noise and output scales: what the user fixed, and how the rest is chosen."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from widelimit.errors import InputError, real_number, shown, warn
from widelimit.inference.copies import group_means, observations
from widelimit.inference.evidence import Evidence
from widelimit.inference.solvers.choice import Sample
from widelimit.inference.solvers.decomposition import UNTESTED_NOISE, Decomposition

EACH = "each"
KNOWN_NOISE_GRID = np.logspace(-14, 8, 89)  # wide, since it stands for the output scale
FEWEST_FOR_OFFSET = 10  # images, to judge whether an intercept is missed
HARMFUL_SHARE = 0.05  # of the targets' variance


class Observed(NamedTuple):
    """Rows that are evidence about the noise."""

    spectrum: Decomposition
    targets: np.ndarray
    constant: np.ndarray | None  # the intercept's column
    unit: float  # of the noise in the whole fit

    def evidence(self, columns: Any) -> Evidence:
        return Evidence(self.spectrum, self.targets[:, columns], self.constant)


class NoiseModel:
    """The checked options, for targets of `shape`.

    Known variances v become one noise: with each row multiplied by its gain sqrt(mean(v) / v), all have mean(v).
    """

    def __init__(self, noise: Any, output_scale: Any, variances: Any, shape: tuple[int, ...]) -> None:
        self.targets = shape[1]
        self._is_shared = noise is None
        if isinstance(noise, str) and noise != EACH:
            raise InputError(f"noise: expected a number, one for each target, 'each' or None, got {shown(noise)}")
        self.given = None if noise is None or isinstance(noise, str) else self._for_targets("noise", noise, least=0)
        self.scales = None
        if output_scale is not None:
            self.scales = np.full(self.targets, self._for_targets("output_scale", output_scale, above=0))
        self.gains = None
        if variances is not None:
            if noise is not None:
                raise InputError("noise_variance: it takes the place of `noise=`; give only one of the two")
            variances = _checked_variances(variances, shape[0])
            self._mean_variance = variances.mean()
            self.gains = np.sqrt(self._mean_variance / variances)

    @property
    def is_given(self) -> bool:
        return self.given is not None or self.gains is not None

    def weighted(self, columns: np.ndarray) -> np.ndarray:
        return columns if self.gains is None else columns * self.gains[:, None]

    def observed(self, sample: Sample, targets: np.ndarray, constant: np.ndarray | None, unit: float) -> Observed:
        """Copies with one target count once, unless the user has said what each row's noise is."""
        rows = sample.rows
        spectrum = sample.spectrum
        distinct = observations(sample.groups, targets[rows])
        if len(distinct) < len(rows) and self.gains is None:
            rows = rows[distinct]
            spectrum = spectrum.restricted(distinct)
        return Observed(spectrum, targets[rows], None if constant is None else constant[rows], unit)

    def likeliest(self, seen: Observed) -> float | np.ndarray:
        """The noise: one number, or one for each target."""
        if self.given is not None:
            return self.given
        if self.gains is not None:
            return np.array([self._noise_of_known(seen, column) for column in range(self.targets)])
        if self._is_shared:
            return self._noise_of(seen, np.arange(self.targets))
        return np.array([self._noise_of(seen, np.array([column])) for column in range(self.targets)])

    def output_scales(self, seen: Observed, noise: Any, of_all_rows: np.ndarray, sampled: int) -> np.ndarray:
        """`of_all_rows` are the likeliest where none of the `sampled` rows is a repeat."""
        if self.scales is not None:
            return self.scales
        if self.gains is not None:
            return self._mean_variance / (noise * seen.unit)
        if len(seen.targets) == sampled:
            return of_all_rows
        scales = np.empty(self.targets)
        for each, columns in by_noise(noise, self.targets):
            scales[columns] = seen.evidence(columns).likeliest_scales(each)
        return np.where(seen.targets.any(0), scales, 1.0)

    def log_likelihood(self, seen: Observed, noise: Any, scales: np.ndarray) -> float:
        parts = by_noise(noise, self.targets)
        total = sum(seen.evidence(columns).log_likelihood(each, scales[columns]) for each, columns in parts)
        return total if self.gains is None else total + self.targets * float(np.log(self.gains).sum())

    def _noise_of(self, seen: Observed, columns: np.ndarray) -> float:
        # Zeros are likelier the less noise there is, whatever the other targets say.
        columns = columns[seen.targets[:, columns].any(0)]
        if not len(columns):
            return max(UNTESTED_NOISE, seen.spectrum.least_noise)
        scales = self.scales
        return seen.evidence(columns).likeliest_noise(None if scales is None else lambda _: scales[columns])

    def _noise_of_known(self, seen: Observed, column: int) -> float:
        """The variance is scale * noise * unit, so each of the two fixes the other."""
        product = self._mean_variance / seen.unit
        if self.scales is not None or not seen.targets[:, column].any():
            return product / (1.0 if self.scales is None else self.scales[column])
        grid = np.maximum(KNOWN_NOISE_GRID, seen.spectrum.least_noise)
        return seen.evidence([column]).likeliest_noise(lambda noise: np.array([product / noise]), grid)

    def _for_targets(self, place: str, value: Any, **limit: float) -> float | np.ndarray:
        if not isinstance(value, list | tuple | np.ndarray) or np.ndim(value) == 0:
            return real_number(place, value, **limit)
        if np.shape(value) != (self.targets,):
            remedy = "; give each image's known variance to fit, as noise_variance=" if place == "noise" else ""
            raise InputError(
                f"{place}: expected one number, or one for each of the {self.targets} target(s), got shape "
                f"{np.shape(value)}{remedy}"
            )
        return np.array([real_number(f"{place}[{index}]", each, **limit) for index, each in enumerate(value)])


def by_noise(noise: Any, targets: int) -> Iterator[tuple[float, np.ndarray]]:
    """Each different noise, with the targets that have it."""
    noises = np.broadcast_to(noise, targets)
    return ((float(each), np.flatnonzero(noises == each)) for each in np.unique(noises))


def held_out(sample: Sample, targets: np.ndarray, noise: Any, constant: np.ndarray | None) -> np.ndarray:
    """Each of the sample's groups as predicted from the others: (groups, targets)."""
    known = targets[sample.rows]
    constant = None if constant is None else constant[sample.rows]
    out = np.empty((sample.groups.max() + 1, targets.shape[1]))
    for each, columns in by_noise(noise, targets.shape[1]):
        predicted = sample.spectrum.leave_one_out(known[:, columns], np.array([each]), sample.groups, constant)
        out[:, columns] = predicted[:, 0]
    return out


@np.errstate(all="ignore")
def warn_of_offset(sample: Sample, targets: np.ndarray, gains: np.ndarray | None, noise: Any) -> None:
    """If a target lies far from 0, and leave-one-out shows that the missing intercept costs much."""
    constant = np.ones(len(targets)) if gains is None else gains
    given = targets / constant[:, None]
    is_offset = np.abs(given.mean(0)) > given.std(0)
    if not is_offset.any() or sample.groups.max() < FEWEST_FOR_OFFSET:
        return
    noises = np.broadcast_to(noise, targets.shape[1])[is_offset]
    targets = targets[:, is_offset]
    given = given[:, is_offset]
    truth = group_means(targets[sample.rows], sample.groups)
    without = ((held_out(sample, targets, noises, None) - truth) ** 2).mean(0)
    tried = sample.spectrum.noise_grid()[::4]
    by_trial = sample.spectrum.leave_one_out(targets[sample.rows], tried, sample.groups, constant[sample.rows])
    with_one = ((by_trial - truth[:, None]) ** 2).mean(0).min(0)
    variances = given.var(0) * (constant**2).mean()
    if (is_harmed := (without > 1.5 * with_one + HARMFUL_SHARE * variances) & (variances > 0)).any():
        worst = is_harmed.argmax()
        warn(
            f"y: its mean is {given[:, worst].mean():.3g} and the prior's is 0, which spoils the predictions (R^2 "
            f"{1 - without[worst] / variances[worst]:.2g} by leave-one-out); use intercept=True"
        )


def _checked_variances(variances: Any, count: int) -> np.ndarray:
    values = np.asarray(variances)
    if values.dtype.kind not in "iuf" or values.shape not in ((), (count,), (count, 1)):
        raise InputError(
            f"noise_variance: expected a number for each of the {count:,} images, got {shown(variances)}; fit targets "
            "apart if their variances differ"
        )
    values = np.broadcast_to(values.ravel(), count).astype(float)
    if not (is_valid := np.isfinite(values) & (values > 0)).all():
        index = is_valid.argmin()
        raise InputError(
            f"noise_variance[{index}]: expected a finite number above 0, got {values[index]:g}; for an exact "
            "measurement, give a millionth of the others"
        )
    return values
