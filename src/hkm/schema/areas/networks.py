"""Transformers. Layers, groups, networks and kernels are stored by their public names, and need no record."""

from hkm.schema.areas.common import INPUTS
from hkm.schema.records import Area, Record

AREA = Area(
    "Transformers",
    modules=("hkm.layers", "hkm.kernels", "hkm.features"),
    records=(
        Record(
            "NetworkFeatures",
            "A network's outputs as features",
            **INPUTS,
            network_="The `Network`, with all its templates drawn",
            input_shape_="The shape in which the network takes one input",
        ),
        Record(
            "ZCA",
            "Whitening",
            **INPUTS,
            mean_="What is taken from each flattened input",
            matrix_="What it is then multiplied by",
            item_shape_="The shape of one input",
        ),
    ),
)
