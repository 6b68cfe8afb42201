"""A hierarchy for M†, from the transfers that M has."""

from dataclasses import replace
from typing import Self

from mgsetup.kernels.records import Field, HostArray
from mgsetup.multigrid.galerkin import coarsen
from mgsetup.multigrid.hierarchy import Hierarchy
from mgsetup.operators.protocol import Accuracy, Coarsenable, Mirrored, Operator


class _Adjoint:
    """M† as an `Operator` with no further ability."""

    def __init__(self, operator: Operator) -> None:
        self._operator = operator
        self.lattice, self.shape = operator.lattice, operator.shape
        self.precision = operator.precision

    def at(self, accuracy: Accuracy) -> Self:
        return type(self)(self._operator.at(accuracy))

    def release(self) -> None:
        self._operator.release()

    def apply(self, out: Field, source: Field, dagger: bool = False) -> None:
        self._operator.apply(out, source, not dagger)


def adjoint_hierarchy(hierarchy: Hierarchy) -> tuple[Hierarchy, HostArray | None]:
    """That of an operator N, and signs Γ with M† = Γ N Γ; without signs, M† = N. Collective.

    The transfers keep chirality, so they suit a mirror image as well as they suit M. Without one,
    the levels lose their even-odd forms.
    """
    fine = hierarchy.operators[0]
    if not isinstance(fine, Mirrored):
        return replace(hierarchy, operators=list(map(_Adjoint, hierarchy.operators))), None
    operators: list[Coarsenable] = [fine.mirror_image()]
    shifts = [shift.conjugate() for shift in hierarchy.shifts]
    if operators[0] is fine and shifts == list(hierarchy.shifts):
        return hierarchy, fine.mirror_signs
    for transfer, shift in zip(hierarchy.transfers, shifts, strict=True):
        operators.append(coarsen(operators[-1], transfer, hierarchy.preconditioned, shift)[0])
    return replace(hierarchy, operators=operators, shifts=shifts), fine.mirror_signs
