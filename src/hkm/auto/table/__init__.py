"""Tables: whatever no other kind claims."""

from hkm.auto.detection.tables import detect_table
from hkm.auto.kinds import Kind
from hkm.auto.table.copies import merge_copies
from hkm.auto.table.recipe import fit_table

KIND = Kind(
    "table",
    items="rows",
    fit=fit_table,
    claims=lambda X, channels_first: True,
    merge_copies=merge_copies,
    detect=detect_table,
)
