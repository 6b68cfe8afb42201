"""The `[[measure]]` table. An action may extend it."""

from pathlib import Path
from typing import Annotated, Any, ClassVar, Literal, Self

from pydantic import BeforeValidator, Field, Strict, ValidationInfo, model_validator

from mgsetup.multigrid.solve import SolverName
from mgsetup.storage.tables import Count, Location, Table, as_list, located

MOST_TABLES = 64
MOST_SOURCES = 1024
MOST_MOMENTA = 1024


def _rows(value: Any) -> Any:
    """One row may stand for a list of one."""
    is_row = isinstance(value, list | tuple) and value and isinstance(value[0], int)
    return [value] if is_row else as_list(value)


def _row_of(names: str) -> BeforeValidator:
    def checked(value: Any) -> Any:
        if not isinstance(value, list | tuple) or len(value) != len(names.split(",")):
            raise ValueError(f"must be a list of whole numbers, [{names}]")
        return value

    return BeforeValidator(checked)


def _function(value: Any, info: ValidationInfo) -> str:
    file, _, name = value.rpartition(":") if isinstance(value, str) else ("", "", "")
    if not (file and name.isidentifier()):
        raise ValueError('must name a Python file and a function in it, as "mine.py:measure"')
    return f"{located(file.removesuffix('.py') + '.py', info)}:{name}"


def _dilutions(value: Any) -> Any:
    return ["colour" if str(word).lower() == "color" else word for word in as_list(value)]


Coordinate = Annotated[int, Field(ge=0, le=1_000_000)]
Wave = Annotated[int, Field(ge=-1_000_000, le=1_000_000)]
Position = Annotated[
    tuple[Coordinate, Coordinate, Coordinate, Coordinate], Strict(False), _row_of("x, y, z, t")
]
Momentum = Annotated[tuple[Wave, Wave, Wave], Strict(False), _row_of("nx, ny, nz")]
Positions = Annotated[
    tuple[Position, ...],
    Field(strict=False, min_length=1, max_length=MOST_SOURCES),
    BeforeValidator(_rows),
]
Momenta = Annotated[
    tuple[Momentum, ...],
    Field(strict=False, min_length=1, max_length=MOST_MOMENTA),
    BeforeValidator(_rows),
]
Dilution = Annotated[
    tuple[Literal["time", "spin", "colour"], ...], Strict(False), BeforeValidator(_dilutions)
]
Steps = Annotated[int, Field(ge=0, le=10_000)]
AT_REST = (0, 0, 0)


class Measure(Table):
    name: Annotated[str, Field(max_length=64)]
    source: Literal["point", "wall", "noise", "file"] = "point"
    positions: Positions | None = None
    count: Annotated[int, Field(ge=1, le=MOST_SOURCES)] | None = None
    seed: Annotated[int, Field(ge=0, lt=2**63)] = 1
    noise: Literal["z2", "z4"] | None = None
    dilution: Dilution | None = None
    file: Location | None = None
    smear: Literal["source", "sink", "both"] | None = None
    smear_steps: Steps | None = None
    smear_weight: Annotated[float, Field(gt=0, le=1e6)] | None = None
    stout_steps: Steps | None = None
    stout_weight: Annotated[float, Field(gt=0, le=1)] | None = None
    correlators: Annotated[tuple[str, ...], Strict(False), BeforeValidator(as_list)] | None = None
    momenta: Momenta = (AT_REST,)
    antiquark: Count | None = None
    tolerance: Annotated[float, Field(ge=1e-15, lt=1)] = 1e-10
    solver: SolverName = Field(default="auto", exclude_if=lambda name: name == "auto")
    save: bool = False
    function: Annotated[str, BeforeValidator(_function)] | None = None

    other_names: ClassVar[dict[str, str]] = {
        "positions": "position origin",
        "count": "sources hits",
        "momenta": "momentum mom",
        "correlators": "channels",
        "antiquark": "spectator",
        "tolerance": "tol residual",
        "smear_weight": "alpha",
        "save": "save_propagators propagators",
    }

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if not (self.name.isascii() and self.name.replace("-", "").replace("_", "").isalnum()):
            raise ValueError("name becomes a folder's, so it takes only letters, digits, - and _")
        self.refuse_both("positions", "count")
        for key, source in (("noise", "noise"), ("dilution", "noise"), ("file", "file")):
            if getattr(self, key) is not None and self.source != source:
                raise ValueError(f'{key} needs source = "{source}"')
        if self.source == "file" and not self.file:
            raise ValueError('source = "file" needs a file')
        if self.file and (self.count or len(self.positions or ()) > 1):
            raise ValueError("a file holds one source, so it takes no count and one position")
        for kind in ("smear", "stout"):
            if (getattr(self, f"{kind}_steps") is None) != (
                getattr(self, f"{kind}_weight") is None
            ):
                raise ValueError(f"{kind}_steps and {kind}_weight go together")
        if self.smear_steps is None and (self.smear or self.stout_steps):
            raise ValueError("smear and stout_steps are for Gaussian smearing; give smear_steps")
        if len(set(self.momenta)) < len(self.momenta):
            raise ValueError("lists the same momentum twice")
        if self.source != "noise" and len(set(listed := self.positions or ())) < len(listed):
            raise ValueError("lists the same position twice")
        if self.correlators == () and not (self.save or self.function):
            raise ValueError("has nothing to store: no correlators, no function and no save")
        return self

    @property
    def diluted(self) -> list[str]:
        """The indices of which each value has a source of its own."""
        if self.source != "noise":
            return ["colour", "spin", *["time"] * (self.source != "file")]
        return sorted({"time", "spin"} if self.dilution is None else set(self.dilution))

    def smearing(self, end: Literal["source", "sink"]) -> dict[str, Any]:
        """Empty if there is none at this end."""
        if not self.smear_steps or self.smear not in (None, "both", end):
            return {}
        names = [
            "smear_steps",
            "smear_weight",
            *["stout_steps", "stout_weight"] * bool(self.stout_steps),
        ]
        return {name: getattr(self, name) for name in names}

    @property
    def function_file(self) -> Path | None:
        return Path(self.function.rpartition(":")[0]) if self.function else None

    @property
    def stage_name(self) -> str:
        return f"measure-{self.name}"

    @property
    def function_source(self) -> str:
        """The name under which a record lists the function's file."""
        return f"{self.stage_name}.function"

    @property
    def files(self) -> dict[str, Path]:
        """Those whose content is in the key, by their names in a record."""
        named = {self.stage_name: self.file, self.function_source: self.function_file}
        return {name: path for name, path in named.items() if path}
