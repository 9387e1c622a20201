"""The detector, which learns from good examples alone."""

from hkm.schema.areas.common import CHOICES, INPUTS, Fields
from hkm.schema.records import Area, Record

_MODEL: Fields = {"scales": "A `Scale` for each map, the finest first", **CHOICES}
_GROUP: Fields = {"group": "The group over whose transforms each scale's peak is averaged, if any"}

AREA = Area(
    "Detectors",
    modules=("hkm.auto",),
    records=(
        Record(
            "HKMDetector",
            "The detector. `score_samples` is minus the highest of its scales' peaks",
            **INPUTS,
            kind_="The kind of data",
            model_="The fitted recipe, such as an `ImageDetector`",
            offset_="The `score_samples` below which an input is an anomaly",
            false_alarms_="The share of false alarms for which that was set",
            n_examples_="The number of training examples",
            n_groups_="The number of groups that were left out in turn, if there were any",
            validation_rows_="The training examples that were left out",
            validation_scores_="Their left-out `score_samples`",
            known_bad_scores_="Those of the known bad examples",
            holds_examples_="Whether the memory holds features of examples",
            example_names_="The training examples' names, if they are kept",
            normal_labels_="The labels that the good examples had in their files, if any",
            reading_="The `Reading` of the training files, if there were any",
        ),
        Record(
            "ImageDetector",
            "The fitted detector of images",
            intake="The `ImageIntake`",
            network="The `Network` that gives the map of features",
            **_GROUP,
            **_MODEL,
        ),
        Record(
            "BackboneDetector",
            "The fitted detector of images with a pretrained backbone, which sees them at the intake's size",
            intake="The `ImageIntake`",
            backbone="The `Backbone`, of whose states those after two and three quarters of its depth are used",
            projections="A matrix for each of those. The products are resampled to the first one's grid, and added",
            context="The cells a side over which each product is first averaged, with zeros beyond the edges",
            **_GROUP,
            **_MODEL,
        ),
        Record(
            "SeriesDetector",
            "The fitted detector of series",
            intake="The `SeriesIntake`",
            networks="For each scale, the `Network` that gives its map. The axes after the first are all features",
            **_GROUP,
            **_MODEL,
        ),
        Record(
            "TableDetector",
            "The fitted detector of rows, each of which is one cell with no place",
            encoding="The `TableEncoding`",
            surprises="For each `LabelColumn`, one more feature: this number if a row has none of its levels, else 0",
            **_MODEL,
        ),
        Record(
            "Scale",
            "The cells' distances from a memory are blurred, and become (distance - centre) / spread",
            memory="The `Memory`",
            blur="The deviation in cells of a Gaussian that is cut at four of them, with zeros beyond the edges",
            centre="The median peak of left-out good examples",
            spread="The spread of those peaks",
        ),
        Record(
            "Memory",
            "Entries that stand for good cells. Features f become u = (f - offset) / scale",
            offset="Each feature's mean",
            scale="What it is divided by",
            axes="Principal axes: u becomes v = u @ axes, followed by sqrt(u·u - v·v). None leaves u as it is",
            gains="A factor for each of those numbers",
            reach="The factor of the cell's centre, from 0 to 1 along each axis, which gives the last coordinates",
            entries="The entries' coordinates",
            neighbours="With 1, the distance is that to the nearest entry. Otherwise so many set a window's width h",
            sharpness="An entry weighs exp(-sharpness d² / h²), the nearest as the second. h² is their mean d²",
            scatter="The share of the weighted mean d² in the squared distance. The rest is that to the weighted mean",
        ),
    ),
)
