"""Powers of a coarse operator's K in fixed arrays, where launching its hops would be the cost."""

from collections.abc import Callable, Iterator
from functools import partial
from itertools import count, pairwise

from mgsetup.kernels.records import Field
from mgsetup.lattice.field import like
from mgsetup.operators.coarse import CoarseOperator


def _fill(operator: CoarseOperator, between: Field | None, powers: list[Field]) -> None:
    for last, out in pairwise(powers):
        if between:
            operator.hop(between, last)
        operator.hop(out, between or last)


class ReplayedPowers:
    def __init__(self, operator: CoarseOperator, source: Field, run: int) -> None:
        """For fields like `source`. A `run` of powers is computed at once."""
        lattice, eliminated = operator.lattice, operator.split[1]
        self._operator, self._run = operator, run
        self._between = like(lattice, source, sites=eliminated) if eliminated else None
        self._powers = [like(lattice, source)]
        self._replays: list[Callable[[], None]] = []

    def suits(self, source: Field, run: int) -> bool:
        return (source.vectors, run) == (self._powers[0].vectors, self._run)

    def of(self, source: Field) -> Iterator[Field]:
        """K source, K² source and so on. They last until the next call. Collective."""
        lattice = self._operator.lattice
        lattice.backend.copy(self._powers[0], source)
        for number in count():
            first = number * self._run
            if number < len(self._replays):
                self._replays[number]()
            else:
                self._powers[first + 1 :] = [like(lattice, source) for _ in range(self._run)]
                work = partial(_fill, self._operator, self._between, self._powers[first:])
                self._replays.append(lattice.backend.replayable(work))
            yield from self._powers[first + 1 : first + 1 + self._run]
