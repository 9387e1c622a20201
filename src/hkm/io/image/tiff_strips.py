"""Some rows of a TIFF's pages, read without the rest."""

from typing import Any

import numpy as np

_LEAST_ROWS = 256  # of a strip, since the file is opened anew for each


def strip_rows(page: Any) -> int:
    """The rows that are best read at a time: whole tiles or strips of the file, unless it holds plain pixels."""
    step = 1 if page.is_final else _segment_shape(page)[0]
    return int(min(page.imagelength, -(-_LEAST_ROWS // step) * step))


def read_rows(pages: list[Any], rows: range, empty: float) -> np.ndarray:
    """(rows, width, bands), with the bands of each page in turn. Tiles that a sparse file lacks are `empty`."""
    key = pages[0].keyframe
    planes, _, _, width, samples = key.shaped
    out = np.empty((len(rows), width, len(pages), planes, samples), key.dtype)
    for number, page in enumerate(pages):
        for plane in range(planes):
            if key.is_final:
                out[:, :, number, plane] = _plain_rows(page, plane, rows)
            else:
                _decode_rows(page, plane, rows, empty, out[:, :, number, plane])
    return out.reshape(len(rows), width, -1)


def _segment_shape(page: Any) -> tuple[int, int]:
    return (page.tilelength, page.tilewidth) if page.is_tiled else (page.rowsperstrip, page.imagewidth)


def _plain_rows(page: Any, plane: int, rows: range) -> np.ndarray:
    key, file = page.keyframe, page.parent.filehandle
    _, _, height, width, samples = key.shaped
    dtype = key.dtype.newbyteorder(page.parent.byteorder)
    file.seek(page.dataoffsets[0] + (plane * height + rows.start) * width * samples * dtype.itemsize)
    return np.frombuffer(file.read(len(rows) * width * samples * dtype.itemsize), dtype).reshape(-1, width, samples)


def _decode_rows(page: Any, plane: int, rows: range, empty: float, out: np.ndarray) -> None:
    """`rows` start where a tile or strip of the file does."""
    key, file = page.keyframe, page.parent.filehandle
    length, width = _segment_shape(key)
    down, across = -(-key.imagelength // length), -(-key.imagewidth // width)
    for top in rows[::length]:
        for column in range(across):
            index = (plane * down + top // length) * across + column
            place = out[top - rows.start :, column * width :][:length, :width]
            if not page.databytecounts[index]:
                place[:] = empty
                continue
            file.seek(page.dataoffsets[index])
            encoded = file.read(page.databytecounts[index])
            segment, *_ = key.decode(encoded, index, jpegtables=page.jpegtables, jpegheader=key.jpegheader)
            place[:] = segment[0, : place.shape[0], : place.shape[1]]
