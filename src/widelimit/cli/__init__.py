"""The `widelimit` command. Each command imports what is heavy only when it runs, so that --help is quick."""

from typing import Annotated

import typer

import widelimit
from widelimit.cli.classify import classify
from widelimit.cli.command import as_command
from widelimit.cli.demo import demo
from widelimit.cli.describe import describe
from widelimit.cli.diagnose import diagnose
from widelimit.cli.fit import fit
from widelimit.cli.gap import gap
from widelimit.cli.kernel import kernel
from widelimit.cli.netsor import netsor
from widelimit.cli.predict import predict
from widelimit.cli.prediction_gap import prediction_gap
from widelimit.cli.sweep import sweep

app = typer.Typer(no_args_is_help=True, add_completion=False, context_settings={"help_option_names": ["-h", "--help"]})


def _show_version(wanted: bool) -> None:
    if wanted:
        print(widelimit.__version__)
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[bool, typer.Option("--version", callback=_show_version, help="Show the version.")] = False,
) -> None:
    """Exact kernels of infinitely wide CNNs, and how far finite networks are from them."""


for function in (demo, fit, predict, describe, diagnose, kernel, classify, sweep, gap, prediction_gap, netsor):
    app.command()(as_command(function))
