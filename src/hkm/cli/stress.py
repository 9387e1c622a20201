"""`hkm evaluate --stress`."""

from dataclasses import asdict
from typing import TYPE_CHECKING, Any

from hkm.cli.terminal import print_table

if TYPE_CHECKING:
    from hkm.auto.trust.stress import Stress

_MOST_EXAMPLES = 1000  # each is predicted up to 17 times, and so many give a fall to about a point


def check_stress(model: Any) -> None:
    from hkm.auto.kinds import kind_named
    from hkm.auto.trust.stress import drifts_of

    drifts_of(kind_named(model.kind_))


def stressed(model: Any, X: Any, given: Any) -> "Stress":
    from hkm.report.stress import stress_on

    return stress_on(model, X, given, _MOST_EXAMPLES)


def stress_facts(stress: "Stress") -> dict[str, Any]:
    return {**asdict(stress), "worst": asdict(stress.worst)}


def print_stress(stress: "Stress", form: str) -> None:
    rows = [
        [mild.drift, mild.strength, f"{mild.score:{form}}", strong.strength, f"{strong.score:{form}}"]
        for mild, strong in stress.by_drift()
    ]
    print()
    print_table([[f"Drift, on {stress.examples:,} examples", "Mild", "Score", "Strong", "Score"], *rows])
    print()
    print(stress.verdict(form))
