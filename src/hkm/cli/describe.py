"""`hkm info`, and the description of a model that `fit` prints too."""

from collections.abc import Mapping
from math import isnan
from operator import itemgetter
from typing import Any

import hkm
from hkm.cli.detect import detector_facts, detector_lines
from hkm.cli.evaluate import headline
from hkm.cli.inputs import is_detector
from hkm.cli.options import Json, ModelPath
from hkm.cli.recall import point_text
from hkm.cli.terminal import print_facts, print_json, print_table, printable, say
from hkm.report.figures import choice_title, column_importances
from hkm.runtime.resources import format_bytes

_RECALLS_SHOWN = 6


def info(model: ModelPath, as_json: Json = False) -> None:
    """Describe a model, and say whether its file holds training examples."""
    estimator = hkm.load(model)
    facts, size = description(estimator), model.stat().st_size
    if as_json:
        print_json({**facts, "file": model, "bytes": size})
        return
    holds = {
        True: "yes, as they are or as features; share the file as you would the data",
        False: "no; explain and --novelty need them" if facts["kind"] and not is_detector(estimator) else "no",
        None: "possibly; share the file as you would the data",
    }
    print_description(
        facts, {"Holds examples": holds[facts["holds_examples"]], "File": f"{model}, {format_bytes(size)}"}
    )
    if importances := facts["feature_importances"]:
        print()
        print_table([["Column", "Importance"], *([name, f"{share:.1%}"] for name, share in importances.items())])
    for caution in facts["warnings"]:
        say(f"Warning: {caution}")
    if facts["network"] is not None:
        print("", *map(printable, facts["network"].splitlines()), sep="\n")


def description(model: Any) -> dict[str, Any]:
    """What any estimator can tell of itself. What it cannot is None."""
    reading = getattr(model, "reading_", None)
    symmetry, network = getattr(model, "symmetry_", None), getattr(model, "network_", None)
    task = "classification" if hasattr(model, "classes_") else "regression" if hasattr(model, "predict") else None
    judged = hasattr(model, "training_")
    return {
        "estimator": type(model).__name__,
        "parameters": model.get_params(deep=False) if not hasattr(model, "kind_") else None,
        "task": model.training_.task_type.name if judged else task,
        "kind": getattr(model, "kind_", None),
        "examples": getattr(model, "n_examples_", None),
        "classes": getattr(model, "classes_", None),
        "targets": getattr(reading, "targets", None) or None,
        **{name: getattr(reading, name, None) for name in ("rate", "window", "hop", "nodata")},
        "symmetry": None if symmetry is None else str(symmetry),
        "gain": getattr(model, "gain_", None),
        "choices": getattr(model, "choices_", {}),
        "validation_score": getattr(model, "validation_score_", None),
        "validation_interval": getattr(model, "validation_interval_", None),
        "baseline_score": getattr(model, "baseline_score_", None),
        "validation_metrics": model.validation_metrics_ if judged else None,
        "operating_points": {label: vars(point) for label, point in getattr(model, "operating_points_", {}).items()},
        "feature_importances": column_importances(model) or None,
        "warnings": model.cautions() if judged else [],
        "holds_examples": getattr(model, "holds_examples_", None),
        "network": None if network is None else str(network),
        **(detector_facts(model) if is_detector(model) else {}),
    }


def print_description(facts: Mapping[str, Any], more: Mapping[str, object]) -> None:
    from hkm.auto.kinds import kind_named
    from hkm.data.names import listed

    classes, score = facts["classes"], facts["validation_score"]
    parameters = ", ".join(f"{name}={value!r:.60}" for name, value in (facts["parameters"] or {}).items())
    lines = {
        "Model": facts["estimator"] + (f" for {facts['kind']} data" if facts["kind"] else f"({parameters})"),
        "Examples": facts["examples"] and f"{facts['examples']:,}",
        "Target": facts["targets"] and "column " * facts["targets"][0].isdigit() + listed(facts["targets"]),
        "Tags" if facts["task"] == "tags" else "Classes": None
        if classes is None
        else f"{len(classes):,}: {listed(classes.tolist(), most=12)}",
        "Sample rate": facts["rate"] and f"{facts['rate']:,} Hz",
        "Windows": facts["window"] and f"{facts['window']:,} long, every {facts['hop']:,}",
        "No-data value": facts["nodata"],
        "Symmetry": facts["symmetry"] or ("none" if facts["kind"] and kind_named(facts["kind"]).axes else None),
        **{choice_title(label): text for label, text in facts["choices"].items()},
    }
    if score is not None:
        name, guess, form = ("R2", "mean", ".3f") if classes is None else ("accuracy", "commonest", ".1%")
        lines[f"Estimated {name}"] = f"{score:{form}}"
        if facts["validation_interval"] is not None:
            low, high = facts["validation_interval"]
            lines[f"Estimated {name}"] += f" (95% interval {low:{form}} to {high:{form}})"
            lines[f"Guessing the {guess}"] = f"{facts['baseline_score']:{form}}"
    lines |= detector_lines(facts) if facts["task"] == "detection" else _left_out_lines(facts)
    print_facts({label: text for label, text in {**lines, **more}.items() if text is not None})


def _left_out_lines(facts: Mapping[str, Any]) -> dict[str, str]:
    """The figures that the estimate does not already give. Of many classes, the recalls of the hardest."""
    metrics = {
        key: figure for key, figure in (facts["validation_metrics"] or {}).items() if key not in ("accuracy", "r2")
    }
    lines = headline(metrics, "Left-out ")
    if recalls := sorted((pair for pair in metrics.get("recall", {}).items() if not isnan(pair[1])), key=itemgetter(1)):
        more = f", and {len(recalls) - _RECALLS_SHOWN:,} higher" if len(recalls) > _RECALLS_SHOWN else ""
        lines["Left-out recall"] = ", ".join(f"{name} {share:.1%}" for name, share in recalls[:_RECALLS_SHOWN]) + more
    return lines | {f"Threshold for {label}": point_text(point) for label, point in facts["operating_points"].items()}
