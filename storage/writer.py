"""Runs commits one after another in a thread, behind the computation."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor


class BackgroundWriter:
    """After one piece of work fails, no later one starts: a stage never outlives its input."""

    def __init__(self) -> None:
        self._thread = ThreadPoolExecutor(1, thread_name_prefix="checkpoint-writer")
        self._failure: BaseException | None = None

    def submit(self, work: Callable[[], None]) -> None:
        self.check()
        self._thread.submit(self._attempt, work)

    @property
    def has_failed(self) -> bool:
        return self._failure is not None

    def check(self) -> None:
        """Raises the failure, if there has been one."""
        if self._failure:
            raise self._failure

    def wait(self) -> None:
        """Returns when all work so far is done, or raises its failure."""
        self._thread.submit(lambda: None).result()
        self.check()

    def close(self) -> None:
        """Lets the remaining work finish."""
        self._thread.shutdown()

    def _attempt(self, work: Callable[[], None]) -> None:
        if not self._failure:
            try:
                work()
            except BaseException as error:
                self._failure = error
