"""The kinds of stage, in running order. Names, folders, `drop`, plans and reports follow it."""

from mgsetup.stages import coarse, gauge, ghost, null, smear, transfer, verify
from mgsetup.stages.kind import StageKind

KINDS: dict[str, StageKind] = {
    module.KIND.name: module.KIND
    for module in (gauge, smear, ghost, null, transfer, coarse, verify)
}


def directory_pattern() -> str:
    """Matches the directory of any stage that a set-up can have."""
    return "|".join(kind.name + r"-\d+" * kind.per_level for kind in KINDS.values())
