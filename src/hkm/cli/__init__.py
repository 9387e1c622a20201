"""The command line: arguments and terminal output. Commands import what is slow only when they run."""

import io
import logging
import sys
from typing import Any

import typer
from typer.core import TyperGroup

import hkm
from hkm.cli.audit import audit
from hkm.cli.demo import demo
from hkm.cli.density import density
from hkm.cli.describe import info
from hkm.cli.evaluate import evaluate
from hkm.cli.explain import explain
from hkm.cli.features import features
from hkm.cli.fit import fit
from hkm.cli.gram import gram
from hkm.cli.interrupt import prompt_interrupts
from hkm.cli.predict import predict
from hkm.cli.terminal import plain_messages


class _Commands(TyperGroup):
    def invoke(self, ctx: Any) -> Any:
        with plain_messages():
            return super().invoke(ctx)


# Rich's help pages alone would take longer than everything else in `hkm --help`.
app = typer.Typer(
    cls=_Commands,
    no_args_is_help=True,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)


def _print_version(asked: bool) -> None:
    if asked:
        print(f"hkm {hkm.__version__}")
        raise typer.Exit


@app.callback()
def _top(version: bool = typer.Option(False, "--version", callback=_print_version, help="Print the version.")) -> None:
    """Accurate, invariant models of images, signals and tables, in seconds and with no tuning."""


app.command()(demo)
app.command()(fit)
app.command()(predict)
app.command()(evaluate)
app.command()(info)
app.command()(audit)
app.command()(explain)
app.command()(features)
app.command()(gram)
app.command()(density)


def main() -> None:
    logging.getLogger("tifffile").disabled = True  # what matters of its complaints is in our errors
    if isinstance(sys.stdout, io.TextIOWrapper):  # results are UTF-8, and a file's name keeps its bytes
        sys.stdout.reconfigure(encoding="utf-8", errors="surrogateescape")
    with prompt_interrupts():
        app(prog_name="hkm")
