"""The work of a pass, as its runners get it."""

from pathlib import Path

from mgsetup.ensemble.discovery import Signature
from mgsetup.ensemble.settings import Policy
from mgsetup.jobs.job import Job
from mgsetup.storage.documents import Document


class Task(Document):
    """A configuration that needs work."""

    name: str
    gauge: Path
    signature: Signature
    goal: str
    attempts: int
    """Both as in its `Entry`."""
    is_new: bool
    """No earlier pass has seen its file as it is now."""


class Order(Document):
    output: Path
    policy: Policy
    purpose: str
    """A fingerprint of all that a batch job must be replaced for."""
    lattice: str
    """See `common_lattice`."""
    seen: float
    """When the files were found."""
    tasks: tuple[Task, ...]

    def job(self, model: Job, task: Task) -> Job:
        """`model` has the shared settings, the back end and the grid."""
        files = {"gauge": task.gauge, "output": self.output / task.name}
        setup = model.setup.model_copy(update=files)
        return Job(setup=setup, backend=model.backend, grid=model.grid)
