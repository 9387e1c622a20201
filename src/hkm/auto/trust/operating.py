"""The operating point: thresholds that find a wanted share of some labels, and what they cost in false alarms."""

from collections.abc import Mapping
from dataclasses import dataclass
from math import floor
from typing import Any

import numpy as np
from scipy import special

from hkm.auto.trust.estimate import LEVEL
from hkm.data.names import listed
from hkm.machines.labelling import Labelling
from hkm.runtime.errors import InputError, check_number, suggest
from hkm.schema.binding import stored

_ROUNDS = 500  # of lowering thresholds in turn; those that still fall then are asking for the same examples
_VANISHED = 1e-100  # a threshold that is still falling here would only come to rest by underflow
_SLACK = 1 - 1e-9  # so that the example that sets a threshold passes it, whatever the rounding


@stored
@dataclass(frozen=True)
class OperatingPoint:
    """A label is chosen from this probability `threshold` up, so as to find the share `wanted` of its examples.

    Of the left-out examples, that finds the share `recall` of the `examples` that have the label; on new data expect
    one within `recall_interval` (95%). It also raises `false_alarms` on that share of the others, and `precision` is
    the share of its finds that are right.
    """

    wanted: float
    threshold: float
    examples: int
    recall: float
    recall_interval: tuple[float, float]
    false_alarms: float
    precision: float


def wanted_recalls(recall: Any, labels: list[Any]) -> np.ndarray:
    """A share for each label, or NaN."""
    if not isinstance(recall, Mapping | None):
        raise InputError(f"recall must be a dict from class to share, such as {{{labels[-1]!r}: 0.9}}; got {recall!r}.")
    wanted = np.full(len(labels), np.nan)
    for label, share in (recall or {}).items():
        if label not in labels:
            raise InputError(
                f"recall names {label!r}, which is not among the classes {listed(labels)}.{suggest(label, labels)}"
            )
        if check_number(f"The recall of {label!r}", share, above=0) > 1:
            raise InputError(f"The recall of {label!r} is a share, such as 0.9 for 90%; got {share!r}.")
        wanted[labels.index(label)] = share
    return wanted


def thresholds_for(task: Labelling, chances: np.ndarray, wanted: np.ndarray) -> np.ndarray:
    """Those at which the left-out `chances` give the `wanted` recalls. A label that no row has gets none.

    Classes compete for the same rows, so each threshold is lowered in turn until none has to be. If that never ends,
    the recalls cannot all be had, and each threshold is that which would serve its class alone.
    """
    labels = np.flatnonzero(~np.isnan(wanted) & task.targets.any(axis=0)).tolist()

    def lowered(thresholds: np.ndarray) -> np.ndarray:
        found = np.full(len(wanted), np.nan)
        for label in labels:
            own = chances[task.targets[:, label] > 0]
            passing = np.sort(own[:, label] / task.rivalry(own, thresholds, label))
            found[label] = _SLACK * passing[_rank(len(own), wanted[label]) - 1]
        return found

    thresholds = alone = lowered(np.full(len(wanted), np.nan))
    for _ in range(_ROUNDS):
        thresholds, before = lowered(thresholds), thresholds
        if np.array_equal(thresholds, before, equal_nan=True):
            return thresholds
        if np.any(thresholds < _VANISHED):
            break
    return alone


def _rank(count: int, recall: float) -> int:
    """Which of `count` probabilities, from the lowest, a new one passes with a chance of at least `recall`."""
    return int(np.clip(floor((1 - recall) * (count + 1) + 1e-9), 1, count))


def operating_points(
    task: Labelling, chances: np.ndarray, wanted: np.ndarray, thresholds: np.ndarray
) -> dict[int, OperatingPoint]:
    """For each label that has a threshold."""
    chosen = task.targets_of(task.choose(chances, thresholds), len(wanted)) > 0
    points = {}
    for label in np.flatnonzero(~np.isnan(thresholds)).tolist():
        present, raised = task.targets[:, label] > 0, chosen[:, label]
        count, found = int(present.sum()), int(np.sum(present & raised))
        # The share of a distribution that lies above the k-th highest of n draws is Beta(k, n + 1 - k).
        low, high = special.betaincinv(max(found, 1e-9), count + 1 - found, [(1 - LEVEL) / 2, (1 + LEVEL) / 2])
        points[label] = OperatingPoint(
            wanted=float(wanted[label]),
            threshold=float(thresholds[label]),
            examples=count,
            recall=found / count,
            recall_interval=(float(low), max(float(high), found / count)),
            false_alarms=int(np.sum(raised & ~present)) / max(len(task) - count, 1),
            precision=found / max(int(raised.sum()), 1),
        )
    return points
