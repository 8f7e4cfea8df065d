"""Fits through features: fine detail, signals of unequal length, and files without training images."""

import warnings
from pathlib import Path

import numpy as np
import pytest
import scipy.io.wavfile

import widelimit as wl
from widelimit.gp.auto.designs import POOLED

from commands import run

pytestmark = pytest.mark.slow


def tones(lengths, seed):
    """Noisy signals whose class is a pitch near the highest, which any averaging would erase."""
    rng = np.random.default_rng(seed)
    labels = np.arange(len(lengths)) % 2
    waves = (
        np.sin((2.4 + 0.4 * label) * np.arange(length) + 7 * rng.random()) for label, length in zip(labels, lengths)
    )
    return [wave + rng.normal(size=len(wave)) for wave in waves], labels


def test_a_long_signal_keeps_its_fine_detail():
    (x, y), (new, truth) = (tones([12_000] * 40, seed) for seed in (0, 1))
    model = wl.AutoGP(seconds=10, whiten=False, invariance=None, threads=1).fit(np.array(x)[:, None], y)
    assert model.choice_.shape == (1, 12_000) and model.score(np.array(new)[:, None], truth) > 0.95


def test_large_pictures_are_told_apart_by_a_fine_texture():
    rng = np.random.default_rng(0)
    y = np.arange(60) % 2
    stripes = np.indices((96, 96))[y] % 2
    x = (stripes + rng.normal(size=stripes.shape) + 10 * rng.normal(size=(60, 1, 1)))[:, None]
    model = wl.AutoGP(seconds=8, whiten=False, invariance=None, threads=1).fit(x[:40], y[:40])
    assert model.choice_.shape == (1, 96, 96) and model.score(x[40:], y[40:]) == 1


def test_signals_of_unequal_length(tmp_path):
    lengths = np.random.default_rng(0).integers(150, 400, 80)
    signals, y = tones(lengths, seed=0)
    wl.AutoGP(seconds=6, whiten=False, invariance=None, threads=1).fit(
        [each.tolist() for each in signals[:50]], y[:50]
    ).save(tmp_path / "model")
    model = wl.AutoGP.load(tmp_path / "model")
    new = [each[None, : lengths[:50].max()] for each in signals[50:]]
    assert model.score(new, y[50:]) > 0.9
    np.testing.assert_allclose(model.predict_proba(new[:1]), model.predict_proba(new)[:1], atol=1e-4)
    with pytest.warns(UserWarning, match=f"2 signals are longer .* first {lengths[:50].max()} samples"):
        assert model.predict(tones([900, 1000], seed=1)[0]).tolist() == [0, 1]
    with pytest.raises(wl.InputError, match=r"X\[1\]: .* with 1 channel, got shape \(2, 9\)"):
        model.predict([np.ones(5), np.ones((2, 9))])
    with pytest.raises(wl.InputError, match=r"pass \[X\]"):
        model.predict(signals[0])
    with pytest.raises(wl.InputError, match=r"X\[1\].*NaN"):
        model.predict([np.ones(5), np.full(9, np.nan)])


def test_a_model_of_one_length_refuses_others():
    model = wl.AutoGP(wl.Network(wl.Dense())).fit(np.eye(6)[:, None], np.arange(6) + 0.5)
    np.testing.assert_array_equal(model.predict(np.eye(6)), model.predict(np.eye(6)[:, None]))
    with pytest.raises(wl.InputError, match="differ in shape"):
        model.predict([np.ones((1, 6)), np.ones((1, 5))])


def test_a_folder_of_sounds_from_the_command(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for split, lengths in {"train": range(300, 700, 10), "test": range(305, 505, 10)}.items():
        for index, (signal, label) in enumerate(zip(*tones(lengths, seed=len(split)))):
            Path("sounds", split, f"pitch {label}").mkdir(parents=True, exist_ok=True)
            scipy.io.wavfile.write(f"sounds/{split}/pitch {label}/{index}.wav", 8000, (3000 * signal).astype(np.int16))
    run("fit sounds -o model --seconds 9 --no-whiten --invariance none")
    assert run("predict model sounds --json --mistakes wrong.png")["accuracy"] > 0.9


def test_features_throughout_leave_no_training_image_in_the_file_and_still_know_copies(digits, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    x, y = np.kron(digits[0][:260], np.ones((2, 2))), digits[1][:260]
    np.savez("train.npz", x=x[:200], y=y[:200])
    np.savez("test.npz", x=np.concatenate([0.9 * x[:20], x[200:]]), y=np.r_[y[:20], y[200:]])
    choice = run("fit train.npz -o model.npz --rank 32 --seconds 5 --json")["choice"]
    assert (choice["rank"], choice["tail"]) == (32, 0)
    with np.load("model.npz") as file:
        assert all(each.size < 200 * 16 * 16 / 2 for each in file.values() if len(each) == 200)
        assert not file["model.X_train_"].size
    result = run("predict model.npz test.npz --json")
    assert result["trained_on"] == 20 and result["accuracy"] > 0.85 and sum(result["unfamiliar"][20:]) < 6
    model = wl.AutoGP.load("model.npz")
    with warnings.catch_warnings(action="ignore"):
        assert model.unfamiliar(np.random.default_rng(0).random((3, 1, 16, 16))).all()
    with pytest.raises(wl.InputError, match="the AutoGP's own method"):
        model.model_.unfamiliar(np.zeros((1, *model.choice_.shape)))


def test_error_bars_on_signals_too_long_for_the_exact_kernel(tmp_path):
    rng = np.random.default_rng(0)
    pitches = rng.uniform(1, 2, 200)
    x = (np.sin(pitches[:, None] * np.arange(5000)) + rng.normal(size=(200, 5000)))[:, None]
    y = pitches + 0.05 * rng.normal(size=200)
    wl.AutoGP(seconds=12, whiten=False, invariance=None, threads=1).fit(x[:100], y[:100]).save(tmp_path / "model")
    mean, deviation = wl.AutoGP.load(tmp_path / "model").predict(x[100:], return_std=True)
    errors = np.abs(mean - y[100:])
    assert errors.mean() < 0.1 and np.mean(errors < 1.96 * deviation) > 0.85 and deviation.mean() < 3 * errors.mean()


def test_a_tail_states_its_error_against_the_exact_kernel(digits, monkeypatch):
    monkeypatch.setattr("widelimit.gp.auto.options.families", lambda shape: [POOLED])
    x, y = np.kron(digits[0][:200], np.ones((3, 3))), digits[1][:200]
    model = wl.AutoGP(seconds=5, whiten=False, invariance=None, threads=1).fit(x, y)
    inner, prepared = model.model_, model.fitted_.preparation.applied(x[:12])
    assert model.choice_.rank and model.choice_.tail
    exact, found = (
        each[~np.eye(12, dtype=bool)] for each in (wl.kernel(inner.net, prepared), inner.projected_.matrix(prepared))
    )
    assert 0.3 < np.linalg.norm(exact - found) / np.linalg.norm(exact) / inner.error_ < 3
