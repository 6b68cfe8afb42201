"""A real one-node Slurm on loopback, whose daemons are our own child processes."""

import os
import shutil
import socket
import subprocess
import tempfile
from contextlib import ExitStack, contextmanager
from pathlib import Path

from tests.support.case import wait_for

PATH = os.pathsep.join([*os.get_exec_path(), "/usr/sbin"])
PROGRAMS = "munged", "mungekey", "slurmctld", "slurmd", "sbatch", "srun"
CONFIGURATION = """\
ClusterName=test
SlurmctldHost={host}(127.0.0.1)
SlurmctldPort={ports[0]}
SlurmdPort={ports[1]}
SlurmUser=root
AuthInfo=socket={folder}/munge.sock
CommunicationParameters=NoCtldInAddrAny,NoInAddrAny
StateSaveLocation={folder}/state
SlurmdSpoolDir={folder}/spool
SlurmctldPidFile={folder}/ctld.pid
SlurmdPidFile={folder}/d.pid
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
SchedulerParameters=batch_sched_delay=0,sched_interval=1
SlurmdParameters=config_overrides
MailProg=/bin/true
ReturnToService=2
NodeName={host} NodeAddr=127.0.0.1 CPUs=8
PartitionName=p Nodes=ALL Default=YES State=UP
PartitionName=closed Nodes=ALL State=DOWN
"""


def why_not():
    if missing := [name for name in PROGRAMS if not shutil.which(name, path=PATH)]:
        return f"no {missing[0]}; install slurmctld, slurmd, slurm-client and munge"
    return "only root can start Slurm" if os.geteuid() else None


def free_ports(count):
    with ExitStack() as stack:
        sockets = [
            stack.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(count)
        ]
        return [each.getsockname()[1] for each in sockets]


@contextmanager
def daemon(command, log, patience=90, **options):
    with log.open("ab") as file:
        process = subprocess.Popen(command, stdout=file, stderr=file, **options)
    try:
        yield process
    finally:
        process.terminate()
        try:
            process.wait(patience)
        except subprocess.TimeoutExpired:
            process.kill()


class Cluster:
    def __init__(self, folder):
        self.environment = {"SLURM_CONF": str(folder / "slurm.conf"), "PATH": PATH}

    def __call__(self, *command):
        environment = {**os.environ, **self.environment}
        return subprocess.run(command, env=environment, capture_output=True, text=True).stdout

    def jobs(self, folder):
        """The state of each job that has been submitted for this folder or within, by number."""
        lines = self("squeue", "-h", "-t", "all", "-S", "i", "-o", "%i|%T|%Z").splitlines()
        rows = (line.split("|", 2) for line in lines)
        return {
            number: state for number, state, place in rows if Path(place).is_relative_to(folder)
        }


@contextmanager
def one_node_cluster():
    with ExitStack() as stack:
        # munged wants a short path that everyone may enter.
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="slurm")))
        folder.chmod(0o755)
        host, cluster = socket.gethostname().partition(".")[0], Cluster(folder)
        text = CONFIGURATION.format(host=host, ports=free_ports(2), folder=folder)
        (folder / "slurm.conf").write_text(text)
        for name in ("state", "spool"):
            (folder / name).mkdir()

        def begin(*command):
            environment = {**os.environ, **cluster.environment}
            stack.enter_context(daemon(command, folder / "daemons.log", env=environment))

        cluster("mungekey", f"--keyfile={folder}/munge.key")
        files = {"socket": "sock", "key-file": "key", "pid-file": "pid", "seed-file": "seed"}
        begin("munged", "-F", *(f"--{key}={folder}/munge.{end}" for key, end in files.items()))
        wait_for((folder / "munge.sock").exists, 30)
        begin("slurmctld", "-D")
        begin("slurmd", "-D")
        wait_for(lambda: "idle" in cluster("sinfo", "-h", "-p", "p", "-o", "%T"), 60)
        try:
            yield cluster
        finally:
            cluster("scancel", "--signal=KILL", "--full", "--user=root")
            cluster("scancel", "--user=root")
            wait_for(lambda: not cluster("squeue", "-h"), 90)
