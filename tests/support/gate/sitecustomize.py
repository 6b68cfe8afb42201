"""On PYTHONPATH, lets a test steer real workers between coarse-0 and null-1, by files that lie
beside the gauge file: NAME.hold keeps a worker there, and NAME.crash holds how many are to die.
Each worker that gets there writes a line to NAME.visits. One that opens a gauge file beside
which NAME.fatal lies dies at once.
"""

import sys

if "mgsetup.jobs.worker" in sys.orig_argv:
    import json
    import os
    import signal
    import time
    from dataclasses import replace

    from mgsetup.stages.registry import KINDS

    def open_fatally(event, arguments):
        name = str(arguments[0]) if event == "open" else ""
        if name.endswith(".h5") and os.path.exists(name.removesuffix(".h5") + ".fatal"):  # noqa: PTH110
            os.kill(os.getpid(), signal.SIGKILL)

    sys.addaudithook(open_fatally)
    real = KINDS["null"].compute

    def gated(stage, context):
        gauge, comm = context.work.record.setup.gauge, context.work.lattice().comm
        if stage.level == 1:
            context.committer.wait()
            visits, crash = gauge.with_suffix(".visits"), gauge.with_suffix(".crash")
            if comm.rank == 0:
                with visits.open("a") as file:
                    print(json.dumps(dict(os.environ, pid=os.getpid())), file=file)
                if crash.exists() and len(visits.read_text().splitlines()) <= int(
                    crash.read_text()
                ):
                    os.kill(os.getpid(), signal.SIGKILL)
            hold = gauge.with_suffix(".hold")
            while all(comm.allgather(hold.exists() and not context.should_stop())):
                time.sleep(0.1)
        return real(stage, context)

    KINDS["null"] = replace(KINDS["null"], compute=gated)
