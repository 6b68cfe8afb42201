"""What a pass tells its ledger and its user of each configuration, wherever that runs."""

import threading
from collections.abc import Callable
from dataclasses import dataclass, field

from mgsetup.ensemble.ledger_writer import LedgerWriter
from mgsetup.ensemble.runner import Verdict
from mgsetup.jobs.attempts import Attempts


@dataclass
class Log:
    """Any thread may write to it."""

    ledger: LedgerWriter
    say: Callable[[str], None]
    on_begun: Callable[[Attempts], None]
    stop: threading.Event = field(default_factory=threading.Event)
    """Asks all work to save itself and end."""
    ended: set[str] = field(default_factory=set)

    def begin(self, name: str, attempts: Attempts) -> None:
        attempts.tell(lambda text: self.say(f"{name}: {text}"))
        attempts.tell(lambda text: self.ledger.update(name, message=text))
        self.ledger.update(name, state="running")
        self.on_begun(attempts)

    def conclude(self, name: str, verdict: Verdict) -> None:
        self.ledger.update(name, **verdict)
        self.ended.add(name)
        if figures := self.ledger.entries[name].figures:
            self.say(
                f"{name}: done in {figures.seconds:.2f} s, plaquette {figures.plaquette:.7f}, "
                f"solve in {figures.iterations} iterations; {verdict['message']}".removesuffix("; ")
            )
        else:
            self.say(f"{name}: {verdict['state']}: {verdict['message']}")
