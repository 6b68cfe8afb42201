"""Names the gauge group of a field that is not SU(3). Headers often do not, so the links decide."""

from pathlib import Path
from typing import Any

import numpy as np

from mgsetup.storage.errors import FormatError
from mgsetup.storage.formats.content import read_bytes
from mgsetup.storage.formats.links import starts_unitary

MOST_COLOURS = 32


def wrong_group(path: Path, colours: int, family: str = "SU") -> FormatError:
    return FormatError(
        f"{path}: this is an {family}({colours}) gauge field; only SU(3) is supported"
    )


def require_three_colours(path: Path, offset: int, dtype: np.dtype[Any]) -> None:
    """Refuses a file whose first site holds N×N links, whole or less a row, for another N."""
    start = read_bytes(path, offset, 4 * MOST_COLOURS**2 * dtype.itemsize)
    for colours in (3, 2, *range(4, MOST_COLOURS + 1)):
        if any(starts_unitary(start, dtype, colours, rows, 4) for rows in (colours, colours - 1)):
            if colours != 3:
                raise wrong_group(path, colours)
            return
