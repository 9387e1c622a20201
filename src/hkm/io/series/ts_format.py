"""The .ts format of the UCR and UEA archives: @tags, then a series per line, with colons between channels."""

import re
from pathlib import Path

import numpy as np

from hkm.data.names import listed, tidy
from hkm.io.data import Data, Request, row_numbers
from hkm.io.labels import class_positions
from hkm.io.table.rows import decoded
from hkm.runtime.errors import InputError


def read_ts(path: Path, request: Request) -> Data:
    if request.reading.kind not in (None, "series"):
        raise InputError(f"{path} holds series, but data of kind {request.reading.kind!r} is needed.")
    lines = [
        (number, line.strip()) for number, line in enumerate(decoded(path, request.options.encoding).split("\n"), 1)
    ]
    lines = [(number, line) for number, line in lines if line and line[0] not in "#%"]
    tags = {words[0].lower(): words[1:] for _, line in lines if line[0] == "@" and (words := line.split())}
    rows = [(number, line) for number, line in lines if line[0] != "@"]
    if "@data" not in tags or not rows:
        raise InputError(f"{path} is not a .ts file of series: it needs a line '@data', and series below it.")
    said = {tag for tag, words in tags.items() if words and words[0].lower() == "true"}
    classes, regression, stamped = (tag in said for tag in ("@classlabel", "@targetlabel", "@timestamps"))
    series, labels = [], []
    for number, line in rows:
        fields = (re.sub(r"\([^()]*,([^(),]*)\)", r"\1", line) if stamped else line).split(":")
        if classes or regression:
            labels.append(tidy(fields.pop()))
            if not fields or not labels[-1] or "," in labels[-1] or (labels[-1] == "?" and request.labels):
                raise InputError(f"{path}, line {number}: a colon and a label must follow the samples.")
        series.append(_channels(fields, f"{path}, line {number}"))
        if series[-1].shape[1] != series[0].shape[1]:
            raise InputError(
                f"{path}, line {number}: there are {series[-1].shape[1]} channels, but the first series has "
                f"{series[0].shape[1]}. Is the file cut short?"
            )
    if "@equallength" in said and rows[-1][1].count(",") < rows[0][1].count(","):
        request.notes.append(f"The last series of {path} is shorter than its header says. Is the file cut short?")
    if classes and request.labels:
        labels = _as_declared(labels, list(map(tidy, tags["@classlabel"][1:])), path, request)
    request.settle(kind="series", channels=series[0].shape[1], classify=classes if labels else None)
    return request.data(series, labels or None, row_numbers(range(len(series))), "row")


def _as_declared(labels: list[str], declared: list[str], path: Path, request: Request) -> list[str]:
    """Labels that differ from a declared class only in case or in a number's spelling are that class."""
    places = class_positions(np.array(declared), labels)
    if declared and (others := dict.fromkeys(label for label, at in zip(labels, places) if at is None)):
        request.notes.append(f"The line @classLabel of {path} does not list {listed(list(others))}.")
    return [label if at is None else declared[at] for label, at in zip(labels, places)]


def _channels(fields: list[str], where: str) -> np.ndarray:
    """(length, channels), with NaN for "?" and after the end of a short channel."""
    try:
        channels = [
            np.array((field.replace("?", "nan").strip(", ") or "nan").split(","), np.float64) for field in fields
        ]
    except ValueError as error:
        raise InputError(f"{where}: {error!s:.100}.") from None
    samples = np.full((max(map(len, channels)), len(channels)), np.nan)
    for column, channel in zip(samples.T, channels):
        column[: len(channel)] = channel
    return samples
