"""How often work that has failed is tried again."""

from collections import Counter
from collections.abc import Callable

from mgsetup.config.slurm import Slurm
from mgsetup.jobs.failure import Failure


class Budget:
    """A crash or time-out spends a retry. A batch job that was stopped from outside, as at its time
    limit, spends a resubmission. Bad input and failed checks would only fail again."""

    def __init__(self, retries: int, slurm: Slurm | None) -> None:
        self._limits = {"retry": retries, "resubmission": slurm.resubmissions if slurm else 0}
        self._for_a_stop = "resubmission" if slurm else "retry"
        self.spent = Counter[str]()

    def spend(self, failure: Failure, say: Callable[[str], None]) -> Failure | None:
        """The failure that stands, or None to try again."""
        if failure.kind not in ("crash", "interrupted"):
            return failure
        account = self._for_a_stop if failure.kind == "interrupted" else "retry"
        message = failure.message.removesuffix("; run again to continue")
        if self.spent[account] >= self._limits[account]:
            jobs = self.spent.total() + 1
            message = f"gave up after {jobs} attempts: {message}" if jobs > 1 else message
            return failure.model_copy(update={"message": message})
        self.spent[account] += 1
        say(f"{account} {self.spent[account]} of {self._limits[account]}: {message}")
        return None
