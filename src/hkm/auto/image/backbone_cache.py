"""A backbone's features of training images, kept under a hash of what it saw, so that a refit passes none again.

They are in memory, or in the folder that the environment variable HKM_CACHE names. The oldest make room.
"""

import os
import sqlite3
import threading
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import lru_cache
from pathlib import Path

import numpy as np
from safetensors.numpy import load, save

from hkm.runtime.errors import InputError
from hkm.runtime.resources import current

VARIABLE = "HKM_CACHE"

_FILE = "backbone-features-1.sqlite"  # the number changes whenever the same image would give other features
_MOST_IN_MEMORY, _MOST_ON_DISK = 256e6, 4e9  # bytes: about 20,000 and 300,000 passes through a small transformer
_BUDGET_SHARE = 1 / 8  # at most, in memory, since they stay after the fit
_PATIENCE = 60  # seconds to wait for another process that is writing

_lock = threading.Lock()


def recall(keys: Sequence[bytes]) -> dict[bytes, list[np.ndarray]]:
    """The stages of those `keys` that are known."""
    with _table() as table:
        rows = [table.execute("SELECT key, stages FROM passes WHERE key = ?", (key,)).fetchone() for key in keys]
    return {key: [stage for _, stage in sorted(load(stages).items())] for key, stages in filter(None, rows)}


def keep(passes: Mapping[bytes, Sequence[np.ndarray]]) -> None:
    rows = [(key, save({str(at): stage for at, stage in enumerate(stages)})) for key, stages in passes.items()]
    room = _MOST_ON_DISK if os.environ.get(VARIABLE) else min(_MOST_IN_MEMORY, _BUDGET_SHARE * current().memory)
    with _table() as table:
        for key, stages in rows:  # `total` counts all bytes written so far
            (total,) = table.execute("SELECT coalesce(max(total), 0) + ? FROM passes", (len(stages),)).fetchone()
            table.execute("INSERT OR IGNORE INTO passes VALUES (?, ?, ?)", (total, key, stages))
        table.execute("DELETE FROM passes WHERE total <= (SELECT max(total) FROM passes) - ?", (room,))


@contextmanager
def _table() -> Iterator[sqlite3.Connection]:
    folder = os.environ.get(VARIABLE, "")
    try:
        with _lock, _connection(folder, os.getpid()) as connection:
            connection.execute("BEGIN IMMEDIATE")
            yield connection
    except (sqlite3.Error, OSError) as error:
        raise InputError(
            f"Features cannot be kept in {folder} ({error}). Delete {_FILE} there, or change or unset {VARIABLE}."
        ) from error


@lru_cache(1)
def _connection(folder: str, process: int) -> sqlite3.Connection:
    """A forked process must not use its parent's."""
    place: Path | str = ":memory:"
    if folder:
        place = Path(folder).expanduser() / _FILE
        place.parent.mkdir(parents=True, exist_ok=True)
    connection = sqlite3.connect(place, timeout=_PATIENCE, check_same_thread=False)
    connection.execute("CREATE TABLE IF NOT EXISTS passes (total INTEGER PRIMARY KEY, key BLOB UNIQUE, stages BLOB)")
    return connection
