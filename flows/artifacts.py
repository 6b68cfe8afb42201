"""A flow's progress and summary as Prefect artifacts. Losing one never fails a set-up."""

import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import cast
from uuid import UUID

from prefect import get_run_logger
from prefect.artifacts import (
    create_markdown_artifact,
    create_progress_artifact,
    update_progress_artifact,
)

from mgsetup.storage.documents import fingerprint


@contextmanager
def _optional() -> Iterator[None]:
    try:
        yield
    except Exception as error:
        get_run_logger().warning("could not publish an artifact: %s", error)


def folder_key(folder: Path) -> str:
    """Lower-case letters, digits and dashes, which Prefect takes for any name."""
    name = re.sub("[^a-z0-9]+", "-", folder.name.lower())[:60]
    return f"{name}-{fingerprint(str(folder))[:6]}".lstrip("-")


class Progress:
    """One bar in the running flow, which appears when it is first set."""

    def __init__(self, things: str) -> None:
        self._things = things
        self._id: UUID | None = None
        self._shown = ""

    def set(self, ended: int, total: int) -> None:
        text, percent = f"{ended} of {total} {self._things}", 100 * ended / max(total, 1)
        if text == self._shown:
            return
        self._shown = text
        with _optional():
            if self._id:
                update_progress_artifact(self._id, percent, text)
            else:
                self._id = cast(UUID, create_progress_artifact(percent, description=text))


def publish_summary(folder: Path, markdown: Callable[[Path], str]) -> None:
    """Under one key for each folder, so that Prefect keeps its history."""
    with _optional():
        text = markdown(folder)
        create_markdown_artifact(text, f"summary-{folder_key(folder)}", text.partition("\n")[0])
