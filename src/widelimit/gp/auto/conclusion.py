"""What is made of the search's winner: its calibration, and the figures to expect of the predictions really made."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from widelimit.gp.auto.calibration import Calibration, calibrated
from widelimit.gp.auto.examples import Examples
from widelimit.gp.auto.expectation import Expectation, Round, expectation, with_classes
from widelimit.gp.classifier import GPClassifier
from widelimit.gp.regressor import GPRegressor


def concluded(
    model: GPClassifier | GPRegressor, examples: Examples, rounds: Sequence[Round], weights: np.ndarray | None
) -> tuple[Calibration | None, Expectation]:
    """The model's posterior has a held-out row for each of the examples. `weights` are the classes'."""
    y, groups = examples.y, examples.groups
    if isinstance(model, GPRegressor):
        squares = model.posterior_.held_out_errors**2
        expected = expectation(rounds, squares.mean(1), groups, False, examples.noun)
        return None, replace(expected, rmse_of_each=tuple(np.sqrt(squares.mean(0)).tolist()))
    calibration = calibrated(model.posterior_, y, len(y) - groups.copies)
    if weights is not None:
        calibration = calibration.weighted(weights)
    probabilities = calibration.probabilities(model.posterior_.held_out)
    expected = expectation(rounds, (probabilities.argmax(1) != y).astype(float), groups, True, examples.noun)
    return calibration, with_classes(expected, y, probabilities, groups)
