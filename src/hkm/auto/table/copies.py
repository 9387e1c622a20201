"""A table's repeated rows, as from a bootstrap or oversampling, count as one row of greater weight."""

from dataclasses import replace
from typing import Any

import numpy as np

from hkm.auto.table.encoding import fit_encoding
from hkm.data.columns import as_columns
from hkm.data.copies import copied_examples, first_equal
from hkm.machines.copies import with_copies_grouped
from hkm.machines.task import Task
from hkm.runtime.on_disk import read_whole


def merge_copies(X: Any, task: Task, times: np.ndarray | None) -> Task:
    """`task` with each copy's weight moved to its original. The mean weight stays, since copies add no evidence.

    Where there are groups, those that share a row are joined instead. A repeat at another of the `times` is no copy.
    """
    table, rows = as_columns(read_whole(X)), np.flatnonzero(task.row_weights)
    if len(table) != len(task) or len(rows) < 2:  # the recipe says what is wrong
        return task
    originals = np.arange(len(task))
    equal = _equal_inputs(table.take(rows))
    if times is not None:
        equal = first_equal(np.column_stack([equal, times[rows]]))
    originals[rows] = rows[copied_examples(equal, task.targets[rows])]
    if task.groups is not None or np.array_equal(originals, np.arange(len(task))):
        return with_copies_grouped(task, originals)
    weights = np.bincount(originals, task.row_weights, len(task))
    return replace(task, weights=weights * np.count_nonzero(weights) / len(rows))


def _equal_inputs(table: Any) -> np.ndarray:
    """The originals of rows that agree in every column of use. A column at a time, so that nothing large is held."""
    encoding, originals = fit_encoding(table), np.zeros(len(table), np.intp)
    for column in encoding.columns:
        encoded = replace(encoding, columns=(column,)).encode(table)
        originals = first_equal(np.column_stack([originals, first_equal(encoded)]))
        if np.array_equal(originals, np.arange(len(table))):
            break
    return originals
