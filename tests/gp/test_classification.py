import numpy as np
import pytest

import widelimit as wl
from widelimit.data.load import Images
from widelimit.gp.classification import CrossValidation
from widelimit.gp.folds import split_into_folds


@pytest.mark.slow
@pytest.mark.parametrize("options", [{}, {"noise": 0.5, "kind": "ntk"}])
def test_cross_validation_predicts_as_the_estimator_does(options, digits):
    net, x, y = wl.preset("digits"), digits[0][:120], digits[1][:120]
    outcome = CrossValidation(
        wl.GPClassifier(net, **options), Images(x, y, np.arange(120), ""), None, folds=3, shuffle=True
    ).run(np.asarray, None)
    for train, test in split_into_folds(y, np.arange(120), 3, shuffle=True):
        expected = wl.GPClassifier(net, **options).fit(x[train], y[train]).predict(x[test])
        np.testing.assert_array_equal(outcome.predictions[test], expected)
