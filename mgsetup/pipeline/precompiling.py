"""Compiles a set-up's GPU kernels ahead of their use: on request, or beside a first run.

Beside a run it is a process of its own, which only ever adds to the cache. The run never waits for
it, and compiles for itself whatever it does not find there.
"""

import os
import subprocess
import sys
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from math import prod

from mgsetup.kernels.host import free_host_bytes
from mgsetup.kernels.precompiler import Precompiled, Precompiler, architecture_of
from mgsetup.kernels.protocol import Backend
from mgsetup.kernels.records import Dims
from mgsetup.parallel.comm import SingleRank, own_cores
from mgsetup.pipeline.memory import MemoryPlan
from mgsetup.pipeline.rehearsal import rehearse
from mgsetup.storage.documents import Document
from mgsetup.storage.formats.detect import open_gauge
from mgsetup.storage.formats.measure import sample_figures
from mgsetup.workspace.record import SetupRecord

MOST_THREADS = 16
NICENESS = 10
"""The run times kernels to tune them, so it must not wait for a core."""
HELPER_BYTES, HELPER_SITE_BYTES = 768 << 20, 128
SPARE_MEMORY = 4
"""The host must have so many times what the helper takes, lest it cost the run its memory."""


class Order(Document):
    """All that decides which kernels a run takes."""

    record: SetupRecord
    grid: Dims
    memory: MemoryPlan
    device_bytes: int
    architecture: int
    threads: int

    def precompiler(self) -> Precompiler:
        """Other links or another seed need no other kernels."""
        elsewhere = {"gauge", "output", "seed", "slurm"}
        settings = self.record.setup.model_dump_json(exclude=elsewhere)
        purpose = settings, self.record.dims, self.grid, self.memory.batches
        return Precompiler(self.architecture, repr(purpose))


def _link_defect(record: SetupRecord) -> float:
    """It decides whether links are compressed."""
    setup = record.setup
    if not (setup.gauge and setup.gauge.exists()):
        return 0.0
    figures = sample_figures(open_gauge(setup.gauge, setup.dims, setup.trust_links))
    return figures["unitarity_defect"] if figures else 0.0


def precompile(order: Order) -> tuple[Precompiled, dict[str, str]]:
    """Also gives the stages of which some kernels may be missing, each with the reason."""
    cut_short: dict[str, str] = {}
    done = order.precompiler().compile(
        lambda stand_in: cut_short.update(
            rehearse(order.record, order.grid, order.memory, stand_in)
        ),
        max(0, order.device_bytes - order.memory.peak_bytes),
        _link_defect(order.record),
        order.threads,
    )
    return done, cut_short


def _is_worthwhile(order: Order) -> bool:
    needed = HELPER_BYTES + HELPER_SITE_BYTES * prod(order.record.dims) // prod(order.grid)
    has_room = order.threads > 0 and SPARE_MEMORY * needed < free_host_bytes()
    return has_room and order.precompiler().is_due()


def _start_helper(order: Order) -> "subprocess.Popen[bytes]":
    return subprocess.Popen(
        [sys.executable, "-P", "-m", __name__, order.model_dump_json()],
        stdin=subprocess.PIPE,
        stdout=subprocess.DEVNULL,
        stderr=None if os.environ.get("MGSETUP_DEBUG") else subprocess.DEVNULL,
    )


@contextmanager
def compiling_beside(
    record: SetupRecord, grid: Dims, memory: MemoryPlan, backend: Backend
) -> Iterator[None]:
    """Has a helper for the block, if this is a GPU and the cache may lack some kernels."""
    with ExitStack() as leaving:
        with suppress(Exception):
            if architecture := architecture_of(backend):
                order = Order(
                    record=record.model_copy(update={"stages": ()}),
                    grid=grid,
                    memory=memory,
                    device_bytes=backend.free_bytes(),
                    architecture=architecture,
                    threads=min(own_cores(SingleRank()) - 1, MOST_THREADS),
                )
                if _is_worthwhile(order):
                    helper = leaving.enter_context(_start_helper(order))
                    leaving.callback(helper.kill)
                    os.setpriority(os.PRIO_PROCESS, helper.pid, NICENESS)
        yield


def _end_with_the_run() -> None:
    """Its input closes even if the run is killed."""
    os.read(0, 1)
    os._exit(1)


if __name__ == "__main__":
    threading.Thread(target=_end_with_the_run, daemon=True).start()
    precompile(Order.model_validate_json(sys.argv[1]))
