"""Arrays, lists and data frames as columns."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse
from sklearn.utils import check_array

from hkm.runtime.errors import InputError


@dataclass(frozen=True)
class Columns:
    """A table's `cells`, a series per column, and their `names` if it has names.

    A frame whose columns are labelled by something other than text, such as years, has those labels as `keys`.
    """

    cells: list[pd.Series]
    names: tuple[str, ...] | None
    keys: tuple[str, ...] | None = None

    def __len__(self) -> int:
        return len(self.cells[0])

    def name(self, position: int) -> str:
        titles = self.names or self.keys
        return titles[position] if titles else str(position)

    def take(self, rows: np.ndarray) -> Columns:
        return replace(self, cells=[column.iloc[rows] for column in self.cells])


def as_columns(X: Any) -> Columns:
    """Check `X`, which is an array, a list of rows or of dicts, or a pandas or Polars frame."""
    if sparse.issparse(X):
        raise InputError("X is sparse, which is not supported. Pass X.toarray().")
    if isinstance(X, list | tuple) and X and all(isinstance(row, dict) for row in X):
        X = pd.DataFrame(X)
    elif hasattr(type(X), "get_columns"):  # Polars, without PyArrow
        X = pd.DataFrame({column.name: _from_polars(column) for column in X.get_columns()})
    if isinstance(X, pd.DataFrame) and X.columns.empty:
        raise InputError("The table has no column of inputs. It needs at least one besides the target and the id.")
    names = keys = None
    if isinstance(X, pd.DataFrame) and not X.empty:
        titles = tuple(map(str, X.columns))
        if any(isinstance(name, str) for name in X.columns):
            names = titles
        elif X.columns.is_unique:
            keys = titles
    else:
        X = pd.DataFrame(_as_array(_unmasked(X)), copy=False)
    if names and len(set(names)) < len(names):
        repeated = next(name for name in names if names.count(name) > 1)
        raise InputError(f"X has several columns named {repeated!r}. Give each its own name.")
    cells = [column for _, column in X.items()]
    if any(column.dtype.kind == "c" for column in cells):
        raise InputError("Complex data not supported. Give the real and imaginary parts a column each.")
    return Columns(cells, names, keys)


def _unmasked(X: Any) -> Any:
    """`X` with a gap for each masked cell."""
    if isinstance(X, list | tuple) and any(map(np.ma.isMaskedArray, X)):
        return [np.ma.asarray(row).tolist() for row in X]
    if not np.ma.isMaskedArray(X):
        return X
    return np.ma.filled(X.astype(np.float64 if X.dtype.kind in "biuf" else object), np.nan)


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
