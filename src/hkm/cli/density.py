"""`hkm density`."""

import csv
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option

import hkm
from hkm.cli.inputs import check_output
from hkm.cli.options import CsvOutput, DayFirst, Decimal, Encoding, Header, KeepNa, Memory, Sheet, Threads
from hkm.cli.terminal import say, working
from hkm.runtime.errors import InputError

if TYPE_CHECKING:
    import pandas as pd

    from hkm.io.table.files import TableOptions

_GRID_ROWS = 100_000


def density(
    data: Annotated[Path, Argument(metavar="DATA", help="A table, or an array of rows.", show_default=False)],
    columns: Annotated[
        str | None, Option(metavar="A,B", help="The columns to use. [default: all that hold numbers]")
    ] = None,
    plot: Annotated[
        Path | None, Option(metavar="FILE", help="Draw one or two columns' density: a .png, .svg or .pdf.")
    ] = None,
    output: CsvOutput = None,
    id: Annotated[str | None, Option(metavar="COLUMN", help="A column that names the rows.")] = None,
    bandwidth: Annotated[
        str, Option(metavar="H", help="A number, one per column, or auto, scott, silverman, sheather-jones, loo, sqrt.")
    ] = "auto",
    window: Annotated[str, Option(metavar="SHAPE", help="gaussian, cube, epanechnikov or triangular.")] = "gaussian",
    adaptive: Annotated[bool, Option("--adaptive", help="Widen the windows where rows are sparse.")] = False,
    bounds: Annotated[
        str | None, Option(metavar="LOW:HIGH", help="Limits of the values, such as 0:1 or 0:, or a pair per column.")
    ] = None,
    method: Annotated[
        str | None,
        Option(metavar="NAME", help=f"exact or grid. [default: grid past {_GRID_ROWS:,} rows of one or two columns]"),
    ] = None,
    encoding: Encoding = "utf-8",
    keep_na: KeepNa = False,
    decimal: Decimal = None,
    day_first: DayFirst = None,
    header: Header = None,
    sheet: Sheet = None,
    threads: Threads = None,
    memory: Memory = None,
) -> None:
    """Write a CSV with the natural log of the Parzen density at each row."""
    from hkm.io.table.files import TableOptions
    from hkm.io.writing import write_csv

    _check_outputs(data, output, plot)
    model = hkm.ParzenDensity(bandwidth=_bandwidth(bandwidth), window=window, adaptive=adaptive, bounds=_bounds(bounds))
    with working(threads, memory):
        frame, names = _read(data, columns, id, TableOptions(encoding, keep_na, decimal, day_first, header, sheet))
        if plot is not None and frame.shape[1] > 2:
            raise InputError(f"--plot draws one or two columns, but there are {frame.shape[1]}. Choose with --columns.")
        logs = _fit_and_score(model, frame, method)
        if plot is not None:
            from hkm.report.density import plot_density

            plot_density(model, list(frame.columns), plot)
        write_csv(output, [str(names.name), "log_density"], zip(names, logs))


def _check_outputs(data: Path, output: Path | None, plot: Path | None) -> None:
    if plot is not None:
        from hkm.report.density import figure_format

        check_output(plot, [data])
        figure_format(plot)
        if output is not None and output.resolve() == plot.resolve():
            raise InputError(f"--output and --plot both name {plot}. Give each its own file.")
    if output is not None:
        check_output(output, [data], "CSV")


def _bandwidth(text: str) -> Any:
    try:
        widths = [float(part) for part in text.split(",")]
    except ValueError:
        return text.strip().lower()
    return widths if len(widths) > 1 else widths[0]


def _bounds(text: str | None) -> Any:
    if text is None:
        return None
    try:
        pairs = [[float(end) if end.strip() else None for end in pair.split(":")] for pair in text.split(",")]
        if any(len(pair) != 2 for pair in pairs):
            raise ValueError
    except ValueError:
        raise InputError(
            f"--bounds looks like 0:1, or 0: for one side, or 0:1,: for two columns; got {text!r}."
        ) from None
    return pairs if len(pairs) > 1 else pairs[0]


def _read(path: Path, columns: str | None, id: str | None, options: "TableOptions") -> tuple["pd.DataFrame", Any]:
    """The chosen columns, and a series of the rows' names."""
    import pandas as pd

    from hkm.data.names import find_columns, listed

    wanted = [
        name for name in next(csv.reader([" ".join((columns or "").splitlines())], skipinitialspace=True)) if name
    ]
    frame = _table(path, wanted, id, options)
    names = pd.Series(range(1, len(frame) + 1), name="row")
    if id is not None:
        names = frame.pop(frame.columns[find_columns([id], list(frame.columns), str(path))[0]]).fillna("")
    if wanted:
        frame = frame.iloc[:, list(dict.fromkeys(find_columns(wanted, list(frame.columns), str(path))))]
    others = [name for name, column in frame.items() if column.dtype.kind not in "fiub" or column.isna().all()]
    if others and (wanted or len(others) == frame.shape[1]):
        raise InputError(f"A density needs columns of numbers, but {listed(others)} in {path} cannot be read so.")
    if others:
        say(f"Left out {listed(others)}: not numbers.")
    return frame.drop(columns=others), names


def _table(path: Path, wanted: list[str], id: str | None, options: "TableOptions") -> "pd.DataFrame":
    import pandas as pd

    from hkm.io.table.files import TABLE_SUFFIXES, read_table

    if path.suffix.lower() in (".npy", ".npz"):
        data = hkm.read(path, labels=False)
        if data.kind != "table":
            raise InputError(f"{path} holds {data.kind} data, but a density needs rows of numbers.")
        frame, notes = pd.DataFrame(data.X), data.notes
        frame.columns = [str(number + 1) for number in range(frame.shape[1])]
    elif path.is_dir():
        raise InputError(f"{path} is a folder. Give a table ({', '.join(TABLE_SUFFIXES)}) or an .npy or .npz file.")
    else:
        table = read_table(path, needed=wanted, only=bool(wanted), text=[] if id is None else [id], options=options)
        frame, notes = table.frame, table.notes
    for note in notes:
        say(note)
    return frame


def _fit_and_score(model: Any, frame: "pd.DataFrame", method: str | None) -> list[float | None]:
    """The log-density of each row, and None for one that lacks a value."""
    import numpy as np

    from hkm.data.names import listed

    X = frame.to_numpy(np.float64)
    whole = np.isfinite(X).all(axis=1)
    if not whole.any():
        raise InputError(f"No row has a number in each of {listed(list(frame.columns))}. Choose fewer with --columns.")
    if not whole.all():
        say(f"Rows with a missing or infinite value get no density: {np.count_nonzero(~whole):,} of {len(X):,}.")
    if method is None and whole.sum() > _GRID_ROWS and X.shape[1] <= 2 and not model.adaptive:
        method = "grid"
        say("So many rows are summed on a grid, which is approximate. --method exact sums every pair.")
    model.set_params(method=method or "exact").fit(X[whole])
    say("Bandwidth: " + ", ".join(f"{name} {width:.4g}" for name, width in zip(frame.columns, model.bandwidth_)) + ".")
    logs = np.full(len(X), None)
    logs[whole] = model.score_samples(X[whole]).round(9)
    return logs.tolist()
