"""How fast does a recurrent network with tied weights approach its NETSOR limit? The thesis leaves this open."""

import argparse

import numpy as np

import widelimit as wl
from widelimit import netsor

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--widths", type=int, nargs="+", default=[32, 64, 128, 256, 512])
parser.add_argument("--runs", type=int, default=300)
arguments = parser.parse_args()

for tied in (True, False):
    program = netsor.Program()
    inputs, W = program.inputs(0.5 + 0.5 * np.eye(6)), program.matrix(variance=1.5)
    states = [inputs[0]]
    for x in inputs[1:]:
        states.append((W if tied else program.matrix(variance=1.5)) @ netsor.nonlin(wl.ReLU(), states[-1]) + x)
    limit, errors = program.limit().covariance_of(*states), []
    for width in arguments.widths:
        runs = (program.run(width=width, seed=seed) for seed in range(arguments.runs))
        vectors = np.array([[run[state] for state in states] for run in runs])
        errors.append(np.sqrt(((vectors @ vectors.mT / width - limit) ** 2).mean() / (limit**2).mean()))
    slope = np.polyfit(np.log(arguments.widths), np.log(errors), 1)[0]
    print(f"{'tied' if tied else 'untied'}: relative error {np.round(errors, 3)}, slope {slope:.2f}")
