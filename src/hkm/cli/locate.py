"""`hkm locate`."""

import os
import re
from collections.abc import Iterator, Sequence
from itertools import chain
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Option

from hkm.cli.inputs import Reader, check_output, load_automatic, reads_data
from hkm.cli.options import DataPaths, Label, ModelPath
from hkm.cli.predict import identities
from hkm.cli.terminal import print_facts
from hkm.runtime.atomic import replacing
from hkm.runtime.errors import InputError

if TYPE_CHECKING:
    from hkm.auto.maps import EvidenceMap, Spot
    from hkm.io.data import Data

_BATCH = 32  # inputs whose maps are held at a time
_LONGEST_NAME = 50  # characters of a file's name that are kept: at four bytes each, any file system takes them


@reads_data
def locate(
    read: Reader,
    model: ModelPath,
    data: DataPaths,
    output: Annotated[Path, Option("--output", "-o", metavar="FOLDER", help="The folder to write to.")],
    label: Label = None,
    spots: Annotated[int, Option(metavar="N", min=1, help="The strongest spots to list for each input.")] = 3,
    overlays: Annotated[bool, Option(help="Draw each map over its input.")] = True,
) -> None:
    """Show where in each image or series the evidence lies: overlays, arrays and a CSV of the strongest spots."""
    from hkm.cli.labels import output_named
    from hkm.io.writing import write_csv

    estimator = load_automatic(model, "hkm locate", detectors=True)
    _check_folder(output, data)
    items = read(data, like=estimator, labels=False)
    labels = estimator.map_labels
    asked = None if label is None else output_named(label, labels)
    columns = dict(identities(items))
    on_map = [title for title in ("map_x", "map_y") if columns.pop(title, None) is not None]  # the tile's centre
    titles, names = zip(*columns.items())
    who, stems = list(zip(*names)), _stems(items)
    located = _located(estimator, items)
    first = next(located)  # a model that has no maps is refused before anything is written
    output.mkdir(exist_ok=True)
    check_output(output / "spots.csv", [model, *data])

    def rows() -> Iterator[tuple[Any, ...]]:
        for row, (found, prediction) in enumerate(chain([first], located)):
            shown = estimator.sought_output(found) if asked is None else asked
            _write_arrays(output / "arrays" / f"{stems[row]}.npz", found, labels)
            if overlays:
                _write_overlay(output / "overlays" / f"{stems[row]}.png", estimator, items, row, found, shown)
            for rank, spot in enumerate(found.spots(shown, spots), 1):
                place = _place(items, row, spot) + (_on_map(items, row, spot) if on_map else [])
                yield (*who[row], prediction, labels[shown], rank, f"{spot.value:.4g}", *place)

    axes = ["y", "x"] if len(first[0].edges) == 2 else ["sample", *["at_seconds"] * bool(items.reading.rate)]
    write_csv(output / "spots.csv", [*titles, "prediction", "label", "rank", "value", *axes, *on_map], rows())
    written = {"Spots": output / "spots.csv", "Arrays": output / "arrays"}
    print_facts(written | ({"Overlays": output / "overlays"} if overlays else {}))


def _check_folder(folder: Path, data: Sequence[Path]) -> None:
    if folder.exists() and not folder.is_dir():
        raise InputError(f"{folder} is a file, but hkm locate writes a folder. Give -o another name.")
    for path in data:
        if path.is_dir() and folder.resolve().is_relative_to(path.resolve()):
            raise InputError(f"{folder} lies in {path}, where its pictures would be read as data. Give another -o.")
        if any(path.resolve().is_relative_to(folder.resolve() / part) for part in ("overlays", "arrays")):
            raise InputError(f"Cannot write to {folder}: this command reads {path}. Give -o another name.")


def _located(estimator: Any, items: "Data") -> Iterator[tuple["EvidenceMap", Any]]:
    """Each input's map and prediction."""
    from hkm.cli.predict import prediction_texts
    from hkm.runtime.progress import stage
    from hkm.runtime.source import take
    from hkm.runtime.tiles import spans

    with stage("Locating", len(items.X)) as advance:
        for span in spans(len(items.X), _BATCH):
            X = take(items.X, span)
            yield from zip(estimator.locate(X), prediction_texts(estimator, X))
            advance(len(X))


def _stems(items: "Data") -> list[str]:
    """A relative path for each input that no other has, whatever the case. Files keep their subfolders."""
    if items.named_by == "file":
        paths = [Path(os.path.abspath(name)) for name in items.names]
        common = os.path.commonpath([path.parent for path in paths])
        parts = [path.relative_to(common).with_suffix("").parts for path in paths]
    else:
        parts = [(f"{items.named_by}_{name}",) for name in items.names]
    stems, repeats = [], dict[str, int]()
    for row, each in enumerate(parts):
        stem = "/".join(re.sub(r"[^\w .+=-]|^\.", "_", part[-_LONGEST_NAME:]) for part in each)
        stem += "" if items.starts is None else "_at_" + "_".join(map(str, items.starts[row].reshape(-1)))
        repeats[stem.casefold()] = count = repeats.get(stem.casefold(), 0) + 1
        stems.append(stem if count == 1 else f"{stem} ({count})")
    return stems


def _place(items: "Data", row: int, spot: "Spot") -> list[Any]:
    """In the whole file, of which the input may be a window."""
    import numpy as np

    place = [int(at) for at in (spot.centre if items.starts is None else np.add(items.starts[row], spot.centre))]
    return [*place, round(place[0] / items.reading.rate, 6)] if len(place) == 1 and items.reading.rate else [*place]


def _on_map(items: "Data", row: int, spot: "Spot") -> list[Any]:
    from hkm.cli.scenes import map_cells

    return map_cells(items.X[row : row + 1].coordinates(spot.centre)[0])


def _write_arrays(path: Path, found: "EvidenceMap", labels: Sequence[Any]) -> None:
    import numpy as np

    names = ("row_edges", "column_edges") if len(found.edges) == 2 else ("edges",)
    edges: dict[str, Any] = dict(zip(names, found.edges))
    path.parent.mkdir(parents=True, exist_ok=True)
    with replacing(path) as draft, draft.open("wb") as file:
        np.savez(file, values=found.values, labels=np.array(labels, str), **edges)


def _write_overlay(path: Path, estimator: Any, items: "Data", row: int, found: "EvidenceMap", shown: int) -> None:
    import numpy as np

    from hkm.report.overlays import overlay, png_bytes
    from hkm.runtime.source import take

    (preview,) = estimator.previews(take(items.X, slice(row, row + 1)), np.array([0]))
    path.parent.mkdir(parents=True, exist_ok=True)
    with replacing(path) as draft:
        draft.write_bytes(png_bytes(overlay(preview, found, shown, estimator.full_evidence)))
