"""Limits that the machine sets, and libraries that are not as usual."""

import os
import subprocess
import sys
import tomllib
from pathlib import Path

import joblib
import pytest
from packaging.requirements import Requirement

from widelimit.support import memory, threads


@pytest.mark.parametrize(
    ("own", "limits"),
    [
        ("0::/", {"memory.max": "1000000"}),
        ("0::/slurm/job_7/step_0", {"slurm/job_7/memory.max": "1000000", "slurm/job_7/step_0/memory.max": "max"}),
        ("5:cpu:/\n4:memory:/slurm/job_7", {"memory/slurm/job_7/memory.limit_in_bytes": "1000000"}),
        ("4:memory:/docker/abc", {"memory/memory.limit_in_bytes": "1000000"}),
    ],
)
def test_the_memory_limit_of_a_container_or_a_job(own, limits, tmp_path, monkeypatch):
    for name, text in {"own": own, **limits}.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text + "\n")
    monkeypatch.setattr(memory, "CGROUPS", tmp_path)
    monkeypatch.setattr(memory, "OWN_CGROUPS", tmp_path / "own")
    assert memory.total_memory() == 10**6


def test_threads_keep_to_a_quota_and_to_joblibs_share(monkeypatch):
    with joblib.parallel_config("loky", inner_max_num_threads=1):
        assert joblib.Parallel(2)(joblib.delayed(threads.thread_count)() for _ in range(2)) == [1, 1]
    monkeypatch.setenv("LOKY_MAX_CPU_COUNT", "1")  # joblib reads this where it reads a container's quota
    assert (threads.thread_count(), threads.thread_count(3)) == (1, 3)


def in_a_fresh_process(script, **environment):
    return subprocess.run(
        [sys.executable, "-c", script], env=os.environ | environment, check=True, stdout=subprocess.PIPE, text=True
    ).stdout


KERNEL = """import widelimit as wl
print(wl.kernel(wl.Network(wl.Dense(), wl.ReLU(), wl.Dense()), [[2.0]] * 9).mean().round(9))
"""


@pytest.mark.slow
def test_a_kernel_without_the_compiler(tmp_path):
    timing = "from widelimit.kernels.speed import time_factor; time_factor('float64')"
    assert in_a_fresh_process(KERNEL + timing, NUMBA_DISABLE_JIT="1", XDG_CACHE_HOME=str(tmp_path)) == "2.0\n"
    assert not list(tmp_path.rglob("pace-*"))  # which would mislead later runs


@pytest.mark.slow
def test_a_kernel_needs_few_of_the_dependencies():
    others = ["charset_normalizer", "filelock", "imagecodecs", "matplotlib", "PIL", "rich"]
    others += ["sklearn", "tifffile", "typer", "zarr"]
    gradient = "wl.kernel_vjp(wl.preset('digits'), [[[[1.0]]]], cotangent=[[1]], progress=True)"
    absent = f"import sys; sys.modules.update(dict.fromkeys({others}))"
    assert in_a_fresh_process(f"{absent}\n{KERNEL}{gradient}") == "2.0\n"


CACHED = """from widelimit.kernels.engines.fused.running.caching import code_version, compiled_and_cached


def entry_point(version):
    return compiled_and_cached(lambda x: x + version - version)


print(entry_point(code_version())(2))
"""


@pytest.mark.slow
def test_a_cache_that_is_full_cut_unwritable_or_from_another_lane_width(tmp_path):
    """On a small function that is cached as the engine's entry points are."""
    (script := tmp_path / "script.py").write_text(CACHED)

    def run(is_wide, before="", **environment):
        host = f"from llvmlite import binding; binding.get_host_cpu_features = lambda: {{'avx512f': {is_wide}}}; "
        code = f"{before}{host}import runpy; runpy.run_path({str(script)!r})"
        assert in_a_fresh_process(code, NUMBA_CPU_NAME="generic", **environment) == "2\n"
        return sorted(tmp_path.rglob("*.nbc"))

    # Permissions do not stop root, but a file in the place of each cache folder does.
    (tmp_path / "__pycache__").touch()
    assert not run(True, NUMBA_CACHE_DIR="", XDG_CACHE_HOME=str(script))
    shared = {"NUMBA_CACHE_DIR": str(tmp_path / "cache")}
    (cut,) = run(True, **shared)
    assert len(run(False, **shared)) == 2
    whole = cut.read_bytes()
    cut.write_bytes(whole[:1000])
    run(True, "import resource; resource.setrlimit(resource.RLIMIT_FSIZE, (2000, 2000)); ", **shared)
    run(True, **shared)
    assert len(cut.read_bytes()) == pytest.approx(len(whole), rel=0.1)  # it is mended


@pytest.mark.parametrize(("name", "faulty"), [("typer", "0.16.0"), ("threadpoolctl", "3.4.0")])
def test_versions_that_are_known_to_fail_are_excluded(name, faulty):
    project = tomllib.loads((Path(__file__).parents[1] / "pyproject.toml").read_text())["project"]
    (requirement,) = [each for each in map(Requirement, project["dependencies"]) if each.name == name]
    assert faulty not in requirement.specifier
