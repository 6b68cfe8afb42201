"""After any history, what was last verified can still be solved with, or made again."""

import shutil
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryDirectory
from unittest.mock import patch

from hypothesis import HealthCheck, settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, invariant, precondition, rule

from mgsetup.storage import checkpoint
from tests.support.case import ACTION, Case, call, result_of, toml

KINDS = ["gauge", "ghost", "null", "transfer", "coarse"]


class Killed(BaseException):
    """Like SIGKILL, it lets no later write happen."""


class History(RuleBasedStateMachine):
    @initialize()
    def begin(self):
        self.directory, self.syncing = TemporaryDirectory(), patch("os.fsync")
        self.syncing.start()
        level = [{"block": [2, 2, 2, 2], "vectors": 4}]
        self.case = Case(Path(self.directory.name), (2, 2, 2, 4), level=level)
        self.run(1)

    def teardown(self):
        self.syncing.stop()
        self.directory.cleanup()

    def note_verified(self):
        stages = result_of("inspect", self.case.folder)
        if stages["state"] == "verified":
            self.verified = dict(self.case.settings)
            self.whole = {s["name"] for s in stages["stages"] if s["state"] == "done"}

    @rule(seed=st.integers(1, 3))
    def run(self, seed):
        self.case.run(seed=seed, action=ACTION)
        self.note_verified()

    @rule()
    def run_that_fails(self):
        with patch("mgsetup.multigrid.solve.MOST_ITERATIONS", 0):
            self.case.set(action={**ACTION, "kappa": 0.2}).fails(1)

    @rule(seed=st.integers(1, 4), commits=st.integers(0, 3))
    def run_that_is_killed(self, seed, commits):
        real, left = checkpoint.write_document, iter(range(commits))

        def write(*arguments, **options):
            if next(left, None) is None:
                raise Killed
            real(*arguments, **options)

        with patch.object(checkpoint, "write_document", write), suppress(Killed):
            self.case.run(seed=seed, action=ACTION)
        self.note_verified()

    @rule()
    def clean(self):
        result_of("clean", self.case.folder)

    @rule(kinds=st.sets(st.sampled_from(KINDS), min_size=1))
    def drop(self, kinds):
        if call("clean", self.case.folder, "--drop", *sorted(kinds))[0] == 0:
            self.note_verified()

    @precondition(lambda self: self.case.gauge.exists() and self.case.data_file("gauge").exists())
    @rule()
    def lose_the_gauge_file(self):
        """Not once the user has dropped the copy: then nothing could keep the links."""
        self.case.gauge.unlink()

    @invariant()
    def what_was_verified_serves(self):
        """On a copy, so as to leave the history alone."""
        with TemporaryDirectory() as name:
            shutil.copytree(self.directory.name, name, dirs_exist_ok=True)
            (file := Path(name, "setup.toml")).write_text(toml(self.verified))
            stages = result_of("run", file, "--no-prefect", "--restore")["stages"]
            if {"gauge", "ghost", "null-0"} <= self.whole:
                assert stages[2]["status"] == "reused"
            assert result_of("solve", Path(name, "out"))["residual"] < 1e-10


TestHistory = History.TestCase
TestHistory.settings = settings(
    max_examples=6,
    stateful_step_count=10,
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=list(HealthCheck),
)
