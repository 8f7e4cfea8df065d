"""Records what a release promises: python tests/releases/record.py COMMIT

The commit's own code writes its files and answers the questions below. The record keeps each question beside its
answer, so these lists may grow with the product, and a record is never edited.
"""

import contextlib
import json
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

HERE = Path(__file__).resolve().parent

SETUP = """
import numpy as np
import widelimit as wl
from widelimit.model import activations, arrays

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
readouts = [wl.Independent(), wl.Matern(2.0)]
"""

FILES = r"""
everything.save("everything.toml")
net.save("net.toml")
wl.GPClassifier(net, kind="ntk").fit(x, labels).save("classifier.npz")
wl.GPRegressor(net).fit(x, targets).save("regressor.npz")
wl.store_gram("finished.zarr", net, x, tile=8)
wl.store_gram("readouts.zarr", net, x, new, readouts=readouts, kind="ntk", dtype="float32")
for name, each in {"unfinished": net, "unfinished-reference": everything}.items():
    wl.store_gram(f"{name}.zarr", each, x, tile=8)
    os.remove(f"{name}.zarr/c/1/0")
np.savez("images.npz", x_train=x, y_train=labels, x_test=new, y_test=labels[:3])
with open("windows.csv", "w", encoding="cp1252", newline="") as file:
    file.write("Export\r\nid;label;p0;p1;p2;p3\r\n1;café;0,5;1;0;0,25\r\n2;Straße – 5 €;0;0,125;1;1\r\n")
"""  # noqa: RUF001

INTERFACES = [
    "wl",
    "wl.netsor",
    "activations.Pointwise",
    "arrays.namespace",
    "net",
    "wl.Conv(3)",
    "wl.AvgPool(2)",
    "wl.Residual([wl.Conv(3)])",
    "wl.Matern(2.0)",
    "wl.GPClassifier(net).fit(x, labels)",
    "wl.GPRegressor(net).fit(x, targets)",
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

COMMANDS = [
    "demo",
    "describe net.toml --shape 1x4x4",
    "kernel net.toml images.npz -o k.npy",
    "classify net.toml images.npz",
    "classify net.toml images.npz images.npz",
    "sweep net.toml images.npz --lengthscales 1",
    "gap net.toml images.npz --width 8 --draws 256",
    "gap net.toml images.npz --tolerance 0.2 --limit 1 --draws 512",
    "netsor net.toml --shape 1x4x4",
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
    "wl.GPClassifier(net).fit(x, labels).predict_proba(new)",
    "wl.GPRegressor(net).fit(x, targets).predict(new, return_std=True)",
    "wl.GPRegressor(net, noise=0.1).fit(x, targets).log_marginal_likelihood_",
    "wl.ZCA().fit(x).transform(new)[0]",
    "[each.accuracy for each in wl.sweep(net, x, labels, lengthscales=[1]).scores]",
    "[getattr(wl.wasserstein_bound(net, x[:2], width=64), name) for name in ('theorem', 'certified', 'trivial')]",
    "wl.netsor.from_network(net, x[:2]).limit().covariance",
    "wl.load_images('windows.csv').images",
    "wl.load_images('windows.csv').labels",
    # What was stored.
    "wl.Network.load('everything.toml') == everything",
    "wl.GPClassifier.load('classifier.npz').predict(new)",
    "wl.GPClassifier.load('classifier.npz').predict_proba(new)",
    "wl.GPRegressor.load('regressor.npz').predict(new, return_std=True)",
    "wl.open_gram('finished.zarr')[::5]",
    "wl.open_gram('readouts.zarr')[0]",
    "wl.store_gram('readouts.zarr', net, x, new, readouts=readouts, kind='ntk', dtype='float32')[-1]",
    "wl.store_gram('unfinished.zarr', net, x)[::5]",
    "wl.store_gram('unfinished-reference.zarr', everything, x)[::5]",
]


def record(folder):
    """Runs with the release's code on the path."""
    import promises

    names = {"os": os}
    exec(SETUP, names)
    (folder / "files").mkdir(parents=True)
    with contextlib.chdir(folder / "files"):
        exec(FILES, names)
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
    with tempfile.TemporaryDirectory() as checkout:
        source = subprocess.run(["git", "archive", commit, "src"], cwd=HERE.parents[1], check=True, capture_output=True)
        subprocess.run(["tar", "-x", "-C", checkout], input=source.stdout, check=True)
        code = f"import record; record.record(record.HERE / {commit!r})"
        path = os.pathsep.join([str(Path(checkout, "src")), str(HERE)])
        subprocess.run([sys.executable, "-c", code], env=os.environ | {"PYTHONPATH": path}, check=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
