"""Output files that are either whole or absent."""

import os
import secrets
import shutil
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import lru_cache
from itertools import count
from pathlib import Path
from typing import IO

from hkm.runtime.errors import InputError

STANDARD_OUTPUT = "standard output"

_DRAFT = ".hkm-{}.part"
_SETTLED_SECONDS = 600  # a younger draft may be between two steps of its writer, such as a slow sync


@contextmanager
def naming(name: str | os.PathLike[str], draft: Path | None = None) -> Iterator[None]:
    """Give `name` to a system error that names no file, as from a full disk, or only the `draft` of that file."""
    try:
        yield
    except OSError as error:
        if error.filename is not None and str(error.filename) != str(draft):
            raise
        if error.errno is None:
            raise OSError(f"Cannot write {name}: {error}") from error
        raise OSError(error.errno, error.strerror, os.fspath(name)) from None


def check_writable(path: str | os.PathLike[str]) -> None:
    """Refuse, before any work is done, a path that `replacing` could not write."""
    if (draft := _new_draft(Path(path))) is not None:
        draft.unlink()


@contextmanager
def replacing(path: str | os.PathLike[str]) -> Iterator[Path]:
    """Yield a path to write. It takes the name `path` only when the block ends without an error."""
    draft = _new_draft(Path(path))
    if draft is None:
        with naming(path):
            yield Path(path)
        return
    target = Path(path).resolve()
    try:
        with naming(path, draft):
            with draft.open("r+b") as held:
                _lock(held)
                yield draft
            with draft.open("r+b") as written:
                os.fsync(written.fileno())
            if target.exists():
                shutil.copymode(target, draft)
            _rename(draft, target, path)
    finally:
        draft.unlink(missing_ok=True)


def _rename(draft: Path, target: Path, name: str | os.PathLike[str]) -> None:
    """Windows does not replace a file that a program has open. The work is then kept under another name."""
    try:
        draft.replace(target)
    except PermissionError:
        names = (target.with_stem(f"{target.stem} ({number})") for number in count(2))
        kept = draft.rename(next(each for each in names if not each.exists()))
        raise InputError(
            f"Cannot replace {name}, which may be open in another program. The result is {kept}."
        ) from None


def _new_draft(path: Path) -> Path | None:
    """An empty file beside `path`; None for a device or a pipe, which is written in place."""
    try:
        if path.is_dir():
            raise InputError(f"Cannot write {path}: it is a folder. Give a file name.")
        if path.exists() and not os.access(path, os.W_OK):
            raise InputError(f"Cannot write {path}: the file is read-only.")
        if path.exists() and not path.is_file():
            return None
        draft = path.resolve().with_name(_DRAFT.format(secrets.token_hex(8)))
        draft.touch(exist_ok=False)
    except FileNotFoundError:
        raise InputError(f"Cannot write {path}: the folder {path.parent} does not exist.") from None
    except OSError as error:
        raise InputError(f"Cannot write {path}: {error.strerror}.") from None
    _remove_abandoned(draft.parent)
    return draft


@lru_cache(64)  # once for a folder, however many files go there
def _remove_abandoned(folder: Path) -> None:
    """Drafts whose writers were killed. A live writer holds a lock on its draft, or on Windows just has it open."""
    for draft in folder.glob(_DRAFT.format("[0-9a-f]" * 16)):
        with suppress(OSError):
            with draft.open("r+b") as file:
                abandoned = time.time() - draft.stat().st_mtime > _SETTLED_SECONDS and _lock(file)
            if abandoned:
                draft.unlink()


def _lock(file: IO[bytes]) -> bool:
    """Take a lock that ends with the file or the process; False if another has it, or the disk knows no locks."""
    if sys.platform != "win32":
        import fcntl

        try:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except OSError:
            return False
    return True
