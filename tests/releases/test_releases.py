"""Holds this version to every recorded release: to what its manual shows, its results and its files."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest

import widelimit as wl
from widelimit.kernels.store.writing import StoreWriter

from releases import manual, promises

# Fitted values rest on a minimiser's tolerance, one store is float32, and the NTK of a rectifier has half the digits.
# Weights and a softmax magnify a kernel's last digits, which differ between processors.
ROUGHER = {".fit(": 1e-5, "readouts.zarr": 1e-5, "ntk": 1e-7, ".npz": 1e-7, "float32-": 1e-2}
HERE = Path(__file__).parent
RECORDS = {file.parent.name: json.loads(file.read_text()) for file in sorted(HERE.glob("*/promises.json"))}
MANUALS = {release: json.loads((HERE / "manuals" / f"{release}.json").read_text()) for release in RECORDS}
CHANGELOG = (HERE.parents[1] / "CHANGELOG.md").read_text()


def every(section, such_that=lambda release, question: True):
    questions = [(release, question) for release in RECORDS for question in RECORDS[release][section]]
    return pytest.mark.parametrize(("release", "question"), [each for each in questions if such_that(*each)])


def broken(release, then, now, place, shown):
    return list(promises.broken(then, now, (place,), shown, promises.new_defaults(CHANGELOG, release)))


def shown_keys(release, line):
    return MANUALS[release]["json"].get(line.split()[0], [])


@pytest.fixture
def names(release, tmp_path, monkeypatch):
    """Among a copy of the release's files, the variables that its questions use."""
    monkeypatch.chdir(shutil.copytree(HERE / release / "files", tmp_path / "files"))
    names = {"printed": promises.printed}
    exec("\n".join(RECORDS[release]["setup"]), names)
    # The last bit of NumPy's powers depends on the processor, and a store resumes only with the very same images.
    with np.load("images.npz") as recorded:
        return names | {"x": recorded["x_train"], "new": recorded["x_test"]}


@pytest.fixture
def written_tiles(monkeypatch):
    places, write = [], StoreWriter.write

    def note_and_write(store, place, block):
        places.append(place)
        write(store, place, block)

    monkeypatch.setattr(StoreWriter, "write", note_and_write)
    return places


def as_on_this_processor(release, interface):
    """The released default lengthscales are powers too, so here the release would have had these."""
    arguments = RECORDS[release]["interfaces"]["wl"]["members"]["sweep"]["parameters"]
    recorded = next(each["default"] for each in arguments if each["name"] == "lengthscales")
    here = np.logspace(-1, 4.5, 23)
    np.testing.assert_array_max_ulp(here, np.array(eval(recorded)), maxulp=1)
    return json.loads(json.dumps(interface).replace(recorded, repr(tuple(here.tolist()))))


@pytest.mark.slow
@every("interfaces")
def test_names_arguments_and_defaults(release, question, names):
    now = promises.interface(eval(question, names))
    then = as_on_this_processor(release, RECORDS[release]["interfaces"][question])
    assert not broken(release, then, now, question, MANUALS[release]["names"])


@pytest.mark.parametrize("release", RECORDS)
def test_flags(release):
    assert not broken(release, RECORDS[release]["flags"], promises.commands(), "command", MANUALS[release]["names"])


@pytest.mark.slow
@every("json", shown_keys)
def test_json_keys(release, question, names):
    then = RECORDS[release]["json"][question]
    assert not broken(release, then, promises.json_keys(question), question, shown_keys(release, question))


@every("results")
def test_results_and_stored_files(release, question, names):
    then = np.asarray(RECORDS[release]["results"][question])
    now = np.asarray(eval(question, names))
    assert now.shape == then.shape
    if then.dtype.kind == "f":
        tolerances = [tolerance for sign, tolerance in ROUGHER.items() if sign in question]
        np.testing.assert_allclose(now, then, rtol=max(tolerances, default=1e-10))
    else:
        np.testing.assert_array_equal(now, then)


@pytest.mark.parametrize("release", RECORDS)
@pytest.mark.parametrize(("cls", "file"), [(wl.GPClassifier, "classifier.npz"), (wl.GPRegressor, "regressor.npz")])
def test_a_saved_estimator_serves_the_command_and_saves_again(release, cls, file, names):
    model = cls.load(file)
    images = names.get("new_digits", names["new"])
    np.save("new.npy", images)
    model.save("again.npz")
    expected = pytest.approx(model.predict(images).tolist())
    assert cls.load("again.npz").predict(images).tolist() == expected
    assert promises.printed(f"predict {file} new.npy")["predictions"] == expected


@every("results", lambda release, question: question.startswith("wl.store_gram('unfinished"))
def test_resuming_computes_only_the_missing_tile(release, question, names, written_tiles):
    store = question.split("'")[1]
    with pytest.raises(wl.InputError, match="1 of 3 tiles missing"):
        wl.open_gram(store)
    eval(question, names)
    assert len(written_tiles) == 1
    eval(question.replace(store, "afresh.zarr"), names)
    np.testing.assert_allclose(wl.open_gram(store), wl.open_gram("afresh.zarr"), rtol=1e-10)


@pytest.mark.parametrize("release", [each for each in RECORDS if (HERE / each / "files/killed.npz.work").exists()])
def test_a_killed_fit_resumes(release, names, written_tiles):
    promises.printed("fit digits.npz -o killed.npz --model net.toml --seconds 1000")
    assert len(written_tiles) == 4  # of six
    promises.printed("fit digits.npz -o afresh.npz --model net.toml")
    resumed, afresh = (wl.AutoGP.load(file).predict_proba(names["new_digits"]) for file in ("killed.npz", "afresh.npz"))
    np.testing.assert_allclose(resumed, afresh, rtol=1e-5)


def complaints(then, now, shown, declarations=""):
    changelog = f"## Unreleased\n{declarations}\n## 1.0 (abc)\nThe default of `b` in `f` is now `7`."
    return list(promises.broken(then, now, ("wl", "f"), shown, promises.new_defaults(changelog, "abc")))


@pytest.mark.parametrize(
    ("later", "shown", "complaint"),
    [
        (lambda a, b=1, *, c=2, d=3: 0, "abc", None),
        (lambda a, b=1, c=2: 0, "abc", None),
        (lambda a, b=1: 0, "abc", "c is gone"),
        (lambda a, b=1: 0, "ab", None),
        (lambda a, *, b=1, c=2: 0, "abc", "b is gone"),
        (lambda a, *, b=1, c=2: 0, "ac", "b is gone"),
        (lambda z, b=1, *, c=2: 0, "abc", "a is gone"),
        (lambda z, b=1, *, c=2: 0, "bc", None),
        (lambda a, b=1, *, c=3: 0, "abc", "default of c"),
        (lambda a, b=7, *, c=2: 0, "abc", "default of b"),
        (lambda a, b=1, *, c: 0, "ab", "c is new and required"),
        (lambda a, b=1, *, c=2, d: 0, "abc", "d is new and required"),
    ],
)
def test_the_guard_notices_a_changed_signature(later, shown, complaint):
    found = complaints(promises.interface(lambda a, b=1, *, c=2: 0), promises.interface(later), set(shown))
    assert complaint in found[0] if complaint else not found


def test_a_signature_is_free_only_if_it_required_a_private_argument():
    now = promises.interface(lambda b, a: 0)
    assert not complaints(promises.interface(lambda a, _inner: 0), now, {"a"})
    assert complaints(promises.interface(lambda a, _inner=None: 0), now, {"a"})


def test_only_the_manuals_names_must_stay():
    then = {"members": {"shown": {}, "inner": {}}}
    assert complaints(then, {}, {"shown"}) == ["wl f: shown is gone"]


@pytest.mark.parametrize(
    ("declaration", "is_enough"),
    [
        ('- The default of `c=` in `wl.f` is\n  now `"auto"`. Give 2 to keep the old one.', True),
        ("- The default of `c=` in `f` is now `3`.", False),
        ('- The default of `c=` in `g` is now `"auto"`.', False),
    ],
)
def test_a_new_default_must_be_declared_with_its_value(declaration, is_enough):
    then, now = promises.interface(lambda c=2: 0), promises.interface(lambda c="auto": 0)
    assert (not complaints(then, now, {"c"}, declaration)) == is_enough


def test_a_flags_new_default_is_declared_alike():
    then, now = ({"members": {"--folds": {"default": repr(default)}}} for default in ("10", "5"))
    assert "the default was '10'" in complaints(then, now, {"--folds"})[0]
    assert not complaints(then, now, {"--folds"}, "The default of `--folds` in `widelimit f` is now `5`.")


def test_a_manual_shows_what_it_sets_as_code(tmp_path):
    (tmp_path / "README.md").write_text(
        "A prose word, `.labels` and `model/steps.py`.\n\n## fit\n\n```sh\nwidelimit fit --label-column 1\n```\n\n"
        "The JSON has `task`.\n\n## Other\n\nIts JSON has `labels`."
    )
    record = {
        "interfaces": ["prose", "labels", "steps", "label_column", "task"],
        "flags": ["fit", "--label-column", "--seed"],
        "json": {"fit data": ["task", "labels"], "gap data": ["task"]},
    }
    names = ["--label-column", "fit", "label_column", "labels", "task"]
    assert manual.shown(tmp_path, record) == {"names": names, "json": {"fit": ["task"]}}
