"""Records what a release promises: python tests/releases/record.py COMMIT

The commit's own code writes its files and answers the questions below. The record keeps each question beside its
answer, so these lists may change with the product, and a record is never edited. `manuals/` gets the names that the
commit's manual shows, which are the only ones promised.
"""

import contextlib
import json
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path
from unittest import mock

HERE = Path(__file__).resolve().parent

SETUP = """
import numpy as np
import widelimit as wl
import widelimit.neural_tangents as nt
from sklearn.datasets import load_digits, load_iris
from torch import nn
from widelimit.model import activations, arrays
from widelimit.neural_tangents import stax

x = np.sin(np.arange(1.0, 193) ** 1.5).reshape(12, 1, 4, 4)
new, labels, targets = x[:3] + 0.25, np.array(["a", "b", "café"] * 4), x.sum((1, 2, 3)) + np.cos(np.arange(12))
net = wl.Network(
    wl.Conv(3, weight_var=2.0, bias_var=0.1, correlation=wl.Exponential(1.0)), wl.ReLU(),
    wl.Dense(correlation=wl.Matern(2.0)),
)
everything = wl.Network(
    wl.Conv((2, 3), dilation=(2, 1), padding=1, padding_mode="circular", correlation=wl.RBF(0.8)), wl.LeakyReLU(0.2),
    wl.Conv(2, covariance=np.eye(4) + 0.5), wl.Residual([wl.GELU(), wl.Conv(3)], [wl.Conv(1)]), wl.Abs(),
    wl.Conv(3, stride=2, correlation=wl.Matern(1.5, nu=2.5)), wl.Identity(), wl.Erf(), wl.AvgPool(2, stride=1),
    wl.Conv(1, correlation=wl.MeanPool()), wl.Tanh(), wl.GlobalAvgPool(), wl.Dense(bias_var=0.3),
)
newer = wl.Network(
    wl.ConvTranspose(2, stride=2, fan_in=4, bias_var=0.1), wl.LayerNorm(over="image"), wl.Sin(rate=0.5), wl.SumPool(2),
    wl.Concat([wl.Conv(1), wl.SiLU()], [wl.ConvLocal(3), wl.LayerNorm(), wl.ExpNormalised()], widths=(1, 3)),
    wl.Dropout(0.1), wl.Conv(2, correlation=wl.Triangular(2)), wl.Scale(0.5),
    wl.Sum([], [wl.Sigmoid(), wl.Conv(1)], [wl.Polynomial((0.1, 1, 0.2)), wl.Conv(1)]), wl.Erf(amplitude=2, shift=0.1),
    wl.AvgPool(3, stride=1, padding="same", normalise_edges=True), wl.Flatten(), wl.Dense(), input_shape=(1, 4, 4),
)
others = wl.Softplus(2), wl.ELU(0.5), wl.Exp(), wl.Gaussian(), wl.Gabor(), wl.RectifiedMonomial(2), wl.Sign()
rarer = wl.Network(wl.Sum(*([wl.Conv(1), each, wl.Conv(1)] for each in others)), wl.GlobalSumPool(), wl.Dense())
readouts = [wl.Independent(), wl.Matern(2.0)]

# Real sets without copies, and ordinary new items from the same source.
pictures, classes = load_digits(n_class=3, return_X_y=True)
pictures, classes = pictures.reshape(-1, 1, 8, 8) / 16, np.array(["zero", "one", "två"])[classes]
digits, digit_names, new_digits = pictures[::15], classes[::15], pictures[[20, 151, 281, 410]]
ink = digits.sum((1, 2, 3))
flowers, species = load_iris(return_X_y=True)
flowers, species, new_flowers = flowers[::4], species[::4], flowers[[7, 78, 123]]

module = nn.Sequential(nn.Conv2d(1, 8, 4, padding=1), nn.ReLU(), nn.AvgPool2d(2), nn.Flatten(), nn.Linear(8, 2))
_, _, kernel_fn = stax.serial(
    stax.Conv(8, (3, 3), padding="SAME", W_std=1.5, b_std=0.1), stax.LayerNorm(), stax.Relu(), stax.FanOut(2),
    stax.parallel(stax.Conv(8, (1, 1)), stax.Conv(8, (2, 2), padding="CIRCULAR")), stax.FanInSum(), stax.Erf(),
    stax.GlobalAvgPool(), stax.Dense(1),
)
last, new_last, column = np.moveaxis(x, 1, -1), np.moveaxis(new, 1, -1), targets[:, None]
"""

FILES = r"""
from PIL import Image

for name in ("net", "everything", "newer", "rarer"):
    globals()[name].save(f"{name}.toml")

wl.GPClassifier(net, kind="ntk").fit(digits, digit_names).save("classifier.npz")
wl.GPClassifier(net, invariance="flip").fit(digits, digit_names).save("classifier-flips.npz")
wl.GPClassifier(net, inducing=16).fit(digits, digit_names).save("classifier-inducing.npz")
wl.GPRegressor(net, intercept=False).fit(digits, ink).save("regressor.npz")
both = np.stack([ink + 1000, digits[:, 0, :4].sum((1, 2))], 1)
wl.GPRegressor(net, intercept=True, noise="each").fit(digits, both).save("regressor-intercept.npz")
wl.GPRegressor(net, intercept=True, inducing=16).fit(digits, ink).save("regressor-inducing.npz")
wl.AutoGP(seconds=5, whiten=True, invariance="flip").fit(digits, digit_names).save("auto-float32-pictures.npz")
wl.AutoGP(seconds=5).fit(flowers, species).save("auto-float32-table.npz")
wl.AutoGP(seconds=5).fit(digits, ink).save("auto-regression.npz")

for folder, images, names in (("train", digits, digit_names), ("new", new_digits, ["."] * 4)):
    for index, (image, name) in enumerate(zip(images, names)):
        os.makedirs(f"{folder}/{name}", exist_ok=True)
        Image.fromarray((image[0] * 240).astype("uint8")).save(f"{folder}/{name}/{index}.png")
printed("fit train -o fit-float32-pictures.npz --seconds 5")
shutil.rmtree("train")
np.savetxt("flowers.csv", flowers, "%.1f", ",", header="sepal,sepal_width,petal,target", comments="")
np.savetxt("new-flowers.csv", new_flowers[:, ::-1], "%.1f", ",", header="target,petal,sepal_width,sepal", comments="")
printed("fit flowers.csv -o fit-table.npz --shape 3 --seconds 5")

wl.store_gram("finished.zarr", net, x, tile=8)
wl.store_gram("flips.zarr", net, x, new, invariance="flip", tile=8)
wl.store_gram("readouts.zarr", net, x, new, readouts=readouts, kind="ntk", dtype="float32")
for name, each, options in (
    ("unfinished", net, {}),
    ("unfinished-flips", net, {"invariance": "flip"}),
    ("unfinished-readouts", net, {"readouts": readouts}),
    ("unfinished-everything", everything, {"engine": "reference"}),
    ("unfinished-newer", newer, {}),
):
    with killed_after_two_tiles():
        wl.store_gram(f"{name}.zarr", each, x, tile=8, **options)

# At the pace of a very slow machine, even this small kernel is worth storing.
np.savez_compressed("digits.npz", x_train=digits, y_train=digit_names, x_test=new_digits)
np.savez_compressed("renamed.npz", x_test=new_digits, y_test=list("abcd"))
os.mkdir("killed.npz.work")
with open("killed.npz.work/pace-float64.txt", "w") as file:
    file.write("100.0\n")
with killed_after_two_tiles():
    printed("fit digits.npz -o killed.npz --model net.toml --seconds 1000")

np.savez("images.npz", x_train=x, y_train=labels, x_test=new, y_test=labels[:3])
with open("windows.csv", "w", encoding="cp1252", newline="") as file:
    file.write("Export\r\nid;label;p0;p1;p2;p3\r\n1;café;0,5;1;0;0,25\r\n2;Straße – 5 €;0;0,125;1;1\r\n")
"""  # noqa: RUF001

INTERFACES = [
    "wl",
    "wl.netsor",
    "wl.plots",
    "wl.neural_tangents",
    "activations.Pointwise",
    "arrays.namespace",
    "net",
    "wl.Conv(3)",
    "wl.AvgPool(2)",
    "wl.Residual([wl.Conv(3)])",
    "wl.Matern(2.0)",
    "wl.GPClassifier(net).fit(x, labels)",
    "wl.GPRegressor(net).fit(x, targets)",
    "wl.AutoGP(net).fit(digits, digit_names)",
    "wl.AutoGP.load('auto-float32-pictures.npz')",
    "wl.AutoGP.load('auto-float32-pictures.npz').choice_",
    "wl.AutoGP.load('auto-float32-pictures.npz').expected_",
    "wl.from_torch(module, (1, 4, 4), variances='default')",
    "wl.sampled_kernel(lambda: nn.Linear(2, 3), [[1.0, 2.0]], draws=5, seed=0)",
    "nt.to_network(kernel_fn, last.shape)",
    "kernel_fn(last[:2], None)",
    "wl.kernel(net, new, kind=('nngp', 'ntk'))",
    "wl.kernel_vjp(net, new, cotangent=np.eye(3))",
    "wl.tune(net, x, targets, params=['layers[2].lengthscale'])",
    "wl.GradientFlow(net, x, column)",
    "wl.GradientFlow(net, x, column).predict(new, times=[1])",
    "wl.GradientFlow(net, x, column).learning_curves()",
    "wl.prediction_gap(net, x[:2], targets[:2], new, width=64, noise=0.1, draws=256, seed=0)",
    "wl.Whiten().fit(x)",
    "wl.ZCA().fit(x)",
    "wl.load_images('images.npz')",
    "wl.open_gram('finished.zarr')",
    "wl.sweep(net, x, labels, lengthscales=[1])",
    "wl.sweep(net, x, labels, lengthscales=[1]).best(12)",
    "wl.wasserstein_bound(net, x[:1], width=8)",
    "wl.wasserstein_bound(net, x[:1], width=8).layers[1]",
    "wl.wasserstein_gap(net, x[:1], width=8, draws=256, seed=0)",
    "wl.required_width(net, x[:1], tolerance=0.2, draws=512, seed=0)",
    "wl.netsor.from_network(net, x[:1]).limit()",
    "wl.netsor.from_network(net, x[:1]).run(width=4, seed=0)",
]

COMMANDS = [  # whose JSON the manual describes
    "fit digits.npz -o model.npz --model net.toml",
    "fit flowers.csv -o regression.npz --shape 3 --seconds 1",
    "predict classifier.npz digits.npz --split train",
    "predict classifier.npz new",
    "predict fit-table.npz new-flowers.csv",
    "classify net.toml digits.npz renamed.npz",
]

RESULTS = [
    "wl.kernel(net, x[:3])",
    "wl.kernel(everything, x[:2], new, kind='ntk')",
    "wl.kernel_diagonal(everything, new)",
    "wl.readout_kernels(net, new, readouts=readouts)",
    *(
        f"wl.kernel(wl.preset({name!r}), x.reshape(3, 1, 8, 8))"
        for name in ("cnngp14", "myrtle5", "myrtle10", "myrtle10-correlated", "digits")
    ),
    "wl.kernel(newer, x[:3], kind=('nngp', 'ntk'))",
    "wl.kernel(net, x[:2], new, invariance='flip')",
    "wl.kernel_vjp(net, new, cotangent=np.ones((3, 3))).x1[0]",
    "wl.kernel(wl.from_torch(module, (1, 4, 4), variances='default').net, new, kind=('nngp', 'ntk'))",
    "kernel_fn(last[:2], new_last, ('nngp', 'ntk'))",
    "nt.predict.gradient_descent_mse_ensemble(kernel_fn, last, column, diag_reg=0.01)(10, new_last, 'ntk')",
    "nt.predict.gp_inference(kernel_fn(last, None), column, 0.01)('nngp', kernel_fn(new_last, last))",
    "wl.kernel(nt.to_network(kernel_fn, last.shape).net, new)",
    "wl.GradientFlow(net, x, column, kind='ntk').predict(new, times=[10]).mean",
    "wl.GPClassifier(net, noise=0.1).fit(digits, digit_names).decision_function(new_digits)",
    "wl.GPRegressor(net, noise=0.1, intercept=True).fit(digits, ink).predict(new_digits, return_std=True)",
    "wl.GPRegressor(net, noise=0.1, intercept=False).fit(x, targets).log_marginal_likelihood_",
    "wl.AutoGP(net).fit(digits, digit_names).predict(new_digits)",
    "wl.Whiten().fit(x).transform(new)[0]",
    "wl.ZCA().fit(x).transform(new)[0]",
    "[getattr(wl.wasserstein_bound(net, x[:2], width=64), name) for name in ('theorem', 'certified', 'trivial')]",
    "wl.netsor.from_network(net, x[:2]).limit().covariance",
    "wl.load_images('windows.csv').images",
    "wl.load_images('windows.csv').labels",
    # What was stored.
    *(f"wl.Network.load('{name}.toml') == {name}" for name in ("net", "everything", "newer", "rarer")),
    *(
        f"wl.{cls}.load('{name}.npz').{question}"
        for cls, names, questions in (
            (
                "GPClassifier",
                ["classifier", "classifier-flips", "classifier-inducing"],
                ["predict(new_digits)", "predict_proba(new_digits)", "decision_function(new_digits)", "noise_"],
            ),
            (
                "GPRegressor",
                ["regressor", "regressor-intercept", "regressor-inducing"],
                ["predict(new_digits, return_std=True)", "noise_", "output_scale_", "log_marginal_likelihood_"],
            ),
            (
                "AutoGP",
                ["auto-float32-pictures"],
                ["predict(new_digits)", "predict_proba(new_digits)", "choice_.summary", "expected_.value"],
            ),
            ("AutoGP", ["auto-float32-table"], ["predict(new_flowers)", "predict_proba(new_flowers)"]),
            ("AutoGP", ["auto-regression"], ["predict(new_digits, return_std=True)", "expected_.standard_error"]),
        )
        for name in names
        for question in questions
    ),
    "printed('predict fit-float32-pictures.npz new')['predictions']",
    "printed('predict fit-float32-pictures.npz new')['probabilities']",
    "printed('predict fit-table.npz new-flowers.csv')['predictions']",
    "printed('predict fit-table.npz new-flowers.csv')['deviations']",
    "wl.open_gram('finished.zarr')",
    "wl.open_gram('flips.zarr')",
    "wl.open_gram('readouts.zarr')",
    "wl.store_gram('readouts.zarr', net, x, new, readouts=readouts, kind='ntk', dtype='float32')[-1]",
    "wl.store_gram('unfinished.zarr', net, x)[::5]",
    "wl.store_gram('unfinished-flips.zarr', net, x, invariance='flip')[::5]",
    "wl.store_gram('unfinished-readouts.zarr', net, x, readouts=readouts)[::5]",
    "wl.store_gram('unfinished-everything.zarr', everything, x)[::5]",
    "wl.store_gram('unfinished-newer.zarr', newer, x)[::5]",
]


class Killed(BaseException):
    pass


@contextlib.contextmanager
def killed_after_two_tiles():
    """Tiles of a default size are as small as they can be, so that there is a third."""
    from widelimit.kernels.store.writing import StoreWriter

    write, tiles = StoreWriter.write, iter(range(2))

    def write_or_die(*arguments):
        if next(tiles, None) is None:
            raise Killed
        write(*arguments)

    with (
        mock.patch.object(StoreWriter, "write", write_or_die),
        mock.patch("widelimit.kernels.store.filling.TILE_SECONDS", 0),
        contextlib.suppress(Killed),
    ):
        yield


def record(folder):
    """Runs with the release's code on the path."""
    import promises

    names = {"os": os, "shutil": shutil, "printed": promises.printed, "killed_after_two_tiles": killed_after_two_tiles}
    exec(SETUP, names)
    (folder / "files").mkdir(parents=True)
    with contextlib.chdir(folder / "files"):
        exec(FILES, dict(names))
    with tempfile.TemporaryDirectory() as scratch, contextlib.chdir(scratch):
        shutil.copytree(folder / "files", scratch, dirs_exist_ok=True)
        promised = {
            "setup": SETUP.strip().splitlines(),
            "interfaces": {code: promises.interface(eval(code, names)) for code in INTERFACES},
            "flags": promises.commands(),
            "json": {line: promises.json_keys(line) for line in COMMANDS},
            "results": {code: promises.plain(eval(code, names)) for code in RESULTS},
        }
    (folder / "promises.json").write_text(json.dumps(promised, indent=1) + "\n")


def main(commit):
    import manual

    with tempfile.TemporaryDirectory() as temporary:
        checkout = Path(temporary)
        source = subprocess.run(["git", "archive", commit], cwd=HERE.parents[1], check=True, capture_output=True)
        subprocess.run(["tar", "-x", "-C", checkout], input=source.stdout, check=True)
        os.environ["PYTHONPATH"] = os.pathsep.join([str(checkout / "src"), str(HERE)])
        os.environ["XDG_CACHE_HOME"] = str(checkout / "cache")
        if not (HERE / commit).exists():
            subprocess.run(
                [sys.executable, "-c", f"import record; record.record(record.HERE / {commit!r})"], check=True
            )
        shown = manual.shown(checkout, json.loads((HERE / commit / "promises.json").read_text()))
    (HERE / "manuals" / f"{commit}.json").write_text(json.dumps(shown, indent=1) + "\n")


if __name__ == "__main__":
    main(*sys.argv[1:])
