"""The `[[level]]` and `[vectors]` tables. An action may extend both."""

from math import log10
from typing import Annotated, ClassVar, Literal, Self

from pydantic import ConfigDict, Field, model_validator

from mgsetup.storage.tables import Count, Extents, Location, Table

MOST_VECTORS = 128
MOST_MODES = 2048
MOST_LEVELS = 8
STANDARD_TOLERANCE = 5e-6
"""That of effort 1. Effort is the one setting for the vectors' quality."""

Method = Literal["filter", "cg", "bicgstab"]


def tolerance_of(effort: float) -> float:
    return float(f"{STANDARD_TOLERANCE * 10 ** (1 - effort):.6g}")


def effort_of(tolerance: float) -> float:
    return 1 + log10(STANDARD_TOLERANCE / tolerance)


class Relaxation(Table):
    """How null vectors are made. A level takes from the top of the file what it leaves out."""

    method: Method | None = None
    effort: Annotated[float, Field(ge=-4, le=6)] | None = None
    tolerance: Annotated[float, Field(ge=1e-12, lt=1)] | None = None
    max_iterations: Count | None = None

    @model_validator(mode="after")
    def _one_goal(self) -> Self:
        self.refuse_both("effort", "tolerance")
        return self

    @property
    def goal(self) -> float | None:
        """The tolerance, however it was given."""
        if self.effort is None:
            return self.tolerance
        return tolerance_of(self.effort)


class Level(Relaxation):
    """One coarsening."""

    block: Extents | None = None
    vectors: Annotated[int, Field(ge=1, le=MOST_VECTORS)] | None = None
    quda_file: Location | None = None
    deflate: Annotated[int, Field(ge=0, le=MOST_MODES, exclude_if=lambda modes: not modes)] = 0

    other_names: ClassVar[dict[str, str]] = {
        "block": "block_size geo_block_size",
        "vectors": "nvec nbasis null_vectors test_vectors",
        "deflate": "deflation modes n_ev nev",
    }


class FullLevel(Level):
    """A level with nothing left to choose. It keeps the keys that its action adds."""

    model_config = ConfigDict(extra="allow")

    block: Extents
    vectors: int
    method: Method
    tolerance: float


class Vectors(Table):
    """Where all levels' vectors come from."""

    start_from: Location | None = None
    refresh_steps: Annotated[int, Field(ge=0, le=1_000_000)] = 16
    repair: bool = Field(default=True, exclude_if=bool)
    """Whether vectors from there that solve badly may be refreshed further, or made anew."""
