"""`widelimit.neural_tangents` beside neural-tangents: the values of seeded random programs, and speed on two cores."""

import argparse
import json
import subprocess
import tempfile
from collections import defaultdict
from functools import partial
from pathlib import Path

import numpy as np

import widelimit as wl
import widelimit.neural_tangents as nt

from kernels import environment, run_peer
from peers.scripts import DECAYS, SCRIPTS, build, outcomes
from timing import best_times, keep_to_two_cores, report

MASK = 10.0
TOLERANCES = {"nngp": 1e-8, "cov1": 1e-8, "ntk": 1e-6, "shape": 0, "apply_fn": 1e-10, "prediction": 1e-6}


def layer(name, *arguments, **keywords):
    return {"layer": [name, arguments, keywords]}


class RandomProgram:
    """It keeps to what both libraries take: an activation follows weights, and a sum adds Gaussian terms.

    It also avoids the cases of docs/neural-tangents.md in which the peer is wrong.
    """

    def __init__(self, seed):
        self.rng = np.random.default_rng(seed)
        self.axes = self.pick(1, 2, 2, 2, 3)
        self.parameterization = self.pick("ntk", "ntk", "standard")

    def pick(self, *options):
        return options[self.rng.integers(len(options))]

    def number(self, least, most):
        return round(self.rng.uniform(least, most), 2)

    def per_axis(self, *options):
        return [self.pick(*options) for _ in range(self.axes)]

    def prior(self):
        bias = self.pick(None, 0.0, self.number(0.05, 0.5), self.number(0.05, 0.5))
        return {"W_std": self.number(0.7, 1.3), "b_std": bias, "parameterization": self.parameterization}

    def weights(self, width=4, keeps_shape=False):
        name = self.pick("Conv", "Conv", "Conv", "ConvLocal", "ConvTranspose", "Dense")
        if name == "Dense":
            return layer(name, width, **self.prior())
        strides = None if keeps_shape else self.pick(None, self.per_axis(1, 1, 2))
        padding = self.pick("SAME", "CIRCULAR", *["VALID"] * (not keeps_shape))
        size = self.per_axis(1, 2, 3)
        if name == "ConvLocal":
            size = size[:1] * self.axes
            strides = strides and strides[:1] * self.axes
        return layer(name, width, size, strides, padding, **self.prior())

    def activation(self):
        a, b, c = (self.number(-1.2, 1.2) for _ in range(3))
        return self.pick(
            *[layer("Relu")] * 4,
            *map(layer, ["Abs", "Gelu", "Gabor", "Sigmoid_like"]),
            *(layer(name, a, b, c) for name in ("Erf", "Sin", "Cos")),
            *(layer(name, abs(a)) for name in ("LeakyRelu", "Rbf")),
            *(layer(name, self.pick(1, 2, 3)) for name in ("Monomial", "RectifiedMonomial")),
            layer("ABRelu", a, b),
            layer("Exp", a, b / 3),
            layer("Gaussian", a, -abs(b)),
            layer("Polynomial", [a, b, c / 3]),
        )

    def normalisation(self):
        axis = self.pick(-1, list(range(1, self.axes + 2)), [1, -1])
        return self.pick([], [], [layer("LayerNorm", axis, self.pick(1e-12, 0.01))])

    def pool(self):
        window = self.per_axis(1, 2, 3), self.pick(None, self.per_axis(1, 2)), self.pick("VALID", "SAME", "CIRCULAR")
        return self.pick(layer("SumPool", *window), layer("AvgPool", *window), layer("AvgPool", *window, True))

    def merge(self, fan_in, *branches, **options):
        inner = (layer("serial", layer("Identity"), *each) for each in branches)
        return [layer("FanOut", len(branches)), layer("parallel", *inner), layer(fan_in, **options)]

    def block(self):
        kept = partial(self.weights, keeps_shape=True)
        residual = self.merge("FanInSum", [], [self.activation(), kept()], *self.pick([], [[kept()]]))
        gaussian = [self.weights(), *self.pick([], [], [self.pool()], residual), *self.normalisation()]
        joined = self.merge("FanInConcat", self.pick([], [kept(2)]), [kept(7), self.activation()])
        dropout = layer("Dropout", self.number(0.5, 1), self.pick("train", "train", "test"))
        return [*gaussian, self.activation(), *self.pick([], [], [self.pool()], [dropout], joined)]

    def job(self):
        dense = layer("Dense", 2, **self.prior())
        reduction = layer(self.pick("Flatten", "GlobalAvgPool", "GlobalSumPool"))
        last = self.pick(self.activation(), layer("Sign"), layer("ExpNormalized", self.number(0.2, 1.5)))
        ending = self.pick([reduction, dense], [reduction, dense, last], [reduction], [])
        program = layer("serial", *(each for _ in range(self.pick(1, 2, 3)) for each in self.block()), *ending)
        shape = (*self.per_axis(3, 4, *[5, 6] * (self.axes < 3)), self.pick(1, 2, 3))
        x1, x2 = (self.rng.normal(size=(count, *shape)).tolist() for count in (3, 2))
        predicts = self.rng.random() < 0.3
        text = json.dumps(program)
        return {
            "program": program["layer"],
            "x1": x1,
            "x2": x2 if predicts else self.pick(x2, None),
            "y": self.rng.normal(size=(3, 2)).tolist() if predicts else None,
            "times": [[0.0, 0.5], [7.0, 400.0]],
            "absolute": self.pick(False, True),
            "has_finite_twin": '"train"' not in text and "ExpNormalized" not in text,
        }


class SequenceProgram(RandomProgram):
    """With masks, graphs, attention, products, resizing, indexing and fixed linear maps."""

    def __init__(self, seed):
        super().__init__(seed)
        self.axes = self.pick(1, 1, 2)
        self.parameterization = "ntk"
        self.spatial = self.per_axis(3, 4, 5)
        self.is_masked = self.pick(False, True, True)
        self.is_sparse = self.pick(False, False, True)

    def weights(self, width=4, keeps_shape=False):
        """Without ConvLocal, after which the peer refuses most of these layers."""
        found = super().weights(width, keeps_shape)
        return found if found["layer"][0] != "ConvLocal" else self.weights(width, keeps_shape)

    def normalisation(self):
        """With masks, the peer's eps grows with the padding, and its finite network does not centre the variance."""
        return self.pick([], [layer("LayerNorm", -1, 0.01)]) if self.is_masked else super().normalisation()

    def attention(self):
        options = {name: self.number(0.5, 1.3) for name in ("W_key_std", "W_query_std", "W_value_std", "W_out_std")}
        options["attention_mechanism"] = self.pick("SOFTMAX", "SOFTMAX", "IDENTITY", "ABS", "RELU")
        options["pos_emb_type"] = self.pick("NONE", "SUM", "CONCAT")
        options["n_chan_pos_emb"] = self.pick(None, 3) if options["pos_emb_type"] == "CONCAT" else None
        options["pos_emb_decay_fn"] = self.pick(None, None, *DECAYS)
        options |= {"pos_emb_p_norm": self.pick(1, 2), "W_pos_emb_std": self.number(0.3, 1.5)}
        options |= {"val_pos_emb": self.pick(False, True), "b_std": self.pick(None, 0.3)}
        return layer("GlobalSelfAttention", 4, 3, 2, 2, **options)

    def aggregation(self):
        return layer("Aggregate", implementation="SPARSE" if self.is_sparse else "DENSE")

    def block(self):
        kept = partial(self.weights, keeps_shape=True)
        gate = self.merge("FanInProd", [kept()], [kept(), self.activation()])
        gaussian = self.pick([kept()], [kept(), self.attention()], [self.aggregation(), kept()], [*gate, kept()])
        return [*gaussian, *self.normalisation(), self.activation()]

    def last_block(self):
        """It may change the shape, which the graphs have."""
        whole = [None, None, None]
        picked = [self.pick(whole, [1, None, None], [None, None, -2]) for _ in self.spatial]
        matrix = self.rng.normal(size=(self.spatial[0], 2)) * (self.rng.random((self.spatial[0], 2)) < 0.7)
        on_the_right = {"rhs": matrix.tolist(), "dimension_numbers": [[[1], [0]], [[], []]]}
        channels_last = layer("Conv", 4, [1] * self.axes, dimension_numbers=self.after_a_product())
        return self.pick(
            [self.weights(), self.pool(), self.activation()],
            [self.weights(), self.activation()],
            [
                layer(
                    "ImageResize",
                    [-1, *self.per_axis(2, 4, 7, 3)[:1] * self.axes, -1],
                    self.pick("linear", "nearest"),
                    self.pick(False, True),
                )
            ],
            [layer("Index", idx=[whole, *self.pick(picked, [self.pick(0, -1), *picked[1:]])])],
            [layer("DotGeneral", **on_the_right), channels_last, self.activation()],
            [layer("DotGeneral", lhs=self.number(-2, 2))],
            self.merge("FanInConcat", [self.weights(keeps_shape=True)], [self.weights(keeps_shape=True)], axis=1),
        )

    def after_a_product(self):
        return ["NCH", "HIO", "NHC"] if self.axes == 1 else ["NHCW", "HWIO", "NHWC"]

    def items(self, count):
        x = self.rng.normal(size=(count, *self.spatial, 2))
        return np.where(self.is_masked & (self.rng.random((count, *self.spatial, 1)) < 0.3), MASK, x).tolist()

    def graphs(self, count):
        if self.is_sparse:
            edges = self.rng.integers(min(self.spatial), size=(count, 9, self.axes, 2))
            return np.where(self.rng.random((count, 9, 1, 1)) < 0.2, -1, edges).tolist()
        return (self.rng.normal(size=(count, *self.spatial * 2)) / np.prod(self.spatial) ** 0.5).tolist()

    def job(self):
        blocks = [*(each for _ in range(self.pick(1, 2)) for each in self.block()), *self.last_block()]
        reduction = layer(self.pick("Flatten", "GlobalAvgPool", "GlobalSumPool"))
        program = layer("serial", *blocks, *self.pick([reduction, layer("Dense", 2, **self.prior())], []))
        return {
            "program": program["layer"],
            "x1": self.items(3),
            "x2": self.pick(self.items(2), None),
            "y": None,
            "times": None,
            "mask_constant": MASK if self.is_masked else None,
            "graphs": [self.graphs(3), self.graphs(2)],
            "has_finite_twin": not any(name in json.dumps(program) for name in DECAYS),  # which the peer lacks
        }


def random_jobs(kind, count):
    """Without those whose windows do not fit, or whose images grow large."""
    seed = 0
    while count:
        job = json.loads(json.dumps(kind(seed).job()))
        seed += 1
        try:
            shape, _ = build(nt.stax, job["program"])[0](0, np.shape(job["x1"]))
        except wl.InputError:
            continue
        if np.prod(shape[1:-1]) <= 150:
            count -= 1
            yield job


def compare_values(python, kind, count):
    jobs = list(random_jobs(kind, count))
    print(f"| **{kind.__name__}** | | | |")
    worst = defaultdict(float)
    compared = defaultdict(int)
    undefined = set()
    misses = 0
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        (folder / "jobs.json").write_text(json.dumps(jobs))
        subprocess.run([python, Path(__file__).parent / "peers" / "run_programs.py", folder], check=True)
        for path in sorted(folder.glob("*.npz"), key=lambda each: int(each.stem)):
            job = jobs[int(path.stem)]
            job |= {name: np.array(job[name]) for name in ("x1", "x2", "y", "times") if job[name] is not None}
            params = json.loads(path.with_suffix(".json").read_text(), object_hook=lambda leaf: np.array(leaf["array"]))
            ours = outcomes(nt, job, params if job["has_finite_twin"] else None)
            assert all(np.isfinite(each).all() for each in ours.values())
            for name, theirs in np.load(path).items():
                part = name.split()[0]
                if not np.isfinite(theirs).all():
                    undefined.add(path.stem)
                    continue
                has_its_shape = np.shape(ours[name]) == theirs.shape
                error = np.abs(ours[name] - theirs).max() / (np.abs(theirs).max() or 1) if has_its_shape else np.inf
                compared[part] += 1
                worst[part] = max(worst[part], error)
                if error > TOLERANCES[part]:
                    misses += 1
                    print(f"program {path.stem}: {name} differs by {error:.1e}: {job['program']}")
    print(f"| programs for which the peer gives NaN or infinity somewhere | {len(undefined)} of {count} | | |")
    for part, error in worst.items():
        report(f"{part}: the largest relative difference in {compared[part]} arrays", error, at_most=TOLERANCES[part])
    report("arrays beyond their tolerance", misses, at_most=0)


def compare_speed(python, x):
    nhwc = np.ascontiguousarray(np.moveaxis(x, 1, -1))
    for name, count in [("normalised", 32), ("transposed", 32), ("flat", 256), ("flat", 16)]:
        kernel_fn = SCRIPTS[name](nt.stax)[2]
        net = nt.to_network(kernel_fn, nhwc.shape).net
        jobs = {
            "kernel_fn": partial(kernel_fn, nhwc[:count], nhwc[-count:], "nngp"),
            "kernel": partial(wl.kernel, net, x[:count], x[-count:]),
        }
        times = best_times(jobs, rounds=5 if name != "flat" else 25)
        report(f"{name}, {count} x {count}: kernel_fn / kernel", times["kernel_fn"] / times["kernel"], at_most=1.1)
        if name != "flat":
            peer = run_peer("neural-tangents", python, x, name, "float64")
            assert abs(peer["value"] / kernel_fn(nhwc[:1], nhwc[-1:], "nngp").item() - 1) < 1e-8
            ours = times["kernel_fn"] / count**2
            claim = f"{name}: speed-up, from {peer['seconds'] * 1e3:.3g} ms for an entry to {ours * 1e3:.3g}"
            report(claim, peer["seconds"] / ours, at_least=20)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cifar10", type=Path, nargs="?", help="at least 512 of its images; without them, no timing")
    parser.add_argument("--programs", type=int, default=100, help="how many random ones to compare")
    parser.add_argument("--environments", type=Path, default=Path(".peers"), help="where the peer is installed")
    arguments = parser.parse_args()
    keep_to_two_cores()
    python = environment("neural-tangents", arguments.environments)
    print("| measure | measured | target | |\n|---|---|---|---|")
    for kind in (SequenceProgram, RandomProgram) if arguments.programs else ():
        compare_values(python, kind, arguments.programs)
    if arguments.cifar10:
        compare_speed(python, wl.load_images(arguments.cifar10, limit=512).images.astype(float))


if __name__ == "__main__":
    main()
