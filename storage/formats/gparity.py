"""Recognises G-parity fields, whose links are complex conjugated across a spatial boundary.

Grid's headers call them periodic and may state no plaquette, so the links decide.
"""

from pathlib import Path

import numpy as np

from mgsetup.storage.errors import FormatError
from mgsetup.storage.formats.gauge_file import GaugeFile
from mgsetup.storage.formats.links import site_plaquettes
from mgsetup.storage.formats.measure import SAMPLE_SIDE, clearly_higher, mean_and_error

_FEWEST_SITES = 16


def gparity_error(path: Path, axes: list[str]) -> FormatError:
    return FormatError(
        f"{path}: this field has G-parity boundaries in {', '.join(axes)}; "
        "only periodic links are supported"
    )


def _is_conjugated(file: GaugeFile, mu: int) -> bool:
    """Whether the plaquettes across a patch of this boundary gain by conjugating beyond it."""
    extent = [1 if nu == mu else min(size, SAMPLE_SIDE) for nu, size in enumerate(file.dims)]
    last, _ = file.read([size - 1 if nu == mu else 0 for nu, size in enumerate(file.dims)], extent)
    first, _ = file.read((0, 0, 0, 0), extent)
    both = (np.concatenate([last, beyond], axis=3 - mu) for beyond in (first, first.conj()))
    with np.errstate(all="ignore"):
        plain, conjugated = (site_plaquettes(links, links[:1]) for links in both)
        gain = (conjugated - plain)[:-1, :-1, :-1, :-1]  # The last layers lack true neighbours.
        return gain.size >= _FEWEST_SITES and clearly_higher(mean_and_error(gain), (0.0, 0.0))


def require_periodic(file: GaugeFile) -> None:
    if axes := [axis for mu, axis in enumerate("xyz") if _is_conjugated(file, mu)]:
        raise gparity_error(file.path, axes)
