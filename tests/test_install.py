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
@pytest.mark.slow
def test_the_wheel_is_whole_and_its_command_runs(tmp_path):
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

    sources = ROOT / "src/widelimit"
    assert all(
        (package / file.relative_to(sources)).exists() for file in [*sources.rglob("*.py"), *sources.glob("*.pyi")]
    )
    environment = {"HOME": str(tmp_path), "PATH": os.environ["PATH"]}
    command = [tmp_path / "env/bin/widelimit", "describe", "digits", "--images", "10", "--shape", "1x8x8", "--json"]
    result = subprocess.run(command, cwd=tmp_path, env=environment, check=True, stdout=subprocess.PIPE)
    assert json.loads(result.stdout)["engine"] == "fused" and (package / "py.typed").exists()
