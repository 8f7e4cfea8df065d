"""Probabilities, stated figures and weights, where one class is rare."""

import warnings

import numpy as np
import pytest
from scipy.special import expit
from sklearn.metrics import balanced_accuracy_score, log_loss, recall_score, roc_auc_score

import widelimit as wl
from widelimit.gp.accuracy import recalls

LINEAR = wl.Network(wl.Dense(bias_var=1))


def screening(count, seed):
    """About 4% are ill. Returns each row's true probability too."""
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(count, 3))
    chances = expit(2 * x[:, 0] - 4.7)
    return x, np.where(rng.random(count) < chances, "ill", "well"), chances


@pytest.fixture(scope="module")
def models():
    x, y, _ = screening(800, 0)
    with pytest.warns(UserWarning, match="to find the rare classes give `class_weight='balanced'`"):
        plain = wl.AutoGP(LINEAR).fit(x, y)
    with warnings.catch_warnings(action="error"):  # though its accuracy is below that of always saying "well"
        return {None: plain, "balanced": wl.AutoGP(LINEAR, class_weight="balanced").fit(x, y)}


def test_probabilities_of_a_rare_class_are_near_the_true_ones(models):
    x, y, chances = screening(10_000, 1)
    found = models[None].predict_proba(x)[:, 0]
    assert log_loss(y == "ill", found) < 1.08 * log_loss(y == "ill", chances)
    assert found[chances > 0.3].mean() == pytest.approx(chances[chances > 0.3].mean(), abs=0.12)


def test_balancing_finds_the_rare_class_and_both_state_what_they_score(models):
    x, y, _ = screening(10_000, 1)
    found = {}
    for weight, model in models.items():
        predictions, expected = model.predict(x), model.expected_
        found[weight] = recall_score(y, predictions, pos_label="ill")
        assert expected.value == pytest.approx(np.mean(predictions == y), abs=3 * expected.standard_error)
        error = expected.balanced_standard_error
        assert expected.balanced_accuracy == pytest.approx(balanced_accuracy_score(y, predictions), abs=2 * error)
        assert expected.recalls == pytest.approx(recall_score(y, predictions, average=None), abs=4 * error)
        assert expected.auc == pytest.approx(roc_auc_score(y, model.predict_proba(x)[:, 1]), abs=0.05)
    assert found[None] < 0.4 and found["balanced"] > 0.75


def test_weights_multiply_the_odds_and_are_kept_in_the_file(models, tmp_path):
    x, y, _ = screening(800, 0)
    wl.AutoGP(LINEAR, class_weight={np.str_("ill"): 5}).fit(x, y).save(tmp_path / "model.npz")
    kept = wl.AutoGP.load(tmp_path / "model.npz")
    plain, weighted = (np.divide(*each.predict_proba(x[:20] / 2).T) for each in (models[None], kept))
    np.testing.assert_allclose(weighted, 5 * plain)
    assert kept.class_weight == {"ill": 5}


def test_classes_of_one_size_keep_the_classifiers_probabilities():
    x = np.random.default_rng(0).normal(size=(60, 3)) + np.arange(60)[:, None] % 3
    model = wl.AutoGP(LINEAR, class_weight="balanced").fit(x, np.arange(60) % 3)
    np.testing.assert_allclose(model.predict_proba(x), model.model_.predict_proba(x), atol=1e-9)
    assert model.expected_.auc is None


def test_labels_that_cannot_be_learnt_are_warned_of_though_balanced():
    x, y, _ = screening(400, 2)
    with pytest.warns(UserWarning, match="not clearly better"):
        wl.AutoGP(LINEAR, class_weight="balanced").fit(x[:, 1:], y)


def test_the_standard_error_of_a_balanced_accuracy_is_its_spread():
    rng = np.random.default_rng(0)
    truth = np.repeat([0, 1, 2], [400, 60, 40])
    draws = [recalls(truth, np.where(rng.random(500) < 0.7, truth, -1), np.arange(500)) for _ in range(200)]
    assert draws[0].standard_error == pytest.approx(np.std([each.mean for each in draws]), rel=0.2)


@pytest.mark.parametrize(
    ("weight", "y", "message"),
    [
        ("even", [0, 1], "'even' is unknown"),
        ({2: 1}, [0, 1], "2 is no class"),
        ({1: 0}, [0, 1], r"class_weight\[1\]: expected a finite number above 0"),
        ("balanced", [0.5, 1.5, 2.5, 3.5], "a regression has no classes"),
    ],
)
def test_bad_weights_are_refused(weight, y, message):
    with pytest.raises(wl.InputError, match=message):
        wl.AutoGP(LINEAR, class_weight=weight).fit(screening(20, 0)[0], np.resize(y, 20))
