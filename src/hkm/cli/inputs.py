"""The options of every command that reads data, and data handed to a model in the form that it takes."""

import functools
import inspect
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import replace
from math import inf, prod
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Option

import hkm
from hkm.cli.options import DayFirst, Decimal, Device, Encoding, Header, KeepNa, Memory, Scheduler, Sheet, Threads
from hkm.cli.terminal import say, working
from hkm.runtime.atomic import check_writable
from hkm.runtime.errors import InputError

if TYPE_CHECKING:
    from hkm.io.data import Data

Reader = Callable[..., "Data"]

_BATCH_ROWS = {"image": 4096, "series": 4096, "table": 65_536}
_FORMS = {"CSV": (".csv",), "HTML": (".html", ".htm"), "a model file": (".hkm",), "ONNX": (".onnx",)}
_OTHER_FORMS = (
    ".tsv",
    ".xlsx",
    ".xls",
    ".ods",
    ".parquet",
    ".pq",
    ".json",
    ".npy",
    ".npz",
    ".pdf",
    ".svg",
    ".gz",
    ".zip",
)


def _shared_options(
    target: Annotated[
        list[str] | None, Option(metavar="COLUMN", help="The column or array to predict. Repeat it for several.")
    ] = None,
    id: Annotated[str | None, Option(metavar="COLUMN", help="A column that names the rows.")] = None,
    root: Annotated[Path | None, Option(metavar="FOLDER", help="Where the files that a table lists are.")] = None,
    part: Annotated[str | None, Option(metavar="NAME", help="The split of an .npz: train, val or test.")] = None,
    nodata: Annotated[float | None, Option(metavar="VALUE", help="The value of a missing pixel or sample.")] = None,
    channels_first: Annotated[
        bool | None,
        Option("--channels-first/--channels-last", help="Where an array has its channels.", show_default=False),
    ] = None,
    rate: Annotated[int | None, Option(metavar="HZ", help="The sample rate to which sound is brought.")] = None,
    window: Annotated[
        str | None,
        Option(
            metavar="LENGTH", help="Cut recordings into windows (samples, or a time such as 0.5s), images into tiles."
        ),
    ] = None,
    hop: Annotated[str | None, Option(metavar="LENGTH", help="The step between windows. [default: the window]")] = None,
    encoding: Encoding = "utf-8",
    text: Annotated[
        list[str] | None, Option(metavar="COLUMN", help="Tables: a column that is text, whatever it looks like.")
    ] = None,
    keep_na: KeepNa = False,
    decimal: Decimal = None,
    day_first: DayFirst = None,
    header: Header = None,
    sheet: Sheet = None,
    threads: Threads = None,
    memory: Memory = None,
    device: Device = None,
    scheduler: Scheduler = None,
) -> None: ...


def reads_data(command: Callable[..., None]) -> Callable[..., None]:
    """Give a command the shared options. Its first argument becomes `hkm.read` under them, with the notes shown.

    That reader also takes `quiet`, which shows no notes, and its `text` adds to the user's.
    """
    shared = inspect.signature(_shared_options).parameters
    _, *own = inspect.signature(command).parameters.values()

    @functools.wraps(command)
    def run(
        threads: int | None, memory: str | None, device: str | None, scheduler: str | None, **arguments: Any
    ) -> None:
        how = {name: arguments.pop(name) for name in shared if name in arguments}

        def read(paths: Sequence[Path], *, quiet: bool = False, text: Sequence[str] = (), **more: Any) -> "Data":
            data = hkm.read(paths, **{**how, **more, "text": [*(how["text"] or ()), *text]})
            for note in () if quiet else data.notes:
                say(note)
            return data

        with working(threads, memory, device, scheduler):
            command(read, **arguments)

    parameters = [*own, *shared.values()]
    run.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    run.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    return run


def check_output(output: Path, inputs: Sequence[Path], form: str | None = None) -> None:
    """Refuse at once an output that cannot be written, would replace an input, or is named for another `form`."""
    from hkm.io.folders import MEDIA_SUFFIXES

    def reads(path: Path) -> bool:
        within = output.suffix.lower() in MEDIA_SUFFIXES and output.resolve().is_relative_to(path.resolve())
        return within or output.samefile(path)

    if output.is_file() and any(path.exists() and reads(path) for path in inputs):
        raise InputError(f"Cannot write {output}: this command reads that file. Give the output another name.")
    if str(output) == "-":
        raise InputError("This cannot go to standard output. Give a file name in place of '-'.")
    if form is not None:
        known = {*MEDIA_SUFFIXES, *_OTHER_FORMS}.union(*_FORMS.values())
        if output.suffix.lower() in known - {*_FORMS[form]}:
            raise InputError(f"{output} would be {form}, not what its name says. End the name in {_FORMS[form][0]}.")
    check_writable(output)


def load_predictor(path: Path) -> Any:
    try:
        model = hkm.load(path)
    except InputError as error:
        from hkm.io.folders import MEDIA_SUFFIXES

        if path.is_dir() or path.suffix.lower() in (*MEDIA_SUFFIXES, *_OTHER_FORMS, *_FORMS["CSV"]):
            raise InputError(f"{error} Give the model that hkm fit wrote, and then the data.") from None
        raise
    if not hasattr(model, "predict"):
        raise InputError(f"{path} holds a {type(model).__name__}, which makes no predictions. Use it from Python.")
    if not any(name.endswith("_") for name in vars(model)):
        raise InputError(f"{path} holds a {type(model).__name__} that was saved before it was fitted.")
    return model


def is_detector(model: Any) -> bool:
    return hasattr(model, "false_alarms_")


def load_automatic(path: Path, needed_by: str, *, detectors: bool = False) -> Any:
    model = load_predictor(path)
    if is_detector(model) and not detectors:
        raise InputError(
            f"{needed_by} needs a classifier or a regressor, but {path} is a detector, which has predict, evaluate and "
            "locate."
        )
    if not hasattr(model, "kind_"):
        raise InputError(f"{needed_by} needs a model from hkm fit, but {path} holds a {type(model).__name__}.")
    return model


def need_labels(data: "Data", paths: Sequence[Path]) -> None:
    from hkm.data.names import listed

    if data.y is not None:
        return
    if data.reading.table is not None:
        columns = listed(list(data.reading.table.kinds), most=20)
        raise InputError(f"Name the column of {paths[0]} to predict with --target. Its columns are {columns}.")
    raise InputError(
        f"{paths[0]} has no labels. Give a folder with a subfolder per class, a CSV of file names and labels, "
        "an .npz with X and y, or X.npy followed by y.npy. To learn from good examples alone, use hkm fit --detect."
    )


@contextmanager
def in_batches(
    model: Any, data: "Data", work: Callable[[Any], Any], label: str, *, result_bytes: int = 0
) -> Iterator[Iterator[Any]]:
    """Yield `work(X)` for one batch of the inputs after another, so that each result can be written and forgotten."""
    import numpy as np

    from hkm.data.images import LazyImages
    from hkm.runtime.on_disk import OnDisk, Unreadable, on_disk
    from hkm.runtime.progress import stage
    from hkm.runtime.source import take
    from hkm.runtime.tiles import rows_per_tile, spans

    X = on_disk(data.X)
    item_bytes = 4 * prod(X.shape[1:]) if isinstance(X, np.ndarray | OnDisk) else 0
    size = rows_per_tile(item_bytes + result_bytes, ideal_bytes=inf, most=_BATCH_ROWS[data.kind])

    def results(advance: Callable[[float], None]) -> Iterator[Any]:
        for span in spans(len(X), size) or [slice(0, 0)]:
            try:
                with inputs_for(model, replace(data, X=take(X, span))) as batch:
                    result = work(batch)
            except InputError as error:
                if not span.start or isinstance(X, LazyImages) or isinstance(error, Unreadable):
                    raise
                raise InputError(f"Counting from item {span.start:,}: {error}") from None
            advance(span.stop - span.start)
            yield result

    with nullcontext(lambda amount: None) if len(X) <= size else stage(label, len(X)) as advance:
        yield results(advance)


@contextmanager
def inputs_for(model: Any, data: "Data") -> Iterator[Any]:
    """Yield the inputs as `model` takes them. The automatic estimators take them as read; the others take arrays."""
    if hasattr(model, "kind_"):
        yield data.X
        return
    try:
        yield _plain_array(model, data.X)
    except ValueError as error:  # scikit-learn's own checks of an input
        raise InputError(str(error).split("\n")[0]) from None


def _plain_array(model: Any, X: Any) -> Any:
    import numpy as np

    from hkm.data.batches import is_frame
    from hkm.data.names import find_columns

    names = getattr(model, "feature_names_in_", None)
    if names is not None and is_frame(X):
        return X.iloc[:, find_columns(list(names), list(X.columns), "The table")].set_axis(names, axis=1)
    array = np.asarray(X)
    return array.reshape(len(array), -1) if array[0].size == getattr(model, "n_features_in_", None) else array
