"""Each kind of fitted model, from its inputs to its scores."""

from collections.abc import Callable, Sequence
from functools import singledispatch
from typing import Any, NamedTuple

from hkm.auto.image.recipe import ImageModel
from hkm.auto.series.recipe import SeriesModel
from hkm.auto.table.model import TableModel
from hkm.exporting.head import head_scores
from hkm.exporting.images import ImagePort, image_inputs
from hkm.exporting.network import features
from hkm.exporting.ports import Port
from hkm.exporting.series import SeriesPort, series_inputs
from hkm.exporting.tables import TablePort, table_scores
from hkm.runtime.errors import InputError


class Reading(NamedTuple):
    """`each(item)` gives tensors for one item of the `port`. Those are stacked, and `finish` turns them into the scores
    (n, outputs) and the maps, if there are any."""

    port: Port
    each: Callable[[Any], Sequence[Any]]
    finish: Callable[..., tuple[Any, Any]]


@singledispatch
def reading(model: object) -> Reading:
    if backbone := getattr(model, "backbone", None):
        raise InputError(f"The backbone {backbone.name} cannot be exported, since its weights are not in the model.")
    raise InputError(f"A {type(model).__name__} cannot be exported.")


@reading.register
def _(model: ImageModel) -> Reading:
    def each(pixels: Any) -> list[Any]:
        return [features(model.network, image_inputs(model.intake, pixels)).values.reshape(-1)]

    return Reading(ImagePort(model.intake), each, lambda rows: (head_scores(model.head, rows), None))


@reading.register
def _(model: SeriesModel) -> Reading:
    def each(samples: Any) -> list[Any]:
        return [features(model.network, series_inputs(model.intake, samples, model.network)).values.reshape(-1)]

    return Reading(SeriesPort(model.intake), each, lambda rows: (head_scores(model.head, rows), None))


@reading.register
def _(model: TableModel) -> Reading:
    return Reading(TablePort(model.encoding), lambda row: [table_scores(model, row)[0]], lambda scores: (scores, None))
