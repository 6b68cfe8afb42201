"""The `[slurm]` table."""

import re
from typing import Annotated, Any, Self

from pydantic import BeforeValidator, Field, model_validator

from mgsetup.storage.tables import Count, Table, as_list


def _time_limit(value: Any) -> Any:
    """Slurm reads 2:00 as two minutes, so shorter forms are refused. TOML may give a time."""
    if not re.fullmatch(r"([0-9]{1,3}-)?[0-9]{1,4}:[0-5][0-9]:[0-5][0-9]", str(value)):
        raise ValueError('must be "H:MM:SS" or "D-H:MM:SS"')
    return str(value)


Word = Annotated[str, Field(pattern=r"^[^\s\x00]+$")]
Lines = Annotated[
    tuple[Annotated[str, Field(pattern=r"^[^\x00]*$")], ...],
    Field(strict=False),
    BeforeValidator(as_list),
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
