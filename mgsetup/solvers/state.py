"""The whole state of an iteration, so that it can be saved and continued to the same bits."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from mgsetup.kernels.records import Field

Map = Callable[[Field], Field]
"""An operator or a solver: returns a new field and leaves its argument alone."""


@dataclass
class IterationState:
    fields: dict[str, Field] = field(default_factory=dict)
    scalars: dict[str, Any] = field(default_factory=dict)
    """Numbers and lists of numbers, fit for JSON."""

    def absorb(self, other: "IterationState") -> None:
        self.fields.update(other.fields)
        self.scalars.update(other.scalars)
