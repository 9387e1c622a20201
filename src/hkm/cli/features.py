"""`hkm features`."""

from pathlib import Path
from typing import Annotated

from typer import Option

from hkm.cli.inputs import Reader, check_output, inputs_for, load_automatic, reads_data
from hkm.cli.options import DataPaths, ModelPath
from hkm.cli.predict import identities
from hkm.runtime.atomic import replacing
from hkm.runtime.errors import InputError


@reads_data
def features(
    read: Reader,
    model: ModelPath,
    data: DataPaths,
    output: Annotated[
        Path | None,
        Option("--output", "-o", metavar="FILE", help="A .csv, .npy or .npz. [default: CSV on standard output]"),
    ] = None,
) -> None:
    """Write the model's representation of each file, row or window, for other tools."""
    import numpy as np

    from hkm.io.writing import write_csv

    form = "" if output is None else output.suffix.lower()
    if output is not None:
        if form not in (".csv", ".npy", ".npz", ""):
            raise InputError(f"Cannot tell what kind of file {output} should be. End its name in .csv, .npy or .npz.")
        check_output(output, [model, *data])
    estimator = load_automatic(model, "hkm features")
    items = read(data, like=estimator, labels=False)
    with inputs_for(estimator, items) as X:
        rows = np.asarray(estimator.transform(X), np.float32)
    titles, cells = zip(*identities(items))
    if output is None or form not in (".npy", ".npz"):
        lines = ((*who, *(float(f"{number:.6g}") for number in row.tolist())) for *who, row in zip(*cells, rows))
        write_csv(output, [*titles, *estimator.get_feature_names_out()], lines)
        return
    with replacing(output) as draft, draft.open("wb") as file:
        if form == ".npy":
            np.save(file, rows)
        else:
            np.savez(file, X=rows, names=np.array(items.names), **dict(zip(titles[1:], cells[1:])))
