"""Progress of one piece of work, shown as the active resources ask."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

from hkm.runtime.resources import current, resources


@contextmanager
def track(label: str | None, total: float) -> Iterator[Callable[[float], None]]:
    """Yield `advance(amount)`. With no label nothing is shown."""
    shown = current().progress
    if label is None or shown is False:
        yield lambda amount: None
    elif shown is True:
        with _bar(label, total) as advance:
            yield advance
    else:
        report, done = shown, 0.0

        def count(amount: float) -> None:
            nonlocal done
            done += amount
            report(label, done, total)

        yield count


@contextmanager
def stage(label: str, total: float) -> Iterator[Callable[[float], None]]:
    """Like `track`, for a loop whose steps run tiles of their own: those show nothing."""
    with track(label, total) as advance, resources(progress=False):
        yield advance


@contextmanager
def _bar(label: str, total: float) -> Iterator[Callable[[float], None]]:
    from rich.console import Console
    from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeRemainingColumn

    columns = TextColumn("{task.description}", markup=False), BarColumn(), TaskProgressColumn(), TimeRemainingColumn()
    with Progress(*columns, console=Console(stderr=True), transient=True, redirect_stdout=False) as bar:
        task = bar.add_task(label, total=total)
        yield lambda amount: bar.advance(task, amount)
