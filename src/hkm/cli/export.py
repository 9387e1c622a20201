"""`hkm export`."""

from pathlib import Path
from typing import Annotated

from typer import Option

import hkm
from hkm.cli.inputs import Reader, check_output, load_automatic, reads_data
from hkm.cli.options import ModelPath
from hkm.cli.terminal import print_facts
from hkm.runtime.resources import format_bytes


@reads_data
def export(
    read: Reader,
    model: ModelPath,
    output: Annotated[Path, Option("--output", "-o", metavar="FILE", help="The ONNX file to write.")],
    check: Annotated[
        list[Path] | None, Option(metavar="DATA", help="Data on which to check the file. [default: generated inputs]")
    ] = None,
) -> None:
    """Write a model as one ONNX file, which runs without Python."""
    check_output(output, [model, *(check or ())], "ONNX")
    estimator = load_automatic(model, "hkm export", detectors=True)
    X = read(check, like=estimator, labels=False).X if check else None
    difference = hkm.export(estimator, output, X=X)
    print_facts(
        {
            "Saved": f"{output}, {format_bytes(output.stat().st_size)}",
            "Checked": f"within {difference:.1g} of hkm's answers, on {'the given' if check else 'generated'} inputs",
        }
    )
