"""From left-out scores of good examples to a threshold, and to figures that say how good it is."""

from math import log
from typing import Any

import numpy as np
from scipy import special

_TAIL = 0.25  # of the scores, the highest, whose fall is carried on beyond the last
_MARGIN = 0.01  # in spreads: a score that ties with good ones, up to rounding, is no alarm
_ENDS = np.array([0.025, 0.975])


def threshold_for(scores: np.ndarray, false_alarms: float) -> float:
    """The score that a new good example passes with the chance `false_alarms`.

    It passes the k-th highest of n with the chance k / (n + 1). Beyond the highest the tail is taken to be exponential.
    """
    if (expected := false_alarms * (len(scores) + 1)) >= 1:
        return float(np.quantile(scores, 1 - false_alarms, method="weibull")) + _MARGIN
    start, *tail = np.sort(scores)[-1 - max(2, int(_TAIL * len(scores))) :]
    return float(tail[-1] - (np.mean(tail) - start) * log(expected)) + _MARGIN


def false_alarm_interval(count: int, false_alarms: float) -> tuple[float, float]:
    """A 95% interval for the true share of false alarms, where `count` independent scores set the threshold."""
    expected = false_alarms * (count + 1)
    low, high = special.betaincinv(max(expected, 1), max(count + 1 - max(expected, 1), 1), _ENDS)
    return (float(low) if expected >= 1 else 0.0), float(high)


def detection_figures(good: np.ndarray, bad: np.ndarray, threshold: float) -> dict[str, Any]:
    """Those figures that scores of `good` and of `bad` examples define. Either may be empty."""
    figures: dict[str, Any] = {"false_alarms": float(np.mean(good > threshold))} if len(good) else {}
    if len(bad):
        caught = int(np.count_nonzero(bad > threshold))
        figures |= {"recall": caught / len(bad), "recall_interval": _share_interval(caught, len(bad))}
    if len(good) and len(bad):
        from sklearn.metrics import average_precision_score, roc_auc_score  # slow, and no prediction needs them

        truth, scores = np.arange(len(good) + len(bad)) >= len(good), np.append(good, bad)
        figures["auc"] = float(roc_auc_score(truth, scores))
        figures["average_precision"] = float(average_precision_score(truth, scores))
    return figures


def _share_interval(hits: int, count: int) -> tuple[float, float]:
    """Clopper and Pearson's, at 95%."""
    low = special.betaincinv(hits, count - hits + 1, _ENDS[0]) if hits else 0.0
    high = special.betaincinv(hits + 1, count - hits, _ENDS[1]) if hits < count else 1.0
    return float(low), float(high)
