"""The local reading of images and series."""

from hkm.schema.records import Area, Field, Record

AREA = Area(
    "Local readings",
    modules=("hkm.auto",),
    records=(
        Record(
            "LocalModel",
            "A global reading joined with local ones. Its scores are whole_weights * the global ones + the sum of "
            "weights * the local ones + offsets",
            whole="The global reading, such as an `ImageModel`, whose intake the local ones share",
            readings="The `LocalReading` records, which all have one grid",
            whole_weights="A number for each output",
            weights="A number for each reading and output",
            offsets="A number for each output",
            shares="The weight of each reading's map, for each output",
            background_class="The class, if any, whose map is minus the highest of the others",
            logits="Whether the scores are on the scale of log-probabilities",
            left_out_scores="The joined `LeftOut` scores",
            left_out_local="The readings' scores of those rows",
            folds="The fold of each of those rows",
            local_choices="What was chosen, in words",
        ),
        Record(
            "LocalReading",
            "A window with the features f responds with f @ templates + biases, of shape (2, folds, outputs). "
            "A score is the log mean exp of the first responses plus the mean of the second, averaged over the folds",
            name="The kind of feature map, in a word",
            maps="The `FeatureMaps`",
            templates="An array (features, 2, folds, outputs)",
            biases="An array (2, folds, outputs)",
            level="For each output, what its map takes from the first response's mean over the folds",
        ),
        Record(
            "FeatureMaps",
            "A network's maps of the input's transforms are turned back and averaged over the group, and over each "
            "window of cells. Such a mean m gives the feature m / sqrt(m + floor)",
            size="The height and width to which images are resized. A series has none, and is continued at both ends "
            "by its point reflection: evenly to the fewest whole cells that hold a window, then by `reach` cells",
            cell="The pixels or samples along a cell",
            window="The cells along a window. Windows are one cell apart",
            reach="The cells beyond its own that a cell's features depend on. A series drops so many at each end",
            group="The name of the group, if any",
            network="The `Network` that gives a vector for each cell",
            width="The length of that vector",
            floor="Under the root",
            blind_ends=Field("Whether the first and the last cell of a series count as 0", default=False),
        ),
    ),
)
