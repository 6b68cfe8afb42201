"""The settings of a set-up, as the set-up file gives them.

Every model survives a round trip through JSON, so a `Setup` can be a flow's parameter. What the
lattice decides is filled in by `levels`.
"""

import re
from pathlib import Path
from typing import Annotated, Any, ClassVar, Literal, Self

from pydantic import (
    AfterValidator,
    BeforeValidator,
    Field,
    SerializeAsAny,
    ValidationInfo,
    model_validator,
)

from mgsetup.actions.protocol import Action, LinkNumbers, Point
from mgsetup.actions.registry import action_class
from mgsetup.config.slurm import Slurm
from mgsetup.measure.correlators import chosen_names, source_objection
from mgsetup.measure.settings import MOST_TABLES, Measure
from mgsetup.multigrid.settings import MOST_LEVELS, Level, Relaxation, Vectors
from mgsetup.storage.tables import Caseless, Count, Extents, Location


def _of_its_kind(table: Any) -> Any:
    if not isinstance(table, dict):
        return table
    model = action_class(table)
    return model.model_validate(
        table | {"kind": table["kind"].lower()} if "kind" in table else table
    )


def _extended(name: str) -> BeforeValidator:
    """Reads a table as the class that the action has under this name."""

    def read(table: Any, info: ValidationInfo) -> Any:
        if "action" not in info.data:
            return {}  # Its own error is the one to report.
        return getattr(info.data["action"], name).model_validate(table, context=info.context)

    return BeforeValidator(read)


def _directions(value: str) -> str:
    if not re.fullmatch("[xyzt]{0,4}", value):
        raise ValueError('must be some of the letters x, y, z and t, such as "zt"')
    return value


class Setup(Relaxation):
    """A whole set-up file. Built in Python, it may lack the `gauge` file or the `output` folder."""

    gauge: Location | None = None
    output: Location | None = None
    dims: Extents | None = None
    trust_links: bool = Field(default=False, exclude_if=lambda value: not value)
    seed: Annotated[int, Field(ge=0, lt=2**63)] = 1
    coarsening: Literal["preconditioned", "direct"] = "preconditioned"
    links: LinkNumbers = "auto"
    batch: Count | None = None
    force_partition: Annotated[Caseless, AfterValidator(_directions)] = ""
    checkpoints: Literal["all", "results"] = Field("all", exclude_if=lambda value: value == "all")
    both_parities: bool = Field(default=False, exclude_if=lambda value: not value)
    checkpoint_seconds: Annotated[float, Field(ge=0)] = 600.0
    action: Annotated[SerializeAsAny[Action], BeforeValidator(_of_its_kind)]
    vectors: Annotated[SerializeAsAny[Vectors], _extended("vectors_table")] = Field(
        default_factory=dict, validate_default=True
    )
    slurm: Slurm | None = None
    level: Annotated[
        tuple[Annotated[SerializeAsAny[Level], _extended("level_table")], ...],
        Field(strict=False, max_length=MOST_LEVELS),
    ] = ()
    measure: Annotated[
        tuple[Annotated[SerializeAsAny[Measure], _extended("measure_table")], ...],
        Field(strict=False, max_length=MOST_TABLES, exclude_if=lambda tables: not tables),
    ] = ()

    other_names: ClassVar[dict[str, str]] = {
        "gauge": "config configuration gauge_file",
        "dims": "lattice size",
        "measure": "measurement measurements",
    }

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        self.action.vector_point(self.vectors)
        if objection := self.action.levels_objection(self.level, self.method):
            raise ValueError(objection)
        if any(level.deflate for level in self.level[:-1]):
            raise ValueError("deflate is for the coarsest lattice; give it in the last [[level]]")
        start = self.vectors.start_from
        if start and self.output and start.resolve() == self.output.resolve():
            raise ValueError("start_from must be another folder than output")
        return self

    @model_validator(mode="after")
    def _measurable(self) -> Self:
        names, known = [table.name.lower() for table in self.measure], self.action.correlators
        for number, table in enumerate(self.measure):
            try:
                if names.index(table.name.lower()) < number:
                    raise ValueError("an earlier table has this name")
                if (table.antiquark or 1) > (count := len(self.action.targets)):
                    raise ValueError(f"antiquark counts the action's masses, from 1 to {count}")
                chosen, has_spins = chosen_names(table, known), "spin" in table.diluted
                if objection := source_objection(chosen, known, table.source, has_spins):
                    raise ValueError(objection)
            except ValueError as error:
                raise ValueError(f"{table.stage_name}: {error}") from None
        return self

    @property
    def vector_point(self) -> Point:
        return self.action.vector_point(self.vectors)

    @property
    def input_files(self) -> list[Path]:
        own = (self.gauge, *(each.quda_file for each in self.level))
        return [*filter(None, own), *self.measure_files.values()]

    @property
    def measure_files(self) -> dict[str, Path]:
        return {name: path for table in self.measure for name, path in table.files.items()}

    @property
    def forced_partition(self) -> tuple[bool, bool, bool, bool]:
        x, y, z, t = (axis in self.force_partition for axis in "xyzt")
        return x, y, z, t
