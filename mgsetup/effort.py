"""Effort, the one setting for the vectors' quality, and the CG tolerance that it stands for."""

from math import log10

STANDARD_TOLERANCE = 5e-6
"""That of effort 1."""


def tolerance_of(effort: float) -> float:
    return float(f"{STANDARD_TOLERANCE * 10 ** (1 - effort):.6g}")


def effort_of(tolerance: float) -> float:
    return 1 + log10(STANDARD_TOLERANCE / tolerance)
