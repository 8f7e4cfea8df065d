"""Runs the command as a user would."""

import json

from typer.testing import CliRunner

from widelimit.cli import app


def run(line, code=0):
    result = CliRunner().invoke(app, line.split() if isinstance(line, str) else line, catch_exceptions=False)
    assert result.exit_code == code, result.output
    return json.loads(result.stdout) if "--json" in line else result.output
