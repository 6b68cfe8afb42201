"""NumPy arithmetic on links of shape (T, Z, Y, X, 4, 3, 3)."""

from itertools import combinations
from typing import Any

import numpy as np
from numpy.typing import NDArray

Links = NDArray[np.complex128]

LINK_SHAPE = (4, 3, 3)
SITE_BYTES = 576
UNITARITY_TOLERANCE = 1e-4
"""Well above the rounding of 32-bit files, and far below any damage."""
FEWEST_OPEN_SLICES = 4
"""Two boundaries, and a slice beside each."""


def _by_entry(links: Links) -> Links:
    """(4, 3, 3, T, Z, Y, X): NumPy is slow on many small matrices and fast on long rows."""
    return np.ascontiguousarray(np.moveaxis(links, (4, 5, 6), (0, 1, 2)))


def _product(left: Links, right: Links) -> Links:
    total: Links = left[:, 0, None] * right[0]
    for inner in (1, 2):
        total += left[:, inner, None] * right[inner]
    return total


def site_plaquettes(links: Links, next_slice: Links) -> NDArray[np.float64]:
    """The mean over the six planes at each site. Space wraps; `next_slice` follows in time."""
    here = _by_entry(links)
    later = _by_entry(np.concatenate([links[1:], next_slice]))

    def ahead(link: int, step: int) -> Links:
        moved: Links = later[link] if step == 3 else np.roll(here[link], -1, axis=-1 - step)
        return moved

    total = np.zeros(links.shape[:4])
    for mu, nu in combinations(range(4), 2):
        one_way = _product(here[mu], ahead(nu, mu))
        one_way *= _product(here[nu], ahead(mu, nu)).conj()
        total += one_way.real.sum(axis=(0, 1))
    return total / 18


def unitarity_defect(links: Links) -> float:
    """The largest entry of U U† − 1."""
    unit = np.eye(3).reshape(3, 3, 1, 1, 1, 1)
    squares = (_product(link, link.conj().swapaxes(0, 1)) for link in _by_entry(links))
    defects = [np.abs(square - unit).max() for square in squares]
    return float(np.nan_to_num(defects, nan=np.inf, posinf=np.inf).max())  # Huge links overflow.


def unitarity_fault(defect: float) -> str:
    """What to say of a field with this defect, after its name. Empty if the field is sound."""
    if defect <= UNITARITY_TOLERANCE:
        return ""
    zeros = "; some links are zero, as an unfinished write leaves them"
    return (
        f"is not unitary: |U U† − 1| reaches {defect:.1e}, "
        f"and the limit is {UNITARITY_TOLERANCE:.0e}{zeros * (defect == 1)}"
    )


def determinants(links: Links) -> Links:
    """Written out, which is far faster than `np.linalg.det` on small matrices."""
    (a, b, c), (d, e, f), (g, h, i) = np.moveaxis(links, (-2, -1), (0, 1))
    return a * (e * i - f * h) - b * (d * i - f * g) + c * (d * h - e * g)  # type: ignore[no-any-return]


def unpack_rows(stored: NDArray[np.uint8], dtype: np.dtype[Any], out: Links) -> None:
    """Fills `out` from sites that hold three rows of each link, or only the first two."""
    rows = stored.view(dtype).reshape(*out.shape[:5], -1, 3)
    out[..., : rows.shape[-2], :] = rows
    if rows.shape[-2] == 2:
        out[..., 2, :] = np.cross(out[..., 0, :], out[..., 1, :]).conj()


def starts_unitary(
    data: bytes, dtype: np.dtype[Any], colours: int = 3, rows: int = 2, links: int = 1
) -> bool:
    """Whether `data`, read this way, opens with so many links of orthonormal rows."""
    if len(data) < links * rows * colours * dtype.itemsize:
        return False
    with np.errstate(all="ignore"):
        held = np.frombuffer(data, dtype, links * rows * colours).reshape(links, rows, colours)
        defect = np.abs(held @ held.conj().swapaxes(1, 2) - np.eye(rows)).max()
        return bool(defect < UNITARITY_TOLERANCE)
