"""What other codes must be told about a Wilson operator."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

from mgsetup.actions.wilson.parameters import WilsonParameters
from mgsetup.storage.formats.quda_settings import ClientNotes, pyquda_per_level


def wilson_notes(
    given: WilsonParameters, mu_factors: Sequence[float], smearing: Mapping[str, Any] | None = None
) -> ClientNotes:
    csw, mu = given.csw_space, given.mu
    kind = ("twisted-clover" if csw else "twisted-mass") if mu else "clover" if csw else "wilson"
    action: list[object] = ["--dslash-type", kind]
    action += ["--flavor", "singlet", "--mu", mu] if mu else []
    action += ["--clover-csw", csw, "--compute-clover", "true"] if csw else []
    antiperiodic = given.angles[3] % 2 == 1
    flags: list[list[object]] = [
        action,
        ["--kappa", given.kappa, "--anisotropy", given.anisotropy],
        ["--fermion-t-boundary", "anti-periodic" if antiperiodic else "periodic"],
        ["--matpc", "odd-odd" if given.parity else "even-even"],
        *(["--mg-mu-factor", level, factor] for level, factor in enumerate(mu_factors, 1) if mu),
    ]
    mass = f"mass={1 / (2 * given.kappa) - 1 - 3 / given.anisotropy:.15g}"
    clover = f"{mass}, clover_csw_t={given.csw_time}, clover_csw_r={csw}"
    return ClientNotes(
        quda_flags=flags,
        pyquda_lattice=f"t_boundary={-1 if antiperiodic else 1}, anisotropy={given.anisotropy}",
        pyquda_dirac=("getClover", clover) if csw else ("getWilson", mass),
        pyquda_lines=_pyquda_twist(kind, mu, [1.0, *mu_factors]) if mu else [],
        warnings=list(_warnings(given, smearing)),
    )


def doublet_notes(
    one_flavour: WilsonParameters,
    target: Mapping[str, float],
    mu_factors: Sequence[float],
    smearing: Mapping[str, Any] | None,
) -> ClientNotes:
    notes = wilson_notes(one_flavour, mu_factors, smearing)
    masses = ", ".join(f"{name} = {value}" for name, value in target.items() if name != "kappa")
    warning = (
        f"the vectors and the settings are one flavour's, at mu = {one_flavour.mu:.6g}; "
        f"the settings cannot express the doublet with {masses}"
    )
    return replace(notes, warnings=[warning, *notes.warnings])


def _pyquda_twist(kind: str, mu: float, factors: list[float]) -> list[str]:
    """PyQUDA makes no twisted operator, but hands these on: to the solve, and to the multigrid."""
    dslash = f"QUDA_{kind.upper().replace('-', '_')}_DSLASH"
    return [
        "for each in dirac.invert_param, dirac.multigrid.inv_param:",
        f"    each.dslash_type = enums.QudaDslashType.{dslash}",
        "    each.twist_flavor = enums.QudaTwistFlavorType.QUDA_TWIST_SINGLET",
        f"    each.mu = {mu}",
        pyquda_per_level("mu_factor", str(factors), len(factors), "1.0"),
    ]


def _warnings(given: WilsonParameters, smearing: Mapping[str, Any] | None) -> Iterator[str]:
    """What the vectors depend on and the printed settings cannot say."""
    *space, time = angles = given.angles
    if smearing:
        yield (
            f"the vectors belong to links with {smearing['stout_steps']} stout steps of weight "
            f"{smearing['stout_weight']}; the solver must smear its links alike"
        )
    if (given.spread and any(angles)) or any(angle % 2 for angle in space) or time % 1:
        where = "spread over every link" if given.spread else "on the last slices"
        yield (
            f"the vectors belong to boundary angles {list(angles)} {where}; "
            "the solver's links must carry the same phases"
        )
    if given.csw_space != given.csw_time or (given.csw_time and given.anisotropy != 1):
        yield "the settings cannot express an anisotropic clover term; the solver must supply it"
    if given.rho:
        yield f"the settings leave out the Hasenbusch shift rho = {given.rho}"
    if given.mu_odd_shift:
        yield f"the settings leave out mu_odd_shift = {given.mu_odd_shift}"
    if given.exponential and (given.csw_space or given.csw_time):
        yield "the settings cannot express the exponential clover term; the solver must supply it"
    if given.open_ends:
        yield (
            "the settings cannot express open boundaries; the solver must zero the links that "
            "touch the first and the last time slice"
            + ", and supply cF in its clover term"
            * (given.open_ends != (1, 1))
        )
