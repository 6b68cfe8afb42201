"""The fifth dimension of D = A − H B / 2, whose matrices are the same on all sites.

(Lψ)_s = P− ψ_{s+1} + P+ ψ_{s−1}        ψ_ls = −m ψ_0,  ψ_{−1} = −m ψ_{ls−1}
B = b_s + c_s L                         A = (4 − m5) B + 1 − L
"""

from dataclasses import dataclass
from typing import Literal, NamedTuple, TypeAlias

import numpy as np

from mgsetup.kernels.records import HostArray

Ratio: TypeAlias = Literal["B/A", "A/B", "1/B", "B", "c", "wall"]
"""`wall` is the site-local part of D− = 1 − c_s (4 − m5 − H/2)."""


class _Bidiagonal(NamedTuple):
    """own_s + before_s L."""

    own: HostArray
    before: HostArray


@dataclass(frozen=True)
class FifthDimension:
    mass: float
    m5: float
    b: tuple[complex, ...]
    c: tuple[complex, ...]

    def _steps(self, above: _Bidiagonal, below: _Bidiagonal, order: int) -> HostArray:
        """With t = below.own · x for x = below⁻¹ y, t_k is v_k + t_last Π_{j≤k} carry_j."""
        wrap = np.r_[-self.mass, np.ones(len(self.b) - 1)]
        pivots = below.own[::order]
        carry, before = (wrap * m.before[::order] / np.roll(pivots, 1) for m in (below, above))
        own, reach = above.own[::order] / pivots, np.cumprod(-carry)
        last = (own * reach + before * np.r_[1, reach[:-1]]) / (1 - reach[-1])
        return np.column_stack([-carry, own, before, last])

    def chain(self, ratio: Ratio) -> HostArray:
        """The numbers of a `Chain`."""
        b, c, height = np.array(self.b), np.array(self.c), 4 - self.m5
        one, zero = np.ones_like(b), np.zeros_like(b)
        matrices = {
            "A": _Bidiagonal(height * b + 1, height * c - 1),
            "B": _Bidiagonal(b, c),
            "1": _Bidiagonal(one, zero),
            "c": _Bidiagonal(c, zero),
            "wall": _Bidiagonal(1 - height * c, zero),
        }
        above, below = (matrices[name] for name in f"{ratio}/1".split("/")[:2])
        return np.stack([self._steps(above, below, order) for order in (1, -1)])
