"""Kills runs with SIGKILL at chosen moments. Run as a program, which prints what came of each.

The kernels load once, and each run is a fork, which pytest's own threads would make unsafe. Forks
cannot join MPI, so two ranks talk through queues instead; they are still two processes.
"""

import gc
import itertools
import json
import multiprocessing
import os
import signal
import sys
from dataclasses import replace
from multiprocessing.connection import wait
from pathlib import Path

from mgsetup.config.file import load_setup
from mgsetup.pipeline.opening import run_setup
from mgsetup.stages.registry import KINDS
from tests.support.case import STAGES, contents

FORKS = multiprocessing.get_context("fork")


class QueueRanks:
    """See `Communicator`. One or two ranks."""

    def __init__(self, rank, queues):
        self.rank = self.local_rank = rank
        self.size = self.local_size = len(queues)
        self._queues = queues

    def allgather(self, value):
        values = [value] * self.size
        if self.size == 2:
            self._queues[1 - self.rank].put(value)
            values[1 - self.rank] = self._queues[self.rank].get()
        return values

    def sum(self, values):
        return sum(self.allgather(values.copy()))

    def exchange(self, backend, sent, received):
        (outgoing, sends), (incoming, receives) = sent, received
        posted = self.allgather({(m.rank, m.tag): outgoing[m.rows].copy() for m in sends})
        for message in receives:
            incoming[message.rows] = posted[message.rank][self.rank, message.tag]
        return lambda: None

    def deliver(self, route, packer, lasting):
        return route.post(packer, self.exchange)

    def after_failure(self):
        return None


def die():
    os.kill(os.getpid(), signal.SIGKILL)


def in_stage(name):
    """Dies when the stage has computed, and before it is committed."""

    def wrapped(function):
        def stage_function(stage, context):
            product = function(stage, context)
            if stage.name == name:
                context.committer._writer.wait()
                die()
            return product

        return stage_function

    def arm():
        for kind in KINDS.values():
            KINDS[kind.name] = replace(kind, compute=wrapped(kind.compute))

    return arm


def at_file_step(number):
    """Dies just before this change, counted from 0, to the files of null-0."""
    steps, inside, last = itertools.count(), False, ""

    def step():
        if inside and next(steps) == number:
            die()

    def audit(event, arguments):
        nonlocal inside, last
        if event in ("open", "os.rename", "os.remove", "os.rmdir", "os.mkdir"):
            path = str(arguments[0])
            if "/run" in path and "status.json" not in path:
                inside = "/null-0" in path
                # How many calls make a directory depends on which rank comes first.
                repeated, last = event == last == "os.mkdir", event
                if not repeated and (event != "open" or arguments[2] & os.O_WRONLY):
                    step()

    def stepping(function):
        return lambda *arguments: (step(), function(*arguments))[1]

    def arm():
        sys.addaudithook(audit)
        os.fsync, os.pwrite = stepping(os.fsync), stepping(os.pwrite)

    return arm


def attempt(setup, ranks, arm=None, victim=0):
    """The stages computed, or None if the run was killed."""
    queues, result = [FORKS.Queue() for _ in range(ranks)], FORKS.SimpleQueue()

    def work(rank):
        if arm and rank == victim:
            arm()
        status = run_setup(setup, "cpu", QueueRanks(rank, queues)).reporter.status
        if rank == 0:
            result.put([stage.name for stage in status.stages if stage.status == "computed"])

    processes = [FORKS.Process(target=work, args=[rank]) for rank in range(ranks)]
    for process in processes:
        process.start()
    wait([process.sentinel for process in processes])
    processes[victim].join(60)
    killed = processes[victim].exitcode == -signal.SIGKILL
    for process in processes:
        if killed:
            process.kill()
        process.join()
        assert killed or process.exitcode == 0
    return None if killed else result.get()


def main(file, ranks):
    os.fsync = lambda descriptor: None  # Only a power cut could tell.
    names = itertools.count()

    def fresh(setup):
        return setup.model_copy(update={"output": file.parent / f"run{next(names)}"})

    def trials(setup, moments):
        """Kills and resumes a run at each (arm, victim), until a run outlives its moment."""
        attempt(straight := fresh(setup), ranks)
        for arm, victim in moments:
            if attempt(killed := fresh(setup), ranks, arm, victim) is not None:
                return
            resumed = attempt(killed, ranks)
            same = contents(killed.output) == contents(straight.output)
            yield {"computed": resumed, "same": same}

    whole = load_setup(file)
    run_setup(fresh(whole).model_copy(update={"force_partition": "t" * (ranks - 1)}), "cpu")
    gc.freeze()
    stages = list(trials(whole, [(in_stage(name), 0) for name in STAGES]))
    # The one step of level 0 is saved part-way, so that commit and its removal are covered too.
    short = whole.model_copy(update={"level": whole.level[:1], "checkpoint_seconds": 0})
    steps = [
        list(trials(short, ((at_file_step(number), victim) for number in itertools.count())))
        for victim in range(ranks)
    ]
    print(json.dumps({"stages": stages, "steps": steps}))


if __name__ == "__main__":
    main(Path(sys.argv[1]), int(sys.argv[2]))
