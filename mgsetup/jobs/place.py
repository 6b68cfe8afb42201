"""What a launcher's environment says of this process."""

import os
from typing import NamedTuple

# mpiexec's own variables come first: inside an allocation, Slurm's describe mpiexec's daemons.
_SIZE_AND_RANK = (
    ("OMPI_COMM_WORLD_SIZE", "OMPI_COMM_WORLD_RANK"),
    ("PMI_SIZE", "PMI_RANK"),
    ("SLURM_STEP_NUM_TASKS", "SLURM_PROCID"),
)
_LOCAL_RANK = (
    "OMPI_COMM_WORLD_LOCAL_RANK",
    "MPI_LOCALRANKID",
    "MV2_COMM_WORLD_LOCAL_RANK",
    "PALS_LOCAL_RANKID",
    "SLURM_LOCALID",
)


class Place(NamedTuple):
    size: int = 1
    rank: int = 0


def launched_place() -> Place:
    """What the launcher's environment says, without starting MPI."""
    for size, rank in _SIZE_AND_RANK:
        if size in os.environ:
            return Place(int(os.environ[size]), int(os.environ.get(rank, 0)))
    return Place()


def launched_local_rank() -> int | None:
    return next((int(os.environ[name]) for name in _LOCAL_RANK if name in os.environ), None)
