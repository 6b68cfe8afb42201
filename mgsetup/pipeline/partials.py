"""Part-way checkpoints of a null-vector stage: the iteration's whole state, in global order."""

from mgsetup.kernels.records import Precision
from mgsetup.operators.even_odd import EvenOdd
from mgsetup.operators.protocol import Operator, relaxed_form
from mgsetup.pipeline.committer import Committer
from mgsetup.pipeline.folder_lock import pooled_damage
from mgsetup.solvers.state import IterationState
from mgsetup.stages.kind import Attempt
from mgsetup.storage.checkpoint import Checkpoint
from mgsetup.storage.manifest import Provenance
from mgsetup.workspace.arrays import field_slab, read_field
from mgsetup.workspace.record import Stage


class Partials:
    """Every method is collective."""

    def __init__(self, stage: Stage, operator: Operator, committer: Committer) -> None:
        self._stage, self._committer = stage, committer
        self._lattice, self._kept = operator.lattice, EvenOdd(relaxed_form(operator)).kept
        self._vector_sites = operator.shape.vector_sites(operator.lattice)
        self._comm = operator.lattice.comm
        found = committer.folder.partials(stage.directory, stage.key)
        self._found = self._comm.allgather(found)[0]
        self._serial = max(self._found, default=0)

    def save(self, state: IterationState, attempt: Attempt) -> None:
        """Returns once this rank's fields may change again."""
        stage, lattice = self._stage, self._lattice
        self._serial += 1
        self._committer.submit(
            stage,
            self._committer.folder.partial(stage.directory, stage.key, self._serial),
            {name: field_slab(lattice, field) for name, field in state.fields.items()},
            Provenance(diagnostics={"scalars": state.scalars, **vars(attempt)}),
        )
        self._committer.wait()

    def load(
        self, largest_batch: int, precision: Precision
    ) -> tuple[IterationState, Attempt] | None:
        """The newest state that is whole, stems from the present inputs and fits in memory."""
        for checkpoint in reversed(self._found.values()):
            self._committer.wait()
            if pooled_damage(self._comm, checkpoint) or not self._same_inputs(checkpoint):
                continue
            manifest = checkpoint.committed()
            saved = dict(manifest.diagnostics)
            scalars, attempt = saved.pop("scalars"), Attempt(**saved)
            if attempt.batch > largest_batch:
                continue
            fields = {
                name: read_field(checkpoint, name, self._lattice, sites=self._vector_sites)
                if name == "vectors"
                else read_field(checkpoint, name, self._lattice, precision, self._kept)
                for name in manifest.arrays
            }
            return IterationState(fields, scalars), attempt
        return None

    def _same_inputs(self, checkpoint: Checkpoint) -> bool:
        made_from = checkpoint.committed().inputs
        return all(
            made_from[name].content == source.committed().content
            for name, source in self._committer.inputs(self._stage).items()
        )
