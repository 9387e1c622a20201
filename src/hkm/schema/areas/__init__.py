"""Every record that hkm declares, an area to a module."""

from hkm.schema.areas import (
    automatic,
    densities,
    detection,
    images,
    local,
    machines,
    networks,
    reading,
    results,
    series,
    tables,
)
from hkm.schema.records import Field

AREAS = (
    networks.AREA,
    machines.AREA,
    densities.AREA,
    automatic.AREA,
    images.AREA,
    series.AREA,
    local.AREA,
    tables.AREA,
    detection.AREA,
    reading.AREA,
    reading.DATA,
    results.AREA,
)
AREA_OF = {record.name: area for area in AREAS for record in area.records}
RECORDS = {record.name: record for area in AREAS for record in area.records}

# What any estimator may have beside its parameters and fitted attributes.
SETTINGS = {"output_config": Field("What `set_output` chose", attribute="_sklearn_output_config")}
