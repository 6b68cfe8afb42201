"""Tells gauge files that are still being written from those that are whole."""

import time

from mgsetup.ensemble.discovery import Configuration
from mgsetup.ensemble.ledger import Entry

GROWING_SECONDS = 3600.0
"""How long a file that ends too early may lie untouched and still count as being written."""


def seconds_to_settle(configuration: Configuration, seen: float, settle: float) -> float:
    """Until the file, as it was when `seen`, has lain untouched for long enough.

    A file server's clock may be ahead of ours, so a time in the future counts as `seen`.
    """
    return max(0.0, min(configuration.signature[1] / 1e9, seen) + settle - time.time())


def may_still_grow(configuration: Configuration, entry: Entry, before: Entry | None) -> bool:
    """For a file that ends too early: it is recent, and no earlier pass has seen it like this."""
    age = time.time() - configuration.signature[1] / 1e9
    return age < GROWING_SECONDS and not (before and before.inputs == entry.inputs)
