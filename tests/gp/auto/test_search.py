"""What the search chooses, what it spends by the cost model, and what it says to expect."""

import contextlib
import warnings

import numpy as np
import pandas
import pytest

import widelimit as wl
from widelimit.gp.auto import designs, efforts, search
from widelimit.gp.auto.expectation import Round, expectation
from widelimit.gp.auto.workspace import Workspace
from widelimit.gp.familiarity import Familiarity
from widelimit.gp.groups import Groups
from widelimit.kernels import speed
from widelimit.kernels.engines.fused.engine import FusedEngine
from widelimit.kernels.task import Task
from widelimit.model.mirror import ignores_joint_flips
from widelimit.model.network import steps_on

from damage import ends_cleanly, spoilt
from networks import FIXTURES


@pytest.fixture
def spent(monkeypatch):
    """Each trial's candidate, images and seconds by the cost model."""
    records = []
    run = search.Search._run

    def recording(self, candidate, size):
        records.append((candidate, size, self.costs.seconds(candidate, size)))
        return run(self, candidate, size)

    monkeypatch.setattr(search.Search, "_run", recording)
    return records


def ramps(count, seed):
    """Signals whose class is the number of their teeth. These lean either way, and the gain is at random."""
    rng = np.random.default_rng(seed)
    labels = np.arange(count) % 3
    x = ((labels[:, None] + 2) * np.linspace(0, 1, 30) + rng.random((count, 1))) % 1
    x = np.where(rng.random((count, 1)) < 0.5, x, x[:, ::-1]) + 0.25 * rng.normal(size=x.shape)
    return (x * np.exp(rng.normal(size=(count, 1))))[:, None], labels


@pytest.mark.slow
def test_digits_decline_flips_and_keep_their_promise(digits, spent):
    x, y = digits
    model = wl.AutoGP(seconds=16, threads=1).fit(x[:300], y[:300])
    probabilities = model.predict_proba(x[300:900])
    accuracy = np.mean(probabilities.argmax(1) == y[300:900])
    assert accuracy > 0.96 and model.choice_.invariance is None
    assert any(candidate.invariance for candidate, _, _ in spent)
    assert abs(model.expected_.value - accuracy) < 2 * model.expected_.standard_error
    assert probabilities.max(1).mean() == pytest.approx(accuracy, abs=0.05)
    assert max(len(repr(each)) for each in (model.choice_, model.expected_)) < 100


@pytest.mark.slow
def test_signals_take_flips_where_they_help(tmp_path):
    model = wl.AutoGP(seconds=15, threads=1).fit(*ramps(90, seed=0))
    assert model.choice_.invariance == "flip"
    model.save(tmp_path / "model")
    x, y = ramps(90, seed=1)
    loaded = wl.AutoGP.load(tmp_path / "model")
    np.testing.assert_array_equal(loaded.predict_proba(x), model.predict_proba(x))
    assert loaded.score(x, y) > 0.8 and (loaded.choice_, loaded.expected_) == (model.choice_, model.expected_)


@pytest.mark.slow
def test_brightness_in_volumes_is_not_whitened_away(tmp_path, monkeypatch):
    rng = np.random.default_rng(0)
    levels = rng.random(160)
    x = 1000 + levels[:, None, None, None, None] + 0.2 * rng.normal(size=(160, 1, 3, 4, 4))
    more = rng.random(720)  # since the coverage of 80 has a standard error of several points
    x = np.concatenate([x, 1000 + more[:, None, None, None, None] + 0.2 * rng.normal(size=(720, 1, 3, 4, 4))])
    y = 50 + np.concatenate([levels, more]) ** 2
    wl.AutoGP(seconds=4, threads=1).fit(x[:80], y[:80]).save(tmp_path / "model")
    monkeypatch.setattr("widelimit.kernels.exact.ExactKernel.matrix", None)  # the file holds the factors
    model = wl.AutoGP.load(tmp_path / "model")
    mean, deviation = model.predict(x[80:], return_std=True)
    error = np.sqrt(np.mean((mean - y[80:]) ** 2))
    assert not model.choice_.whiten and not hasattr(model, "predict_proba") and error < y.std() / 5
    assert model.expected_.value == pytest.approx(error, rel=0.4)
    assert np.mean(np.abs(mean - y[80:]) < 1.96 * deviation) > 0.85


@pytest.mark.slow
def test_a_small_budget_is_kept_through_a_subset_and_an_approximation(digits, spent):
    x, y = digits
    model = wl.AutoGP(seconds=4, whiten=False, invariance=None, threads=1).fit(x[:1500], y[:1500])
    sizes = [size for _, size, _ in spent]
    assert sizes == sorted(sizes) and sizes[0] < sizes[-1] == 1500
    assert 0.3 * 4 < sum(seconds for _, _, seconds in spent) < 4
    assert any(candidate.effort.rank for candidate, _, _ in spent) and model.score(x[1500:], y[1500:]) > 0.95


@pytest.mark.slow
@pytest.mark.parametrize("slowness", [1.25, 4])
def test_only_a_busy_machine_cuts_the_search_short(slowness, digits, spent, monkeypatch):
    def planned():
        return sum(seconds for _, _, seconds in spent)

    x, y = digits[0][:400], digits[1][:400]
    quiet = wl.AutoGP(seconds=12, threads=1).fit(x, y)
    work = planned()
    spent.clear()
    monkeypatch.setattr("widelimit.gp.auto.schedule.perf_counter", lambda: slowness * planned())
    with pytest.warns(UserWarning, match="cut short") if slowness > 2 else warnings.catch_warnings(action="error"):
        busy = wl.AutoGP(seconds=12, threads=1).fit(x, y)
    if slowness > 2:
        assert slowness * work > 1.3 * 12 > slowness * planned() and not busy.fitted_.is_complete
    else:
        np.testing.assert_array_equal(busy.predict_proba(x[:5]), quiet.predict_proba(x[:5]))


@pytest.mark.parametrize("outputs", ["classes", "targets"])
def test_many_classes_and_many_targets_count_in_the_plan(outputs, spent):
    rng = np.random.default_rng(0)
    x = rng.normal(size=(2000, 4))
    y = np.arange(2000) % 400 if outputs == "classes" else rng.normal(size=(2000, 600))
    with warnings.catch_warnings(action="error"), pytest.raises(UserWarning, match="`seconds=` is too few"):
        wl.AutoGP(seconds=2, task="classification" if y.ndim == 1 else None).fit(x, y)
    assert not spent


def test_too_small_a_budget_still_gives_a_model(digits):
    with pytest.warns(UserWarning, match="`seconds=` is too few"):
        assert wl.AutoGP(seconds=1e-3).fit(*digits).score(*digits) > 0.8


@pytest.mark.slow
@pytest.mark.parametrize("spatial", [(2,), (4,), (1, 2), (2, 2), (2, 2, 2)])
def test_the_smallest_images_get_no_warning_about_a_network_that_the_user_did_not_name(spatial):
    y = np.arange(45) % 3
    x = np.random.default_rng(0).normal(size=(45, 2, *spatial))
    x[:, 0, 0] += 5 * y.reshape(-1, *[1] * (len(spatial) - 1))
    with warnings.catch_warnings(action="error"):
        assert wl.AutoGP(seconds=100).fit(x, y).fitted_.is_complete


def test_a_search_that_left_something_out_does_not_claim_to_be_complete():
    x, y = np.random.default_rng(0).normal(size=(45, 2)), np.arange(45) % 3
    assert wl.AutoGP(seconds=100).fit(x + y[:, None], y).fitted_.is_complete
    assert not wl.AutoGP(seconds=0.25).fit(x + y[:, None], y).fitted_.is_complete


@pytest.mark.slow
@pytest.mark.parametrize("seconds", [2, 3, 4])
def test_the_last_fit_is_of_the_family_that_won(seconds, digits, monkeypatch):
    outcomes = []
    run = search.Search._run
    monkeypatch.setattr(search.Search, "_run", lambda *given: outcomes.append(run(*given)) or outcomes[-1])
    model = wl.AutoGP(seconds=seconds, rank=32, threads=1).fit(np.kron(digits[0], np.ones((2, 2))), digits[1])
    surveyed = [each for each in outcomes if len(each.losses) < len(outcomes[-1].losses)] or outcomes
    (chosen,) = {each.candidate.family for each in outcomes if each.model is model.model_}
    assert min(each.loss for each in surveyed if each.candidate.family == chosen) < 1.15 * min(
        each.loss for each in surveyed
    )


def test_a_large_target_of_noise_does_not_hide_one_that_is_learnt():
    rng = np.random.default_rng(0)
    x = rng.normal(size=(60, 3))
    with warnings.catch_warnings(action="error"):
        model = wl.AutoGP(seconds=1).fit(x, np.column_stack([x.sum(1), 100 * rng.normal(size=60)]))
    np.testing.assert_allclose(model.predict(x / 2)[:, 0], x.sum(1) / 2, atol=0.1)


@pytest.mark.slow
def test_a_named_network_is_the_plain_estimator(digits):
    x, y = digits[0][:60], digits[1][:60]
    net = wl.preset("digits")
    with pytest.warns(UserWarning, match="fewer than 5"):
        model = wl.AutoGP(net).fit(x, y)
    np.testing.assert_allclose(
        model.model_.predict_proba(x[:5] ** 2), wl.GPClassifier(net).fit(x, y).predict_proba(x[:5] ** 2)
    )
    assert wl.AutoGP(net, seconds=0.4).fit(*digits).choice_.inducing


@pytest.mark.slow
@pytest.mark.parametrize("options", [{}, {"rank": 16}, {"inducing": 20}], ids=str)
def test_a_stopped_search_resumes_to_the_same_model(options, tmp_path, monkeypatch):
    x, y = ramps(45, seed=0)
    estimator = wl.AutoGP(seconds=4, whiten=True, invariance=None, **options)
    monkeypatch.setattr(search, "WORTH_STORING", 0)
    expected = estimator.set_params(store=tmp_path / "work").fit(x, y).predict_proba(x[:3] + 0.1)
    with monkeypatch.context() as patch, contextlib.suppress(KeyboardInterrupt):
        patch.setattr("widelimit.gp.auto.choosing.concluded", lambda *_: (_ for _ in ()).throw(KeyboardInterrupt))
        estimator.fit(x, y)
    (tmp_path / "work" / "notes.txt").write_text("mine")
    monkeypatch.setattr("widelimit.kernels.store.writing.StoreWriter.write", None)  # no tile is computed again
    np.testing.assert_array_equal(estimator.fit(x, y).predict_proba(x[:3] + 0.1), expected)
    assert [each.name for each in (tmp_path / "work").iterdir()] == ["notes.txt"]


def test_choosing_among_guessers_flatters_nothing():
    stated = []
    seen = []
    each = np.arange(200)
    for seed in range(10):
        errors = (np.random.default_rng(seed).random((30, 200)) < 0.5).astype(float)
        found = expectation([Round(errors, errors, each)], errors[errors.mean(1).argmin()], Groups(each, each), True)
        stated.append(found.value)
        seen.append(found.leave_one_out)
    assert np.mean(seen) > 0.56 and np.mean(stated) == pytest.approx(0.5, abs=0.02)


@pytest.mark.filterwarnings("ignore:the model is not clearly better")
def test_classes_of_one_size_are_not_stated_too_low():
    """Left out alone, an image is always of the smallest class, and these sets would state 0."""
    rng = np.random.default_rng(0)
    net = wl.Network(wl.Dense(bias_var=1), wl.ReLU(), wl.Dense())
    fits = [wl.AutoGP(net).fit(rng.normal(size=(25, 300)), np.arange(25) % 5) for _ in range(12)]
    assert np.mean([each.expected_.value for each in fits]) == pytest.approx(1 / 5, abs=0.06)


def test_random_labels_are_called_out():
    rng = np.random.default_rng(0)
    with pytest.warns(UserWarning, match="not clearly better than always naming"):
        model = wl.AutoGP(seconds=2).fit(rng.normal(size=(100, 5)), rng.permutation(100) % 2)
    assert model.expected_.value < 0.5 + 2 * model.expected_.standard_error


@pytest.mark.parametrize(
    "shape", [(3, 32, 32), (1, 27, 50), (2, 1, 300), (1, 1000), (1, 33), (1, 9, 20, 17), (1, 2, 2)]
)
def test_every_network_fits_its_shape_and_all_but_the_multiscale_ones_flip_cheaply(shape):
    for family in designs.families(shape):
        for effort in family.efforts(shape):
            assert all(new <= old for new, old in zip(effort.shape, shape))
            net = family.network(effort, family.reaches[-1], np.ones((1, *effort.shape)))
            assert ignores_joint_flips(steps_on(net, effort.shape)) or "multiscale" in family.name
            assert designs.tail_of(net) or not effort.has_tail


def test_only_kernels_with_more_working_memory_than_the_timed_one_are_planned_as_slower():
    def slowing(family, shape):
        net = family.network(efforts.Effort(shape), 0.5, None)
        return FusedEngine(Task.checked(net, shape, "nngp", "float32")).slowing_by_memory

    assert slowing(designs.POOLED, speed.SHAPE) == pytest.approx(1, abs=0.05)
    assert slowing(designs.POSITIONWISE, (3, 40, 40)) == 1 and 1.3 < slowing(designs.POOLED, (3, 40, 40)) < 1.7


def test_the_speed_is_measured_once(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    monkeypatch.setattr(speed, "SHAPE", (3, 10, 10))
    measured = speed.time_factor("float32")
    monkeypatch.setattr(speed, "_measured", lambda dtype: 77.0)
    assert 0 < measured == Workspace(tmp_path / "work").time_factor("float32")
    (kept,) = (tmp_path / "cache" / "widelimit").iterdir()
    kept.write_text("nan")
    assert Workspace(tmp_path / "work").time_factor("float32") == measured
    kept.write_text("")
    assert speed.time_factor("float32") == 77


@pytest.mark.parametrize(
    ("x", "y", "options", "message"),
    [
        (np.eye(4), ["a"] * 4, {}, "at least two classes"),
        (np.eye(4), list("abcd"), {}, "each of the 4 classes has one row"),
        (np.ones((4, 1, 2)), list("aabb"), {}, "give at least three"),
        (np.eye(4), [2.5] * 4, {"task": "regression"}, "the same for every row"),
        (np.eye(4), list("aabb"), {"task": "regression"}, "a regression needs numbers"),
        (np.eye(4), [1.5, 2, np.nan, 3], {}, r"y\[2\]"),
        (np.eye(4), ["a", None, "a", "b"], {}, r"y\[1\]: it is missing"),
        (np.eye(15), list("abc") * 5, {"inducing": 2}, "too few to tell 3 classes"),
        (np.eye(4), [0.5, 1, 2], {}, "4 items"),
        (np.eye(4), [0.5, 1, 2, 3], {"rank": 8, "inducing": 3}, "two approximations"),
        (np.eye(4), [0.5, 1, 2, 3], {"rank": 0}, "rank"),
        (np.eye(4), [0.5, 1, 2, 3], {"seconds": 0}, "seconds"),
        (np.eye(4), [0.5, 1, 2, 3], {"invariance": "flip"}, "needs a spatial axis"),
    ],
)
def test_refusals_come_before_any_trial(x, y, options, message, spent):
    with pytest.raises(wl.InputError, match=message):
        wl.AutoGP(**options).fit(x, y)
    assert not spent


def test_format_2_loads(monkeypatch):
    """The values are those that the models gave before they were saved, by a version that marked no items."""
    monkeypatch.setattr(Familiarity, "strangeness", lambda self, x: np.zeros(len(x)))
    x = np.sin(np.arange(24.0)).reshape(2, 1, 12)
    expected = np.load(FIXTURES / "format-2-predictions.npz")
    classifier = wl.AutoGP.load(FIXTURES / "auto-format-2.npz")
    np.testing.assert_allclose(classifier.predict_proba(x), expected["probabilities"], atol=1e-6)
    regressor = wl.GPRegressor.load(FIXTURES / "regressor-format-2.npz")
    np.testing.assert_allclose(regressor.predict(x, return_std=True), expected["regression"], rtol=1e-6)


def test_format_3_loads():
    """Likewise. The first row is like the training ones, the second a little unlike them, and the third far."""
    x = pandas.DataFrame({"dose": [0.3, 0.3, 0.3], "age": [50.0, 190.0, 5000.0]})
    expected = np.load(FIXTURES / "format-3-predictions.npz")
    for name, estimator in {"auto": wl.AutoGP, "classifier": wl.GPClassifier}.items():
        model = estimator.load(FIXTURES / f"{name}-format-3.npz")
        assert model.copies_ == 5 and model.unfamiliar(x).tolist() == [False, True, True]
        with warnings.catch_warnings(action="ignore"):
            np.testing.assert_allclose(model.predict_proba(x), expected[name], atol=1e-6)
    assert "new groups" in wl.AutoGP.load(FIXTURES / "auto-format-3.npz").expected_.holds_for


@pytest.mark.slow
def test_a_damaged_file_is_refused_or_whole(tmp_path):
    x = np.sin(np.arange(24.0)).reshape(2, 1, 12)
    expected = wl.AutoGP.load(FIXTURES / "auto-format-2.npz").predict_proba(x)
    for raw in spoilt((FIXTURES / "auto-format-2.npz").read_bytes(), 300):
        (tmp_path / "model").write_bytes(raw)
        if loaded := ends_cleanly(lambda: wl.AutoGP.load(tmp_path / "model")):
            np.testing.assert_array_equal(loaded.predict_proba(x), expected)
