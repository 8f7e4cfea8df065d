"""How tight the bracket is on many outputs and on tied weights, with its defaults, and what it costs."""

import resource
import sys
import time
from pathlib import Path

import numpy as np
from sklearn.datasets import load_digits

import widelimit as wl
from widelimit import netsor
from widelimit.width.bracket.result import limits_in_words

from timing import keep_to_two_cores, report

sys.path.append(str(Path(__file__).parents[1] / "tests"))
import wishart


def measured(name, *arguments, width):
    start = time.perf_counter()
    gap = wl.wasserstein_gap(*arguments, width=width, seed=0, progress=False)
    seconds = time.perf_counter() - start
    limits = f"{gap.lower:.3g} | {gap.estimate:.3g} | {gap.upper:.3g} | {limits_in_words(gap)}"
    print(f"| {name} | {width:,} | {limits} | {seconds:.0f} s |", flush=True)
    return gap, seconds


def recurrent(activation):
    program = netsor.Program()
    W = program.matrix(variance=1.5)
    readout = program.readout()
    state = None
    for x in program.inputs(0.5 + 0.5 * np.eye(6)):
        state = netsor.nonlin(activation, x if state is None else W @ state + x)
        program.output(readout @ state)
    return program


keep_to_two_cores()
digits = load_digits().data / 16
dense = wl.Dense(weight_var=2, bias_var=0.1)
net = wl.Network(dense, wl.ReLU(), dense, wl.ReLU(), dense)

print("| case | width | lower | estimate | upper | limits used | time |\n" + "|---" * 7 + "|")
linear, linear_seconds = measured("Two linear layers, 100 inputs", wishart.LINEAR, wishart.orthogonal(100), width=400)
wide, _ = measured("Two hidden ReLU layers, 64 digits", net, digits[:64], width=4096)
_, many_seconds = measured("The same, 256 digits", net, digits[:256], width=256)
gigabytes = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e9
widths = (16, 64, 256)
programs = {each.name: recurrent(each) for each in (wl.Tanh(), wl.Erf())}
tied = {name: [measured(f"Recurrent, {name}", each, width=w)[0] for w in widths] for name, each in programs.items()}

print()
exact = wishart.exact_distance(100, 400)
report("100 inputs: lower / exact", linear.lower / exact, at_least=0.7)
report("100 inputs: the estimate's relative error", abs(linear.estimate / exact - 1), at_most=0.15)
report("100 inputs: upper / exact", linear.upper / exact, at_least=1)
report("100 inputs: seconds", linear_seconds, at_most=30)
report("64 digits: upper / lower", wide.upper / wide.lower, at_most=3)
report("256 digits: seconds", many_seconds, at_most=60)
report("peak GB up to there", gigabytes, at_most=1)
for name, gaps in tied.items():
    slopes = np.polyfit(np.log(widths), np.log([(gap.lower, gap.upper) for gap in gaps]), 1)[0]
    report(f"{name}: upper / lower at width 64", gaps[1].upper / gaps[1].lower, at_most=2)
    report(f"{name}: the slopes {slopes.round(2)} differ from -1 by", np.abs(slopes + 1).max(), at_most=0.15)
    certified = wl.wasserstein_bound(programs[name], width=64).certified
    report(f"{name}: the certified bound / upper", certified / gaps[1].upper, at_least=1)
