"""`hkm.read`: from users' files to inputs and labels."""

from __future__ import annotations

import os
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from hkm.data.channels import is_marked_as_ordered, marked_as_ordered
from hkm.data.images import LazyImages
from hkm.data.names import find_columns
from hkm.io.arrays import ARRAY_SUFFIXES, are_labels_for, read_arrays
from hkm.io.data import Data, Reading, Request
from hkm.io.folders import MEDIA_SUFFIXES, read_folders, suffix
from hkm.io.image.files import ImageFiles, join_images
from hkm.io.kinds import READERS, reader_for
from hkm.io.labels import settled_labels
from hkm.io.series.sound import MAX_RATE
from hkm.io.series.ts_format import read_ts
from hkm.io.table.data import read_table_data
from hkm.io.table.files import TABLE_SUFFIXES, TableOptions
from hkm.io.tags import settled_tags
from hkm.runtime.errors import InputError, check_choice, check_count, suggest

PathLike = str | os.PathLike[str]


def read(
    path: PathLike | Sequence[PathLike],
    target: str | Sequence[str] | None = None,
    *,
    kind: str = "auto",
    like: Any = None,
    labels: bool = True,
    classify: bool | None = None,
    tags: bool = False,
    id: str | None = None,
    root: PathLike | None = None,
    part: str | None = None,
    nodata: float | None = None,
    channels_first: bool | None = None,
    rate: int | None = None,
    window: int | str | None = None,
    hop: int | str | None = None,
    encoding: str = "utf-8",
    text: str | Sequence[str] | None = None,
    keep_na: bool = False,
    decimal: str | None = None,
    day_first: bool | None = None,
    header: bool | None = None,
    sheet: str | None = None,
) -> Data:
    """Read images, series or a table as the command line does, from one path or several.

    Parameters
    ----------
    path : str, PathLike or a list of them
        Folders, image or sound files, tables (CSV, TSV, Parquet, xlsx), .ts files or arrays (.npy, .npz, .zarr).
        Several are joined into one data set; two .npy files may also be inputs and labels.
    target : str or list of str, optional
        The columns, or the array, to predict.
    kind : {"auto", "image", "series", "table"}, default="auto"
        What the files hold, where they do not show it.
    like : fitted model or result of `read`, optional
        The files are read as its own were, and labels are spelled as its classes. `X` is then right for that model,
        whatever its `channels_first`.
    labels : bool, default=True
        If False, every item is kept and `y` is None.
    classify : bool, optional
        Whether the labels are classes or regression targets. By default their values decide.
    tags : bool, default=False
        Whether an example has any number of tags: a `target` column for each, or one with cells such as "rust;dent".
    id : str, optional
        A column that names the rows, and is not learned from.
    root : str or PathLike, optional
        The folder from which the names in a table of files start.
    part : {"train", "val", "test"}, optional
        The split of an .npz or a Zarr store. By default the training one, or with `like` the test one.
    nodata : float, optional
        The value that marks a missing pixel or sample.
    channels_first : bool, optional
        Whether stored arrays have their channels first. By default their shape decides. `X` has them last.
    rate : int, optional
        The sample rate in Hz to which sound is brought. By default the commonest.
    window : int or str, optional
        Cut recordings into windows of this many samples, or of a time such as "0.5s"; or images into square
        tiles of this many pixels a side.
    hop : int or str, optional
        The step between windows, in the same units. By default the window's length.
    encoding : str, default="utf-8"
        The encoding of text files.
    text : str or list of str, optional
        Columns that are text, whatever they look like.
    keep_na : bool, default=False
        Whether words such as "NA" and "none" are values, and not gaps.
    decimal : {".", ","}, optional
        The decimal mark, where a table does not show it.
    day_first : bool, optional
        Whether 01/02/2024 is the first of February, where a table does not show it.
    header : bool, optional
        Whether a table's first row names its columns. By default its content decides.
    sheet : str, optional
        The sheet of a workbook. By default the longest visible one.

    Returns
    -------
    Data
        It unpacks as `X, y`, and also has `kind`, `names`, `groups`, `starts`, `notes` and `reading`.

    Raises
    ------
    InputError
        If a file cannot be read, is damaged or is ambiguous. The message names the file.

    Examples
    --------
    >>> import tempfile, hkm
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     _ = Path(folder, "parts.csv").write_text("length,grade\\n1.5,good\\n2.5,bad\\n")
    ...     X, y = hkm.read(Path(folder, "parts.csv"), target="grade")
    >>> X["length"].tolist(), y.tolist()
    ([1.5, 2.5], ['good', 'bad'])
    """
    paths = _existing([path] if isinstance(path, str | os.PathLike) else path)
    reading, classes = _earlier(like)
    if rate is not None and reading.rate not in (None, rate):
        raise InputError(f"The model works at {reading.rate:,} Hz, and sound is brought to that. Leave out --rate.")
    if tags and classify is False:
        raise InputError("--tags and --regress exclude each other. Leave out one.")
    said = {
        "kind": None if kind == "auto" else check_choice("kind", kind, ("auto", *READERS)),
        "classify": classify,
        "tags": () if tags and reading.tags is None else None,
        "nodata": None if nodata is None else float(nodata),
        "channels_first": channels_first,
        "rate": None if rate is None else check_count("rate", rate, most=MAX_RATE),
    }
    request = Request(
        reading=replace(reading, **{name: value for name, value in said.items() if value is not None}),  # type: ignore[arg-type]
        options=TableOptions(encoding, keep_na, decimal, day_first, header, sheet),
        targets=_names(target),
        labels=labels,
        fitted=like is not None and not isinstance(like, Reading),
        classes=classes,
        id=id,
        text=_names(text),
        root=None if root is None else Path(root).expanduser(),
        part=None if part is None else check_choice("part", part, ("train", "val", "test")),
        window=window,
        hop=hop,
        paths=tuple(paths),
    )
    if not request.fitted:  # an earlier model's names give way to those that the caller gives
        request.reading = replace(
            request.reading, targets=() if request.targets else reading.targets, id=None if id else reading.id
        )
    data = _read(paths, request)
    if data.y is not None:
        data = replace(data, y=(settled_labels if request.reading.tags is None else settled_tags)(data.y, request))
    data = reader_for(request.reading.kind).finish(data, request)
    if data.y is not None and request.reading.tags:
        data = replace(data, y=pd.DataFrame(data.y, columns=request.reading.tags if classes is None else classes))
    if isinstance(data.X, LazyImages):
        data.X.reading = request.reading
    if _moves_channels(like):
        data = replace(data, X=marked_as_ordered(data.X))
    return replace(data, reading=request.reading, notes=tuple(dict.fromkeys(request.notes)))


def _names(given: str | Sequence[str] | None) -> tuple[str, ...]:
    return () if given is None else tuple(map(str, [given] if np.ndim(given) == 0 else given))


def _existing(given: Sequence[PathLike]) -> list[Path]:
    if not isinstance(given, Sequence) or not given or not all(isinstance(p, str | os.PathLike) and p for p in given):
        raise InputError(f"path must be a file, a folder or a list of them; got {given!r:.80}.")
    paths = [Path(os.path.expanduser(path)) for path in given]
    for path in paths:
        try:
            os.stat(path)
        except (FileNotFoundError, NotADirectoryError, ValueError):
            beside = os.listdir(path.parent) if os.path.isdir(path.parent) and os.access(path.parent, os.R_OK) else []
            raise InputError(f"{path} does not exist.{suggest(path.name, beside)}") from None
        except OSError as error:
            raise InputError(f"Cannot read {path}: {error.strerror}.") from None
    return paths


def _earlier(like: Any) -> tuple[Reading, np.ndarray | None]:
    """What `like` has settled, and its classes. A model that was fitted in Python has settled only a little."""
    if like is None or isinstance(like, Reading):
        return like or Reading(), None
    if isinstance(like, Data):
        has_classes = like.reading.classify and like.reading.tags is None and like.y is not None
        return like.reading, np.unique(like.y) if has_classes else None
    if not hasattr(like, "get_params"):
        raise InputError(f"like must be a fitted model or a result of hkm.read; got {like!r:.80}.")
    classes = getattr(like, "classes_", None)
    own = Reading(
        kind=getattr(like, "kind_", None),
        classify=classes is not None if hasattr(like, "predict") else None,
        channels_first=getattr(like, "channels_first", None) or None,
    )
    tags = tuple(map(str, like.classes_)) if getattr(like, "tagged", False) else None
    return replace(getattr(like, "reading_", own), tags=tags), classes


def _moves_channels(like: Any) -> bool:
    """Whether the data is for a model that would move the channels of an array a second time."""
    if isinstance(like, Data):
        return is_marked_as_ordered(like.X)
    return bool(getattr(like, "channels_first", False))


def _read(paths: list[Path], request: Request) -> Data:
    if all(map(_holds_media, paths)):
        if request.targets or request.id:
            raise InputError(f"--target and --id name the columns of a table, but {paths[0]} is not a table's file.")
        request.reading = replace(request.reading, targets=())
        return read_folders(paths, request)
    pair = len(paths) == 2 and {suffix(path) for path in paths} <= {".npy", ".zarr"}
    if pair and request.labels and are_labels_for(*paths):
        return read_arrays(paths[0], paths[1], request)
    parts = []
    for path in paths:
        try:
            parts.append(_read_one(path, request))
        except OSError as error:
            raise InputError(f"Cannot read {error.filename or path}: {error.strerror or error}.") from None
    return parts[0] if len(parts) == 1 else _joined(parts, paths)


def _holds_media(path: Path) -> bool:
    return suffix(path) in MEDIA_SUFFIXES or (path.is_dir() and suffix(path) != ".zarr")


def _read_one(path: Path, request: Request) -> Data:
    if _holds_media(path):
        return read_folders([path], request)
    if suffix(path) in ARRAY_SUFFIXES:
        return read_arrays(path, None, request)
    if suffix(path) == ".ts":
        return read_ts(path, request)
    if suffix(path) in (*TABLE_SUFFIXES, ".xls", ".ods", ".data", ""):
        return read_table_data(path, request)
    raise InputError(
        f"hkm does not read {suffix(path)} files such as {path}. It reads folders, JPEG, PNG, BMP, WebP, TIFF, WAV, "
        "CSV, TSV, Parquet, xlsx, .ts, .npy, .npz and .zarr."
    )


def _joined(parts: list[Data], paths: list[Path]) -> Data:
    unlabelled = [path for path, part in zip(paths, parts) if part.y is None]
    if 0 < len(unlabelled) < len(parts):
        raise InputError(f"{unlabelled[0]} has no labels, but the other data has.")
    names = [
        f"{path.as_posix()}:{name}" if part.named_by == "row" else name
        for path, part in zip(paths, parts)
        for name in part.names
    ]
    y = None if unlabelled else np.concatenate([part.y for part in parts])
    starts = None
    if any(part.starts is not None for part in parts):
        starts = np.concatenate(
            [np.zeros(len(part.names), int) if part.starts is None else part.starts for part in parts]
        )
    return replace(parts[0], X=_joined_inputs(parts, paths), y=y, names=tuple(names), starts=starts)


def _joined_inputs(parts: list[Data], paths: list[Path]) -> Any:
    inputs = [part.X for part in parts]
    if all(isinstance(X, ImageFiles) for X in inputs):
        return join_images(inputs)
    if all(isinstance(X, pd.DataFrame) for X in inputs):
        for X, path in zip(inputs, paths):
            find_columns(list(inputs[0].columns), list(X.columns), str(path))
        categories = {name: "category" for X in inputs for name in X.select_dtypes("category") if name in inputs[0]}
        return pd.concat([X[inputs[0].columns] for X in inputs], ignore_index=True).astype(categories)
    if all(
        isinstance(X, np.ndarray) and (X.shape[1:], X.dtype) == (inputs[0].shape[1:], inputs[0].dtype) for X in inputs
    ):
        return np.concatenate(inputs)
    if parts[0].kind == "table":
        raise InputError(f"{paths[0]} and the other tables do not have the same columns.")
    return [item for X in inputs for item in X]
