"""`hkm features`."""

from itertools import chain
from pathlib import Path
from typing import Annotated

from typer import Option

from hkm.cli.inputs import Reader, check_output, in_batches, load_automatic, reads_data
from hkm.cli.options import DataPaths, ModelPath, dash_is_none
from hkm.cli.predict import identities
from hkm.runtime.errors import InputError


@reads_data
def features(
    read: Reader,
    model: ModelPath,
    data: DataPaths,
    output: Annotated[
        Path | None,
        Option(
            "--output",
            "-o",
            metavar="FILE",
            callback=dash_is_none,
            help="A .csv, .npy or .npz. [default: CSV on standard output]",
        ),
    ] = None,
) -> None:
    """Write the model's representation of each file, row or window, for other tools."""
    from hkm.io.writing import write_csv, write_rows

    form = "" if output is None else output.suffix.lower()
    if output is not None:
        if form not in (".csv", ".npy", ".npz", ""):
            raise InputError(f"Cannot tell what kind of file {output} should be. End its name in .csv, .npy or .npz.")
        check_output(output, [model, *data])
    estimator = load_automatic(model, "hkm features")
    items = read(data, like=estimator, labels=False)
    names, (titles, cells) = estimator.get_feature_names_out(), zip(*identities(items))
    with in_batches(estimator, items, estimator.transform, "Features", result_bytes=8 * len(names)) as batches:
        if output is None or form not in (".npy", ".npz"):
            rows = chain.from_iterable(chain([next(batches)], batches))
            lines = ((*who, *(float(f"{number:.6g}") for number in row.tolist())) for *who, row in zip(*cells, rows))
            write_csv(output, [*titles, *names], lines)
        else:
            beside = {"names": items.names, **dict(zip(titles[1:], cells[1:]))} if form == ".npz" else None
            write_rows(output, (len(items.names), len(names)), batches, beside)
