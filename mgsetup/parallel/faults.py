"""An error on its way from one rank to the others."""

from collections.abc import Sequence
from typing import NamedTuple

from mgsetup.errors import ComputationError, InputError, NotConvergedError


class Fault(NamedTuple):
    kind: type[Exception]
    message: str

    @classmethod
    def of(cls, error: BaseException | None) -> "Fault | None":
        if error is None:
            return None
        is_ours = isinstance(error, InputError | ComputationError)
        message = str(error) if is_ours else f"{type(error).__name__}: {error}"
        kinds = (kind for kind in (InputError, NotConvergedError) if isinstance(error, kind))
        return cls(next(kinds, ComputationError), message)


def raise_first(faults: Sequence[Fault | None], own: BaseException | None) -> None:
    """Raises the lowest rank's fault, if there is any. `own` is what this rank has caught."""
    for rank, fault in enumerate(faults):
        if fault is None:
            continue
        if own is not None and (len(faults) == 1 or not isinstance(own, Exception)):
            raise own
        culprit = f"rank {rank}: " * (len(set(faults)) > 1)
        raise fault.kind(culprit + fault.message) from own
