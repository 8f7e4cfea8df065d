"""Commands other than `fit` and `predict`, on tables and signals."""

import numpy as np
import pytest

import widelimit as wl

from commands import run
from samples import table, write

NUMBERS = dict(zip("abcd", np.arange(32).reshape(4, 8) ** 2 % 23))
FILES = {
    "numbers.csv": table(**NUMBERS, label=[0, 1] * 4),
    "words.csv": table(**NUMBERS, town=["u", "v"] * 4, label=[0, 1] * 4),
    "gaps.csv": table(**NUMBERS | {"b": ["", *range(7)]}, label=[0, 1] * 4),
    "Set_TRAIN.tsv": b"1\t1\t2\t3\n2\t4\t5\tNaN\n",
}


@pytest.fixture(autouse=True)
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write(tmp_path, FILES)
    wl.Network(wl.Dense(), wl.ReLU(), wl.Dense()).save("net.toml")


def said(line, code=0):
    return " ".join(run(line, code).split())


def test_a_table_of_numbers_needs_no_shape():
    assert "test rows, from 8 training rows" in said("classify net.toml numbers.csv numbers.csv")


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("classify net.toml words.csv", "['town']"),
        ("classify net.toml numbers.csv gaps.csv", "['b']"),
        ("kernel net.toml gaps.csv -o k.npy", "['b']"),
        ("describe net.toml Set_TRAIN.tsv", "unequal length (2 to 3)"),
        ("classify net.toml numbers.csv --label-column a,b", "2 targets"),
    ],
)
def test_what_only_fit_takes_is_refused(line, cause):
    message = said(line, code=1)
    assert cause in message and "only `widelimit fit`" in message
