"""An ensemble as it stands now, and which of its configurations are unlike the rest."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from statistics import median
from typing import Any

from mgsetup.ensemble.ledger import Member, read_ensemble
from mgsetup.report.tables import Table
from mgsetup.report.units import counted, seconds_text, size_text

FEWEST_FOR_OUTLIERS = 5
SIGMA_PER_MEDIAN_DEVIATION = 1.4826


@dataclass(frozen=True)
class Quantity:
    attribute: str
    """Of a `Member`."""
    label: str
    spec: str
    least_spread: float = 0.0
    least_relative_spread: float = 0.0
    """The floors keep one iteration more, or a busy node, from making an outlier."""
    two_sided: bool = False


QUANTITIES = (
    Quantity("iterations", "iterations", "g", least_spread=0.5, least_relative_spread=0.02),
    Quantity("plaquette", "plaquette", ".6f", least_spread=1e-6, two_sided=True),
    Quantity("seconds", "set-up time", ".3g", least_spread=0.05, least_relative_spread=0.1),
    Quantity("solve_seconds", "solve time", ".3g", least_spread=0.02, least_relative_spread=0.1),
)


@dataclass(frozen=True)
class Trend:
    quantity: Quantity
    values: Mapping[str, float]
    """By the name of each finished configuration."""
    median: float
    outliers: Mapping[str, str]
    """"high" or "low", by name."""


def trend_of(quantity: Quantity, values: Mapping[str, float]) -> Trend:
    """Medians, so that outliers cannot hide by widening the spread."""
    middle, count = median(values.values()), len(values)
    spread = max(
        SIGMA_PER_MEDIAN_DEVIATION * median(abs(value - middle) for value in values.values()),
        quantity.least_spread,
        quantity.least_relative_spread * middle,
    )
    # A few values give their spread only roughly.
    limit = (5 + 20 / count) * spread
    outliers = {
        name: "high" if value > middle else "low"
        for name, value in values.items()
        if value > middle + limit or (quantity.two_sided and value < middle - limit)
    }
    return Trend(quantity, values, middle, outliers if count >= FEWEST_FOR_OUTLIERS else {})


@dataclass(frozen=True)
class EnsembleView:
    path: Path
    members: Sequence[Member]
    trends: Sequence[Trend]
    """Empty until a configuration is done."""

    @property
    def counts(self) -> dict[str, int]:
        return dict(Counter(member.state for member in self.members))

    def outliers(self, member: Member) -> list[str]:
        return [
            f"{trend.quantity.label} {trend.outliers[member.name]}"
            for trend in self.trends
            if member.name in trend.outliers
        ]

    @property
    def troubled(self) -> list[Member]:
        return [each for each in self.members if each.state == "failed" or self.outliers(each)]

    @property
    def headline(self) -> str:
        parts = [f"{count} {state}" for state, count in self.counts.items()]
        if outliers := sum(bool(self.outliers(member)) for member in self.members):
            parts.append(counted(outliers, "outlier"))
        return f"{counted(len(self.members), 'configuration')}: {', '.join(parts) or 'none yet'}"

    def facts(self) -> dict[str, Any]:
        return {
            "kind": "ensemble",
            "path": self.path,
            "counts": self.counts,
            "medians": {trend.quantity.attribute: trend.median for trend in self.trends},
            "configurations": [
                {**vars(member), "outliers": self.outliers(member)} for member in self.members
            ],
        }


def read_ensemble_view(path: Path) -> EnsembleView:
    members = read_ensemble(path)
    done = [member for member in members if member.iterations is not None]
    trends = [
        trend_of(quantity, {member.name: getattr(member, quantity.attribute) for member in done})
        for quantity in (QUANTITIES if done else ())
    ]
    return EnsembleView(path, members, trends)


def member_table(view: EnsembleView, title: str, members: Sequence[Member]) -> Table:
    def row(member: Member) -> list[str]:
        outliers = ", ".join(view.outliers(member))
        return [
            member.name,
            member.state,
            str(member.attempts),
            "" if member.plaquette is None else f"{member.plaquette:.6f}",
            seconds_text(member.seconds),
            "" if member.iterations is None else str(member.iterations),
            seconds_text(member.solve_seconds),
            "" if member.bytes is None else size_text(member.bytes),
            f"OUTLIER: {outliers}" if outliers else " ".join(member.message.split()),
        ]

    header = ["name", "state", "attempts", "plaquette", "set-up", "iterations", "solve", "size"]
    return Table(title, [*header, "detail"], [row(member) for member in members])


def spread_table(view: EnsembleView) -> Table:
    rows = []
    for trend in view.trends:
        quantity, values = trend.quantity, trend.values.values()
        unit = " s" * quantity.attribute.endswith("seconds")
        numbers = (min(values), trend.median, max(values))
        cells = [f"{number:{quantity.spec}}{unit}" for number in numbers]
        rows.append([quantity.label, *cells, str(len(trend.outliers))])
    return Table("Spread", ["quantity", "least", "median", "greatest", "outliers"], rows)
