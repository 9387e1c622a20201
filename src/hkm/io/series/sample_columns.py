"""A table with a series in each row: which columns are its samples, in which order, and of which channel."""

from __future__ import annotations

import re

import numpy as np
import pandas as pd

from hkm.data.names import find_columns, listed, name_key
from hkm.io.data import Request
from hkm.io.table.files import Table
from hkm.runtime.errors import InputError

_NUMBER = re.compile(r"(?:^-)?\d+(?:[.,]\d+)?")
_CHANNEL = re.compile(r"(?<![a-z])(ch|chan|channel|dim|sensor|axis|lead|var|emg|eeg)[ _.-]?\d+")
_IDS = re.compile(r"(.*[ _.])?id|index|unnamed \d+")


def series_in_rows(table: Table, frame: pd.DataFrame, request: Request) -> np.ndarray:
    """(rows, length, channels). Columns that the training file had are matched by name."""
    trained, columns = request.reading.table, list(frame.columns)
    known: dict[str, list[str]] = {}
    if trained is not None and trained.header and table.format.header:
        kinds = {name: kind for name, kind in trained.kinds.items() if name not in request.reading.targets}
        known = _channels([name for name in kinds if name != request.reading.id], kinds)
    found = _channels(columns, table.format.kinds)
    if "" in known:
        channels = [[columns[at] for at in find_columns(known[""], columns, str(table.path))]]
    else:
        if len(known) > 1 and (lacking := [run for stem, run in known.items() if stem not in found]):
            raise InputError(f"{table.path} lacks the channel {listed(lacking[0], most=3)}, or some of its columns.")
        channels = []
        for stem in known if known and set(known) <= set(found) else found:
            run, earlier = found[stem], {name: at for at, name in enumerate(known.get(stem, ()))}
            run = sorted(run, key=earlier.__getitem__) if set(run) <= set(earlier) else run
            channels.append(_in_order(run, table, request) if stem else run)
    used = {name for channel in channels for name in channel}
    if not used:
        raise InputError(f"{table.path} has no columns of numbers, so its rows are not series.")
    if words := [name for name in columns if name in used and table.format.kinds.get(name, "number") != "number"]:
        raise InputError(f"{table.path}: samples must be numbers, but there are other values in {listed(words)}.")
    if others := [name for name in columns if name not in used]:
        request.notes.append(f"Left out {listed(others)}, which are not samples of the series.")
    request.settle(channels=len(channels))
    return np.stack([frame[channel].to_numpy(np.float64) for channel in channels], axis=-1)


def numbers_samples(names: list[str]) -> bool:
    """Whether these names count the samples of a series (t0, t1, t2), and not its channels (ch1, ch2, ch3)."""
    return any(stem and not _CHANNEL.fullmatch(name_key(run[0])) for stem, run in _channels(names, {}).items())


def _channels(columns: list[str], kinds: dict[str, str]) -> dict[str, list[str]]:
    """The longest runs of names that differ only in a number; with none, the columns of numbers under the key ""."""
    runs: dict[str, list[str]] = {}
    for name in columns:
        runs.setdefault(_parts(name)[0], []).append(name)
    if (longest := max(map(len, runs.values()), default=0)) >= 3:
        return {stem: run for stem, run in runs.items() if len(run) == longest}
    plain = [name for name in columns if kinds.get(name, "number") == "number" and not _IDS.fullmatch(name_key(name))]
    return {"": plain} if plain else {}


def _parts(name: str) -> tuple[str, list[str]]:
    """A name's stem and its numbers. In "ch2_t7" the 2 belongs to the stem."""
    key = name_key(name)
    channel = _CHANNEL.search(key) if len(_NUMBER.findall(key)) > 1 else None
    rest = key.replace(channel[0], "", 1) if channel else key
    return (f"{channel[0]} " if channel else "") + _NUMBER.sub("#", rest), _NUMBER.findall(rest)


def _in_order(run: list[str], table: Table, request: Request) -> list[str]:
    """Columns that some program sorted as text (t1, t10, t2) go back into the order of their numbers."""
    stems, found = zip(*map(_parts, run))
    if any(len(numbers) != 1 for numbers in found):
        return run
    places = np.array([float(number.replace(",", ".")) for (number,) in found])
    if np.all(np.diff(places) < 0):  # as wavenumbers and lags do
        if not request.fitted:
            request.notes.append(f"The columns count down from {run[0]!r} to {run[-1]!r}, and are read in that order.")
        return run
    if stems[0] == "#" and np.any(np.diff(places) < 0) and run != sorted(run) and np.any(places % 1):
        raise InputError(
            f"The first row of {table.path} looks like samples, but not all of them are numbers. Correct it; "
            "or, if it is a header, put its columns in order."
        )
    return [run[at] for at in np.argsort(places, kind="stable")]
