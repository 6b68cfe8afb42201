"""Several clusters, or a federation, that answer as Slurm's manual says. No job ever runs."""

import subprocess
from argparse import ArgumentParser
from dataclasses import dataclass

ACTIVE = "PENDING", "RUNNING"


@dataclass
class Record:
    cluster: str
    number: str
    name: str
    state: str = "PENDING"


class RefusalError(Exception): ...


def parsed(arguments, values, switches=""):
    """The options that matter here, and the last argument."""
    parser = ArgumentParser(add_help=False, allow_abbrev=False)
    parser.add_argument("-M", "--clusters", "--cluster")
    for name in values.split():
        parser.add_argument(f"--{name}")
    for name in switches.split():
        parser.add_argument(f"--{name}", action="store_true")
    return parser.parse_known_args(arguments)[0], arguments[-1]


class MockSlurm:
    """Stands in for `subprocess.run`. We are on `home`; of several clusters, the last is free."""

    def __init__(self, federated=False):
        self.clusters, self.federated = ["home", "east", "west"], federated
        self.records, self.submitted = [], 0
        self.mute = []
        """Commands that will work once more each, but report a time-out."""
        self.deaf = set()

    def __call__(self, command, env, **options):
        program, *arguments = command
        try:
            if program in self.deaf:
                raise RefusalError("Unable to contact slurm controller")
            lines = getattr(self, program)(arguments, env)
            if program in self.mute:
                self.mute.remove(program)
                raise RefusalError("Socket timed out on send/recv operation")
        except RefusalError as refusal:
            return subprocess.CompletedProcess(command, 1, "", f"{program}: error: {refusal}")
        return subprocess.CompletedProcess(command, 0, "".join(f"{x}\n" for x in lines), "")

    def active(self):
        return [(each.cluster, each.number) for each in self.records if each.state in ACTIVE]

    def start_on_sibling(self, cluster):
        origin = self.records[-1]
        origin.state = "REVOKED"
        self.records.append(Record(cluster, origin.number, origin.name, "RUNNING"))

    def _named(self, names):
        chosen = self.clusters if names == "all" else (names or "home").split(",")
        if not set(chosen) <= set(self.clusters):
            raise RefusalError(f"No cluster '{names}' known by database")
        return chosen

    def sbatch(self, arguments, env):
        options, _ = parsed(arguments, "job-name", "wait quiet")
        assert not (options.wait or "SBATCH_WAIT" in env), "sbatch would block"
        names = options.clusters or env.get("SLURM_CLUSTERS") or env.get("SBATCH_CLUSTERS")
        cluster = self._named(names)[-1]
        number = 101 + sum(self.federated or each.cluster == cluster for each in self.records)
        for task in env.get("SBATCH_ARRAY_INX", "").split(","):
            self.records.append(Record(cluster, f"{number}_{task}".strip("_"), options.job_name))
            self.submitted += 1
        return [] if options.quiet else [f"{number};{cluster}" if names else number]

    def squeue(self, arguments, env):
        options, _ = parsed(arguments, "name states format", "all sibling")
        assert (options.format, options.states, options.all) == ("%i|%T|%r", "all", True)
        names = options.clusters or env.get("SLURM_CLUSTERS")
        is_wide = self.federated and options.sibling and not (names or "SQUEUE_LOCAL" in env)
        clusters = self.clusters if is_wide else self._named(names)
        if {"SQUEUE_ACCOUNT", "SQUEUE_LICENSES", "SQUEUE_PARTITION", "SQUEUE_QOS"} & set(env):
            return []
        ours = (r for r in self.records if r.cluster in clusters and r.name == options.name)
        return [f"{each.number}|{each.state}|None" for each in ours]

    def scancel(self, arguments, env):
        options, number = parsed(arguments, "name")
        if {"SCANCEL_ACCOUNT", "SCANCEL_PARTITION", "SCANCEL_STATE"} & set(env):
            return []
        clusters = self._named(options.clusters or env.get("SLURM_CLUSTERS"))
        for each in self.records:
            is_meant = each.number == number and options.name in (None, each.name)
            if is_meant and (self.federated or each.cluster in clusters) and each.state in ACTIVE:
                each.state = "CANCELLED"
        return []
