"""The columns of a recording that tell the time, and what they say about its rows."""

from __future__ import annotations

import re
from pathlib import Path

import numpy as np
import pandas as pd

from hkm.data.names import name_key
from hkm.io.data import Request, counted

_PLAIN = re.compile(r"(date ?)?time([ _]?stamp)?( ?[(\[].*|[ _](s|sec|ms|us|ns|utc))?")
_TIME = re.compile(r".*(time|elapsed).*|(t|ts|date|epoch|sec(ond)?s?|ms|millis|micros)([ _(\[].*)?")
_COUNT = re.compile(r"(sample|index|frame|step)([ _(\[].*)?")
_JUMP = 1.75  # usual steps


def clock_columns(frame: pd.DataFrame) -> list[str]:
    """Dates and named times that mostly run one way, and leading columns that rise evenly. The best comes last."""
    found: list[str] = []
    for position, name in enumerate(frame.columns):
        if frame[name].dtype.kind not in "iufmM" or len(found) == len(frame.columns) - 1:
            continue
        steps, key = _steps(frame[name]), name_key(name)
        leading = position == 0 or (position == len(found) and key.isdecimal())
        even = leading and _even(steps)
        rising = 4 * np.sum(steps < 0) <= np.sum(steps > 0)
        if even or runs_backwards(frame[name]) or (rising and (tells_time(frame[name]) or _COUNT.fullmatch(key))):
            found.append(name)
    return sorted(found, key=lambda name: (tells_time(frame[name]), frame[name].nunique()))


def tells_time(column: pd.Series) -> bool:
    """As opposed to a mere count of the rows."""
    return column.dtype.kind in "mM" or bool(_TIME.fullmatch(name_key(column.name)))


def runs_backwards(column: pd.Series) -> bool:
    """Newest first. "time_left" may be a countdown and "T" a temperature, so such names need more or do not count."""
    known, key = column.dropna(), name_key(column.name)
    if known.is_monotonic_increasing or not known.is_monotonic_decreasing:
        return False
    return bool(column.dtype.kind == "M" or _PLAIN.fullmatch(key) or (key in ("t", "ts") and _even(-_steps(known))))


def restarts(clock: pd.Series) -> np.ndarray:
    """The positions of the rows at which the time falls back by more than jitter would explain."""
    steps = _steps(clock)
    return np.flatnonzero(clock.notna())[1:][steps < -3 * _usual(steps)]


def check_spacing(clock: pd.Series, path: Path, request: Request) -> None:
    """A table's unit of time is unknown, so another spacing is reported and not resampled."""
    steps = _steps(clock)
    if not (typical := _usual(steps)):
        return
    near = (steps >= -_JUMP * typical) & (steps <= _JUMP * typical)
    request.settle(step=(step := float(steps[near].mean())))
    usual = request.reading.step or step
    if abs(step - usual) > 0.1 * usual:
        _note_once(request, f"{path} has a row every {step:.4g}, not every {usual:.4g}", "rows are not resampled")
    if jumps := int(np.sum(steps > _JUMP * typical)):
        _note_once(request, f"{path} has {counted(jumps, 'jump')} in {clock.name!r}", "rows count as evenly spaced")


def _steps(clock: pd.Series) -> np.ndarray:
    known = clock.dropna()
    steps = np.diff(known.to_numpy())
    return (steps / np.timedelta64(1, "s") if steps.dtype.kind == "m" else steps) / np.abs(np.diff(known.index))


def _even(steps: np.ndarray) -> bool:
    return bool(len(steps) > 2 and steps.min() > 0 and np.ptp(steps) <= 0.01 * steps.max())


def _usual(steps: np.ndarray) -> float:
    return float(np.median(steps[steps > 0])) if np.any(steps > 0) else 0.0


def _note_once(request: Request, finding: str, outcome: str) -> None:
    if not any(outcome in note for note in request.notes):
        request.notes.append(f"{finding}; {outcome}.")
