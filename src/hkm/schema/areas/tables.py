"""The table recipe."""

from hkm.schema.areas.common import CHOICES
from hkm.schema.records import Area, Record

AREA = Area(
    "Tables",
    modules=("hkm.auto",),
    records=(
        Record(
            "TableModel",
            "The fitted table recipe",
            encoding="The `TableEncoding`",
            norm="The `TableNorm`",
            solution="The `Solution`",
            relative_alpha="The penalty, relative to the size of the problem",
            **CHOICES,
        ),
        Record(
            "TableNorm",
            "An encoded row x becomes s = scales * bend(x), and then (s + s @ into @ onto, weights * s[apart])",
            bent="The coordinates on which the bend is piecewise linear. It leaves the others alone",
            knots="For each of those, the ends of its pieces",
            levels="What the bend makes of each knot",
            scales="A factor for each coordinate",
            into="The left factor of the mixing in the Euclidean part",
            onto="Its right factor",
            apart="The coordinates in the city-block part",
            weights="A factor for each of those",
        ),
        Record(
            "TableEncoding",
            "A table's columns as numbers",
            count="The number of training columns",
            names="Their names, if they had any",
            columns="A `NumberColumn` or a `LabelColumn` for each one in use",
            dropped="The reason for each other one, by its position",
        ),
        Record(
            "NumberColumn",
            "Each part x of a column becomes arcsinh((x - center) / spread) / size",
            position="The column's place in the training table",
            date="Whether it holds dates",
            parts="0 for a number. For a date, those that varied of: the moment, the weekday, and the cosine and sine "
            "of the season and of the time of day",
            centers="A centre for each part",
            spreads="A spread for each part",
            sizes="A size for each part",
            gaps="Whether one more number marks an empty cell",
        ),
        Record(
            "LabelColumn",
            "A number for each label of a column",
            position="The column's place in the training table",
            levels="The labels. Any other is zero in all the numbers",
        ),
    ),
)
