"""What `hkm predict` adds for the tiles of a scene: their places, and a picture of the predictions."""

from collections.abc import Iterable, Sequence
from math import isnan
from pathlib import Path
from typing import TYPE_CHECKING, Any

from hkm.cli.inputs import check_output, is_detector
from hkm.runtime.errors import InputError

if TYPE_CHECKING:
    from hkm.io.data import Data

Columns = list[tuple[str, Any]]

_SUFFIXES = (".png", ".tif", ".tiff")


def tile_columns(data: "Data") -> Columns:
    """Each tile's corner in pixels and, for GeoTIFFs, its centre on the map."""
    import numpy as np

    assert data.starts is not None
    columns: Columns = list(zip(("top", "left"), data.starts.T.tolist()))
    if hasattr(data.X, "coordinates") and not np.isnan(places := data.X.coordinates()).all():
        columns += zip(("map_x", "map_y"), map(map_cells, places.T))
    return columns


def map_cells(coordinates: Iterable[float]) -> list[float | None]:
    return [None if isnan(at) else float(f"{at:.12g}") for at in coordinates]


class ScenePicture:
    """Gathers the predictions as they are written: a class, or a regression's first target, for each tile."""

    def __init__(self, path: Path, model: Any, tiles: "Data", inputs: Sequence[Path]) -> None:
        if path.suffix.lower() not in _SUFFIXES:
            raise InputError(f"--picture writes a PNG or a TIFF, so end {path} in .png or .tif.")
        if tiles.starts is None or tiles.starts.ndim < 2 or tiles.groups is None:
            raise InputError("--picture draws the tiles of a large image. Give one, with --window.")
        if tiles.groups[0] != tiles.groups[-1]:
            raise InputError("--picture draws one scene, but several were given. Run the command for each.")
        check_output(path, inputs)
        self.path, self.model, self.tiles, self.cells = path, model, tiles, list[Any]()

    def noted(self, columns: Columns) -> Columns:
        self.cells += columns[0][1]
        return columns

    def write(self) -> None:
        from hkm.report.scenes import scene_grid, write_scene_figure, write_scene_tiff

        grid = scene_grid(self.tiles, self.cells, self._classes())
        (write_scene_figure if self.path.suffix.lower() == ".png" else write_scene_tiff)(grid, self.path)

    def _classes(self) -> list[Any] | None:
        if is_detector(self.model):
            return ["normal", "anomaly"]
        if getattr(self.model, "tagged", False):  # each set of tags that occurs
            return sorted(set(self.cells))
        return self.model.classes_.tolist() if hasattr(self.model, "classes_") else None
