"""What a process keeps from one session for the next, so that the device need not wait."""

import threading
from dataclasses import replace
from pathlib import Path

from mgsetup.config.setup import Setup
from mgsetup.kernels import BackendName, open_backend
from mgsetup.kernels.protocol import Backend
from mgsetup.lattice.geometry import Lattice
from mgsetup.parallel.comm import Communicator
from mgsetup.pipeline.sources import Request, Shares, check_setup, hash_shares
from mgsetup.workspace.read_ahead import ReadAhead, Share


def gauge_share(
    request: Request, comm: Communicator, path: Path, cancelled: threading.Event
) -> Share:
    """Of another gauge file of the same lattice."""
    other = replace(request, files={"gauge": path})
    return hash_shares(other, comm.rank, comm.size, cancelled)["gauge"]


class Succession:
    """Its sessions have the same ranks."""

    def __init__(self) -> None:
        self.ahead = ReadAhead()
        self._backends: dict[BackendName, Backend] = {}
        self._lattice: Lattice | None = None

    def backend(self, name: BackendName, comm: Communicator) -> Backend:
        if name not in self._backends:
            self._backends[name] = open_backend(name, comm.local_rank)
        return self._backends[name]

    def lattice(self, new: Lattice) -> Lattice:
        """The last one if it is the same, since its tables are slow to make."""
        facts = "dims", "backend", "grid", "partitioned"
        if not self._lattice or any(getattr(self._lattice, n) != getattr(new, n) for n in facts):
            self._lattice = new
        return self._lattice

    def request(self, setup: Setup) -> Request:
        """`check_setup`, without a second look at a header that was read ahead."""
        if not (fetched := self.ahead.collect(setup)):
            return check_setup(setup)
        request = check_setup(setup, (fetched.lattice.dims, fetched.share[0]))
        request.files["gauge"] = request.known.pop("gauge").path
        return request

    def shares(self, request: Request, comm: Communicator, cancelled: threading.Event) -> Shares:
        """`hash_shares`, without what was hashed ahead."""
        known = {"gauge": fetched.share} if (fetched := self.ahead.fetched) else {}
        rest = {name: path for name, path in request.files.items() if name not in known}
        return known | hash_shares(replace(request, files=rest), comm.rank, comm.size, cancelled)
