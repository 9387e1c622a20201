"""What a user must be told of a model before acting on it."""

from typing import Any

import numpy as np

from hkm.auto.trust.operating import OperatingPoint
from hkm.data.names import listed
from hkm.machines.labelling import Labelling

_LEAST_EXAMPLES = 5  # left out of one class, below which its recall says nothing
_SURE = 2.0  # standard errors by which a ranking must beat chance
_VAGUE = 0.2  # the width of an interval for a recall that deserves a warning: about 35 examples at 90%


def guessing(task: Labelling, metrics: dict[str, Any], lowest: float, baseline: float) -> list[str]:
    """If neither the accuracy, whose interval starts at `lowest`, nor the ranking is clearly better than chance."""
    counts = task.targets.sum(axis=0)
    counts = counts[(counts > 0) & (counts < len(task))]
    if lowest > baseline or not len(counts):
        return []
    variances = (len(task) + 1) / (12 * counts * (len(task) - counts))  # of Mann and Whitney's AUC under chance
    labels = len(task.ranked_labels(list(metrics["recall"])))
    if metrics["auc"] - 0.5 > _SURE * np.sqrt(variances.mean() / labels):
        return []
    return [
        f"This model may be no better than guessing: its left-out accuracy is {metrics['accuracy']:.1%}, where the "
        f"commonest answer gives {baseline:.1%}, and its AUC is {metrics['auc']:.2f}."
    ]


def missed(task: Labelling, recalls: dict[Any, float], set_by_user: list[Any]) -> list[str]:
    """Labels of which most examples are missed, other than those whose recall the user chose."""
    counts = dict(zip(recalls, task.targets.sum(axis=0).astype(int).tolist()))
    poor = [label for label, recall in recalls.items() if recall < 0.5 and counts[label] >= _LEAST_EXAMPLES]
    poor = sorted((label for label in poor if label not in set_by_user), key=recalls.__getitem__)
    if not poor:
        return []
    worst, others = poor[0], f", and most of {listed(poor[1:], most=4)}" if poor[1:] else ""
    return [
        f"This model misses most of {worst!r}{others}: it finds {recalls[worst]:.0%} of {counts[worst]:,} left-out "
        f"examples of {worst!r}. To find more, at the cost of false alarms, set recall={{{worst!r}: 0.9}} "
        f"(--recall {worst}=0.9)."
    ]


def unsure(wanted: dict[Any, float], points: dict[Any, OperatingPoint]) -> list[str]:
    """Recalls that were asked for, but are out of reach or rest on few examples."""
    said = []
    for label, share in wanted.items():
        if (point := points.get(label)) is None:
            said.append(f"No left-out example is {label!r}, so its recall cannot be set.")
            continue
        low, high = point.recall_interval
        if point.recall < share - 1e-9:
            said.append(
                f"The recalls that were asked for cannot all be had: that of {label!r} is {point.recall:.0%}, not "
                f"{share:.0%}. Ask for less of one."
            )
        elif high - low > _VAGUE:
            said.append(
                f"The threshold of {label!r} rests on only {point.examples:,} left-out examples of it, so its recall "
                f"on new data may be anywhere from {low:.0%} to {high:.0%}."
            )
    return said
