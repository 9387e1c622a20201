"""A fitted model of a table: its columns' encoding, a learned norm, and a kernel machine in that norm."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from hkm.auto.previews import Cells, Preview
from hkm.auto.recipe import Model
from hkm.auto.table.encoding import TableEncoding
from hkm.auto.table.examples import LogisticExamples, TableExamples
from hkm.auto.table.importances import Judge, norm_shares
from hkm.auto.table.logistic_head import LogisticHead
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
from hkm.runtime.sampling import shuffle_rows
from hkm.runtime.source import take
from hkm.runtime.tiles import rows_per_tile, spans, stack_tiles

_SAMPLE = 20_000  # rows kept for the diagnostics, where the machine is not a sum over all
_EVIDENCE_PASSES, _MOST_ORDERS = 256, 16  # predictions that one row's evidence may cost; more orders change little
_WEIGHED_ROWS = 2000  # enough to rank the columns
_CELLS_SHOWN = 6


class Fitted(NamedTuple):
    """What fitting encoded rows gives: the parts of a `TableModel`, and machines by which to weigh the columns."""

    norm: TableNorm
    relative_alpha: float
    solution: Solution
    judges: list[Judge]
    logistic: LogisticHead | None = None


@stored
@dataclass(frozen=True)
class TableModel(Model):
    """The scores are those of the ridge `solution` in `norm`, plus those of a classifier's `logistic` head.

    A classifier that has no use for ridge has a solution with no centres. `left_out` holds only rows that had no part
    in the norm that scored them. `importances` has a share for each of the training table's columns.
    """

    encoding: TableEncoding
    norm: TableNorm
    solution: Solution
    relative_alpha: float
    choices: dict[str, str]
    logistic: LogisticHead | None = None
    importances: np.ndarray | None = None

    network = None

    @property
    def left_out(self) -> LeftOut:
        return self.solution.left_out

    @property
    def width(self) -> int:
        return self.norm.width

    @property
    def gives_logits(self) -> bool:
        return self.logistic is not None

    @property
    def column_importances(self) -> np.ndarray | None:
        return self.importances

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
        return self.encoded_scores(encode(self.encoding, X), label="Predicting")

    def encoded_scores(self, encoded: np.ndarray, *, label: str | None = None) -> np.ndarray:
        """The `scores` of encoded rows."""
        solution, norm = self.solution, self.norm
        size = max(1, current().memory // (4 * 8 * self.width))  # a quarter of the budget

        def ridge_scores(span: slice) -> np.ndarray:
            return solution.predict_kernel(norm.kernel, embed(norm, encoded[span], np.float64), label=label)

        if not len(solution.coef):
            scores = np.tile(solution.intercept, (len(encoded), 1))
        else:
            scores = np.concatenate([ridge_scores(span) for span in spans(len(encoded), size)])
        return scores if self.logistic is None else scores + self.logistic.scores(encoded, label=label)

    def extra_examples(self, X: Any, task: Task, seed: int) -> tuple[np.ndarray, np.ndarray] | None:
        """For a logistic head these are encoded rows, since it reads more of a row than the norm's coordinates."""
        counted = np.flatnonzero(task.row_weights)
        if self.logistic is None and len(self.solution.coef) >= len(counted):
            return None
        rows = np.union1d(self.left_out.rows, shuffle_rows(counted, seed, most=_SAMPLE))
        if self.logistic is None:
            return rows, self.features(take(X, rows)).astype(np.float32)
        return rows, encode(self.encoding, as_columns(read_whole(X)).take(rows))

    def examples(self, training: Training) -> Examples:
        rows, kept, alpha = training.sample_rows, training.sample, self.solution.alpha
        if rows is None or kept is None:
            assert self.solution.centers is not None
            rows, kept = training.counted, self.solution.centers
        if self.logistic is None:
            return TableExamples(self, rows, gamma=1.0, alpha=alpha, kept=kept)
        alpha = self.relative_alpha * float(training.task(rows).row_weights.mean())
        return LogisticExamples(
            self, rows, gamma=1.0, alpha=alpha, kept=embed(self.norm, kept, np.float32), encoded=kept
        )

    def encode(self, X: Any) -> np.ndarray:
        return encode(self.encoding, read_whole(X))

    def evidence(self, X: Any) -> Evidence:
        """The parts are the columns. A blank has each number's median, and none of a column's categories."""
        encoded = self.encoding.encode(read_whole(X)).astype(np.float64)
        return lambda row: self._credits(encoded[row])

    def _credits(self, encoded: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        encoding = self.encoding
        each = np.zeros((encoding.count, len(self.solution.intercept)))
        if not encoding.columns:
            return each, self.encoded_scores(np.zeros((1, 1)))[0]

        def scores(shown: np.ndarray) -> np.ndarray:
            def work(span: slice) -> np.ndarray:
                return self.encoded_scores(encoded * shown[span][:, encoding.sources])

            return stack_tiles(work, (len(shown), each.shape[1]), 256, dtype=np.float64)

        count = len(encoding.columns)
        credits, blank = shapley_credits(scores, count, int(np.clip(_EVIDENCE_PASSES // (2 * count), 1, _MOST_ORDERS)))
        each[[column.position for column in encoding.columns]] = credits
        return each, blank

    def previews(self, X: Any, rows: np.ndarray) -> list[Preview]:
        """The most important columns."""
        encoding, table, shown = self.encoding, as_columns(read_whole(X)), []
        if encoding.columns:
            if self.importances is None:
                sample = encoding.encode(table.take(np.arange(0, len(table), len(table) // _WEIGHED_ROWS + 1)))
                shares = norm_shares(self.norm, sample, encoding.sources)
            else:
                shares = self.importances[[column.position for column in encoding.columns]]
            columns = encoding.select(table)[0]
            for place in np.argsort(-shares, kind="stable")[:_CELLS_SHOWN]:
                position = encoding.columns[place].position
                shown.append((encoding.names[position] if encoding.names else f"x{position}", columns[place]))
        return [Cells(tuple((name, shown_value(column.iloc[row])) for name, column in shown)) for row in rows]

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
    shape = (len(X), norm.width)
    return stack_tiles(lambda span: norm(X[span].astype(np.float64)), shape, rows_per_tile(32 * shape[1]), dtype=dtype)


def shown_value(cell: object) -> object:
    return None if pd.isna(cell) is True else cell
