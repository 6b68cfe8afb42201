"""Numbers as people read them."""

import math


def _scaled(count: float, unit: str) -> str:
    power = min(int(math.log10(max(abs(count) * 1.0005, 1))) // 3, 5)
    return f"{count / 1000**power:.3g} {('', 'k', 'M', 'G', 'T', 'P')[power]}{unit}"


def size_text(count: float) -> str:
    return _scaled(count, "B")


def rate_text(per_second: float | None, unit: str) -> str:
    return _scaled(per_second, f"{unit}/s") if per_second else ""


def seconds_text(seconds: float | None) -> str:
    if seconds is None:
        return ""
    return f"{seconds:.{3 if seconds < 1 else 2 if seconds < 100 else 0}f} s"


def counted(count: int, noun: str) -> str:
    return f"{count} {noun}{'s' * (count != 1)}"
