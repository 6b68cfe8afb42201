"""The settings of a set-up, as the set-up file gives them. `config_file` reads and writes the file.

Types are strict and unknown keys are errors. Every model survives a round trip through JSON, so a
`Setup` can be a flow's parameter. What the lattice decides is filled in by `config_levels`.
"""

import re
from pathlib import Path
from typing import Annotated, Any, Literal, NamedTuple, Self

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    Strict,
    ValidationInfo,
    model_validator,
)

from mgsetup.effort import tolerance_of

MOST_VECTORS = 128
MOST_LEVELS = 8
MOST_TARGETS = 64


def _as_list(value: Any) -> Any:
    return value if isinstance(value, list | tuple) else [value]


def _four(value: Any) -> Any:
    if not isinstance(value, list | tuple) or len(value) != 4:
        raise ValueError("must be a list of four numbers, for x, y, z and t")
    return value


def _directions(value: str) -> str:
    if not re.fullmatch("[xyzt]{0,4}", value):
        raise ValueError('must be some of the letters x, y, z and t, such as "zt"')
    return value


def _located(value: Any, info: ValidationInfo) -> Any:
    """Relative paths start from the set-up file's folder, which the context gives."""
    if not isinstance(value, str | Path) or not str(value).strip() or "\0" in str(value):
        raise ValueError("must be a path in quotes")
    try:
        base = (info.context or {}).get("base", "")
        return str(Path(base, Path(value).expanduser()).absolute())
    except RuntimeError:
        raise ValueError(f"cannot expand the home folder in {value}") from None


Real = Annotated[float, Field(ge=-1e6, le=1e6), AfterValidator(lambda value: value + 0.0)]
"""Adding zero turns −0.0 into 0.0, which must not make another key."""
Positive = Annotated[float, Field(gt=0, le=1e6)]
Count = Annotated[int, Field(ge=1, le=1_000_000)]
Extents = Annotated[tuple[Count, Count, Count, Count], Strict(False), BeforeValidator(_four)]
Angles = Annotated[tuple[Real, Real, Real, Real], Strict(False), BeforeValidator(_four)]
Method = Literal["filter", "cg", "bicgstab"]
Location = Annotated[Path, Strict(False), BeforeValidator(_located)]
_TARGETS = (
    Field(strict=False, min_length=1, max_length=MOST_TARGETS),
    BeforeValidator(_as_list),
)
Kappas = Annotated[tuple[Positive, ...], *_TARGETS]
Masses = Annotated[tuple[Real, ...], *_TARGETS]


class Table(BaseModel):
    """One table of a settings file."""

    model_config = ConfigDict(strict=True, extra="forbid", frozen=True, allow_inf_nan=False)

    def refuse_both(self, one: str, other: str) -> None:
        if getattr(self, one) is not None and getattr(self, other) is not None:
            raise ValueError(f"give {one} or {other}, not both")


class Point(NamedTuple):
    """The parameters that can change while the vectors stay."""

    kappa: float
    mu: float


class Action(Table):
    kappa: Kappas | None = None
    mass: Masses | None = None
    csw: Real | None = None
    csw_space: Real | None = None
    csw_time: Real | None = None
    mu: Real = 0.0
    anisotropy: Positive = 1.0
    rho: Real = 0.0
    time_boundary: Literal["antiperiodic", "periodic"] | None = None
    boundary_angles: Angles | None = None
    boundary_spread: bool = False
    even_odd: Literal["symmetric", "asymmetric"] | None = None
    parity: Literal["even", "odd"] = "even"
    stout_steps: Annotated[int, Field(ge=0, le=1000)] = 0
    stout_weight: Annotated[float, Field(gt=0, le=1)] | None = None

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        self.refuse_both("kappa", "mass")
        self.refuse_both("csw", "csw_space")
        self.refuse_both("csw", "csw_time")
        self.refuse_both("time_boundary", "boundary_angles")
        if self.kappa is None and self.mass is None:
            raise ValueError("needs kappa or mass")
        if len(set(self.kappas)) < len(self.kappas):
            raise ValueError("lists the same mass or kappa twice")
        if (self.csw_space is None) != (self.csw_time is None):
            raise ValueError("csw_space and csw_time go together; give both, or csw")
        if self.rho and self.even_odd == "symmetric":
            raise ValueError('rho needs even_odd = "asymmetric"')
        if self.stout_steps and self.stout_weight is None:
            raise ValueError("stout_steps needs a stout_weight, typically 0.1 to 0.125")
        if self.stout_weight and "stout_steps" not in self.model_fields_set:
            raise ValueError("stout_weight needs stout_steps")
        return self

    def kappa_of(self, mass: float) -> float:
        least = -1 - 3 / self.anisotropy
        if mass <= least:
            raise ValueError(f"mass must be above {least:g}, where kappa is infinite, not {mass:g}")
        return 1 / (2 * (mass - least))

    @property
    def kappas(self) -> tuple[float, ...]:
        return self.kappa or tuple(map(self.kappa_of, self.mass or ()))

    def at(self, point: Point) -> dict[str, Any]:
        """The operator at one point, in one spelling: the fields of `WilsonAction`."""
        time_angle = 0.0 if self.time_boundary == "periodic" else 1.0
        return {
            **point._asdict(),
            "csw_space": self.csw or self.csw_space or 0.0,
            "csw_time": self.csw or self.csw_time or 0.0,
            "anisotropy": self.anisotropy,
            "rho": self.rho,
            "angles": self.boundary_angles or (0.0, 0.0, 0.0, time_angle),
            "spread": self.boundary_spread,
            "parity": int(self.parity == "odd"),
            "symmetric": self.even_odd != "asymmetric" and not self.rho,
        }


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
    mu_factor: Real = 1.0
    quda_file: Location | None = None


class Vectors(Table):
    """Where all levels' vectors are made, if not at the action's own parameters."""

    kappa: Positive | None = None
    mass: Real | None = None
    mu: Real | None = None
    start_from: Location | None = None
    refresh_steps: Annotated[int, Field(ge=0, le=1_000_000)] = 16

    @model_validator(mode="after")
    def _one_mass(self) -> Self:
        self.refuse_both("kappa", "mass")
        return self


def _time_limit(value: Any) -> Any:
    """Slurm reads 2:00 as two minutes, so shorter forms are refused. TOML may give a time."""
    if not re.fullmatch(r"([0-9]{1,3}-)?[0-9]{1,4}:[0-5][0-9]:[0-5][0-9]", str(value)):
        raise ValueError('must be "H:MM:SS" or "D-H:MM:SS"')
    return str(value)


Word = Annotated[str, Field(pattern=r"^[^\s\x00]+$")]
Lines = Annotated[
    tuple[Annotated[str, Field(pattern=r"^[^\x00]*$")], ...],
    Field(strict=False),
    BeforeValidator(_as_list),
]


class Slurm(Table):
    """Makes a set-up a batch job. Nothing here changes a result."""

    partition: Word | None = None
    account: Word | None = None
    nodes: Count = 1
    gpus_per_node: Annotated[int, Field(ge=0, le=1024)] = 0
    ranks_per_node: Count | None = None
    cpus_per_rank: Count | None = None
    time: Annotated[str, BeforeValidator(_time_limit)] = "1:00:00"
    setup: Lines = ()
    mpi: Word | None = None
    options: Lines = ()
    save_seconds: Annotated[int, Field(ge=1, le=65535)] | None = None
    resubmissions: Annotated[int, Field(ge=0, le=1000)] = 10
    poll_seconds: Annotated[float, Field(ge=0.1, le=3600)] = 15.0

    @model_validator(mode="after")
    def _time_to_work(self) -> Self:
        if self.warning_seconds >= self.limit_seconds:
            raise ValueError("time must be longer than save_seconds")
        return self

    @property
    def limit_seconds(self) -> int:
        parts = reversed(re.split("[-:]", self.time))
        return sum(int(n) * unit for n, unit in zip(parts, (1, 60, 3600, 86400), strict=False))

    @property
    def warning_seconds(self) -> int:
        """How long before its time limit a job is asked to save its work."""
        return self.save_seconds or max(1, min(300, self.limit_seconds // 5))


class Setup(Relaxation):
    """A whole set-up file. Built in Python, it may lack the `gauge` file or the `output` folder."""

    gauge: Location | None = None
    output: Location | None = None
    dims: Extents | None = None
    seed: Annotated[int, Field(ge=0, lt=2**63)] = 1
    coarsening: Literal["preconditioned", "direct"] = "preconditioned"
    links: Literal["auto", 18, 12] = "auto"
    batch: Count | None = None
    force_partition: Annotated[str, AfterValidator(_directions)] = ""
    checkpoint_seconds: Annotated[float, Field(ge=0)] = 600.0
    action: Action
    vectors: Vectors = Vectors()
    slurm: Slurm | None = None
    level: Annotated[tuple[Level, ...], Field(strict=False, max_length=MOST_LEVELS)] = ()

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if self.vectors.mass is not None:
            self.action.kappa_of(self.vectors.mass)
        start = self.vectors.start_from
        if start and self.output and start.resolve() == self.output.resolve():
            raise ValueError("start_from must be another folder than output")
        return self

    @property
    def targets(self) -> list[Point]:
        return [Point(kappa, self.action.mu) for kappa in self.action.kappas]

    @property
    def vector_point(self) -> Point:
        """By default the lightest target, at |mu|, so that both signs share their vectors."""
        pinned = self.vectors
        kappa = pinned.kappa if pinned.mass is None else self.action.kappa_of(pinned.mass)
        mu = abs(self.action.mu) if pinned.mu is None else pinned.mu
        return Point(kappa or max(self.action.kappas), mu)

    @property
    def forced_partition(self) -> tuple[bool, bool, bool, bool]:
        x, y, z, t = (axis in self.force_partition for axis in "xyzt")
        return x, y, z, t
