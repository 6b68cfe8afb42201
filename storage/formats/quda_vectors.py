"""QUDA's null-vector files: one SciDAC field with all of a level's vectors at each site."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from mgsetup.storage.errors import FormatError
from mgsetup.storage.formats import lime
from mgsetup.storage.formats.checksums import Checksum, require_equal, scidac_sums, xor_parts
from mgsetup.storage.formats.content import first_bytes
from mgsetup.storage.formats.output import covering, replacing
from mgsetup.storage.formats.slab import Box, Dims, SiteArray

Vectors = NDArray[np.complex64]


@dataclass(frozen=True)
class QudaVectorFile:
    path: Path
    dims: Dims
    vectors: int
    components: int
    sites: SiteArray
    dtype: np.dtype[Any]
    stated_checksum: Checksum

    def read(self, origin: Sequence[int], extent: Sequence[int]) -> tuple[Vectors, Checksum]:
        """A box as (T, Z, Y, X, vectors, components), and its part of the checksum."""
        box = Box.inside(self.dims, origin, extent)
        field = np.empty((*box.shape, self.vectors, self.components), np.complex64)
        parts = []
        for times, slab in box.slabs(self.sites.site_bytes):
            stored = self.sites.read(slab)
            with np.errstate(all="ignore"):  # The checksum names damaged numbers.
                field[times] = stored.view(self.dtype).reshape(field[times].shape)
            parts.append(scidac_sums(stored, slab.site_ranks(self.dims)))
        return field, xor_parts(parts)

    def check_checksums(self, parts: Iterable[Checksum]) -> None:
        """`parts` come from boxes that tile the lattice, in any order."""
        require_equal(self.path, self.stated_checksum, xor_parts(parts))


def open_quda_vectors(path: str | Path) -> QudaVectorFile:
    path = Path(path)
    if not lime.MAGIC.startswith(first_bytes(path)[:4]):
        raise FormatError(f"{path}: not a QUDA vector file, which is a LIME file")
    field = lime.LimeField(path)
    datatype = field.tag(lime.PRIVATE_RECORD, "datatype") or ""
    dims = field.scidac_dims()
    if dims is None or not datatype.endswith("ColorSpinorField"):
        raise FormatError(f"{path}: not a QUDA vector file: its datatype is {datatype[:60]!r}")
    if field.tag("scidac-record-xml", "subset") == "parity":
        raise FormatError(f"{path}: the vectors cover one parity only; both are needed")
    spins, colours, vectors = (
        field.integer(lime.PRIVATE_RECORD, name) for name in ("spins", "colors", "datacount")
    )
    if min(spins, colours, vectors) < 1:
        raise FormatError(f"{path}: the header's spins, colors and datacount must be positive")
    dtype = field.complex_type(field.tag(lime.PRIVATE_RECORD, "precision") or "")
    sites = field.sites(dims, vectors * spins * colours * dtype.itemsize)
    checksum = field.stated_checksum()
    return QudaVectorFile(path, dims, vectors, spins * colours, sites, dtype, checksum)


def quda_file_name(prefix: str | Path, level: int, vectors: int) -> Path:
    return Path(f"{prefix}_level_{level}_nvec_{vectors}")


def write_quda_vectors(
    path: str | Path,
    dims: Sequence[int],
    time_slices: Iterable[Vectors],
    *,
    vectors: int,
    spins: int,
    colours: int,
    provenance: str = "",
) -> None:
    """Streams (t, Z, Y, X, vectors, spins × colours) slabs to `path` in single precision."""
    sizes, vector_bytes = tuple(dims), 8 * spins * colours
    slabs = covering(sizes, (vectors, spins * colours), time_slices)
    with replacing(Path(path)) as temporary, temporary.open("wb") as file:
        lime.write_description(
            file,
            sizes,
            lime.xml("info", creator="mgsetup", provenance=provenance),
            datatype=f"QUDA_FNs{spins}Nc{colours}_ColorSpinorField",
            precision="F",
            colors=colours,
            spins=spins,
            typesize=vector_bytes,
            datacount=vectors,
        )
        stored = (slab.astype(">c8", order="C") for slab in slabs)
        lime.write_data(file, lime.SCIDAC_DATA, sizes, vectors * vector_bytes, stored)
