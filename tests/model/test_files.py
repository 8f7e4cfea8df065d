import pickle

import numpy as np
import pytest
from hypothesis import given

import widelimit as wl

from damage import damaged, ends_cleanly
from networks import FIXTURES, every_network

TEXT = (FIXTURES / "model-format-1.toml").read_text()
NETWORK = wl.Network(
    wl.Conv((3, 2), padding_mode="circular", weight_var=2, bias_var=0.25),
    wl.Residual([wl.LeakyReLU(0.5), wl.Conv((1, 2), dilation=2, covariance=np.array([[1, 0.5], [0.5, 1]]))]),
    wl.ReLU(),
    wl.AvgPool(2),
    wl.Dense(correlation=wl.Matern(17, nu=2.5)),
)


@every_network
def test_round_trips(case, tmp_path):
    case.net.save(tmp_path / "net.toml")
    names = {name: getattr(wl, name) for name in vars(wl)}
    copies = [wl.Network.load(tmp_path / "net.toml"), pickle.loads(pickle.dumps(case.net)), eval(repr(case.net), names)]
    assert set(copies) == {case.net}


@pytest.mark.parametrize(
    "raw",
    [
        TEXT.encode(),
        TEXT.encode("utf-8-sig"),
        TEXT.encode("utf-16"),
        TEXT.replace("small", "naïve").encode("cp1252"),
        TEXT.replace("\n", "\r\n").encode(),
        TEXT.replace("\n", "\r").encode(),
        TEXT.replace('"same"', '"SAME"').replace('"relu"', '"ReLU"').replace("avg_pool", "AvgPool").encode(),
        TEXT.replace("2.0", "2").replace("size = 2", "Size = 2.0").replace("format = 1", "").encode(),
    ],
    ids=range(8),
)
def test_format_1_as_people_type_it(raw, tmp_path):
    (tmp_path / "net.toml").write_bytes(raw)
    assert wl.Network.load(tmp_path / "net.toml") == NETWORK


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("weight_var", "wieght_var", r"net.toml: layers\[0\].*'wieght_var'.*did you mean 'weight_var'"),
        ("weight_var", "W_std", r"layers\[0\].W_std.*its square as weight_var"),
        ('"relu"', '"rleu"', r"layers\[2\].type.*did you mean 'relu'"),
        ("17.0", "-1", r"layers\[4\].correlation.lengthscale.*-1"),
        ("2.0", "true", r"layers\[0\].weight_var.*True"),
        ("2.0", "nan", r"layers\[0\].weight_var.*nan"),
        ("size = 2", "size = 2.5", r"layers\[3\].size.*2.5"),
        ("size = 2", "", r"layers\[3\].*needs the field 'size'"),
        ("dilation = 2", "weight_var = 2", r"layers\[1\].body\[1\].covariance.*remove weight_var"),
        ("format = 1", "format = 2", "upgrade"),
        ('"avg_pool"\nsize = 2', '"erf"', r"layers\[3\].*Gaussian input"),
        ("size = 2", "size = ", "not valid TOML.*line"),
        ("size = 2", "size = two", "in 'size = two'; words need straight quotes"),
        ("size = 2", "size = \u201c2\u201d", "words need straight quotes"),
        ("format = 1", "a = " + "[" * 100_000, "nest"),
        ("format = 1", "a" + ".a" * 100_000 + " = 1", "nest"),
    ],
    ids=range(16),
)
def test_mistakes_are_placed(old, new, message, tmp_path):
    (tmp_path / "net.toml").write_text(TEXT.replace(old, new))
    with pytest.raises(wl.InputError, match=message):
        wl.Network.load(tmp_path / "net.toml")


def test_limits(tmp_path):
    with pytest.raises(wl.InputError, match="10,000 layers"):
        wl.Network.from_dict({"layers": [{"type": "dense"}] * 10_001})
    nested = {"type": "dense"}
    for _ in range(5000):
        nested = {"type": "residual", "body": [nested, {"type": "dense"}]}
    with pytest.raises(wl.InputError, match="32 deep"):
        wl.Network.from_dict({"layers": [nested]})
    with (tmp_path / "big.toml").open("wb") as file:
        file.truncate(10**9)
    with pytest.raises(wl.InputError, match="32 MB"):
        wl.Network.load(tmp_path / "big.toml")


@given(damaged(TEXT.encode()))
def test_damaged_files_end_cleanly(tmp_path, raw):
    (tmp_path / "net.toml").write_bytes(raw)
    ends_cleanly(lambda: wl.Network.load(tmp_path / "net.toml"))


@pytest.mark.parametrize("shape", [(2,), (2, 5), (2, 4, 6)])
def test_the_input_shape_is_kept_and_changes_no_kernel(shape, tmp_path):
    net = wl.Network(wl.Dense(), input_shape=shape)
    net.save(tmp_path / "net.toml")
    assert wl.Network.load(tmp_path / "net.toml").input_shape == shape
    assert wl.kernel(net, np.full((1, *shape), 3.0)) == pytest.approx(9.0)
    with pytest.raises(wl.InputError, match="got images of 2x7"):
        wl.kernel(net, np.ones((1, 2, 7)))


@pytest.mark.parametrize("shape", [[], [8, 0], [8.5], "large", True, [[8, 8]]])
def test_a_bad_input_shape_is_refused_by_name(shape):
    with pytest.raises(wl.InputError, match="input_shape: "):
        wl.Network.from_dict({"input_shape": shape, "layers": [{"type": "dense"}]})
