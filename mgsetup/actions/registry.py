"""The actions, by the `kind` that selects each."""

from typing import Any

from mgsetup.actions.mobius.action import Mobius
from mgsetup.actions.protocol import Action
from mgsetup.actions.staggered.action import Asqtad, Hisq, Staggered
from mgsetup.actions.wilson.action import Wilson
from mgsetup.actions.wilson.doublet import Doublet

ACTIONS: dict[str, type[Action]] = {
    "wilson": Wilson,
    "doublet": Doublet,
    "staggered": Staggered,
    "asqtad": Asqtad,
    "hisq": Hisq,
    "mobius": Mobius,
}
DEFAULT_KIND = "wilson"


def action_class(table: Any) -> type[Action]:
    """The one that an `[action]` table names. Raises `ValueError`."""
    kind = table.get("kind", DEFAULT_KIND) if isinstance(table, dict) else DEFAULT_KIND
    if not isinstance(kind, str) or kind.lower() not in ACTIONS:
        raise ValueError(f"kind must be {' or '.join(map(repr, ACTIONS))}, not {kind!r:.60}")
    return ACTIONS[kind.lower()]
