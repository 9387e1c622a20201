"""Densities, the classifiers that vote by them, and vector quantisation."""

from hkm.schema.areas.common import CLASSES, INPUTS, VALIDATION, Fields
from hkm.schema.records import Area, Record

_POINTS: Fields = {**INPUTS, "points_": "The training inputs"}
_VOTER: Fields = {
    **_POINTS,
    **CLASSES,
    **VALIDATION,
    "kernel_": "The kernel that gives distances, or none for Euclidean ones",
    "columns_": "For each class, its column in the tally of votes",
    "labels_": "For each point, the column that it votes for",
    "votes_": "The weight of one vote in each column",
}
_NEIGHBOURS: Fields = {"k_": "The number of neighbours"}
_BANDWIDTH: Fields = {"bandwidth_": "The window's width: a number, one for each column, or a matrix"}

AREA = Area(
    "Densities",
    modules=("hkm.density",),
    records=(
        Record(
            "ParzenDensity",
            "A sum of windows",
            **_POINTS,
            **_BANDWIDTH,
            weights_="Each point's share, if they differ",
            widths_="Each point's factor on the bandwidth, if it is adaptive",
            bounds_="The columns' limits, if there are any",
            grid_="The `ParzenGrid`, if that method is used",
        ),
        Record(
            "ParzenGrid",
            "A density on a grid, in units of the bandwidth",
            corner="The place of the first node",
            fineness="Nodes to a bandwidth",
            heights="The density at each node",
            strays="The points that the grid leaves out",
        ),
        Record(
            "HistogramDensity",
            "Counts in equal cells",
            **INPUTS,
            width_="A cell's width along each column",
            origin_="A corner of cell zero",
            cells_="The indices of the occupied cells",
            weights_="Their shares of the data",
        ),
        Record("KNNDensity", "A density from the distance to the k-th neighbour", **_POINTS, **_NEIGHBOURS),
        Record("ParzenClassifier", "A vote weighted by windows", **_VOTER, **_BANDWIDTH),
        Record("KNNClassifier", "A vote among neighbours", **_VOTER, **_NEIGHBOURS),
        Record(
            "HVQ",
            "Hierarchical vector quantisation",
            **INPUTS,
            item_shape_="The shape of one input",
            dtype_="The NumPy type of decoded inputs",
            parts_="The lowest level's entries, as numbers",
            spellings_="Each higher level's entries, as indices into the level below",
        ),
    ),
)
