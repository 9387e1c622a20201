"""Tables in a graph: from raw columns to a table model's scores."""

import warnings
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import reduce
from typing import Any

import numpy as np
import pandas as pd

from hkm.auto.table.encoding import LabelColumn, NumberColumn, TableEncoding, date_parts, tamed
from hkm.auto.table.model import TableModel
from hkm.auto.table.norm import TableNorm
from hkm.data.cells import MISSING_WORDS
from hkm.data.columns import as_columns
from hkm.data.frame_types import Spelling, days, labels, lists, numbers
from hkm.exporting.graph import Graph
from hkm.exporting.operations import squares
from hkm.exporting.ports import Example, Port
from hkm.runtime.errors import InputError
from hkm.runtime.on_disk import read_whole
from hkm.runtime.sampling import draw_rows
from hkm.runtime.source import take

OUTPUTS = ("prediction", "probabilities", "score", "map")
_DAY = 86_400  # seconds
_CHECKED = 200  # rows that the check runs both ways
_GAPS = 0.1  # the share of generated cells that are empty

Column = NumberColumn | LabelColumn


@dataclass(frozen=True)
class TablePort(Port):
    """`work` gets each encoded row (1, width)."""

    encoding: TableEncoding

    def __post_init__(self) -> None:
        if not self.encoding.columns:
            raise InputError("This model uses none of its table's columns, so there is nothing to export.")

    @property
    def names(self) -> list[str]:
        """Each used column's input: its own name, with underscores after it until no output or other input has that."""
        encoding, taken = self.encoding, set(OUTPUTS)
        names = []
        for column in encoding.columns:
            name = (encoding.names and encoding.names[column.position]) or f"x{column.position}"
            while name in taken or name.startswith("hkm/") and name[4:].isdecimal():
                name += "_"
            taken.add(name)
            names.append(name)
        return names

    def for_each(self, graph: Graph, work: Callable[[Any], Sequence[Any]]) -> list[Any]:
        parts = [_encoded(graph, name, column) for name, column in zip(self.names, self.encoding.columns)]
        return graph.for_each(np.hstack(parts, dtype=np.float32), lambda row: work(row[None]))

    def described(self) -> dict[str, Any]:
        columns = dict(zip(self.names, self.encoding.columns))
        levels = {name: list(column.levels) for name, column in columns.items() if isinstance(column, LabelColumn)}
        return {"inputs": {name: _form(column) for name, column in columns.items()}, "labels": levels}

    def given(self, X: Any) -> Iterator[Example]:
        X = read_whole(X)
        X = take(X, draw_rows(len(as_columns(X)), _CHECKED))
        cells = self.encoding.select(X)[0]
        feeds = {name: _fed(column, own, name) for name, column, own in zip(self.names, self.encoding.columns, cells)}
        yield Example(X, feeds)

    def generated(self, rng: np.random.Generator) -> Iterator[Example]:
        encoding = self.encoding
        frame = pd.DataFrame(np.zeros((_CHECKED, encoding.count)), columns=encoding.names)
        for column in encoding.columns:
            frame.isetitem(column.position, _drawn(column, rng).mask(rng.random(_CHECKED) < _GAPS))
        return self.given(frame)


def _form(column: Column) -> str:
    if isinstance(column, LabelColumn):
        return "text"
    return "seconds since 1970" if column.date else "number" if column.length is None else "list of numbers"


def _encoded(graph: Graph, name: str, column: Column) -> Any:
    if isinstance(column, LabelColumn):
        spellings, places = _spellings(column)
        cells = graph.input(name, object, ("n",))
        matches = graph.add("Equal", cells[:, None], np.array(spellings, object), dtype=bool).astype(np.float32)
        place = matches @ np.float32(places + 1) - 1
        return (place[:, None] == np.arange(column.width, dtype=np.float32)).astype(np.float32) * column.mark
    values: Any = graph.input(name, np.float64, ("n",) if column.length is None else ("n", column.length))
    if column.length is None:
        values = date_parts(values / _DAY) if column.date else values[:, None]
    parts = [np.isnan(values[:, :1]).astype(np.float64) * column.mark] if column.gaps else []
    if column.parts:
        used = values[:, np.array(column.parts)]
        parts.insert(0, tamed(used, column.centers, column.spreads, column.clip) / column.sizes)
    return np.hstack(parts)


def _spellings(column: LabelColumn) -> tuple[list[str], np.ndarray]:
    """The usual ways to write the column's labels, and the level that hkm takes each for."""
    cases = (str, str.lower, str.upper, str.capitalize, str.title, lambda label: label.lstrip("0") or label)
    bare = {case(label) for label in column.levels for case in cases} | {"", *MISSING_WORDS}
    spellings = sorted(bare | {f" {label}" for label in bare})  # as after the comma of a typed file
    places = column.places(*labels(pd.Series(spellings, dtype=object), tidied=column.tidied))
    return [each for each, place in zip(spellings, places) if place >= 0], places[places >= 0]


def _fed(column: Column, cells: pd.Series, name: str) -> np.ndarray:
    if isinstance(column, LabelColumn):
        codes, known = labels(cells, tidied=column.tidied)
        places, spellings = column.places(codes, known), set(_spellings(column)[0])
        if odd := [cell for cell in cells[places >= 0] if isinstance(cell, str) and cell not in spellings]:
            warnings.warn(
                f"The file will take {odd[0]!r:.60} in {name!r} for a new label. Tidy it first.", stacklevel=2
            )
        return np.array([*column.levels, "\N{NULL}"], object)[places]
    if column.length is not None:
        return lists(cells, name, column.length)
    spelling = column.spelling or Spelling()
    return days(cells, name, spelling) * _DAY if column.date else numbers(cells, name, spelling)


def _drawn(column: Column, rng: np.random.Generator) -> pd.Series:
    if isinstance(column, LabelColumn):
        return pd.Series(rng.choice(np.array(column.levels, object), _CHECKED), dtype=object)
    values, parts = np.zeros((_CHECKED, 6 if column.date else column.length or 1)), list(column.parts)
    values[:, parts] = column.centers + column.spreads * rng.standard_normal((_CHECKED, len(parts)))
    if column.date:
        moments = pd.Series((np.clip(values[:, 0], -1e5, 1e5) * _DAY).astype("datetime64[s]"))
        return moments.where(rng.random(_CHECKED) < 0.5, moments.dt.floor("h"))  # real ones are often whole hours
    return pd.Series(values[:, 0] if column.length is None else list(values))


def table_scores(model: TableModel, row: Any) -> Any:
    """Float64 scores (1, outputs) for one encoded row."""
    solution, head = model.solution, model.logistic
    parts = [solution.intercept[None]]
    if len(solution.coef):
        parts.append(_laplace(model.norm, row, solution.centers) @ solution.coef)
    if head is not None:
        members, share = head.members, head.share / len(head.members)
        parts.append(head.basis(row).astype(np.float64) @ (share * sum(each.additive_coef for each in members)))
        parts += [_laplace(each.norm, row, each.centers) @ (share * each.kernel_coef) for each in members]
        parts.append(share * np.sum([each.intercept for each in members], axis=0))
    return row.graph.tensor(reduce(np.add, parts), np.float64)


def embedded(norm: TableNorm, row: Any) -> Any:
    """A row in the coordinates of `norm`. Each bend is a sum of ramps, of which the outer two never end."""
    row = row.astype(np.float64)
    if len(norm.bent):
        runs, rises = np.diff(norm.knots), np.diff(norm.levels)
        lows, highs = np.zeros_like(runs), runs.copy()
        lows[:, 0], highs[np.arange(len(runs)), norm.knots.argmax(axis=1) - 1] = -np.inf, np.inf
        ramps = np.clip(row[:, norm.bent, None] - norm.knots[:, :-1], lows, highs)
        bent = (ramps * (rises / np.where(runs > 0, runs, np.inf))).sum(2) + norm.levels[:, 0]
        order = np.arange(len(norm.scales))
        order[norm.bent] = len(order) + np.arange(len(norm.bent))
        row = np.hstack([row, bent])[:, order]
    return norm.mix(row * norm.scales)


def _laplace(norm: TableNorm, row: Any, centers: Any) -> Any:
    """The kernel (1, centres) of `MixedLaplace`, from the differences, which lose no digits."""
    own, centers, split = embedded(norm, row).astype(np.float32), np.float32(centers), norm.kernel.split
    distances = np.sqrt(squares(own[:, :split] - centers[:, :split], keepdims=False))
    if split < norm.width:
        distances = distances + np.abs(own[:, split:] - centers[:, split:]).sum(1)
    return np.exp(-distances.astype(np.float64))[None]
