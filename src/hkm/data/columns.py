"""Arrays, lists and data frames as columns, and a column's cells as numbers, dates or labels."""

import datetime
import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse
from sklearn.utils import check_array

from hkm.runtime.errors import InputError

_ISO_DATE = re.compile(r"\d{4}-\d\d-\d\d([T ]\d\d:.*)?")
_CODE = re.compile(r"0\d+|\d{16,}")
_NO_VALUE = frozenset({"", "na", "n/a", "nan", "nat", "null", "none", "?", "-"})  # among numbers or dates
_DAY = np.timedelta64(1, "D")


@dataclass(frozen=True)
class Columns:
    """A table's `cells`, a series per column, and their `names` if it has names."""

    cells: list[pd.Series]
    names: tuple[str, ...] | None

    def __len__(self) -> int:
        return len(self.cells[0])

    def take(self, rows: np.ndarray) -> "Columns":
        return Columns([column.iloc[rows] for column in self.cells], self.names)


def as_columns(X: Any) -> Columns:
    """Check `X`, which is an array, a list of rows or of dicts, or a pandas or Polars frame."""
    if sparse.issparse(X):
        raise InputError("X is sparse, which is not supported. Pass X.toarray().")
    if isinstance(X, list | tuple) and X and all(isinstance(row, dict) for row in X):
        X = pd.DataFrame(X)
    elif hasattr(type(X), "get_columns"):  # Polars, without PyArrow
        X = pd.DataFrame({column.name: _from_polars(column) for column in X.get_columns()})
    if not isinstance(X, pd.DataFrame) or X.empty:
        X = pd.DataFrame(_as_array(X), copy=False)
    names = tuple(map(str, X.columns)) if any(isinstance(name, str) for name in X.columns) else None
    if names and len(set(names)) < len(names):
        repeated = next(name for name in names if names.count(name) > 1)
        raise InputError(f"X has several columns named {repeated!r}. Give each its own name.")
    cells = [column for _, column in X.items()]
    if any(column.dtype.kind == "c" for column in cells):
        raise InputError("Complex data not supported. Give the real and imaginary parts a column each.")
    return Columns(cells, names)


def kind_of(cells: pd.Series) -> str:
    """One of "number", "date" and "label"."""
    if isinstance(cells.dtype, pd.CategoricalDtype):
        return "label"
    if cells.dtype.kind in "biufmM":
        return "date" if cells.dtype.kind == "M" else "number"
    distinct = [cell for cell in _distinct(cells)[1] if not _no_value(cell)]
    if distinct and all(map(_is_date, distinct)):
        return "date"
    numeric = distinct and all(
        _number(cell) is not None and not (isinstance(cell, str) and _CODE.fullmatch(cell)) for cell in distinct
    )
    return "number" if numeric else "label"


def numbers(cells: pd.Series, name: str) -> np.ndarray:
    """Float64 values, with NaN for gaps. Durations are in days."""
    if cells.dtype.kind in "biuf":
        return cells.to_numpy(np.float64, na_value=np.nan)
    if cells.dtype.kind == "m":
        return cells.to_numpy() / _DAY
    return _converted(cells, _number, name, "numbers")


def days(cells: pd.Series, name: str) -> np.ndarray:
    """Days since the start of 1970 by the clock on the spot, with NaN for gaps."""
    if cells.dtype.kind == "M":
        return (cells.dt.tz_localize(None).to_numpy("datetime64[us]") - np.datetime64(0, "D")) / _DAY
    return _converted(cells, _day, name, "dates")


def labels(cells: pd.Series) -> tuple[np.ndarray, list[str]]:
    """Each row's place in a list of labels. A gap is the label "", and 3, 3.0 and "3" are one label."""
    codes, distinct = _distinct(cells)
    spelled = [
        "" if _blank(cell) else str(int(cell)) if isinstance(cell, float) and cell.is_integer() else str(cell).strip()
        for cell in distinct
    ]
    places, known = pd.factorize(np.array([*spelled, ""], object))
    return places[codes], known.tolist()


def _as_array(X: Any) -> np.ndarray:
    if isinstance(X, list | tuple) and any(isinstance(row, list | tuple) for row in X[:1]):
        if len({len(row) if hasattr(row, "__len__") else None for row in X}) > 1:
            raise InputError("The rows of X differ in length. Put None or NaN where a value is missing.")
        X = np.array(X, object)  # NumPy would turn numbers into text beside a word
    try:
        return check_array(X, dtype=None, ensure_all_finite=False, input_name="X")
    except ValueError as error:
        raise InputError(f"X must be a table of rows and columns. {error}") from None


def _from_polars(column: Any) -> pd.Series:
    if column.dtype.is_float() or column.dtype.is_integer():
        return pd.Series(column.to_numpy())
    return pd.Series(column.to_list(), dtype="category" if str(column.dtype).startswith(("Cat", "Enum")) else None)


def _distinct(cells: pd.Series) -> tuple[np.ndarray, list[Any]]:
    """Each row's place among the distinct cells, or -1 for a gap."""
    try:
        codes, distinct = pd.factorize(cells)
    except TypeError:  # lists or dicts in the cells
        codes, distinct = pd.factorize(cells.map(str, na_action="ignore"))
    return codes, distinct.tolist()


def _converted(cells: pd.Series, convert: Callable[[Any], float | None], name: str, kind: str) -> np.ndarray:
    codes, distinct = _distinct(cells)
    values = [np.nan if _no_value(cell) else convert(cell) for cell in distinct]
    if None in values:
        place = values.index(None)
        raise InputError(
            f"The column {name} should hold {kind}, but row {np.argmax(codes == place)} has {distinct[place]!r:.60}."
        )
    return np.array([*values, np.nan], np.float64)[codes]


def _blank(cell: Any) -> bool:
    return isinstance(cell, str) and not cell.strip()


def _no_value(cell: Any) -> bool:
    return isinstance(cell, str) and cell.strip().lower() in _NO_VALUE


def _is_date(cell: Any) -> bool:
    return bool(_ISO_DATE.fullmatch(cell)) if isinstance(cell, str) else isinstance(cell, datetime.date | np.datetime64)


def _number(cell: Any) -> float | None:
    if isinstance(cell, str) and cell.lower() in ("true", "false"):
        return float(cell.lower() == "true")
    try:
        return None if isinstance(cell, str) and "_" in cell else float(cell)
    except (TypeError, ValueError, OverflowError):
        return None


def _day(cell: Any) -> float | None:
    try:
        return pd.Timestamp(cell).tz_localize(None).timestamp() / 86_400 if _is_date(cell) else None
    except ValueError:
        return None
