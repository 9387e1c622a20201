"""The columns of a Parquet file, with their types."""

from __future__ import annotations

import json
from glob import escape
from pathlib import Path
from typing import Any

import duckdb
import pandas as pd

from hkm.io.table.rows import check_size, database
from hkm.runtime.errors import InputError

# What DuckDB would not hand over as it is stored. An instant would be shown in the machine's time zone.
_SELECTED_AS = {
    "TIMESTAMP WITH TIME ZONE": "make_timestamp(epoch_us({}))",
    "TIME WITH TIME ZONE": "{}::TIME",
    "BLOB": "{}::VARCHAR",
    "UUID": "{}::VARCHAR",
}


def parquet_frame(path: Path, *, pandas_types: bool) -> pd.DataFrame:
    """Instants are in UTC. `pandas_types` restores the time zones, categories and durations that pandas recorded."""
    pattern = escape(str(path.resolve()))
    try:
        with database() as connection:
            table = connection.read_parquet(pattern)
            check_size(len(table) * len(table.columns), path)
            types = [str(kind) for kind in table.types]
            picks = [_SELECTED_AS.get(kind, "{}").format(f"#{place}") for place, kind in enumerate(types, 1)]
            frame = table.project(", ".join(picks)).df().set_axis(table.columns, axis=1)
            query = "SELECT value FROM parquet_kv_metadata(?) WHERE key = 'pandas'"
            records = connection.execute(query, [pattern]).fetchall() if pandas_types else []
        for name, kind in zip(frame.columns, types):
            if kind == "DATE":
                frame[name] = frame[name].dt.date
        for column in json.loads(records[0][0])["columns"] if records else ():
            if (name := column.get("field_name")) in frame.columns:
                frame[name] = _as_recorded(frame[name], column)
    except InputError:
        raise
    except (duckdb.Error, RuntimeError, ValueError, LookupError, TypeError):
        raise InputError(f"{path} is not a Parquet file, or it is damaged or cut short.") from None
    return frame.drop(columns="__index_level_0__", errors="ignore")


def _as_recorded(cells: pd.Series, record: dict[str, Any]) -> pd.Series:
    zone, dtype = (record.get("metadata") or {}).get("timezone"), str(record.get("numpy_type"))
    if record.get("pandas_type") == "categorical":
        return cells.astype("category")
    if zone and cells.dtype.kind == "M":
        return cells.dt.tz_localize("UTC").dt.tz_convert(zone).dt.tz_localize(None)
    if dtype.startswith("timedelta64[") and cells.dtype.kind == "i":
        return pd.to_timedelta(cells, unit=dtype.removeprefix("timedelta64[").removesuffix("]"))
    return cells
