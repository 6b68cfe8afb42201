"""How each configuration stands as a pass begins, and which need work."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path
from typing import Any

from mgsetup.ensemble.discovery import Signature, discover, numbers_in_order, signature_of
from mgsetup.ensemble.finished import folder_stamp
from mgsetup.ensemble.ledger import Entry
from mgsetup.ensemble.order import Task
from mgsetup.ensemble.retention import as_done
from mgsetup.ensemble.settings import Ensemble
from mgsetup.errors import InputError
from mgsetup.jobs.job import Job
from mgsetup.pipeline.guard import ever_verified
from mgsetup.storage.documents import fingerprint
from mgsetup.storage.folder import Folder

_OUTDATED = "not done with these settings, and its gauge file is gone or no longer matched"


@dataclass
class Survey:
    ensemble: Ensemble
    model: Job
    retry_failed: bool
    say: Callable[[str], None]

    def __post_init__(self) -> None:
        policy, shared = self.ensemble.policy, self.ensemble.shared.model_dump(mode="json")
        where = [shared.pop("slurm"), self.model.backend, self.model.grid]
        files = [signature_of(path) for path in self.ensemble.shared.input_files]
        self._what = fingerprint([version("mgsetup"), shared, policy.drop, *files])
        self._how = [*where, policy.retries, policy.timeout_minutes]
        self.purpose = fingerprint([self._what, where])

    def _blank(self, gauge: Path, signature: Signature | None, **more: Any) -> Entry:
        goal = fingerprint([self._what, signature])
        return Entry(gauge=gauge, goal=goal, inputs=fingerprint([goal, self._how]), **more)

    def _judge(self, name: str, gauge: Signature | None, new: Entry, before: Entry) -> Entry:
        """What needs work comes back as waiting."""
        ensemble, folder = self.ensemble, Folder(self.ensemble.output / name)
        stamp, same = folder_stamp(folder), before.inputs == new.inputs
        if stamp and (before.state, before.goal, before.stamp) == ("done", new.goal, stamp):
            return before.model_copy(update={"gauge": new.gauge, "inputs": new.inputs})
        if done := as_done(ensemble.shared, folder, gauge, ensemble.policy.drop, self.say):
            return new.model_copy(update={**done, "attempts": before.attempts})
        if same and before.final and not self.retry_failed:
            return before.model_copy(update={"gauge": new.gauge, "stamp": stamp})
        attempts = before.attempts * (same and before.state != "done")
        return new.model_copy(update={"attempts": attempts, "stamp": stamp})

    def run(self, earlier: Mapping[str, Entry]) -> tuple[dict[str, Entry], tuple[Task, ...]]:
        ensemble = self.ensemble
        names = {entry.gauge: name for name, entry in earlier.items()}
        found = {c.name: c for c in discover(ensemble.pattern, ensemble.output, names, self.say)}
        if not (found or earlier):
            raise InputError(f"no file matches {ensemble.pattern}")
        entries, tasks = {}, []
        # Finished set-ups stay listed after their gauge files have gone to tape.
        for name, old in earlier.items():
            folder = Folder(ensemble.output / name)
            if (
                name not in found
                and folder.path.is_dir()
                and (old.figures or ever_verified(folder))
            ):
                new = self._blank(old.gauge, None, figures=old.figures, message=_OUTDATED)
                entries[name] = self._judge(name, None, new, old)
        for name, each in found.items():
            new = self._blank(each.path, each.signature)
            entry = entries[name] = self._judge(name, each.signature, new, earlier.get(name, new))
            if entry.state == "waiting":
                is_new = name not in earlier or earlier[name].inputs != entry.inputs
                facts = entry.model_dump(include={"gauge", "goal", "attempts"})
                tasks.append(Task(name=name, signature=each.signature, is_new=is_new, **facts))
        return {name: entries[name] for name in sorted(entries, key=numbers_in_order)}, tuple(tasks)
