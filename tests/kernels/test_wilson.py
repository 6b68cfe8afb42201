from dataclasses import dataclass

import numpy as np
import pytest

from mgsetup.kernels.wilson import HopForm, SiteTerm
from tests.kernels.harness import Box, assert_close, packed, supported, values_of
from tests.kernels.wilson_inputs import WilsonInputs
from tests.reference import wilson
from tests.reference.coarse import apply_diagonal
from tests.reference.gauge import dag

SCALE, WEIGHT, PLUS_WEIGHTS = -0.37, 0.8, (0.6, -1.3, 0.25)


@dataclass
class Hop:
    precision: str
    vectors: int
    parity: int | None = None
    dagger: bool = False
    after: str | None = None
    diagonal: str | None = None
    plus: int = 0
    """How many fields are added. The second is the output."""
    adjoint_last: bool = False
    cut: tuple = ()
    """With ghosts, the inner sites and the edge are written by a call each."""
    compress: bool = False
    spread: bool = False
    matrices: str | None = None
    dims: tuple = (4, 2, 2, 4)


HOPS = {
    "plain": Hop("double", 1, dims=(3, 1, 2, 5)),
    "full-operator": Hop("double", 4, diagonal="shifted", compress=True, spread=True),
    "adjoint-operator": Hop("double", 7, dagger=True, diagonal="shifted", cut=(0, 1, 2, 3)),
    "symmetric": Hop("double", 1, 0, after="inverse", plus=1, compress=True, cut=(3,)),
    "twisted-adjoint": Hop("double", 20, 1, dagger=True, after="inverse-twisted", plus=2),
    "first-hop": Hop("single", 24, 1, after="inverse"),
    "recurrence": Hop("single", 24, 0, after="inverse", plus=3, adjoint_last=True),
    "twisted-last": Hop("single", 7, 0, after="inverse-twisted", plus=1, adjoint_last=True),
    "asymmetric": Hop("single", 20, 0, dagger=True, diagonal="hermitian", plus=2, cut=(0, 3)),
    "twisted-mass": Hop("single", 4, 1, dagger=True, after="block-free", diagonal="block-free"),
    "block-free-last": Hop("single", 1, 0, after="block-free", plus=1, adjoint_last=True),
    "both-terms": Hop("single", 1, after="shifted", diagonal="inverse-twisted", compress=True),
    "half-matrices": Hop("single", 1, 0, after="inverse", plus=1, matrices="half", cut=(0,)),
    "half-adjoint": Hop("single", 4, dagger=True, diagonal="shifted", matrices="half"),
    "half": Hop("half", 24, 0, after="inverse", plus=3, adjoint_last=True),
    "half-ghosts": Hop("half", 7, 1, dagger=True, after="inverse-twisted", cut=(1, 3)),
    "half-compressed": Hop("half", 20, 0, diagonal="shifted", plus=2, compress=True, spread=True),
    "half-one-vector": Hop("half", 1, after="block-free", plus=1),
}


def _hop_twin(links, psi, dagger):
    return wilson.hop(links, psi.reshape(*psi.shape[:-1], 4, 3), dagger).reshape(psi.shape)


def _term_twin(term, psi, dagger):
    return apply_diagonal(dag(term) if dagger else term, psi)


@pytest.mark.parametrize("case", HOPS.values(), ids=HOPS)
def test_hop(backend, case):
    box = Box(backend, case.dims, case.cut)
    inputs, dagger = WilsonInputs(box), case.dagger
    precision = supported(backend, case.precision)
    matrices = supported(backend, case.matrices or case.precision)
    written = box.sites if case.parity is None else box.parities[case.parity]
    read = box.sites if case.parity is None else box.parities[1 - case.parity]
    psi, local, *added = (box.random(case.vectors, 12, seed) for seed in range(5))
    source, out = box.field(psi, precision, read), box.field(added[1], precision, written)
    links, twin_links = inputs.hop_links(matrices, case.compress, case.spread)

    options = {"dagger": dagger, "adjoint_last": case.adjoint_last, "plus": []}
    expected = SCALE * _hop_twin(twin_links, psi, dagger)
    if case.after:
        options["after"], after = inputs.term(case.after, matrices)
        expected = _term_twin(after, expected, dagger)
    if case.diagonal:
        term, twin = inputs.term(case.diagonal, matrices)
        options["diagonal"] = (WEIGHT, term, box.field(local, precision, written))
        expected += WEIGHT * _term_twin(twin, local, dagger)
    for index in range(case.plus):
        field = out if index == 1 else box.field(added[index], precision, written)
        options["plus"].append((PLUS_WEIGHTS[index], field))
        expected += PLUS_WEIGHTS[index] * added[index]
    if case.adjoint_last:
        expected = _term_twin(after, expected, True)

    reaches = [box.reach()]
    if case.cut:
        inner, edge = box.inner_and_edge(written)
        reaches = [
            box.reach(sites=inner),
            box.reach(read, backend.spinor_packer(source, dagger), edge),
        ]
    for reach in reaches:
        backend.wilson_hop(out, source, links, reach, HopForm(SCALE, **options))
    assert_close(values_of(backend, out), box.local(expected)[written], matrices)


@pytest.mark.parametrize("sites", [[], [17, 3, 4]], ids=["none", "three"])
def test_hop_writes_only_the_listed_sites(backend, sites):
    box = Box(backend, (3, 1, 2, 5))
    links, twin_links = WilsonInputs(box).hop_links("double")
    psi, before = box.random(1, 12, 0), box.random(1, 12, 1)
    out = box.field(before, "double")
    backend.wilson_hop(out, box.field(psi, "double"), links, box.reach(sites=sites), HopForm(1.0))
    expected = box.local(before)
    expected[sites] = box.local(_hop_twin(twin_links, psi, False))[sites]
    assert_close(values_of(backend, out), expected, "double")


def test_packing_no_sites_gives_no_rows(backend):
    box = Box(backend, (2, 2, 2, 2))
    source = box.field(box.random(1, 12, 0), "double")
    assert len(packed(backend, backend.spinor_packer(source, False), [], [])) == 0


@pytest.mark.parametrize(
    ("kind", "precision", "vectors", "dagger", "in_place"),
    [
        ("hermitian", "double", 1, False, False),
        ("shifted", "double", 7, True, True),
        ("inverse-twisted", "double", 4, False, False),
        ("inverse-twisted", "single", 20, True, True),
        ("general", "double", 1, True, False),
        ("inverse-general", "half", 4, False, False),
        ("block-free", "single", 1, True, False),
        ("inverse", "half", 24, False, True),
    ],
)
def test_site_term(backend, kind, precision, vectors, dagger, in_place):
    box, precision = Box(backend, (4, 2, 2, 3)), supported(backend, precision)
    term, twin = WilsonInputs(box).term(kind, precision)
    psi, odd = box.random(vectors, 12, 0), box.parities[1]
    source = box.field(psi, precision, odd)
    out = source if in_place else backend.field(odd, 12, vectors, precision)
    backend.apply_term(out, source, term, dagger)
    assert term.precision == precision
    assert_close(values_of(backend, out), box.local(_term_twin(twin, psi, dagger))[odd], precision)


@pytest.mark.parametrize("cut", [(), (0, 2, 3)], ids=["periodic", "ghosts"])
def test_clover_adds_rho_on_some_sites(backend, cut):
    box = Box(backend, (3, 4, 2, 3), cut)
    term, twin = WilsonInputs(box).clover(rho=0.3, rho_sites=box.parities[1])
    psi = box.random(1, 12, 0)
    field = box.field(psi, "double")
    backend.apply_term(field, field, term, False)
    assert_close(values_of(backend, field), box.local(apply_diagonal(twin, psi)), "double")


@pytest.mark.parametrize("shift", [-1, np.nan])
def test_a_term_without_an_inverse_is_refused(backend, shift):
    box = Box(backend, (2, 2, 2, 2))
    unit = backend.clover(WilsonInputs(box).sites, [0.0] * 6, 0.0, range(0))
    with pytest.raises(ZeroDivisionError):
        backend.convert_term(SiteTerm(unit.blocks, True, "double", complex(shift)), "double", True)
