"""`--ordered-by`: each example's time, from a column of its table."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pandas as pd

from hkm.cli.inputs import Reader
from hkm.data.names import find_columns, match_names
from hkm.data.order import time_ranks
from hkm.io.data import Data
from hkm.runtime.errors import InputError


def read_order(read: Reader, paths: Sequence[Path], data: Data, by: str) -> np.ndarray:
    """The column is among the inputs, or else beside them, as in a table that lists files."""
    if data.reading.table is None or data.starts is not None:
        raise InputError(f"--ordered-by needs a table with a row for each example, and {paths[0]} is none.")
    if match_names([by], list(data.reading.targets)) != [None]:
        raise InputError(f"--ordered-by {by} names the target. Name the column of dates or times.")
    frame = data.X
    if not isinstance(frame, pd.DataFrame) or match_names([by], list(frame.columns)) == [None]:
        task = {"classify": data.reading.classify, "tags": data.reading.tags is not None}
        frame = read(paths, kind="table", target=data.reading.targets, id=None, quiet=True, **task).X
    (place,) = find_columns([by], list(frame.columns), str(paths[0]))
    return time_ranks(frame.iloc[:, place], len(data.names), f"The column {frame.columns[place]!r}", first=1)
