"""The detector for tables: a row is one cell, and the memory holds the rows."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from hkm.auto.detection.fitting import ScaleDesign, fit_scales
from hkm.auto.detection.memory import MemoryDesign
from hkm.auto.detection.model import DetectorModel, Fitted, Scale
from hkm.auto.maps import Extent
from hkm.auto.previews import Cells, Preview
from hkm.auto.recipe import Settings
from hkm.auto.table.encoding import LabelColumn, NumberColumn, TableEncoding, fit_encoding
from hkm.auto.table.model import shown_value
from hkm.data.columns import Columns, as_columns
from hkm.data.copies import copied_examples, first_equal
from hkm.data.frame_types import Spelling, column_types, labels, numbers
from hkm.data.names import listed
from hkm.runtime.codec import stored
from hkm.runtime.errors import InputError
from hkm.runtime.on_disk import read_whole
from hkm.runtime.resources import check_room

_ROWS = {"low": 2000, "medium": 10_000, "high": 40_000}  # that are remembered; a new row is compared with each
_NEIGHBOURS = 10  # set the width of the window
_SURPRISE = 4.0  # how far a label that was never seen lies from all rows, where a usual column has a spread of 1
_SETTLED = 3  # examples of a column's rarest label, from which a new one is a surprise and not just one more
_CONSTANT_SPREAD = 0.05  # of a number that never varied, or of 1 if it was 0: doubling it is about as great a surprise
_CELLS_SHOWN = 4


@stored
@dataclass(frozen=True)
class TableDetector(DetectorModel):
    """A row's features are its `encoding`, and then for each column of labels its `surprise` if it has none of them."""

    encoding: TableEncoding
    surprises: np.ndarray
    scales: tuple[Scale, ...]
    choices: dict[str, str]

    group = None
    most_items = 512

    @property
    def column_count(self) -> int:
        return self.encoding.count

    @property
    def column_names(self) -> tuple[str, ...] | None:
        return self.encoding.names

    def inputs(self, X: Any) -> np.ndarray:
        return self.encoding.encode(read_whole(X))

    def maps(self, items: np.ndarray) -> list[np.ndarray]:
        sources = self.encoding.sources
        unknown = [~items[:, sources == place].any(axis=1) for place in labelled(self.encoding)]
        return [np.column_stack([items, *map(np.multiply, unknown, self.surprises)]).astype(np.float32)]

    def extents(self, X: Any) -> list[Extent]:
        raise InputError("locate is for images and series. The report lists the columns that make a row odd.")

    def previews(self, X: Any, rows: np.ndarray) -> list[Preview]:
        """The columns in which each row departs most from its neighbours."""
        encoding, memory, table = self.encoding, self.scales[0].memory, as_columns(read_whole(X))
        columns, shown = encoding.select(table)[0], []
        sources = np.append(encoding.sources, labelled(encoding)).astype(np.intp)
        for row in rows:
            (features,) = self.maps(encoding.encode(table.take(np.array([row]))))
            steps = (features - memory.offset) / memory.scale
            if memory.axes is None:
                steps = memory.departures(steps)[0]
            places = np.argsort(-np.bincount(sources, steps[0] ** 2), kind="stable")[:_CELLS_SHOWN]
            shown.append(Cells(tuple((self._name(at), shown_value(columns[at].iloc[row])) for at in places)))
        return [*shown]

    def _name(self, place: int) -> str:
        position = self.encoding.columns[place].position
        return self.encoding.names[position] if self.encoding.names else f"x{position}"


def detect_table(X: Any, groups: np.ndarray | None, settings: Settings) -> Fitted:
    if settings.symmetry not in ("auto", None):
        raise InputError(f"A table has no symmetry; got symmetry={settings.symmetry!r}. It is for images and series.")
    if settings.network is not None:
        raise InputError("A table's detector has no network. For one, pass it the output of NetworkFeatures.")
    table = as_columns(read_whole(X))
    encoding = _for_detection(_with_constants(fit_encoding(table), table))
    dropped = listed([f"{table.name(position)} ({reason})" for position, reason in encoding.dropped.items()])
    if not encoding.columns:
        raise InputError(f"No column can show an anomaly: {dropped}. Give columns of numbers or categories.")
    width = len(encoding.sources)
    check_room(f"A table of {len(table):,} rows and {width:,} encoded columns", 4 * len(table) * width, "use fewer")
    encoded = encoding.encode(table)

    counts, sources = np.count_nonzero(encoded, axis=0), encoding.sources
    surprises = [
        _SURPRISE if counts[sources == place].min() >= _SETTLED else encoding.columns[place].mark
        for place in labelled(encoding)
    ]
    choices = {"columns": f"{len(encoding.columns):,} of {encoding.count:,} in use"}
    choices |= {"left out": dropped} if encoding.dropped else {}
    model, most = TableDetector(encoding, np.array(surprises, np.float32), (), choices), _ROWS[settings.effort]
    design = ScaleDesign(MemoryDesign(most, most, neighbours=_NEIGHBOURS))
    # Where few distinct rows recur they are no copies: they will come again in new data.
    originals = copied_examples(first_equal(encoded), np.zeros((len(encoded), 1)))
    has_copies = bool((originals < np.arange(len(encoded))).any())
    return fit_scales(model, encoded, groups, [design], settings, most=most, join_copies=has_copies)


def labelled(encoding: TableEncoding) -> list[int]:
    return [place for place, column in enumerate(encoding.columns) if isinstance(column, LabelColumn)]


def _for_detection(encoding: TableEncoding) -> TableEncoding:
    """Every later date is new, so dates are left out. A gap among numbers that never had one is a surprise."""
    columns: list[NumberColumn | LabelColumn] = []
    dropped = dict(encoding.dropped)
    for column in encoding.columns:
        if isinstance(column, LabelColumn):
            columns.append(column)
        elif column.date:
            dropped[column.position] = "date"
        else:
            columns.append(column if column.gaps else replace(column, gaps=True, mark=_SURPRISE))
    return replace(encoding, columns=tuple(columns), dropped=dropped)


def _with_constants(encoding: TableEncoding, table: Columns) -> TableEncoding:
    """A column that never varied says nothing of a class, but any change in it is an anomaly."""
    constant = [position for position, reason in encoding.dropped.items() if reason == "constant"]
    types = column_types(table) if constant else []
    added: dict[int, NumberColumn | LabelColumn] = {}
    for position in constant:
        (kind, spelling), first = types[position], table.cells[position].iloc[:1]
        if kind in ("text", "category"):
            codes, known = labels(first, tidied=kind == "text")
            added[position] = LabelColumn(position, (known[codes[0]],), tidied=kind == "text")
        elif kind == "number" and np.isfinite(level := float(numbers(first, table.name(position), spelling)[0])):
            added[position] = NumberColumn(
                position=position,
                date=False,
                parts=(0,),
                centers=(level,),
                spreads=(_CONSTANT_SPREAD * abs(level) or _CONSTANT_SPREAD,),
                sizes=(1.0,),
                gaps=False,
                spelling=None if spelling == Spelling() else spelling,
            )
    dropped = {position: reason for position, reason in encoding.dropped.items() if position not in added}
    return replace(encoding, columns=(*encoding.columns, *added.values()), dropped=dropped)
