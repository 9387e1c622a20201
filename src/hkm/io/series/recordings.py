"""Files that hold one recording each: sound, a table with a column per channel, or an array."""

from __future__ import annotations

import re
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pandas as pd

from hkm.data.names import find_columns, listed, name_key
from hkm.io.array_files import load_array
from hkm.io.data import Request, counted, row_numbers
from hkm.io.series.clocks import check_spacing, clock_columns, runs_backwards
from hkm.io.series.sound import SOUND_SUFFIXES, read_sounds
from hkm.io.table.files import Table, TableFormat, read_table
from hkm.runtime.errors import InputError
from hkm.runtime.progress import track

LABEL_NAMES = ("label", "class", "target")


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
    if (clocks := clock_columns(frame)) and runs_backwards(frame[clocks[-1]]):
        request.notes.append("Rows that stood newest first were put in the order of time.")
        frame = frame[::-1]
    return from_table(table, frame.dropna(how="all") if clocks else frame, request)


def from_table(table: Table, frame: pd.DataFrame, request: Request) -> np.ndarray:
    """The channels among the columns of `frame`: by name where both this file and the first have a header."""
    wanted, channels = request.reading.columns, request.reading.channels
    numbers = [name for name in frame.columns if table.format.kinds.get(name, "number") == "number"]
    if not table.format.header and request.channel_axis.is_along_lines(len(frame), len(numbers)):
        if len(frame) > 1:
            request.notes.append("Took each line to be a channel; --channels-last says otherwise.")
            request.settle(columns=tuple(row_numbers(range(len(frame)))))
        return _counted(frame[numbers].to_numpy(np.float64).T, table.path, request)
    clocks = clock_columns(frame)
    chosen = [name for name in numbers if name not in clocks and name_key(name) not in LABEL_NAMES]
    if wanted and table.format.header and not all(map(str.isdecimal, wanted)):
        names = list(frame.columns)
        chosen = [names[position] for position in find_columns(wanted, names, str(table.path))]
    elif len(numbers) == channels and not table.format.header:
        chosen = numbers
    if not chosen:
        raise InputError(f"{table.path} has no column of numbers, so it is not a recording.")
    if not wanted and (others := [name for name in frame.columns if name not in chosen]):
        request.notes.append(f"The channels are {listed(chosen)}; left out {listed(others)}.")
    if clocks and clocks[-1] not in chosen:
        check_spacing(frame[clocks[-1]], table.path, request)
    request.settle(columns=tuple(chosen))
    return _counted(frame[chosen].to_numpy(np.float64), table.path, request)


def _format(request: Request) -> TableFormat | None:
    """Known channels hold numbers, so that a stray word is refused with its line."""
    named = [name for name in request.reading.columns if not name.isdecimal()]
    return TableFormat(dict.fromkeys(named, "number"), header=False) if named else None


def _from_array(path: str, request: Request) -> np.ndarray:
    array = load_array(path)
    if array.dtype.kind not in "biuf" or array.ndim not in (1, 2) or not array.size:
        raise InputError(f"{path} has shape {array.shape} and type {array.dtype}, which is not one recording.")
    if array.ndim == 2 and request.channel_axis.comes_first(array.shape):
        if request.channel_axis.is_in_doubt(array.shape):
            request.notes.append(f"Took the channels to come first in {path}; --channels-last says otherwise.")
        array = array.T
    return _counted(np.array(array, np.result_type(array, np.float32)).reshape(len(array), -1), path, request)


def _counted(samples: np.ndarray, path: str | Path, request: Request) -> np.ndarray:
    request.settle(channels=samples.shape[1])
    if samples.shape[1] != request.reading.channels:
        raise InputError(
            f"{path} has {counted(samples.shape[1], 'channel')}, not {request.reading.channels} as expected."
        )
    return samples
