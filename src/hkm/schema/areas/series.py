"""The series recipe."""

from hkm.schema.areas.common import NETWORK_MODEL
from hkm.schema.records import Area, Field, Record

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
            range=Field("The `SeriesRange`, if it is known", default=None),
            clip="The largest magnitude that a sample may then have",
            gain=Field(
                'With "ignore", each channel is first scaled to the size that offset and scale give', default="keep"
            ),
        ),
        Record(
            "SeriesRange",
            "What the training series were like, for each channel",
            deviations="The least and the greatest standard deviation within a series that varies",
            levels="The least and the greatest mean of a series",
            filled="Whether every series had samples",
            varying="Whether no series was constant",
        ),
    ),
)
