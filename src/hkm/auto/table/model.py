"""A fitted model of a table: its columns' encoding, a learned norm, and a kernel machine in that norm."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from hkm.auto.previews import Cells, Preview
from hkm.auto.recipe import Model
from hkm.auto.table.encoding import TableEncoding
from hkm.auto.table.examples import TableExamples
from hkm.auto.table.norm import TableNorm
from hkm.auto.trust.duplicates import Copies, equal_rows
from hkm.auto.trust.evidence import Evidence, shapley_credits
from hkm.auto.trust.examples import Examples
from hkm.auto.trust.training import Training
from hkm.data.columns import as_columns
from hkm.machines.solution import Solution
from hkm.machines.task import LeftOut, Task
from hkm.runtime.codec import stored
from hkm.runtime.on_disk import in_parts, read_whole
from hkm.runtime.resources import current
from hkm.runtime.source import take
from hkm.runtime.tiles import rows_per_tile, spans, stack_tiles

_SAMPLE = 20_000  # rows kept for the diagnostics, where the machine is not a sum over all
_EVIDENCE_PASSES, _MOST_ORDERS = 256, 16  # predictions that one row's evidence may cost; more orders change little
_WEIGHED_ROWS = 2000  # enough to rank the columns
_CELLS_SHOWN = 6


@stored
@dataclass(frozen=True)
class TableModel(Model):
    """`left_out` holds only rows that had no part in the norm that scored them."""

    encoding: TableEncoding
    norm: TableNorm
    solution: Solution
    relative_alpha: float
    choices: dict[str, str]

    network = None

    @property
    def left_out(self) -> LeftOut:
        return self.solution.left_out

    @property
    def width(self) -> int:
        return len(self.norm.scales) + len(self.norm.apart)

    @property
    def column_count(self) -> int:
        return self.encoding.count

    @property
    def column_names(self) -> tuple[str, ...] | None:
        return self.encoding.names

    @in_parts
    def features(self, X: Any) -> np.ndarray:
        return embed(self.norm, encode(self.encoding, X), np.float64)

    @in_parts
    def scores(self, X: Any) -> np.ndarray:
        encoded, norm = encode(self.encoding, X), self.norm
        size = max(1, current().memory // (4 * 8 * self.width))  # a quarter of the budget

        def part(span: slice) -> np.ndarray:
            Z = embed(norm, encoded[span], np.float64)
            return self.solution.predict_kernel(norm.kernel, Z, label="Predicting")

        return np.concatenate([part(span) for span in spans(len(encoded), size)])

    def extra_examples(self, X: Any, task: Task, seed: int) -> tuple[np.ndarray, np.ndarray] | None:
        counted = np.flatnonzero(task.row_weights)
        assert self.solution.centers is not None
        if len(self.solution.centers) >= len(counted):
            return None
        rows = np.union1d(self.left_out.rows, np.random.default_rng(seed).permutation(counted)[:_SAMPLE])
        return rows, self.features(take(X, rows)).astype(np.float32)

    def examples(self, training: Training) -> Examples:
        rows, kept = training.sample_rows, training.sample
        if rows is None or kept is None:
            assert self.solution.centers is not None
            rows, kept = training.counted, self.solution.centers
        return TableExamples(self, rows, gamma=1.0, alpha=self.solution.alpha, kept=kept)

    def evidence(self, X: Any) -> Evidence:
        """The parts are the columns. A blank has each number's median, and none of a column's categories."""
        encoded = self.encoding.encode(read_whole(X)).astype(np.float64)
        return lambda row: self._credits(encoded[row])

    def _credits(self, encoded: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        encoding, solution = self.encoding, self.solution
        each = np.zeros((encoding.count, len(solution.intercept)))
        if not encoding.columns:
            return each, solution.intercept

        def scores(shown: np.ndarray) -> np.ndarray:
            def work(span: slice) -> np.ndarray:
                return solution.predict_kernel(self.norm.kernel, self.norm(encoded * shown[span][:, encoding.sources]))

            return stack_tiles(work, (len(shown), each.shape[1]), 256, dtype=np.float64)

        count = len(encoding.columns)
        credits, blank = shapley_credits(scores, count, int(np.clip(_EVIDENCE_PASSES // (2 * count), 1, _MOST_ORDERS)))
        each[[column.position for column in encoding.columns]] = credits
        return each, blank

    def previews(self, X: Any, rows: np.ndarray) -> list[Preview]:
        """The columns that count most in the norm."""
        encoding, table, shown = self.encoding, as_columns(read_whole(X)), []
        if encoding.columns:
            sample = encoding.encode(table.take(np.arange(0, len(table), len(table) // _WEIGHED_ROWS + 1)))
            shares, columns = np.bincount(encoding.sources, self.norm.influence(sample)), encoding.select(table)[0]
            for place in np.argsort(-shares)[:_CELLS_SHOWN]:
                position = encoding.columns[place].position
                shown.append((encoding.names[position] if encoding.names else f"x{position}", columns[place]))
        return [Cells(tuple((name, _value(column.iloc[row])) for name, column in shown)) for row in rows]

    def copies(self, X: Any, other: Any = None) -> Copies:
        """Rows are copies if they agree in every column that the model uses."""
        if not self.encoding.columns:
            return Copies([], [])
        encoded = self.encoding.encode(read_whole(X))
        return equal_rows(encoded, None if other is None else self.encoding.encode(read_whole(other)))


def encode(encoding: TableEncoding, X: Any) -> np.ndarray:
    """The encoded rows, with one column of zeros if the table has none of use."""
    encoded = encoding.encode(X)
    return encoded if encoding.columns else np.zeros((len(encoded), 1), np.float32)


def embed(norm: TableNorm, X: np.ndarray, dtype: type) -> np.ndarray:
    """Encoded rows in the coordinates of `norm`."""
    shape = (len(X), len(norm.scales) + len(norm.apart))
    return stack_tiles(lambda span: norm(X[span].astype(np.float64)), shape, rows_per_tile(32 * shape[1]), dtype=dtype)


def _value(cell: object) -> object:
    return None if pd.isna(cell) is True else cell
