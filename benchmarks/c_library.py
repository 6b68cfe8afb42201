"""What the C library adds, and its memory: python benchmarks/c_library.py PREFIX

It calls PREFIX's libDDalphaAMG with host arrays, on one rank, with the settings of `mgsetup bench`.
`time` compares that with `invert` and `update` on the same hierarchy and device arrays. On an H100
with 32³×64, the library should add at most 0.06 s to a solve, and 0.15 s to new links. `memory`
makes the calls of tmLQCD's trajectories, and should stay flat.
"""

import argparse
import ctypes
import sys
from collections.abc import Callable
from functools import partial
from itertools import cycle
from pathlib import Path
from typing import Any

import numpy as np
import psutil
from mpi4py import MPI

from mgsetup.bench.parts import BETA, CSW, KAPPA, VECTORS, read_gauge_file
from mgsetup.bench.timing import seconds_of
from mgsetup.capi.ddalphaamg import calls
from mgsetup.capi.structures import Init, Parameters, Status
from mgsetup.cli.arguments import extents
from mgsetup.kernels import open_backend
from mgsetup.lattice.gauge import GaugeField
from mgsetup.lattice.heatbath import quenched_gauge

TOLERANCE, LOOSE_TOLERANCE = 1e-10, 1e-1
"""The loose one makes the same calls and copies, with less to hide them."""
LINK_UPDATES, REFRESHES = 9, (3, 6)
TWISTS = (0.05, 0.5), (0.05, 0.0), (-0.05, -0.5)
"""mu and its shift on odd sites, as Hasenbusch's monomials have them in turn."""


class WholeInit(ctypes.Structure):
    _fields_ = (
        ("comm", ctypes.c_int if MPI._sizeof(MPI.Comm) == 4 else ctypes.c_void_p),
        ("callbacks", ctypes.c_void_p * 2),
        ("rest", Init),
    )


class Client:
    def __init__(self, prefix: Path, gauge: GaugeField, threads: int) -> None:
        self.library, lattice = ctypes.CDLL(str(prefix / "lib/libDDalphaAMG.so")), gauge.lattice
        self.links = np.concatenate([slab[..., ::-1, :, :] for slab in gauge.slabs()])
        self.links = np.ascontiguousarray(self.links)
        self.source = np.random.default_rng(0).standard_normal((*lattice.shape, 4, 6)).view(complex)
        self.solution, self.parameters = np.zeros_like(self.source), Parameters()
        init = Init(lattice.shape, (1, 1, 1, 1), bc=1, kappa=KAPPA, csw=CSW)
        init.number_of_levels, init.number_openmp_threads = 2 + (lattice.volume > 8**4), threads
        whole = WholeInit(comm=MPI.COMM_SELF.handle, rest=init)
        self.call("initialize", ctypes.byref(whole), ctypes.byref(self.parameters))
        self.parameters.mg_basis_vectors[:], self.parameters.print = [VECTORS] * 3, -1
        self.set_mu(0, 0)

    def call(self, name: str, *arguments: Any) -> None:
        words = (each.ctypes if isinstance(each, np.ndarray) else each for each in arguments)
        getattr(self.library, f"DDalphaAMG_{name}")(*words, ctypes.byref(status := Status()))
        if not status.success:
            sys.exit(f"DDalphaAMG_{name} has failed")

    def set_mu(self, mu: float, odd_shift: float) -> None:
        self.parameters.mu, self.parameters.mu_odd_shift = mu, odd_shift
        self.call("update_parameters", ctypes.byref(self.parameters))

    def solve(self, name: str, tolerance: float) -> None:
        self.call(name, self.solution, self.source, ctypes.c_double(tolerance))

    def set_up(self) -> None:
        self.library.DDalphaAMG_free()
        self.call("set_configuration", self.links)
        self.call("setup")


def added_time(client: Client, gauge: GaugeField) -> None:
    client.set_up()
    library = calls._library()
    multigrid = library.multigrid(library.parameters)
    source, mus = library.read([client.source.ctypes.data], "in"), cycle((1e-4, 2e-4))

    def made(change: Callable[[], None]) -> None:
        """The library leaves a change's work to the next solve."""
        change()
        with library.host.call():
            library.multigrid(library.parameters)

    pairs: dict[str, tuple[Callable[[], object], Callable[[], object]]] = {
        f"solve to {tolerance:.0e}": (
            partial(multigrid.invert, source, tolerance=tolerance),
            partial(client.solve, "solve", tolerance),
        )
        for tolerance in (TOLERANCE, LOOSE_TOLERANCE)
    }
    pairs["new links"] = (
        partial(multigrid.update, gauge.links),
        partial(made, partial(client.call, "set_configuration", client.links)),
    )
    pairs["new mu"] = (
        lambda: multigrid.update(action={"mu": next(mus)}),
        partial(made, lambda: client.set_mu(next(mus), 0)),
    )
    print(f"{'seconds':16}{'Python':>9}{'C':>9}{'added':>9}")
    for name, pair in pairs.items():
        direct, through_c = (seconds_of(library.host.backend, work) for work in pair)
        print(f"{name:16}{direct:9.4f}{through_c:9.4f}{through_c - direct:9.4f}", flush=True)


def memory(client: Client, trajectories: int) -> None:
    process, backend, twists = psutil.Process(), calls._library().host.backend, cycle(TWISTS)
    print(
        "trajectory  resident MB  Python's blocks  threads  files"
        + "  GPU peak MB" * (backend.name == "cuda")
    )
    for number in range(1, trajectories + 1):
        client.set_mu(*TWISTS[1])
        client.set_up()
        for update in range(LINK_UPDATES):
            client.call("set_configuration", client.links)
            if update in REFRESHES:
                client.call("update_setup", 1)
            for name in ("solve_squared_odd", "solve_squared_odd" if update % 4 else "solve"):
                client.set_mu(*next(twists))
                client.solve(name, LOOSE_TOLERANCE)
        if number in (1, 2, 5, trajectories) or number % 10 == 0:
            line = (
                f"{number:10}{process.memory_info().rss / 1e6:13.1f}{sys.getallocatedblocks():17}"
            )
            line += f"{process.num_threads():9}{process.num_fds():7}"
            print(
                line + f"{backend.peak_bytes() / 1e6:13.1f}" * (backend.name == "cuda"), flush=True
            )


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("prefix", metavar="PREFIX", type=Path)
    parser.add_argument(
        "--parts", nargs="+", choices=["time", "memory"], default=["time", "memory"]
    )
    parser.add_argument("--gauge", type=Path, help="default: a generated field")
    parser.add_argument("--dims", type=extents, help="default: 32x32x32x64 on a GPU, else 8x8x8x8")
    parser.add_argument("--threads", type=int, default=0, help="default: all cores")
    parser.add_argument("--trajectories", type=int, default=100)
    args, backend = parser.parse_args(), open_backend()
    if args.gauge:
        gauge = read_gauge_file(args.gauge, args.dims, backend)
    else:
        dims = args.dims or ((32, 32, 32, 64) if backend.name == "cuda" else (8, 8, 8, 8))
        gauge = quenched_gauge(backend, dims, BETA, seed=1)
    print(f"{backend.description}, {'x'.join(map(str, gauge.lattice.dims))}")
    if "time" in args.parts:
        added_time(Client(args.prefix, gauge, args.threads), gauge)
    if "memory" in args.parts:
        memory(Client(args.prefix, gauge, args.threads), args.trajectories)


if __name__ == "__main__":
    main()
