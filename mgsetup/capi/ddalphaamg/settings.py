"""DDalphaAMG's structures as our settings. Needs no device.

Our fields are γy times the program's, so every term with γ5 changes its sign.
"""

from collections.abc import Sequence
from math import prod
from typing import Any

from mgsetup.capi.structures import MOST_LEVELS, Init, Parameters
from mgsetup.config.levels import _side
from mgsetup.errors import InputError

PERIODIC, ANTIPERIODIC, TWISTED = range(3)
SIDES = (4, 3, 2), (2, 3), (2, 3)
"""For each coarsening, in order of preference."""


def defaults(init: Init, local: Sequence[int]) -> tuple[Parameters, int]:
    """Also gives the number of levels. `local` runs t, z, y, x."""
    if init.bc not in (PERIODIC, ANTIPERIODIC, TWISTED):
        raise InputError(f"bc must be 0, 1 or 2, not {init.bc}")
    parameters = Parameters(method=2, interpolation=2, mixed_precision=1)
    parameters.kcycle_tolerance = parameters.coarse_tolerance = 0.1
    parameters.kappa, parameters.mu = init.kappa, init.mu
    parameters.mg_basis_vectors[:], parameters.setup_iterations[:] = (24, 28, 28), (5, 3, 2, 2)
    parameters.mu_factor[:] = parameters.epsbar_factor[:] = [1.0] * MOST_LEVELS
    levels, given = 1, list(init.block_lattice)
    for sides in SIDES[: max(1, init.number_of_levels - 1)]:
        block = [own or _side(extent, sides) for own, extent in zip(given, local, strict=True)]
        if levels > 1 and prod(block) == 1:
            break
        parameters.block_lattice[levels - 1][:] = block
        local = [extent // side for extent, side in zip(local, block, strict=True)]
        levels, given = levels + 1, [0] * 4
    return parameters, levels


def level_tables(parameters: Parameters, shapes: Parameters, levels: int) -> list[dict[str, Any]]:
    """`shapes` gives the blocks and the numbers of vectors."""
    tables: list[dict[str, Any]] = []
    for level in range(levels - 1):
        block, vectors = shapes.block_lattice[level][::-1], shapes.mg_basis_vectors[level]
        if tables:
            # tmLQCD asks for at least 28, whatever a block holds.
            vectors = min(vectors, max(1, prod(block) * tables[-1]["vectors"] // 2))
        factor = parameters.mu_factor[level + 1]
        tables.append({"block": block, "vectors": vectors, "mu_factor": factor})
    return tables


def _boundary(init: Init, links_had_sign: bool) -> dict[str, Any]:
    """The antiperiodic sign is taken out of links that have it, so it must come back here."""
    if init.bc != TWISTED:
        return {"boundary_angles": [0, 0, 0, int((init.bc == ANTIPERIODIC) != links_had_sign)]}
    if links_had_sign:
        raise InputError("with bc = 2, the links must not have the antiperiodic sign built in")
    return {"boundary_angles": init.theta[::-1], "boundary_spread": True}


def action_table(
    init: Init, parameters: Parameters, flavours: int, links_had_sign: bool
) -> dict[str, Any]:
    table = {"kappa": parameters.kappa, "csw": init.csw, **_boundary(init, links_had_sign)}
    mu = 0.0 - (parameters.mu + parameters.mu_even_shift)
    odd_shift = parameters.mu_even_shift - parameters.mu_odd_shift
    if flavours == 1:
        return table | {"mu": mu, "mu_odd_shift": odd_shift}
    return table | {
        "kind": "doublet",
        "mubar": mu,
        "mubar_odd_shift": odd_shift,
        "epsbar": parameters.epsbar,
        "epsbar_twist": 0.0 - parameters.epsbar_ig5_even_shift,
        "epsbar_odd_twist": parameters.epsbar_ig5_even_shift - parameters.epsbar_ig5_odd_shift,
    }
