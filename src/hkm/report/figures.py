"""Numbers and headings as the terminal and the report show them."""

from collections.abc import Mapping
from math import isnan
from typing import Any

_TARGETS_SHOWN = 4
_METRICS = {
    "accuracy": ("accuracy", ".1%"),
    "balanced_accuracy": ("balanced accuracy", ".1%"),
    "auc": ("AUC", ".3f"),
    "average_precision": ("average precision", ".3f"),
    "log_loss": ("log-loss", ".4f"),
    "rmse": ("RMSE", None),
    "mae": ("MAE", None),
    "r2": ("R2", ".4f"),
}


def number_text(value: float, digits: int = 4, sign: str = "") -> str:
    """`value` with at least `digits` digits, and no exponent unless it is tiny or vast. `sign` may be "+"."""
    return format(value, f"{sign},.0f" if 10**digits - 0.5 <= abs(value) < 1e12 else f"{sign}.{digits}g")


def choice_title(key: str) -> str:
    """The heading for a key of `choices_`. Programs rely on the keys, so these keep their spelling."""
    return "Most important" if key == "weightiest" else key[:1].upper() + key[1:]


def metric_texts(metrics: Mapping[str, Any]) -> dict[str, str]:
    """The headline figures among `metrics` under their names, but for those that the data leaves undefined."""
    return {
        title: number_text(metrics[key]) if form is None else format(metrics[key], form)
        for key, (title, form) in _METRICS.items()
        if key in metrics and not isnan(metrics[key])
    }


def label_text(model: Any, label: Any) -> str:
    """One example's class, tags or targets."""
    if getattr(model, "tagged", False):
        return "; ".join(str(tag) for tag, present in zip(model.classes_, label) if present) or "no tag"
    if hasattr(model, "classes_"):
        return str(label)
    return "; ".join(number_text(number, 5) for number in label.ravel()[:_TARGETS_SHOWN])


def column_importances(model: Any) -> dict[str, float]:
    """Each column's share under its name or its number from 1, the largest first. Empty if the model has none."""
    shares = getattr(model, "feature_importances_", ())
    names = map(str, getattr(model, "feature_names_in_", range(1, len(shares) + 1)))
    return dict(sorted(zip(names, map(float, shares)), key=lambda pair: -pair[1]))
