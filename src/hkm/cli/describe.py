"""`hkm info`, and the description of a model that `fit` prints too."""

from collections.abc import Mapping
from typing import Any

import hkm
from hkm.cli.options import Json, ModelPath
from hkm.cli.terminal import print_facts, print_json, printable
from hkm.report.figures import choice_title
from hkm.runtime.resources import format_bytes


def info(model: ModelPath, as_json: Json = False) -> None:
    """Describe a model, and say whether its file holds training examples."""
    estimator = hkm.load(model)
    facts, size = description(estimator), model.stat().st_size
    if as_json:
        print_json({**facts, "file": model, "bytes": size})
        return
    holds = {
        True: "yes, as they are or as features; share the file as you would the data",
        False: "no; explain and --novelty need them" if facts["kind"] else "no",
        None: "possibly; share the file as you would the data",
    }
    print_description(
        facts, {"Holds examples": holds[facts["holds_examples"]], "File": f"{model}, {format_bytes(size)}"}
    )
    if facts["network"] is not None:
        print("", *map(printable, facts["network"].splitlines()), sep="\n")


def description(model: Any) -> dict[str, Any]:
    """What any estimator can tell of itself. What it cannot is None."""
    reading = getattr(model, "reading_", None)
    symmetry, network = getattr(model, "symmetry_", None), getattr(model, "network_", None)
    task = "classification" if hasattr(model, "classes_") else "regression" if hasattr(model, "predict") else None
    return {
        "estimator": type(model).__name__,
        "parameters": model.get_params(deep=False) if not hasattr(model, "kind_") else None,
        "task": task,
        "kind": getattr(model, "kind_", None),
        "examples": getattr(model, "n_examples_", None),
        "classes": getattr(model, "classes_", None),
        "targets": getattr(reading, "targets", None) or None,
        **{name: getattr(reading, name, None) for name in ("rate", "window", "hop", "nodata")},
        "symmetry": None if symmetry is None else str(symmetry),
        "choices": getattr(model, "choices_", {}),
        "validation_score": getattr(model, "validation_score_", None),
        "validation_interval": getattr(model, "validation_interval_", None),
        "baseline_score": getattr(model, "baseline_score_", None),
        "holds_examples": getattr(model, "holds_examples_", None),
        "network": None if network is None else str(network),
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
        "Classes": None if classes is None else f"{len(classes):,}: {listed(classes.tolist(), most=12)}",
        "Sample rate": facts["rate"] and f"{facts['rate']:,} Hz",
        "Windows": facts["window"] and f"{facts['window']:,} samples, every {facts['hop']:,}",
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
    print_facts({label: text for label, text in {**lines, **more}.items() if text is not None})
