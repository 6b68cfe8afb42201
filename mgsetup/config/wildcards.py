"""What makes a path a pattern: a glob's wildcards, or a range such as {1000..2000..10}."""

import re

RANGE = re.compile(r"\{(\d{1,18})\.\.(\d{1,18})(?:\.\.(\d{1,18}))?\}")
_WILD = re.compile(r"[*?[]")


def is_wild(text: str) -> bool:
    return bool(_WILD.search(RANGE.sub("*", text)))
