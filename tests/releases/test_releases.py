"""Holds this version to every recorded release."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest

import widelimit as wl

from releases import promises

# Fitted values rest on a minimiser's tolerance, one store is float32, and the NTK of a rectifier has half the digits.
ROUGHER = {".fit(": 1e-5, "readouts.zarr": 1e-5, "ntk": 1e-7}
HERE = Path(__file__).parent
RECORDS = {file.parent.name: json.loads(file.read_text()) for file in sorted(HERE.glob("*/promises.json"))}


def every(section):
    return pytest.mark.parametrize(
        ("release", "question"), [(release, question) for release in RECORDS for question in RECORDS[release][section]]
    )


@pytest.fixture
def names(release, tmp_path, monkeypatch):
    """Among a copy of the release's files, the variables that its questions use."""
    monkeypatch.chdir(shutil.copytree(HERE / release / "files", tmp_path / "files"))
    names = {}
    exec("\n".join(RECORDS[release]["setup"]), names)
    # The last bit of NumPy's powers depends on the processor, and a store resumes only with the very same images.
    with np.load("images.npz") as recorded:
        return names | {"x": recorded["x_train"], "new": recorded["x_test"]}


def as_on_this_processor(interface):
    """The released default lengthscales are powers too, so here the release would have had these."""
    arguments = RECORDS["df63a55"]["interfaces"]["wl"]["members"]["sweep"]["parameters"]
    recorded = next(each["default"] for each in arguments if each["name"] == "lengthscales")
    here = np.logspace(-1, 4.5, 23)
    np.testing.assert_array_max_ulp(here, np.array(eval(recorded)), maxulp=1)
    return json.loads(json.dumps(interface).replace(recorded, repr(tuple(here.tolist()))))


@every("interfaces")
def test_names_arguments_and_defaults(release, question, names):
    now = promises.interface(eval(question, names))
    then = as_on_this_processor(RECORDS[release]["interfaces"][question])
    assert not list(promises.broken(then, now, question))


@pytest.mark.parametrize("release", RECORDS)
def test_flags(release):
    assert not list(promises.broken(RECORDS[release]["flags"], promises.commands(), "command"))


@every("json")
def test_json_keys(release, question, names):
    assert not list(promises.broken(RECORDS[release]["json"][question], promises.json_keys(question), question))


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
def test_resuming_keeps_the_finished_tiles(release, names):
    with pytest.raises(wl.InputError, match="1 of 3 tiles missing"):
        wl.open_gram("unfinished.zarr")
    finished = Path("unfinished.zarr/c/0/0")
    written = finished.stat().st_mtime_ns
    wl.store_gram("unfinished.zarr", names["net"], names["x"])
    np.testing.assert_allclose(wl.open_gram("unfinished.zarr"), wl.open_gram("finished.zarr"), rtol=1e-12)
    assert finished.stat().st_mtime_ns == written


@pytest.mark.parametrize(
    ("later", "complaint"),
    [
        (lambda a, b=1, *, c=2, d=3: 0, None),
        (lambda a, b=1, c=2: 0, None),
        (lambda a, b=1: 0, "c is gone"),
        (lambda a, *, b=1, c=2: 0, "b is gone"),
        (lambda z, b=1, *, c=2: 0, "a is gone"),
        (lambda a, b=1, *, c=3: 0, "default of c"),
        (lambda a, b=1, *, c=2, d: 0, "d is new and required"),
    ],
)
def test_the_guard_notices_a_changed_signature(later, complaint):
    then = promises.interface(lambda a, b=1, *, c=2: 0)
    complaints = list(promises.broken(then, promises.interface(later), "f"))
    assert complaint in complaints[0] if complaint else not complaints
