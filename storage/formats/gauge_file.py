"""What every gauge format offers. A format supplies its header's facts and one slab."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from mgsetup.storage.errors import FormatError
from mgsetup.storage.formats.checksums import Checksum, mismatch, xor_parts
from mgsetup.storage.formats.fields import StatedPlaquette
from mgsetup.storage.formats.links import LINK_SHAPE, SITE_BYTES, Links, unpack_rows
from mgsetup.storage.formats.slab import Box, Dims, SiteArray

# How far rounding moves a plaquette between the writer's links and the stored ones.
DOUBLE_ROUNDING = 1e-10
SINGLE_ROUNDING = 1e-6

ASK_FOR_SIZES = "give its lattice sizes (x, y, z, t) as dims in the set-up file, or with --dims"
OFFER_TO_TRUST = (
    "if only the header is wrong, read the file with --trust-links, "
    "or with trust_links = true at the top of the set-up file"
)


def rounding_of(complex_bytes: int, rows: int = 3) -> float:
    """A dropped row comes back only as well as the link was unitary, often to single precision."""
    return DOUBLE_ROUNDING if complex_bytes == 16 and rows == 3 else SINGLE_ROUNDING


class Hints(NamedTuple):
    """What the user says of a file."""

    dims: Dims | None
    trust_links: bool


@dataclass(frozen=True, kw_only=True)
class GaugeFile(ABC):
    """A gauge file whose header has been checked. It holds no open handle, and pickles."""

    format: str
    path: Path
    dims: Dims
    stated_plaquette: StatedPlaquette | None = None
    stated_checksum: Checksum = ()
    rounding: float = DOUBLE_ROUNDING
    join_sums: Callable[[Iterable[Checksum]], Checksum] = xor_parts
    trust_links: bool = False
    """A wrong checksum or plaquette is then only noted, in `overruled`."""
    overruled: dict[str, str] = field(default_factory=dict, init=False, compare=False)
    """What was wrong with the "checksum" and the "plaquette", once each has been checked."""

    def read(
        self, origin: Sequence[int], extent: Sequence[int], out: Links | None = None
    ) -> tuple[Links, Checksum]:
        """A box's links as stored, (T, Z, Y, X, 4, 3, 3), and its part of the checksum."""
        box = Box.inside(self.dims, origin, extent)
        links = np.empty((*box.shape, *LINK_SHAPE), np.complex128) if out is None else out
        with np.errstate(all="ignore"):  # Damaged numbers are for the caller's checks to name.
            parts = [self._read_slab(slab, links[times]) for times, slab in box.slabs(SITE_BYTES)]
        return links, self.join_sums(parts)

    def check_checksums(self, parts: Iterable[Checksum]) -> None:
        """`parts` come from boxes that tile the lattice, in any order."""
        stated = self.stated_checksum
        if stated and (problem := mismatch(stated, self.join_sums(parts))):
            self._object("checksum", problem, "the file is damaged: ")

    def plaquette_matches(self, measured: float, margin: float = 0.0) -> bool:
        if self.stated_plaquette is None:
            return True
        value, last_digit = self.stated_plaquette
        return abs(measured - value) <= last_digit + self.rounding + margin

    def check_plaquette(self, measured: float) -> None:
        if self.stated_plaquette and not self.plaquette_matches(measured):
            self._object(
                "plaquette",
                f"the header's plaquette is {self.stated_plaquette.value:.12g}, "
                f"but the links give {measured:.12g}",
            )

    def _object(self, check: str, problem: str, verdict: str = "") -> None:
        if not self.trust_links:
            raise FormatError(f"{self.path}: {verdict}{problem}; {OFFER_TO_TRUST}")
        self.overruled[check] = problem

    @abstractmethod
    def _read_slab(self, box: Box, out: Links) -> Checksum:
        """Fills `out`, and returns the box's part of the checksum."""


@dataclass(frozen=True, kw_only=True)
class RowFile(GaugeFile):
    """Two or three rows of each link, site after site."""

    sites: SiteArray
    dtype: np.dtype[Any]
    sums: Callable[[NDArray[Any], NDArray[np.int64]], Checksum] | None = None
    """Of the stored bytes of some sites, given their ranks."""
    time_link_first: bool = False

    def _read_slab(self, box: Box, out: Links) -> Checksum:
        stored = self.sites.read(box)
        unpack_rows(stored, self.dtype, out[..., ::-1, :, :] if self.time_link_first else out)
        return self.sums(stored, box.site_ranks(self.dims)) if self.sums else ()
