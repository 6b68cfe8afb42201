"""What Grid says of a field in its own way, in the LIME files that it writes."""

import re

from mgsetup.storage.formats.fields import StatedPlaquette, parse_integer, parse_plaquette
from mgsetup.storage.formats.lime import LimeField
from mgsetup.storage.formats.slab import Dims, checked_dims

LINK_DATATYPE = "GRID_[FD]_LorentzVector4_ColourMatrix[0-9]+"

_RECORD = "grid-format"


def stated_dims(field: LimeField) -> Dims | None:
    listed = field.text(_RECORD).partition("<dimension>")[2].partition("</dimension>")[0]
    sizes = re.findall("<elem>([^<]*)</elem>", listed)
    if not sizes:
        return None
    return checked_dims(field.path, [parse_integer(field.path, "dimension", n) for n in sizes])


def stated_plaquette(field: LimeField) -> StatedPlaquette | None:
    """The SciDAC checkpointer leaves it at 0."""
    stated = parse_plaquette(field.path, field.tag(_RECORD, "plaquette") or "0")
    return stated if stated.value else None
