"""The predictions for the tiles of a scene as a picture: a figure with a legend, or a TIFF that lies on its map."""

import json
import os
import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import tifffile
from matplotlib import colormaps, rc_context
from matplotlib.figure import Figure
from matplotlib.patches import Patch

from hkm.io.data import Data
from hkm.io.image.position import Position, position_of
from hkm.io.image.scenes import SceneTiles
from hkm.report.evidence import drawable
from hkm.runtime.atomic import replacing

_LEGEND_MOST, _NAME_MOST = 30, 40  # classes, the commonest; and characters of a name
_GDAL_NODATA = 42113


@dataclass(frozen=True)
class SceneGrid:
    """A cell of `step` pixels a side around each tile's centre, from `corner` (down, across) on.

    `values` are numbers or, with `classes`, places among those; NaN where a tile was left out.
    """

    values: np.ndarray
    classes: Sequence[Any] | None
    corner: np.ndarray
    step: int
    position: Position | None


def scene_grid(tiles: Data, predictions: Sequence[Any], classes: Sequence[Any] | None) -> SceneGrid:
    """`tiles` are all of one scene."""
    step, side, X = tiles.reading.hop, tiles.reading.window, tiles.X
    assert step and side and tiles.starts is not None
    places, position = tiles.starts // step, None
    if isinstance(X, SceneTiles):
        scene = X.scenes[X.owners[0]]
        size, position = X.sizes[0, :2], position_of(scene.path)
        shape = (scene.size[:2] - size) // step + 1
    else:
        size, shape = np.array(X[0].shape[:2]), places.max(axis=0) + 1
    codes = {name: code for code, name in enumerate(classes or ())}
    values, corner = np.full(shape, np.nan, np.float32), (size - step) / 2
    values[*places.T] = predictions if classes is None else [codes[each] for each in predictions]
    return SceneGrid(values, classes, corner, step, position and position.of_grid(corner, step))


def write_scene_tiff(grid: SceneGrid, path: str | os.PathLike[str]) -> None:
    """A pixel for each tile. Classes are numbered from 0, as the description lists them, and the top value is none."""
    pixels, more, empty = grid.values, {}, "nan"
    if grid.classes is not None:
        dtype = np.min_scalar_type(len(grid.classes))
        pixels, empty = np.nan_to_num(pixels, nan=np.iinfo(dtype).max).astype(dtype), str(np.iinfo(dtype).max)
        more["description"] = json.dumps({"classes": list(map(str, grid.classes))})
        if dtype.itemsize <= 2:
            palette = np.ones((np.iinfo(dtype).max + 1, 3))
            palette[: len(grid.classes)] = _colours(len(grid.classes))[:, :3]
            more["colormap"] = np.rint(65535 * palette.T).astype(np.uint16)  # type: ignore[assignment]
    tags = [*(grid.position.tags() if grid.position else ()), (_GDAL_NODATA, "s", 0, empty)]
    with replacing(path) as draft:
        tifffile.imwrite(draft, pixels, compression="zlib", metadata=None, extratags=tags, **more)


def write_scene_figure(grid: SceneGrid, path: str | os.PathLike[str]) -> None:
    (top, left), (bottom, right) = grid.corner, grid.corner + grid.step * np.array(grid.values.shape)
    with rc_context({"text.parse_math": False, "text.usetex": False}), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")
        figure = Figure(figsize=(9, 7), dpi=150, layout="constrained")
        axes = figure.add_subplot(xlabel="pixels across", ylabel="pixels down")
        how: Any = {"extent": (left, right, bottom, top), "interpolation": "nearest"}
        if grid.classes is None:
            figure.colorbar(axes.imshow(grid.values, **how), label="prediction")
        else:
            colours, count = _colours(len(grid.classes)), len(grid.classes)
            codes = np.nan_to_num(grid.values, nan=count).astype(np.intp)
            axes.imshow(np.uint8(255 * np.vstack([colours, np.zeros(4)]))[codes], **how)  # type: ignore[index]
            shares = np.bincount(codes[codes < count], minlength=count) / np.count_nonzero(codes < count)
            shown = [code for code in np.argsort(-shares, kind="stable")[:_LEGEND_MOST] if shares[code]]
            names = [
                f"{shares[code]:.1%}  {drawable(str(grid.classes[code])[:_NAME_MOST] or 'none')}" for code in shown
            ]
            axes.legend([Patch(color=colours[code]) for code in shown], names, loc="upper left", bbox_to_anchor=(1, 1))
        with replacing(path) as draft:
            figure.savefig(draft, format="png", bbox_inches="tight")


def _colours(count: int) -> np.ndarray:
    """RGBA from 0 to 1, as distinct as their number allows."""
    if count > 20:
        return colormaps["turbo"](np.linspace(0, 1, count))
    return colormaps["tab10" if count <= 10 else "tab20"](np.arange(count))
