"""A large .npy file that is written piece by piece, and that a later run can finish.

Until it is whole it has the name NAME.unfinished and zeros for a header, so nothing loads it. After the numbers
comes a record of the job and of how many of its tiles are done. The record is written only once those tiles are on
the disk, and a tile that it does not count is simply written again.
"""

import io
import json
import os
import shutil
import sys
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from math import prod
from pathlib import Path
from typing import Any

import numpy as np

from hkm.runtime.errors import InputError
from hkm.runtime.resources import format_bytes

SUFFIX = ".unfinished"

_RECORD_BYTES = 512  # one sector, which a disk writes whole or not at all
_SAVE_SECONDS = 0.5


class MatrixFile:
    """The unfinished file, held by this process alone. `done` tiles are in it."""

    def __init__(self, file: io.FileIO, path: Path, shape: tuple[int, ...], dtype: np.dtype) -> None:
        self.file, self.path, self.shape, self.dtype = file, path, shape, dtype
        header = io.BytesIO()
        np.lib.format.write_array_header_1_0(header, {"descr": dtype.str, "fortran_order": False, "shape": shape})
        self.header = header.getvalue()
        self.end = len(self.header) + prod(shape) * dtype.itemsize
        self.record_start = self.end + -self.end % _RECORD_BYTES
        self.job: Mapping[str, Any] = {}
        self.done, self.saved_at = 0, time.monotonic()

    def begin(self, job: Mapping[str, Any], *, restart: bool) -> None:
        """Go on from an earlier run of the same `job`. Its keys name, for a message, what must not have changed."""
        self.job = job
        record = None if restart else self._record()
        if record and record["done"]:
            if changed := next((name for name in job if record["job"].get(name) != job[name]), None):
                raise InputError(
                    f"{self.path} holds the work of a run with another {changed}. Repeat that run's "
                    "command to finish it, give another output, or pass --restart to throw that work away."
                )
            self.done = record["done"]
            return
        self.file.truncate(0)
        if self.end > (free := shutil.disk_usage(self.path.parent).free):
            raise InputError(
                f"The matrix needs {format_bytes(self.end)}, and the disk of {self.path.parent} has "
                f"{format_bytes(free)} free."
            )
        self.save()

    def _record(self) -> dict[str, Any] | None:
        if not (size := self.file.seek(0, os.SEEK_END)):
            return None
        self.file.seek(max(size - _RECORD_BYTES, 0))
        try:
            record = json.loads(self.file.read())
            if record["size"] == size and record["job"].keys() == self.job.keys() and record["done"] >= 0:
                return record
        except (ValueError, LookupError, TypeError, AttributeError):
            pass
        raise InputError(f"{self.path} is damaged, or holds no work to go on from. Pass --restart to overwrite it.")

    def write(self, rows: slice, columns: slice, block: np.ndarray) -> None:
        """Write (matrices, rows, columns) numbers, where the file's last two axes are rows and columns."""
        height, width = self.shape[-2:]
        for number, matrix in enumerate(np.ascontiguousarray(block, self.dtype)):
            for row, entries in enumerate(matrix, number * height + rows.start):
                self._write(len(self.header) + (row * width + columns.start) * self.dtype.itemsize, entries.tobytes())

    def count_tile(self) -> None:
        """Say that all of the next tile has been written."""
        self.done += 1
        if time.monotonic() - self.saved_at >= _SAVE_SECONDS:
            self.save()

    def save(self) -> None:
        os.fsync(self.file.fileno())
        record = {"done": self.done, "size": self.record_start + _RECORD_BYTES, "job": self.job}
        self._write(self.record_start, json.dumps(record).encode().ljust(_RECORD_BYTES))
        self.saved_at = time.monotonic()

    def disown(self) -> None:
        """Keep any later run from going on with these tiles."""
        self.job = {}
        self.save()

    def finish(self, target: Path) -> None:
        """The record goes last, so that a run that is killed here leaves either the result or a file to go on from."""
        self.save()
        self._write(0, self.header)
        os.fsync(self.file.fileno())
        if target.exists():
            shutil.copymode(target, self.path)
        if sys.platform == "win32":  # it renames no open file
            self.file.close()
        self.path.replace(target)
        os.truncate(target if self.file.closed else self.file.fileno(), self.end)

    def _write(self, at: int, content: bytes) -> None:
        self.file.seek(at)
        while content:
            content = content[self.file.write(content) :]


@contextmanager
def matrix_file(target: Path, shape: tuple[int, ...], dtype: np.dtype) -> Iterator[MatrixFile]:
    """Hold the unfinished file of `target`. It takes that name when the block ends without an error."""
    if target.exists() and not target.is_file():
        raise InputError(f"Cannot write {target}: a matrix is written out of order, so it needs a regular file.")
    target = target.resolve()
    path = target.with_name(target.name + SUFFIX)
    with io.FileIO(path, "r+", opener=lambda name, flags: os.open(name, flags | os.O_CREAT, 0o666)) as file:
        # The other run may also have finished, and renamed this very file, since it was opened.
        if not (_lock(file) and path.exists() and os.path.samestat(os.fstat(file.fileno()), path.stat())):
            raise InputError(f"Another run is writing {target}. Wait for it, or give another output.")
        matrix = MatrixFile(file, path, shape, dtype)
        try:
            yield matrix
            matrix.finish(target)
        except OSError as error:
            if error.filename is not None:
                raise
            raise InputError(
                f"Cannot write {path}: {error.strerror}. Once that is put right, the same command goes on from the "
                "finished tiles."
            ) from None
        finally:
            if sys.platform != "win32" and not os.fstat(file.fileno()).st_size:
                path.unlink()


def _lock(file: io.FileIO) -> bool:
    """Whether this process now holds the file. The system lets go of it when the process ends, in whatever way."""
    try:
        if sys.platform == "win32":
            import msvcrt

            msvcrt.locking(file.fileno(), msvcrt.LK_NBLCK, 1)
        else:
            import fcntl

            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except (BlockingIOError, PermissionError):
        return False
    return True
