"""The table recipe."""

from hkm.schema.areas.common import CHOICES
from hkm.schema.records import Area, Field, Record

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
            keys=Field("A frame's column labels, if they were not text", default=None),
        ),
        Record(
            "NumberColumn",
            "Each part x of a column becomes arcsinh((x - center) / spread) / size",
            position="The column's place in the training table",
            date="Whether it holds dates",
            parts="0 for a number. For a list, the places that varied. For a date, those that varied of: the moment, "
            "the weekday, and the cosine and sine of the season and of the time of day",
            centers="A centre for each part",
            spreads="A spread for each part",
            sizes="A size for each part",
            gaps="Whether one more number marks an empty cell",
            length=Field("The length of its lists, if each cell is a list of numbers", default=None),
            spelling=Field("The `Spelling` of its text, if training settled anything", default=None),
            usual=Field("What is `Usual` for it. Without that, it is judged by its centre and spread", default=None),
            mark="That number, for an empty cell",
            clip="The most spreads that a value may lie from its centre",
        ),
        Record(
            "LabelColumn",
            "A number for each label of a column",
            position="The column's place in the training table",
            levels="The labels. Any other is zero in all the numbers",
            tidied=Field('Whether cells are first spelled as a file\'s are, so that "NA" is a gap', default=False),
            usual=Field("What is `Usual` for it. Without that, it is judged by its levels", default=None),
            mark="The number that stands at a cell's own label",
        ),
        Record(
            "Spelling",
            "How the text in a frame's column of numbers or dates is read",
            decimal="The decimal mark, if a cell showed it",
            day_first="Whether dates have the day before the month, if a cell showed it",
            unit="What was written after the numbers",
            strays="The words among its values, which count as gaps",
        ),
        Record(
            "Usual",
            "What training leads one to expect of a column. It decides only on warnings",
            gaps="The chance of a gap",
            odd="The chance of a new label, or of a number other than zero beyond the bounds",
            low="The lower bound",
            high="The upper bound",
            least="The lower bound on the magnitude",
        ),
    ),
)
