"""Files that hold one recording each: sound, a table with a column per channel, or an array."""

import re
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pandas as pd

from hkm.io.arrays import load_array
from hkm.io.data import Request, counted
from hkm.io.sound import SOUND_SUFFIXES, read_sounds
from hkm.io.tables import Table, TableFormat, read_table
from hkm.runtime.errors import InputError
from hkm.runtime.names import find_columns, listed, name_key
from hkm.runtime.progress import track

_CLOCK = re.compile(r".*time.*|(t|date|sample|index|seconds?|ms|frame|step)([ _(\[].*)?")


def read_recordings(paths: Sequence[str], request: Request) -> list[np.ndarray]:
    """A (length, channels) array for each file, with the same channels in all."""
    request.settle(kind="series")
    if paths[0].lower().endswith(SOUND_SUFFIXES):
        return read_sounds(paths, request)
    recordings, remarks = [], {}
    with track("Reading recordings", len(paths)) as advance:
        for path in paths:
            if path.lower().endswith(".npy"):
                recordings.append(_from_array(path, request))
            else:
                table = read_table(path, like=_format(request), options=request.options)
                recordings.append(whole_table(table, table.frame, request))
                remarks.update({re.sub(r"[\d,]+", "", note): f"{path}: {note}" for note in table.notes})
            advance(1)
    request.notes.extend(remarks.values())  # one of each sort, however many files there are
    return recordings


def whole_table(table: Table, frame: pd.DataFrame, request: Request) -> np.ndarray:
    """A row with neither a time nor a sample, such as a row of units, is not a gap."""
    return from_table(table, frame if _clock(frame) is None else frame.dropna(how="all"), request)


def from_table(table: Table, frame: pd.DataFrame, request: Request) -> np.ndarray:
    """The channels among the columns of `frame`: by name where both this file and the first have a header."""
    wanted = request.reading.columns
    numbers = [name for name in frame.columns if table.format.kinds.get(name, "number") == "number"]
    if len(frame) == 1 and len(numbers) > 1 and not table.format.header:  # the samples, written along one line
        return _counted(frame[numbers].to_numpy(np.float64).T, table.path, request)
    clock = _clock(frame)
    chosen = [name for name in numbers if name != clock]
    if wanted and table.format.header and not all(map(str.isdecimal, wanted)):
        names = list(frame.columns)
        chosen = [names[position] for position in find_columns(wanted, names, str(table.path))]
    elif len(numbers) == request.reading.channels and not table.format.header:
        chosen = numbers
    if not chosen:
        raise InputError(f"{table.path} has no column of numbers, so it is not a recording.")
    if not wanted and (others := [name for name in frame.columns if name not in chosen]):
        request.notes.append(f"The channels are {listed(chosen)}; left out {listed(others)}.")
    if clock is not None and clock not in chosen:
        _check_step(frame[clock].dropna(), table.path, request)
    request.settle(columns=tuple(chosen))
    return _counted(frame[chosen].to_numpy(np.float64), table.path, request)


def _format(request: Request) -> TableFormat | None:
    """Known channels hold numbers, so that a stray word is refused with its line."""
    named = [name for name in request.reading.columns if not name.isdecimal()]
    return TableFormat(dict.fromkeys(named, "number"), header=False) if named else None


def _clock(frame: pd.DataFrame) -> str | None:
    """The column of times: one that rises and is dates or has such a name, or a first one that rises evenly."""
    for position, name in enumerate(frame.columns):
        column = frame[name].dropna()
        if len(frame.columns) > 1 and column.dtype.kind in "fM" and column.is_monotonic_increasing:
            steps = _steps(column)
            even = position == 0 and len(steps) > 2 and steps.min() > 0 and np.ptp(steps) <= 0.01 * steps.max()
            if even or column.dtype.kind == "M" or _CLOCK.fullmatch(name_key(name)):
                return str(name)
    return None


def _steps(clock: pd.Series) -> np.ndarray:
    steps = np.diff(clock.to_numpy())
    return (steps / np.timedelta64(1, "s") if steps.dtype.kind == "m" else steps) / np.diff(clock.index)


def _check_step(clock: pd.Series, path: Path, request: Request) -> None:
    """A table's unit of time is unknown, so another spacing is reported and not resampled."""
    if len(clock) > 1:
        request.settle(step=(step := float(_steps(clock).mean())))
        usual = request.reading.step or step
        if abs(step - usual) > 0.1 * usual and not any("rows are not resampled" in note for note in request.notes):
            request.notes.append(f"{path} has a row every {step:.4g}, not every {usual:.4g}; rows are not resampled.")


def _from_array(path: str, request: Request) -> np.ndarray:
    array = load_array(path)
    if array.dtype.kind not in "biuf" or array.ndim not in (1, 2) or not array.size:
        raise InputError(f"{path} has shape {array.shape} and type {array.dtype}, which is not one recording.")
    first = request.reading.channels_first
    if array.ndim == 2 and (len(array) < array.shape[1] if first is None else first):
        array = array.T
    return _counted(np.array(array, np.result_type(array, np.float32)).reshape(len(array), -1), path, request)


def _counted(samples: np.ndarray, path: str | Path, request: Request) -> np.ndarray:
    request.settle(channels=samples.shape[1])
    if samples.shape[1] != request.reading.channels:
        raise InputError(
            f"{path} has {counted(samples.shape[1], 'channel')}, not {request.reading.channels} as expected."
        )
    return samples
