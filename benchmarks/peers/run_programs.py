"""Runs programs in neural-tangents, in its own environment: `run_programs.py FOLDER`, which holds jobs.json.

Each job's results and parameters go to files there. A program that the peer refuses leaves none.
"""

import json
import sys
import warnings
from pathlib import Path

import jax
import neural_tangents as nt
import numpy as np
from scripts import build, outcomes

jax.config.update("jax_enable_x64", True)
warnings.filterwarnings("ignore", "`FanIn` layers assume|Got potentially mismatching|Negative indices|Linear scaling")
folder = Path(sys.argv[1])
for index, job in enumerate(json.loads((folder / "jobs.json").read_text())):
    job |= {name: np.array(job[name]) for name in ("x1", "x2", "y", "times") if job[name] is not None}
    try:
        params = build(nt.stax, job["program"])[0](jax.random.PRNGKey(index), job["x1"].shape)[1]
        found = outcomes(nt, job, params if job["has_finite_twin"] else None)
    except (ValueError, RuntimeError, TypeError, IndexError) as error:
        print(f"program {index}: the peer refuses it ({str(error)[:90]})", flush=True)
        continue
    np.savez(folder / f"{index}.npz", **found)
    (folder / f"{index}.json").write_text(json.dumps(jax.tree.map(lambda leaf: {"array": leaf.tolist()}, params)))
    jax.clear_caches()
