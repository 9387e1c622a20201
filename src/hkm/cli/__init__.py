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
from hkm.cli.export import export
from hkm.cli.features import features
from hkm.cli.fit import fit
from hkm.cli.gram import gram
from hkm.cli.interrupt import prompt_interrupts
from hkm.cli.locate import locate
from hkm.cli.predict import predict
from hkm.cli.terminal import plain_messages
from hkm.runtime.errors import InputError

_GUESSES = {
    "help": "hkm --help, or hkm COMMAND --help",
    "report": "hkm fit DATA -o MODEL --report FILE, or hkm.write_report in Python",
    "train": "hkm fit",
    "test": "hkm evaluate",
    "score": "hkm evaluate",
    "kernel": "hkm gram",
}


class _Commands(TyperGroup):
    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        with plain_messages():  # --install-completion does its writing here
            return super().parse_args(ctx, args)

    def resolve_command(self, ctx: Any, args: list[str]) -> Any:
        if args[0] in _GUESSES and not ctx.resilient_parsing:
            raise InputError(f"There is no command {args[0]!r}. Use {_GUESSES[args[0]]}.")
        return super().resolve_command(ctx, args)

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


for _command in (demo, fit, predict, evaluate, info, audit, explain, locate, features, export, gram, density):
    # Left to itself, the list of commands cuts a sentence off at the end of the line.
    app.command(short_help=(_command.__doc__ or "").partition(". ")[0].rstrip(".") + ".")(_command)


def main() -> None:
    logging.getLogger("tifffile").disabled = True  # what matters of its complaints is in our errors
    logging.getLogger("matplotlib").setLevel(logging.ERROR)  # it does without a cache folder, but at length
    if isinstance(sys.stdout, io.TextIOWrapper):  # results are UTF-8, and a file's name keeps its bytes
        sys.stdout.reconfigure(encoding="utf-8", errors="surrogateescape")
    with prompt_interrupts():
        app(prog_name="hkm")
