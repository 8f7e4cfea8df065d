"""The library names arguments, and the command shows them as flags."""

import re
from pathlib import Path

import numpy as np
import pytest
from typer.main import get_command

import widelimit as wl
from widelimit.cli import app
from widelimit.cli.flags import with_flags

from commands import run

LIBRARY = [file for file in Path(wl.__file__).parent.rglob("*.py") if file.parent.name != "cli"]


@pytest.fixture(autouse=True)
def workplace(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def test_the_library_names_no_flag():
    assert not [file.name for file in LIBRARY if re.search(r"--[a-z]", file.read_text())]


def test_every_marked_argument_is_a_flag():
    flags = {flag for command in get_command(app).commands.values() for each in command.params for flag in each.opts}
    marked = {flag for file in LIBRARY for flag in re.findall(r"--[a-z-]+", with_flags(file.read_text()))}
    assert len(marked) > 10 and marked <= flags


def test_a_remedy_can_be_pasted():
    np.savetxt("signals.csv", np.column_stack([np.arange(6) % 2, np.sin(np.arange(900.0)).reshape(6, 150)]), "%g", ",")
    advice = re.search(r"give (--label-column first --shape 1x150)", run("describe digits signals.csv", code=1))
    assert run(f"describe digits signals.csv {advice[1]} --json")["input_shape"] == [1, 150]


@pytest.mark.parametrize(
    ("options", "start"),
    [
        ("d.npy --limit 0", "--limit: expected"),
        ("d.npy --kind ngp", "--kind: 'ngp' is unknown"),
        ("d.npy --zca --zca-regularization 0", "--zca-regularization: expected"),
        ("d.npy --readout matern:-1", "--readout, lengthscale: expected"),
        ("labels", "labels: there is no such file"),
        ("split=train", "split=train: there is no such file"),
    ],
)
def test_the_argument_at_fault_is_a_flag_and_a_file_stays_a_file(options, start):
    np.save("d.npy", np.ones((2, 1, 4, 4)))
    assert f"error: {start}" in run(f"kernel digits {options} -o k.npy", code=1)


@pytest.mark.parametrize(
    "line",
    ["classify d.npz --test-limit 0", "classify d.npz --test-split zz", "sweep --folds 9", "sweep --lengthscales -1"],
)
def test_the_flag_that_was_typed_takes_the_blame(line):
    np.savez("d.npz", x=np.random.default_rng(0).random((8, 1, 4, 4)), y=np.arange(8) % 2)
    command, *rest = line.split()
    assert f"error: {rest[-2]}: " in run(f"{command} digits d.npz {' '.join(rest)}", code=1)
