import errno
import json
import os
import shutil
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest
import zarr

import widelimit as wl
from widelimit.kernels.engines.choice import choose_engine
from widelimit.kernels.store import filling
from widelimit.kernels.task import Task

from damage import ends_cleanly, spoilt
from networks import FIXTURES, TABLE

CASE = TABLE["pooled"]
X = CASE.images(21)


def tile_files(path):
    return sorted(file for file in (path / "c").rglob("[0-9]*") if file.is_file() and file.suffix != ".partial")


@pytest.mark.parametrize("name", ["pooled", "positions", "volume"])
@pytest.mark.parametrize("columns", [None, 12])
def test_a_store_holds_the_kernel(name, columns, tmp_path):
    case = TABLE[name]
    x1, x2 = case.images(11), columns and case.images(columns, seed=1)
    wl.store_gram(tmp_path / "k.zarr", case.net, x1, x2, tile=4)
    stored, expected = wl.open_gram(tmp_path / "k.zarr"), wl.kernel(case.net, x1, x2)
    np.testing.assert_array_equal(np.asarray(stored), expected)
    for index in [3, (2, 9), (slice(1, 10, 3), slice(None, None, -1)), (-1, slice(5))]:
        np.testing.assert_array_equal(stored[index], expected[index])
    if expected.ndim == 2:
        np.testing.assert_allclose(stored @ np.arange(expected.shape[1]), expected @ np.arange(expected.shape[1]))


def test_tiles_of_zeros_count_as_written(tmp_path):
    wl.store_gram(tmp_path / "k.zarr", wl.Network(wl.Dense()), np.zeros((3, 1)), tile=2)
    assert not np.asarray(wl.open_gram(tmp_path / "k.zarr")).any()


def test_only_missing_and_damaged_tiles_are_computed_again(tmp_path):
    path = tmp_path / "k.zarr"
    expected = np.asarray(wl.store_gram(path, CASE.net, X, tile=8))
    intact, missing, emptied, flipped, _, truncated = tile_files(path)
    missing.unlink()
    emptied.write_bytes(b"")
    flipped.write_bytes(bytes([flipped.read_bytes()[0] ^ 1]) + flipped.read_bytes()[1:])
    truncated.write_bytes(truncated.read_bytes()[:100])
    with pytest.raises(wl.InputError, match="1 of 6 tiles missing and 3 damaged"):
        wl.open_gram(path)
    written = intact.stat().st_mtime_ns
    np.testing.assert_array_equal(wl.store_gram(path, CASE.net, X), expected)
    assert intact.stat().st_mtime_ns == written


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"net": CASE.net.with_readout(wl.MeanPool())}, "model"),
        ({"x1": X[::-1]}, "data"),
        ({"x2": X}, "data"),
        ({"kind": "ntk"}, "kind"),
        ({"dtype": "float32"}, "dtype"),
    ],
)
def test_another_kernel_is_refused(change, message, tmp_path):
    expected = np.asarray(wl.store_gram(tmp_path / "k.zarr", CASE.net, X))
    with pytest.raises(wl.InputError, match=f"differs in {message}"):
        wl.store_gram(tmp_path / "k.zarr", **{"net": CASE.net, "x1": X} | change)
    np.testing.assert_array_equal(wl.open_gram(tmp_path / "k.zarr"), expected)


def test_own_activations_are_told_apart_by_their_values(tmp_path):
    first, second = (wl.Network(wl.Dense(), wl.Activation(f, name="f"), wl.Dense()) for f in (np.sin, np.cos))
    wl.store_gram(tmp_path / "k.zarr", first, [[1.0]])
    with pytest.raises(wl.InputError, match="differs in model"):
        wl.store_gram(tmp_path / "k.zarr", second, [[1.0]])


def test_an_open_store_notices_that_it_was_replaced(tmp_path):
    stale = wl.store_gram(tmp_path / "k.zarr", CASE.net, X)
    shutil.rmtree(tmp_path / "k.zarr")
    wl.store_gram(tmp_path / "k.zarr", CASE.net, 2 * X)
    for read in (np.asarray, lambda gram: gram @ np.ones(len(X))):
        with pytest.raises(wl.InputError, match="replaced"):
            read(stale)


def test_what_is_not_a_store_is_left_alone(tmp_path):
    (tmp_path / "notes.txt").write_text("mine")
    for path in (tmp_path, tmp_path / "notes.txt"):
        with pytest.raises(wl.InputError, match="not a widelimit store"):
            wl.store_gram(path, CASE.net, X)
    assert [file.read_text() for file in tmp_path.iterdir()] == ["mine"]


def test_a_full_disk_is_explained_and_resumes(tmp_path, monkeypatch):
    write = zarr.Array.__setitem__

    def write_two(*arguments):
        if len(tile_files(tmp_path / "k.zarr")) == 2:
            raise OSError(errno.ENOSPC, "No space left on device")
        write(*arguments)

    with monkeypatch.context() as patch, pytest.raises(OSError, match=r"No space.*free some space.*resumes"):
        patch.setattr(zarr.Array, "__setitem__", write_two)
        wl.store_gram(tmp_path / "k.zarr", CASE.net, X, tile=8)
    np.testing.assert_array_equal(wl.store_gram(tmp_path / "k.zarr", CASE.net, X), wl.kernel(CASE.net, X))


@pytest.mark.parametrize("version", [1, 2])
def test_every_format_opens_and_resumes(version, tmp_path):
    path, x = (
        shutil.copytree(FIXTURES / f"store-format-{version}.zarr", tmp_path / "k.zarr"),
        np.arange(6.0).reshape(3, 2),
    )
    np.testing.assert_array_equal(wl.open_gram(path), x @ x.T)
    tile_files(path)[1].unlink()
    np.testing.assert_array_equal(wl.store_gram(path, wl.Network(wl.Dense(weight_var=2)), x), x @ x.T)
    metadata = json.loads((path / "zarr.json").read_text())
    metadata["attributes"]["widelimit"]["format"] = 99
    (path / "zarr.json").write_text(json.dumps(metadata))
    with pytest.raises(wl.InputError, match="upgrade"):
        wl.open_gram(path)


@pytest.mark.parametrize("name", ["cnngp14", "myrtle5", "myrtle10", "myrtle10-correlated"])
def test_all_of_cifar_stays_under_a_million_files(name):
    engine = choose_engine(Task.checked(wl.preset(name), (3, 32, 32), "nngp", None)).engine
    side = filling.tile_side(engine, 60_000, None)
    assert (60_000 / side) ** 2 / 2 < 500_000 and side**2 * engine.seconds_per_pair < 120


def command(folder, x):
    np.save(folder / "x.npy", x)
    return [
        sys.executable,
        "-m",
        "widelimit",
        "kernel",
        "digits",
        folder / "x.npy",
        "-o",
        folder / "k.zarr",
        "--tile",
        "16",
    ]


@pytest.mark.slow
def test_a_run_that_is_killed_at_random_moments(tmp_path, digits):
    x, rng = digits[0][:256], np.random.default_rng(0)
    expected, arguments = wl.kernel(wl.preset("digits"), x), command(tmp_path, x)
    for _ in range(4):
        target = len(tile_files(tmp_path / "k.zarr")) + rng.integers(1, 20)
        with subprocess.Popen(arguments, stderr=subprocess.DEVNULL) as process:
            while len(tile_files(tmp_path / "k.zarr")) < target and process.poll() is None:
                time.sleep(0.002)
            time.sleep(rng.uniform(0, 0.01))
            process.kill()
        with pytest.raises(wl.InputError, match="unfinished"):
            wl.open_gram(tmp_path / "k.zarr")
    subprocess.run(arguments, check=True, capture_output=True)
    np.testing.assert_array_equal(wl.open_gram(tmp_path / "k.zarr"), expected)


@pytest.mark.slow
def test_two_runs_on_one_store(tmp_path, digits):
    x = digits[0][:200]
    expected, arguments = wl.kernel(wl.preset("digits"), x), command(tmp_path, x)
    processes = [subprocess.Popen(arguments, stdout=subprocess.DEVNULL) for _ in range(2)]
    assert [process.wait() for process in processes] == [0, 0]
    np.testing.assert_array_equal(wl.open_gram(tmp_path / "k.zarr"), expected)


@pytest.mark.parametrize("version", [1, 2])
@pytest.mark.parametrize("shape", [[2, 2], [1, 1], [3, 2], [4, 4], [10**15, 10**15]])
def test_another_shape_is_refused(version, shape, tmp_path):
    path = shutil.copytree(FIXTURES / f"store-format-{version}.zarr", tmp_path / "k.zarr")
    (path / "zarr.json").write_text(json.dumps(json.loads((path / "zarr.json").read_text()) | {"shape": shape}))
    with pytest.raises(wl.InputError, match="damaged"):
        wl.open_gram(path)
    with pytest.raises(wl.InputError, match="damaged"):
        wl.store_gram(path, wl.Network(wl.Dense(weight_var=2)), np.arange(6.0).reshape(3, 2))


def test_a_tile_from_another_place_or_store_is_refused_and_mended(tmp_path):
    path, other = tmp_path / "k.zarr", tmp_path / "other.zarr"
    expected = np.asarray(wl.store_gram(path, CASE.net, X, tile=4))
    wl.store_gram(other, CASE.net, 2 * X, tile=4)
    shutil.copy(path / "c/1/0", path / "c/2/0")
    shutil.copy(other / "c/1/1", path / "c/1/1")
    with pytest.raises(wl.InputError, match="2 damaged"):
        wl.open_gram(path)
    np.testing.assert_array_equal(wl.store_gram(path, CASE.net, X), expected)


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    ("version", "name"), [(1, "zarr.json"), (1, "c/1/0"), (2, "zarr.json"), (2, "c/1/0"), (2, "seals")]
)
def test_a_damaged_store_is_refused_or_right(version, name, tmp_path):
    x = np.arange(6.0).reshape(3, 2)
    original = FIXTURES / f"store-format-{version}.zarr"
    for index, raw in enumerate(spoilt((original / name).read_bytes(), 200 if name == "zarr.json" else 20)):
        path = shutil.copytree(original, tmp_path / str(index))
        (path / name).write_bytes(raw)
        for read in (wl.open_gram, lambda path: wl.store_gram(path, wl.Network(wl.Dense(weight_var=2)), x)):
            matrix = ends_cleanly(lambda read=read, path=path: np.asarray(read(path)))
            assert matrix is None or np.array_equal(matrix, x @ x.T)


def test_where_a_store_may_lie(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    for name in ("home", "scratch", "empty"):
        (tmp_path / name).mkdir()
    (tmp_path / "link").symlink_to("scratch")
    rename = os.rename

    def as_on_windows(source, target):
        assert not os.path.exists(target)
        rename(source, target)

    monkeypatch.setattr(os, "rename", as_on_windows)
    for given, real in {"~/k.zarr": "home/k.zarr", "link": "scratch", "empty": "empty"}.items():
        wl.store_gram(given, CASE.net, X[:2])
        np.testing.assert_array_equal(wl.open_gram(given), wl.open_gram(real))
    for remote in ("s3://bucket/k.zarr", Path("s3://bucket/k.zarr")):
        with pytest.raises(wl.InputError, match="local files only"):
            wl.store_gram(remote, CASE.net, X)
    assert sorted(os.listdir()) == ["empty", "home", "link", "scratch"]


@pytest.mark.filterwarnings("ignore:.*quadrature")
def test_activations_that_differ_only_far_out_share_no_store(tmp_path):
    def store(cap):
        clip = wl.Activation(lambda z: np.clip(z, 0, cap), name="clip")
        return wl.store_gram(tmp_path / "k.zarr", wl.Network(wl.Dense(), clip, wl.Dense()), [[100.0]])

    assert store(20)[0, 0] == store(20)[0, 0]
    with pytest.raises(wl.InputError, match="differs in code"):
        store(50)


def test_either_engine_resumes_a_store(tmp_path):
    wl.store_gram(tmp_path / "k.zarr", CASE.net, X, tile=8, engine="reference")
    lost, kept = tile_files(tmp_path / "k.zarr")[:2]
    lost.unlink()
    written = kept.stat().st_mtime_ns
    resumed = wl.store_gram(tmp_path / "k.zarr", CASE.net, X, engine="fused")
    np.testing.assert_allclose(resumed, wl.kernel(CASE.net, X), rtol=1e-12)
    assert kept.stat().st_mtime_ns == written
