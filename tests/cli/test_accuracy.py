"""An accuracy means what it seems to, or is not given."""

from pathlib import Path

import numpy as np
import pytest
from sklearn.datasets import load_diabetes

import widelimit as wl

from commands import run
from samples import picture, tiff, write


@pytest.fixture(autouse=True)
def workplace(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    wl.Network(wl.Dense(weight_var=2, bias_var=0.1), wl.ReLU(), wl.Dense(weight_var=2, bias_var=0.1)).save("mlp.toml")


def stripes(count, seed):
    """Bytes whose class, 0 or 1, is the row that is bright."""
    y = np.arange(count) % 2
    x = np.random.default_rng(seed).integers(50, size=(count, 1, 5, 5), dtype=np.uint8)
    x[np.arange(count), 0, y] += 200
    return x, y


def save_folders(root, names, seed):
    write(Path(), {f"{root}/{names[y]}/{i}.png": picture(x) for i, (x, y) in enumerate(zip(*stripes(12, seed)))})


def test_folds_do_not_follow_the_order_of_the_file():
    rng = np.random.default_rng(0)
    x = rng.normal(size=(8, 20)).repeat(12, 0) + 0.7 * rng.normal(size=(96, 20))  # clusters, and no copies
    np.savez("d.npz", x=x, y=np.arange(96) // 12 % 2)
    assert run("classify mlp.toml d.npz --json")["accuracy"] == 1
    assert run("classify mlp.toml d.npz --no-shuffle --json")["accuracy"] < 0.8


def test_copies_share_a_fold():
    rng = np.random.default_rng(0)
    x, y = rng.normal(size=(60, 1, 4, 4)), rng.integers(2, size=60)  # there is nothing to learn
    np.savez("d.npz", x=np.tile(x, (3, 1, 1, 1)), y=np.tile(y, 3))
    report = run("classify mlp.toml d.npz --zca --json")
    assert report["accuracy"] < 0.7
    assert report["standard_error"] == pytest.approx((report["accuracy"] * (1 - report["accuracy"]) / 60) ** 0.5)
    assert (
        max(each["accuracy"] for each in run("sweep digits d.npz --sizes 180 --lengthscales 1 --json")["scores"]) < 0.7
    )
    assert "this is no score on new ones" in run("classify mlp.toml d.npz d.npz")


@pytest.mark.parametrize(
    ("folders", "labels"), [(["00000", "00001"], [0, 1]), (["0.50", "1.50"], [0.5, 1.5]), (["0", "1"], [False, True])]
)
def test_a_class_is_known_in_another_spelling(folders, labels):
    save_folders("train", folders, seed=0)
    x, y = stripes(6, seed=1)
    np.savez("test.npz", x=x, y=np.array(labels)[y])
    assert run("classify mlp.toml train test.npz --json")["accuracy"] == 1


@pytest.mark.parametrize("names", [["cat", "dog"], ["1", "2"], ["holiday", "holiday"]])
def test_no_accuracy_for_labels_that_are_not_the_classes(names):
    save_folders("train", ["0", "1"], seed=0)
    save_folders("new", names, seed=1)
    report = run("classify mlp.toml train new --predictions p.csv --json")
    assert report["accuracy"] is None and names[1] in report["reason"] and "subfolders' names" in report["reason"]
    assert len(Path("p.csv").read_text().splitlines()) == 13 and "%" not in run("classify mlp.toml train new")


def test_a_new_class_beside_the_known_ones_counts_as_errors():
    save_folders("train", ["0", "1"], seed=0)
    x, y = stripes(8, seed=1)
    np.savez("test.npz", x=x, y=[*y[:6], 2, 2])
    assert run("classify mlp.toml train test.npz --json")["accuracy"] == 0.75


@pytest.mark.parametrize("scale", [1, 0.1, 1000])
@pytest.mark.parametrize("command", ["classify", "sweep"])
def test_targets_are_refused_as_a_regression(command, scale):
    x, y = load_diabetes(return_X_y=True)
    np.savez("d.npz", x=x[:, None], y=y * scale)
    assert "regression" in run(f"{command} digits d.npz", code=1)


def test_numbers_that_are_classes():
    for name, seed in {"train": 0, "test": 1}.items():
        x, y = stripes(30, seed)
        np.savez(f"{name}.npz", x=x, y=y + 0.5)
    report = run("classify mlp.toml train.npz test.npz --json")
    assert (report["classes"], report["accuracy"]) == ([0.5, 1.5], 1)
    np.savez("one-shot.npz", x=x, y=np.random.default_rng(0).permutation(100)[:30])
    assert len(run("classify mlp.toml one-shot.npz --task classification --json")["classes"]) == 30


def test_one_odd_value_does_not_put_two_sets_on_two_scales():
    for name, seed in {"train": 0, "test": 1}.items():
        x, y = stripes(12, seed)
        x = x[:, 0].astype(np.int16)
        x[0, 4, 4] = -seed
        write(Path(), {f"{name}/{label}/{i}.tif": tiff(image) for i, (image, label) in enumerate(zip(x, y))})
    assert "To be on the first set's scale" in run("kernel mlp.toml train test -o k.npy")
    expected = wl.kernel(
        wl.Network.load("mlp.toml"), wl.load_images("train").images, wl.load_images("test").images / 65535
    )
    np.testing.assert_allclose(np.load("k.npy"), expected)


def test_labels_for_both_sets_from_tables():
    for name, seed in {"train": 0, "test": 1}.items():
        x, y = stripes(12, seed)
        write(Path(), {f"{name}/{i}.png": picture(image) for i, image in enumerate(x)})
        Path(f"{name}.csv").write_text("name,age,row\n" + "".join(f"{i}.png,{i},{y[i]}\n" for i in range(12)))
    line = "classify mlp.toml train test --labels train.csv --label-column row --json"
    assert run(f"{line} --test-labels test.csv")["accuracy"] == 1 and run(line)["accuracy"] is None


@pytest.mark.slow
@pytest.mark.parametrize(
    "command",
    [
        "kernel mlp.toml {} -o k.npy",
        "describe mlp.toml {}",
        "netsor mlp.toml {}",
        "gap mlp.toml {} --width 4 --draws 64",
    ],
)
def test_a_command_that_needs_no_labels_never_fails_over_them(command):
    x, _ = stripes(4, seed=0)
    np.savez("several.npz", images=x, labels=np.ones((4, 14), int))
    np.savez("objects.npz", images=x, labels=np.array([{}] * 4))
    Path("blank.csv").write_text("label,pixel0,pixel1,pixel2,pixel3\n1,1,2,3,4\n,5,6,7,8\n")
    write(Path(), {f"nested/{a}/{b}/1.png": picture(x[0]) for a in "ab" for b in "xy"})
    for data in ("several.npz", "objects.npz", "blank.csv", "nested"):
        assert "labels left out" in run(command.format(data))
        run(f"classify mlp.toml {data}", code=1)


def test_an_accuracy_that_says_little_is_flagged():
    x, y = stripes(40, 0)
    np.savez("noise.npz", x=x[::2], y=np.arange(20) < 2)
    assert "90% of always naming the commonest class" in run("classify mlp.toml noise.npz --folds 2")
    np.savez("d.npz", x_train=x[4:], y_train=y[4:], x_test=x[:4], y_test=y[:4])
    assert "100.00% (standard error 15.31%)" in run("classify mlp.toml d.npz d.npz")  # of 6 right in 8


def test_a_test_table_may_lack_the_numbered_label_column():
    x, y = stripes(12, 0)
    np.savetxt("train.csv", np.column_stack([y, x.reshape(12, -1)]), "%d", ",")
    np.savetxt("test.csv", stripes(6, 1)[0].reshape(6, -1), "%d", ",")
    assert run("classify mlp.toml train.csv test.csv --label-column 1 --json")["test_images"] == 6
    assert "give TEST" in run("classify mlp.toml train.csv --test-labels test.csv", code=1)
