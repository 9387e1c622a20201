"""The series recipe."""

from hkm.schema.areas.common import NETWORK_MODEL
from hkm.schema.records import Area, Record

AREA = Area(
    "Series",
    modules=("hkm.auto",),
    records=(
        Record(
            "SeriesModel",
            "The fitted series recipe",
            intake="The `SeriesIntake`",
            network="The `Network` that gives the features",
            **NETWORK_MODEL,
        ),
        Record(
            "SeriesIntake",
            "Each channel becomes (x - offset) / scale",
            length="The usual length of a series",
            offset="A number for each channel, or none if each series loses its own mean",
            scale="A divisor for each channel",
            mixing="A matrix that reduces very many channels, if any",
            cyclic="Whether a series' end joins its start",
        ),
    ),
)
