"""Files of examples, found in folders. A top folder's name is the class of everything beneath it."""

import os
import re
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from hkm.data.names import listed, name_key, tidy
from hkm.io.data import Data, Request, counted, listed_paths
from hkm.io.kinds import reader_for
from hkm.io.series.sound import SOUND_SUFFIXES
from hkm.io.table.files import TABLE_SUFFIXES
from hkm.runtime.errors import InputError

IMAGE_SUFFIXES = (
    *(".jpg", ".jpeg", ".jpe", ".jfif", ".png", ".bmp", ".webp", ".tif", ".tiff"),
    *(".gif", ".pgm", ".ppm", ".avif"),
)
MEDIA_SUFFIXES = (*IMAGE_SUFFIXES, *SOUND_SUFFIXES)

_LITTER = re.compile(
    r"(\.|~\$).*|__macosx|__pycache__|(eh)?thumbs\.db|desktop\.ini|icon\r|@eadir|\$recycle\.bin|#recycle|lost\+found"
    r"|system volume information|.*zone\.identifier",
    re.IGNORECASE | re.DOTALL,
)
_PAPERWORK = re.compile(r"(readme|licen[cs]e)(\.txt|\.md)?", re.IGNORECASE)  # as files; such a folder is a class
_SPLIT = re.compile(
    r"(?:.*[ _-])?(train|test|val|eval|dev)(?:ing|id|idation)?(?:[ _-]?(?:set|data|images|imgs|split|\d+))?",
    re.IGNORECASE,
)


@dataclass(frozen=True)
class _Family:
    """Files that are read together, and how much each counts when a folder holds several families."""

    kind: str
    suffixes: tuple[str, ...]
    weight: float


# Arrays, tables and above all text often lie beside examples, one or two for each, so they count for less than half.
_FAMILIES = (
    _Family("image", IMAGE_SUFFIXES, weight=1.0),
    _Family("series", SOUND_SUFFIXES, weight=1.0),
    _Family("image", (".npy",), weight=0.4),
    _Family("series", (".npy",), weight=0.4),
    _Family("series", tuple(ending for ending in TABLE_SUFFIXES if ending != ".txt"), weight=0.4),
    _Family("series", (".txt",), weight=0.3),
)


@dataclass(frozen=True)
class Found:
    """A file, its name for the user, and its class, which with `own_folder` is the folder that the user gave."""

    path: str
    name: str
    label: str | None
    own_folder: bool = False


def suffix(name: str | Path) -> str:
    return os.path.splitext(name)[1].lower()


def read_folders(paths: Sequence[Path], request: Request) -> Data:
    """Read folders and single files as one collection. Of several folders, each mostly flat one is a class."""
    found = [item for path in paths for item in _beneath(path, alone=len(paths) == 1)]
    kind, wanted = _examples([item.path for item in found], request)
    kept = [item for item in found if suffix(item.path) in wanted]
    if not kept:
        raise InputError(_nothing_in(paths, found, request.reading.kind))
    if len(kept) < len(found):
        others = [item.name for item in found if suffix(item.path) not in wanted]
        request.notes.append(f"Ignored {counted(len(others), 'file')} of another type: {listed_paths(others, most=3)}.")
    labelled = [item for item in kept if item.label is not None] if request.labels else []
    if labelled:
        for path in filter(Path.is_dir, paths):
            _check_classes(path, [item for item in labelled if item.path.startswith(os.path.join(path, ""))], request)
        if loose := [item.name for item in kept if item.label is None]:
            request.notes.append(
                f"Left out {counted(len(loose), 'file')} in no class folder: {listed_paths(loose, most=3)}."
            )
        classes = list(dict.fromkeys(item.label for item in labelled))
        keys = Counter(map(name_key, classes))
        if not request.fitted and (alike := [label for label in classes if keys[name_key(label)] > 1]):
            request.notes.append(f"The folders {listed(alike)} differ only in letter case, but are separate classes.")
        kept = labelled
    X = read_examples([item.path for item in kept], kind, request)
    return request.data(X, [item.label for item in labelled] or None, [item.name for item in kept], "file")


def read_examples(paths: Sequence[str], kind: str, request: Request) -> object:
    return _files_reader(kind)(paths, request)


def _files_reader(kind: str) -> Callable[[Sequence[str], Request], object]:
    if (from_files := reader_for(kind).from_files) is None:
        needed = "a table is needed: a CSV, Parquet or xlsx file" if kind == "table" else f"kind {kind!r} is needed"
        raise InputError(f"These are files of images or recordings, but {needed}.")
    return from_files


def kind_of(names: Sequence[str], request: Request) -> str:
    return _examples(names, request)[0]


def _examples(names: Sequence[str], request: Request) -> tuple[str, tuple[str, ...]]:
    """The kind of data among these files, and its suffixes."""
    counts = Counter(map(suffix, names))
    if request.reading.kind is not None:
        _files_reader(request.reading.kind)
    families = [family for family in _FAMILIES if request.reading.kind in (None, family.kind)]
    commonest = max(families, key=lambda family: family.weight * sum(counts[ending] for ending in family.suffixes))
    return commonest.kind, commonest.suffixes


def _entries(folder: str | Path) -> list[os.DirEntry[str]]:
    try:
        with os.scandir(folder) as entries:
            return sorted((e for e in entries if not _LITTER.fullmatch(e.name)), key=lambda e: (tidy(e.name), e.name))
    except OSError as error:
        raise InputError(f"Cannot read the folder {folder}: {error.strerror}.") from None


def subfolders(folder: Path) -> list[Path]:
    return [Path(entry.path) for entry in _entries(folder) if entry.is_dir()]


def _walk(folder: str, parts: tuple[str, ...], above: frozenset[str]) -> Iterator[tuple[str, tuple[str, ...]]]:
    """Each file's path and the parts of its name. Links are followed, except back to a folder above."""
    real = os.path.realpath(folder)
    if any(os.path.join(known, "").startswith(os.path.join(real, "")) for known in above):
        return
    for entry in _entries(folder):
        if entry.is_dir():
            yield from _walk(entry.path, (*parts, entry.name), above | {real})
        elif not _PAPERWORK.fullmatch(entry.name):
            yield entry.path, (*parts, entry.name)


def files_beneath(folder: Path) -> list[tuple[str, tuple[str, ...]]]:
    """Each file's path, and the parts of its name from `folder` down."""
    return list(_walk(str(folder), (), frozenset()))


def _beneath(path: Path, *, alone: bool) -> list[Found]:
    if not path.is_dir():
        return [Found(str(path), path.as_posix(), None)]
    files = files_beneath(path)
    examples = [parts for file, parts in files if suffix(file) in MEDIA_SUFFIXES] or [parts for _, parts in files]
    prefix = () if alone else (path.as_posix(),)
    if not alone and 2 * sum(len(parts) == 1 for parts in examples) >= len(examples):
        own = tidy(Path(os.path.abspath(path)).name)
        return [Found(file, "/".join(prefix + parts), own, own_folder=True) for file, parts in files]
    return [Found(file, "/".join(prefix + parts), tidy(parts[0]) if parts[1:] else None) for file, parts in files]


def _nothing_in(paths: Sequence[Path], found: list[Found], kind: str | None) -> str:
    where = ", ".join(map(str, paths[:3]))
    if not found:
        return f"The folder {where} is empty, or holds only empty folders and hidden files."
    wanted = {"image": "images", "series": "recordings"}.get(str(kind), "images or recordings")
    endings = list(dict.fromkeys(suffix(item.path) or item.name for item in found))
    return f"{where} holds no {wanted} that hkm reads, only {listed(endings)}. Convert images to PNG, and sound to WAV."


def _check_classes(folder: Path, items: list[Found], request: Request) -> None:
    """Refuse top folders that are not classes: the splits of a data set, a wrapper, or a class with no files."""
    if items and items[0].own_folder:
        return
    tops = subfolders(folder)
    splits = {match[1].lower(): top for top in tops if (match := _SPLIT.fullmatch(top.name))}
    if "train" in splits and len(splits) > 1:
        meant = splits.get("test", splits["train"]) if request.fitted else splits["train"]
        raise InputError(
            f"{folder} holds {listed([top.name for top in splits.values()])}, where a folder per class was expected. "
            f"Give one of them, such as {meant}."
        )
    labels = {item.label for item in items}
    if empty := [top for top in tops if tidy(top.name) not in labels]:
        if not request.fitted:
            raise InputError(
                f"The class folder {empty[0]} is empty, or holds nothing that hkm reads. Fill or remove it."
            )
        request.notes.append(f"Found no examples in {listed([top.name for top in empty])}.")
    if not items and not tops:
        raise InputError(f"The class folder {folder} is empty, or holds nothing that hkm reads. Fill or remove it.")
    if len(tops) == 1 and not request.fitted and len(subfolders(tops[0])) > 1:
        raise InputError(
            f"{folder} holds the single class {tops[0].name!r}. If the classes are inside it, give {tops[0]}. If "
            "all are good, give that to hkm fit --detect."
        )
