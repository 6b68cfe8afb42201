"""The structures of `src/mgsetup.h` and `src/DDalphaAMG.h`."""

from ctypes import (
    Structure,
    c_char_p,
    c_double,
    c_int,
    c_int64,
    c_size_t,
    c_void_p,
    sizeof,
    string_at,
)
from typing import Any, TypeVar

from mgsetup.capi.memory import not_null
from mgsetup.errors import InputError

MOST_LEVELS = 4
LARGEST_SIZE = 4096

S = TypeVar("S", bound=Structure)


def _members(kind: Any, names: str) -> list[tuple[str, Any]]:
    return [(name, kind) for name in names.split()]


class Options(Structure):
    _fields_ = (
        ("size", c_size_t),
        *_members(c_char_p, "setup_file setup_text"),
        *_members(c_int * 4, "dims grid"),
        *_members(c_void_p, "coords site_offsets link_offsets"),
        *_members(c_int64, "site_stride link_stride"),
        *_members(c_int, "spin_map normalisation links_have_phases backend gpu threads"),
    )


class System(Structure):
    _fields_ = (
        ("size", c_size_t),
        *_members(c_void_p, "x b iterations residuals"),
        ("tolerance", c_double),
        ("count", c_size_t),
        *_members(c_int, "memory sites dagger use_guess"),
    )


FIRST_SIZES = {Options: 120, System: 72}
"""As released. A later member must leave no padding, whose content C does not define."""


def sized(kind: type[S], address: int, name: str) -> S:
    """A copy of a structure that starts with its size, and may be from another version."""
    size = c_size_t.from_address(not_null(address, name)).value
    if not FIRST_SIZES[kind] <= size <= LARGEST_SIZE:
        raise InputError(f"{name}.size must be the structure's sizeof, not {size}")
    given = string_at(address, size)
    if any(given[sizeof(kind) :]):
        raise InputError(f"{name} sets a member that this version of mgsetup does not have")
    return kind.from_buffer_copy(given.ljust(sizeof(kind), b"\0"))


class Init(Structure):
    """From `global_lattice` on."""

    _fields_ = (
        *_members(c_int * 4, "global_lattice procs block_lattice"),
        ("bc", c_int),
        ("theta", c_double * 4),
        *_members(c_int, "number_of_levels number_openmp_threads"),
        *_members(c_double, "kappa mu csw"),
        *_members(c_void_p, "init_file rnd_seeds"),
    )


class Parameters(Structure):
    _fields_ = (
        *_members(c_int, "method interpolation mixed_precision"),
        ("block_lattice", c_int * 4 * MOST_LEVELS),
        ("mg_basis_vectors", c_int * (MOST_LEVELS - 1)),
        ("setup_iterations", c_int * MOST_LEVELS),
        ("smoother_iterations", c_int),
        *_members(c_double, "kcycle_tolerance coarse_tolerance"),
        *_members(c_double, "kappa mu mu_odd_shift mu_even_shift"),
        ("mu_factor", c_double * MOST_LEVELS),
        *_members(c_double, "epsbar epsbar_ig5_odd_shift epsbar_ig5_even_shift"),
        ("epsbar_factor", c_double * MOST_LEVELS),
        *_members(c_void_p, "conf_index_fct vector_index_fct"),
        ("print", c_int),
    )


class Status(Structure):
    _fields_ = (
        ("success", c_int),
        *_members(c_double, "info time coarse_time"),
        *_members(c_int, "iter_count coarse_iter_count"),
    )
