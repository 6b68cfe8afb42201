"""Numbers in text headers. Any bytes may stand there, so each failure gets a name."""

import math
from decimal import Decimal, InvalidOperation
from pathlib import Path
from typing import NamedTuple

from mgsetup.storage.errors import FormatError

# A header's 0.5 is 0.500 with its zeros dropped, not a value good to one digit.
_COARSEST_LAST_DIGIT = -3


class StatedPlaquette(NamedTuple):
    value: float
    last_digit: float = 0.0


def parse_plaquette(path: Path, text: str) -> StatedPlaquette:
    try:
        number = Decimal(text)
    except InvalidOperation:
        number = Decimal("nan")
    exponent = number.as_tuple().exponent
    if not isinstance(exponent, int) or not math.isfinite(number):
        raise FormatError(f"{path}: the header's plaquette {text[:40]!r} is not a number")
    return StatedPlaquette(float(number), 10.0 ** min(exponent, _COARSEST_LAST_DIGIT))


def parse_integer(path: Path, name: str, text: str | None) -> int:
    if text is None:
        raise FormatError(f"{path}: the header lacks {name}")
    try:
        return int(text)
    except ValueError:
        raise FormatError(
            f"{path}: the header's {name} = {text[:40]!r} is not a whole number"
        ) from None
