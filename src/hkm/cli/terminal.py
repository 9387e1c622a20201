"""Results go to standard output; progress, notes and failures go to standard error, one plain line each."""

import json
import math
import os
import sys
import warnings
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any, NoReturn

import typer

from hkm.runtime.atomic import STANDARD_OUTPUT, naming
from hkm.runtime.errors import InputError, printable
from hkm.runtime.resources import resources

MISTAKE, FAILURE, INTERRUPTED, PIPE_CLOSED = 2, 1, 130, 141


@contextmanager
def working(
    threads: int | None, memory: str | None, device: str | None = None, scheduler: str | None = None
) -> Iterator[None]:
    """The resources of a command, with progress bars if someone is watching."""
    with ExitStack() as stack:
        client = None
        if scheduler is not None:
            from hkm.runtime.cluster import connected

            client = stack.enter_context(connected(scheduler))
        with resources(threads=threads, memory=memory, progress=sys.stderr.isatty(), device=device, client=client):
            yield


def say(message: str) -> None:
    print(printable(message), file=sys.stderr)


def print_facts(facts: Mapping[str, object]) -> None:
    """Labelled lines, with the values aligned."""
    width = max(map(len, facts), default=0)
    for label, fact in facts.items():
        print(printable(f"{label:{width}}  {fact}"))


def print_table(rows: Sequence[Sequence[object]], *, left: int = 1) -> None:
    """Columns, the first `left` aligned to the left and the others to the right."""
    cells = [[printable(cell) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells)]
    for row in cells:
        print("  ".join([*map(str.ljust, row[:left], widths), *map(str.rjust, row[left:], widths[left:])]).rstrip())


def print_json(tree: Any) -> None:
    print(json.dumps(_plain(tree), indent=2, allow_nan=False))


def _plain(tree: Any) -> Any:
    if hasattr(tree, "tolist"):
        tree = tree.tolist()
    if isinstance(tree, Mapping):
        return {str(key): _plain(part) for key, part in tree.items()}
    if isinstance(tree, list | tuple):
        return [_plain(part) for part in tree]
    if isinstance(tree, float):
        return tree if math.isfinite(tree) else None
    return tree if tree is None or isinstance(tree, int | str) else str(tree)


@contextmanager
def plain_messages() -> Iterator[None]:
    """Turn warnings and every failure that is not a bug into one line, and failures into an exit status."""
    try:
        with warnings.catch_warnings():
            warnings.showwarning = lambda message, *where: say(f"Warning: {message}")
            yield
        with naming(STANDARD_OUTPUT):
            sys.stdout.flush()
    except InputError as error:
        _stop(f"Error: {error}", MISTAKE)
    except BrokenPipeError:
        _drop_output()
        raise typer.Exit(PIPE_CLOSED) from None
    except OSError as error:
        if error.filename in (None, STANDARD_OUTPUT):
            _drop_output()
        _stop(f"Error: {f'{error.filename}: ' if error.filename else ''}{error.strerror or error}.", MISTAKE)
    except MemoryError:
        _stop("Error: out of memory. Give a smaller --memory, such as 1GB, or use less data.", FAILURE)
    except KeyboardInterrupt:
        _stop("Interrupted.", INTERRUPTED)


def _drop_output() -> None:
    """Python flushes standard output as it exits, and would report the failure a second time."""
    if sys.stdout is sys.__stdout__ and sys.stdout is not None:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())


def _stop(message: str, status: int) -> NoReturn:
    say(message)
    raise typer.Exit(status)
