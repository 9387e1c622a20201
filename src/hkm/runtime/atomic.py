"""Output files that are either whole or absent."""

import os
import secrets
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from hkm.runtime.errors import InputError

STANDARD_OUTPUT = "standard output"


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
            yield draft
            with draft.open("r+b") as written:
                os.fsync(written.fileno())
            if target.exists():
                shutil.copymode(target, draft)
            draft.replace(target)
    finally:
        draft.unlink(missing_ok=True)


def _new_draft(path: Path) -> Path | None:
    """An empty file beside `path`; None for a device or a pipe, which is written in place."""
    try:
        if path.is_dir():
            raise InputError(f"Cannot write {path}: it is a folder. Give a file name.")
        if path.exists() and not os.access(path, os.W_OK):
            raise InputError(f"Cannot write {path}: the file is read-only.")
        if path.exists() and not path.is_file():
            return None
        draft = path.resolve().with_name(f".{secrets.token_hex(8)}.part")
        draft.touch(exist_ok=False)
    except FileNotFoundError:
        raise InputError(f"Cannot write {path}: the folder {path.parent} does not exist.") from None
    except OSError as error:
        raise InputError(f"Cannot write {path}: {error.strerror}.") from None
    return draft
