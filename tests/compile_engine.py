"""Compiles one precision and kind of the fused engine into Numba's cache, for all the test processes.

Usage: python tests/compile_engine.py float64 nngp
"""

import gc
import sys

import widelimit as wl

gc.disable()  # compiling makes millions of objects
dtype, kind = sys.argv[1:]
for activation in (wl.ReLU(), wl.Tanh()):  # closed forms and series have a variant each
    net = wl.Network(wl.Dense(), activation, wl.Dense())
    wl.kernel(net, [[1.0]], kind=kind, dtype=dtype)
    if dtype == "float64" or activation == wl.ReLU():  # the tests ask for no other gradient
        wl.kernel_vjp(net, [[1.0]], cotangent=[[1.0]], kind=kind, dtype=dtype)
