import json
import os
import subprocess
import sys
import sysconfig
import venv
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]


@pytest.mark.skipif(os.name != "posix", reason="the paths are those of a POSIX environment")
def test_the_wheel_runs_the_demo_where_nothing_can_be_cached(tmp_path):
    """The environment is fresh but for the dependencies, which it borrows from this one."""
    subprocess.run([sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", tmp_path], cwd=ROOT, check=True)
    venv.create(tmp_path / "env", symlinks=True)
    install = [
        sys.executable,
        "-m",
        "pip",
        "--python",
        tmp_path / "env/bin/python",
        "install",
        "-q",
        "--no-deps",
        "--no-compile",
    ]
    subprocess.run([*install, "--no-index", *tmp_path.glob("*.whl")], check=True)
    (package,) = tmp_path.glob("env/lib/*/site-packages/widelimit")
    (package.parent / "dependencies.pth").write_text(sysconfig.get_path("purelib"))

    # Permissions do not stop root, but a file in the place of each cache folder does.
    (package / "engines/fused/running/__pycache__").touch()
    (tmp_path / "home").touch()
    environment = {"HOME": str(tmp_path / "home"), "PATH": os.environ["PATH"]}
    command = [tmp_path / "env/bin/widelimit", "demo", "--json"]
    result = subprocess.run(command, cwd=tmp_path, env=environment, check=True, stdout=subprocess.PIPE)
    assert min(json.loads(result.stdout)["accuracy"].values()) >= 0.97
    assert (tmp_path / "widelimit-demo.png").exists() and (package / "py.typed").exists()
    assert not list(tmp_path.rglob("*.nbi"))
