"""What the commands state holds, and what they write replaces nothing of the user's."""

import csv
import shutil
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import widelimit as wl

from commands import run
from photographs import people, photographs

FIT = "-o model.npz --model mlp.toml"


@pytest.fixture(autouse=True)
def workplace(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    wl.Network(wl.Dense(weight_var=2, bias_var=0.1), wl.ReLU(), wl.Dense()).save("mlp.toml")


def save_pictures(folder, x, places, suffix="png", **options):
    for index, (image, place) in enumerate(zip(x, places)):
        Path(folder, str(place)).mkdir(parents=True, exist_ok=True)
        pixels = (np.moveaxis(image, 0, -1) * 255).round().astype(np.uint8)
        Image.fromarray(pixels).save(Path(folder, str(place), f"{index}.{suffix}"), **options)


def save_table(name, rows, headings):
    with open(name, "w", newline="") as file:
        csv.writer(file).writerows([headings, *rows])


def test_a_folder_with_copies_states_what_it_gives():
    x, y = photographs(400)
    save_pictures("train", x[:70], y[:70])
    save_pictures("train", x[:70], y[:70], "jpg", quality=95)
    np.savez("test.npz", x=x[70:], y=y[70:])
    stated = run(f"fit train {FIT} --json")
    tested = run("predict model.npz test.npz --json")["accuracy"]
    assert abs(stated["accuracy"] - tested) < 2 * stated["standard_error"] < 0.2
    assert stated["copies"] == 70 and "70 of the 140 images are copies" in run(f"fit train {FIT}")


def test_classify_holds_mirror_images_out_together():
    x, y = photographs(100)
    np.savez("plain.npz", x=x, y=y)
    np.savez("both.npz", x=np.concatenate([x, x[..., ::-1]]), y=np.tile(y, 2))
    plain, both = (run(f"classify mlp.toml {name}.npz --invariance flip --json") for name in ("plain", "both"))
    assert both["accuracy"] == pytest.approx(plain["accuracy"], abs=0.03) and both["copies"] == 100


@pytest.mark.slow
@pytest.mark.parametrize("command", ["classify mlp.toml train.npz", "predict model.npz"])
def test_copies_of_training_images_are_left_out_of_a_tests_score(command):
    x, y = photographs(200)
    np.savez("train.npz", x=x[:100], y=y[:100])
    np.savez("new.npz", x=x[100:], y=y[100:])
    np.savez("mixed.npz", x=np.concatenate([x[:100] * 1.02, x[100:]]), y=y)
    run(f"fit train.npz {FIT}")
    new, mixed = (run(f"{command} {name}.npz --json") for name in ("new", "mixed"))
    assert mixed["accuracy"] == new["accuracy"] and mixed["trained_on"] == 100


@pytest.mark.slow
@pytest.mark.parametrize("command", ["classify mlp.toml train.npz", "predict model.npz"])
@pytest.mark.parametrize("spread", [0.02, 0.1, 0.3])
def test_a_tight_class_is_not_taken_for_training_images(command, spread):
    x, y = photographs(105)
    x = x[y] + spread * (x - x.mean())
    np.savez("train.npz", x=x[5:55], y=y[5:55])
    np.savez("test.npz", x=x[55:], y=y[55:])
    assert run(f"fit train.npz {FIT} --json")["copies"] == 0
    assert run(f"{command} test.npz --json")["trained_on"] == 0


@pytest.mark.parametrize("command", [f"fit {{}} {FIT}", "classify mlp.toml {}"])
def test_groups_from_a_column_or_a_file(command):
    x, y, person = people(32, 6)
    headings = [f"s{index}" for index in range(60)]
    save_table("plain.csv", [[*a[0], b] for a, b in zip(x, y)], [*headings, "label"])
    save_table("named.csv", [[*a[0], b, f"p{c}"] for a, b, c in zip(x, y, person)], [*headings, "label", "patient"])
    np.save("people.npy", person)
    lines = ["plain.csv", "named.csv --groups patient", "plain.csv --groups people.npy"]
    plain, by_column, by_file = (run(command.format(line) + " --shape 60 --json")["accuracy"] for line in lines)
    assert by_column == by_file < plain - 0.1
    if command.startswith("fit"):
        assert len(run("predict model.npz named.csv --json")["predictions"]) == 192


def test_groups_from_folders():
    x, y = photographs(60)
    places = [f"{label}/patient {index % 4}" for index, label in enumerate(y)]
    save_pictures("train", x[:40], places[:40])
    save_pictures("test", x[40:], places[40:])
    assert "new groups, drawn as the 4 training groups" in run(f"fit train {FIT} --groups folders")
    assert run("predict model.npz test --json")["accuracy"] is not None
    assert "no score on new ones" in run("classify mlp.toml train test --groups folders")
    assert run("sweep digits train --groups folders --lengthscales 1 --json")["scores"]


def test_predict_marks_strangers_and_then_expects_nothing(digits):
    x, y = digits
    np.savez("train.npz", x=x[:200], y=y[:200])
    run(f"fit train.npz {FIT}")
    np.save("few.npy", np.concatenate([x[200:203], np.zeros((1, 1, 8, 8))]))
    assert run("predict model.npz few.npy -o out.csv --json")["unfamiliar"] == [False, False, False, True]
    assert [row["unfamiliar"] for row in csv.DictReader(Path("out.csv").read_text().splitlines())] == ["False"] * 3 + [
        "True"
    ]
    shown = run("predict model.npz few.npy")
    assert "Expect an accuracy" in shown and "yes" in shown
    np.save("noise.npy", np.random.default_rng(0).random((5, 1, 8, 8)))
    shown = run("predict model.npz noise.npy")
    assert "Expect" not in shown and "5 of the 5 images are unfamiliar" in shown


@pytest.mark.slow
@pytest.mark.parametrize("shape", ["1x8x8", "64"])
def test_floats_take_the_scale_of_a_table_of_whole_numbers(digits, shape):
    x, y = np.rint(digits[0][:200] * 255), digits[1][:200]
    save_table(
        "train.csv", np.c_[x[:150].reshape(150, -1), y[:150]].astype(int), [*(f"v{i}" for i in range(64)), "label"]
    )
    new = x[150:].reshape(50, *map(int, shape.split("x")))
    np.savez("test.npz", x=new, y=y[150:])
    run(f"fit train.csv {FIT} --shape {shape}")
    expected = run("predict model.npz test.npz --json")
    assert expected["accuracy"] > 0.85
    for values in (new, new / 255):
        found = wl.AutoGP.load("model.npz").predict_proba(values).max(1)
        np.testing.assert_allclose(found, expected["probabilities"], rtol=1e-6)
    assert run(f"classify mlp.toml train.csv test.npz --shape {shape} --json")["accuracy"] == expected["accuracy"]


@pytest.mark.parametrize(
    ("labels", "task"),
    [
        (np.arange(10, 260, 10).repeat(10), "regression"),
        (np.arange(20, 80), "regression"),
        (np.arange(25).repeat(10), "classification"),
        (np.array([10, 20, 30]).repeat(10), "classification"),
    ],
)
def test_every_command_tells_classes_from_numbers_alike(labels, task):
    np.savez("d.npz", x=np.random.default_rng(0).normal(size=(len(labels), 1, 2, 2)), y=labels)
    assert run(f"fit d.npz {FIT} --json")["task"] == task
    assert ("different numbers" in wl.load_images("d.npz").summary) == (task == "regression")
    for command in ("classify mlp.toml d.npz", "sweep digits d.npz --lengthscales 1"):
        said = run(command, code=int(task == "regression"))
        assert ("--task classification" in said) == (task == "regression")


def test_a_limit_does_not_turn_classes_into_numbers(digits):
    np.savez("d.npz", x=digits[0][:100], y=digits[1][:100])
    assert len(run("classify mlp.toml d.npz d.npz --limit 10 --json")["classes"]) == 10


@pytest.mark.slow
@pytest.mark.parametrize(
    ("line", "name"),
    [
        ("fit d.npz --model mlp.toml -o", "mydata.npz"),
        ("fit d.npz --model mlp.toml -o", "table.csv"),
        ("fit d.npz --seconds 1 -o", "mlp.toml"),
        ("classify mlp.toml d.npz --predictions", "table.csv"),
        ("classify mlp.toml d.npz --predictions", "notes.csv"),
        ("kernel mlp.toml d.npz -o", "images.npy"),
        ("sweep digits d.npz --lengthscales 1 --plot", "photo.png"),
    ],
)
def test_a_file_is_replaced_only_by_its_like(line, name):
    x, y = photographs(30)
    np.savez("d.npz", x=x, y=y)
    shutil.copy("d.npz", "mydata.npz")
    np.save("images.npy", x)
    save_table("table.csv", [[1, 2]], ["a", "b"])
    Path("notes.csv").write_text("image,label,prediction,notes\n0,1,1,checked\n")
    Image.new("L", (4, 4)).save("photo.png")
    before = Path(name).read_bytes()
    assert "left as it is" in run(f"{line} {name}", code=1) and Path(name).read_bytes() == before
    for _ in range(2):
        run(f"{line} new{Path(name).suffix}")
