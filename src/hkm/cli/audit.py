"""`hkm audit`."""

from pathlib import Path
from typing import Annotated, Any

from typer import Option

from hkm.cli.inputs import Reader, check_output, reads_data
from hkm.cli.options import Backbone, Classify, DataPaths, Effort, Json, Kind, LeaveOutBy, Report, Seed, Tags
from hkm.cli.terminal import print_json, print_table
from hkm.cli.training import fitted, read_labelled
from hkm.report.figures import label_text, number_text
from hkm.runtime.errors import check_choice

_SHOWN = 50


@reads_data
def audit(
    read: Reader,
    data: DataPaths,
    test: Annotated[list[Path] | None, Option(metavar="DATA", help="Also look for copies in this data.")] = None,
    top: Annotated[
        int | None, Option(metavar="N", min=0, help="List the N most suspicious labels. [default: the likely wrong]")
    ] = None,
    leave_out_by: LeaveOutBy = None,
    report: Report = None,
    effort: Effort = "medium",
    backbone: Backbone = None,
    kind: Kind = "auto",
    classify: Classify = None,
    tags: Tags = False,
    seed: Seed = 0,
    as_json: Json = False,
) -> None:
    """List the labels that are likely to be wrong, and the examples that are copies of others."""
    import numpy as np

    from hkm.auto.trust.duplicates import Duplicate
    from hkm.io.data import item_names

    check_choice("--effort", effort, ("low", "medium", "high"))
    if report is not None:
        check_output(report, [*data, *(test or ())], "HTML")
    train = read_labelled(read, data, leave_out_by, kind=kind, classify=classify, tags=tags)
    other = read(test, like=train, labels=False, target=None, id=None, part=None) if test else None
    model = fitted(train, effort=effort, backbone=backbone, random_state=seed)
    found, names = model.audit_labels(train.X), model.example_names_

    def plain(labels: Any) -> list[Any]:
        return [label_text(model, row) for row in np.asarray(labels)] if tags else labels.tolist()

    labels = plain(train.y)
    own, shared = model.copies(train.X, None if other is None else other.X)

    def copy(each: Duplicate, called: tuple[str, ...]) -> dict[str, Any]:
        return {"name": called[each.row], "original": names[each.original], "how": each.how}

    listed = zip(found.rows[: found.likely if top is None else top], plain(found.suggested), found.suspicion)
    findings = {
        "examples": len(names),
        "likely_wrong": found.likely,
        "labels": [
            {"name": names[row], "label": labels[row], "suggested": suggested, "suspicion": suspicion}
            for row, suggested, suspicion in listed
        ],
        "duplicates": [
            {**copy(each, names), "labels_differ": labels[each.row] != labels[each.original]} for each in own
        ],
    }
    if other is not None:
        called = item_names(other)
        findings["test_duplicates"] = [copy(each, called) for each in shared]
    if report is not None:
        from hkm.report.page import write_report

        write_report(model, report, X=train.X)
    (print_json if as_json else _print)(findings)


def _print(findings: dict[str, Any]) -> None:
    def text(label: Any) -> str:
        if isinstance(label, list):
            return "; ".join(map(text, label))
        return number_text(label, 5) if isinstance(label, float) else str(label)

    print(f"Likely wrong labels: {findings['likely_wrong']:,} of {findings['examples']:,}")
    rows = [
        [each["name"], text(each["label"]), text(each["suggested"]), f"{each['suspicion']:.4g}"]
        for each in findings["labels"]
    ]
    if rows:
        print_table([["Example", "Label", "Suggested", "Suspicion"], *rows], left=3)
    elif not findings["likely_wrong"]:
        print("--top N lists the most suspicious all the same.")
    for key, title in (
        ("duplicates", "Copies among the examples"),
        ("test_duplicates", "Test items that copy an example"),
    ):
        if key in findings:
            print(f"\n{title}: {len(findings[key]):,}")
            _print_copies(findings[key])


def _print_copies(copies: list[dict[str, Any]]) -> None:
    first = sorted(copies, key=lambda each: not each.get("labels_differ"))[:_SHOWN]
    rows = [
        [each["name"], each["original"], each["how"] + ", labels differ" * each.get("labels_differ", 0)]
        for each in first
    ]
    if rows:
        print_table([["Copy", "Original", "How"], *rows], left=3)
    if len(copies) > _SHOWN:
        print(f"and {len(copies) - _SHOWN:,} more; --json lists them all.")
