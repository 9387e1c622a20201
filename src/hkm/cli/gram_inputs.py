"""Data of any kind as numbers for a kernel, read a tile at a time."""

from collections.abc import Sequence
from functools import partial
from hashlib import sha256
from math import prod
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from hkm.cli.inputs import Reader
from hkm.cli.terminal import say
from hkm.data.names import find_columns, listed
from hkm.io.data import Data
from hkm.io.image.files import ImageFiles
from hkm.runtime.errors import InputError
from hkm.runtime.on_disk import on_disk
from hkm.runtime.source import Mapped
from hkm.runtime.tiles import map_tiles, rows_per_tile, spans


def open_inputs(read: Reader, paths: Sequence[Path], dtype: np.dtype, divisor: float | None) -> list[Mapped]:
    """A source for each path. A second one is read as the first was."""
    first = read(paths[:1])
    columns = _columns(first.X) if isinstance(first.X, pd.DataFrame) else None
    sources = []
    for data, path in zip([first, *(read([path], like=first, target=None) for path in paths[1:])], paths):
        items, shape = _items(data, columns, path)
        shape = (*shape, 1) if data.kind == "image" and len(shape) == 2 else shape
        sources.append(Mapped(partial(_numbers, shape, dtype, divisor or 1.0), items, shape))
        if divisor is None and data.kind == "image" and np.asarray(data.X[0]).dtype == np.uint8:
            say(f"The pixels of {path} are used as they are stored, from 0 to 255. --divide-by 255 scales them.")
    if (shape := sources[0].item_shape) != (other := sources[-1].item_shape):
        raise InputError(f"A kernel compares inputs of one shape, but {paths[0]} has {shape} and {paths[-1]} {other}.")
    return sources


def _columns(table: pd.DataFrame) -> list[str]:
    """All but a first column without a title, which is how pandas and R write the names of rows."""
    columns = list(table.columns)
    if len(columns) > 1 and str(columns[0]).lower() in ("unnamed 1", "unnamed: 0"):
        say("Left out the first column, which has no title.")
        columns = columns[1:]
    say(f"Using the columns {listed(columns)}. --target and --id leave one out.")
    return columns


def _items(data: Data, columns: list[str] | None, path: Path) -> tuple[Any, tuple[int, ...]]:
    X = on_disk(data.X)
    if isinstance(X, pd.DataFrame):
        if columns is not None:
            X = X.iloc[:, find_columns(columns, list(X.columns), str(path))]
        if words := [name for name, column in X.items() if column.dtype.kind not in "biuf"]:
            raise InputError(
                f"A network takes numbers, but {path} has other things in {listed(words)}. Name a column to leave "
                "out with --target or --id."
            )
        X = X.to_numpy(np.float64, na_value=np.nan)
    if len(getattr(X, "shape", ())) > 1:
        return X, tuple(X.shape[1:])
    shapes = [tuple(size) for size in X.sizes.tolist()] if isinstance(X, ImageFiles) else [np.shape(x) for x in X]
    if (odd := next((row for row, shape in enumerate(shapes) if shape != shapes[0]), None)) is not None:
        raise InputError(
            f"A kernel compares inputs of one shape, but in {path} {data.named_by} {data.names[0]} has shape "
            f"{shapes[0]} and {data.names[odd]} has {shapes[odd]}. Bring them to one size first."
        )
    return X, shapes[0]


def _numbers(shape: tuple[int, ...], dtype: np.dtype, divisor: float, items: Any) -> np.ndarray:
    with np.errstate(over="ignore"):
        return (np.asarray(items, np.float64) / divisor).astype(dtype, order="C").reshape(-1, *shape)


def fingerprint(sources: Sequence[Mapped], paths: Sequence[Path], shape: tuple[int, ...]) -> str:
    """A hash of all the numbers, in order. Reading them also finds a bad input before any work is spent."""
    digest = sha256(repr((shape, [len(source) for source in sources])).encode())
    for source, path in zip(sources, paths):
        tiles = spans(len(source), rows_per_tile(16 * prod(shape), most=256))
        for batch, span in zip(map_tiles(source.__getitem__, tiles, label="Reading"), tiles):
            if not (finite := np.isfinite(batch).reshape(len(batch), -1).all(axis=1)).all():
                raise InputError(
                    f"Item {span.start + np.argmin(finite) + 1:,} of {path} holds a missing value, or a number too "
                    f"large for {batch.dtype}. Fill it in, or leave it out."
                )
            digest.update(batch.data)
    return digest.hexdigest()
