"""An action with some of its settings changed. Needs no device."""

import re
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from pydantic import ValidationError

from mgsetup.actions.protocol import Action, Point
from mgsetup.actions.registry import ACTIONS
from mgsetup.config.file import validated
from mgsetup.config.setup import Setup
from mgsetup.errors import InputError

RIVALS = re.compile(r"give (\w+) or (\w+), not both")
"""How `Table.refuse_both` names two spellings of one setting."""


def _settings_of(action: Action, point: Point) -> dict[str, Any]:
    """With each list of targets cut down to this point's entry."""
    settings = {**action.model_dump(mode="json", exclude_unset=True), "kind": action.kind}
    for name, values in list(settings.items()):
        for value in values if isinstance(values, list) and len(action.targets) > 1 else ():
            # A list of another sort, such as four angles, cannot be cut.
            with suppress(ValidationError):
                if point in action.model_validate({**settings, name: [value]}).targets:
                    settings[name] = [value]
    return settings


def changed_action(setup: Setup, point: Point, changes: Mapping[str, Any]) -> Action:
    """An action of one target. A key takes the place of its rivals, as a mass does of a kappa.

    Another kind with the same vectors drops the keys that it lacks, and must be told its masses.
    """
    if not isinstance(changes, Mapping):
        raise InputError(f"action must be a mapping of the keys that change, not {changes!r:.60}")
    old, kept = setup.action, _settings_of(setup.action, point)
    kind = ACTIONS.get(str(changes.get("kind", old.kind)).lower())
    if kind is None or kind.level_table is not old.level_table:
        raise InputError(f"the vectors belong to the kind {old.kind!r}; build another set-up")
    kept = {name: value for name, value in kept.items() if name in kind.model_fields}
    while True:
        settings = {"action": {**kept, **changes}, "vectors": setup.vectors.model_dump(mode="json")}
        try:
            new = validated(Setup, settings).action
            break
        except InputError as error:
            rivals = RIVALS.search(str(error))
            outdated = set(rivals.groups() if rivals else ()) - set(changes)
            if len(outdated & set(kept)) != 1:
                raise
            del kept[outdated.pop()]
    if (new.shape.one_copy, new.stencil) != (old.shape.one_copy, old.stencil):
        raise InputError("these settings change the operator's shape; build another set-up")
    if unsaid := set(new.targets[0]) - {*point, *changes}:
        raise InputError(f"the kind {new.kind!r} needs {' and '.join(sorted(unsaid))} too")
    if len(new.targets) > 1:
        raise InputError(f"a hierarchy has one target, and these settings have {len(new.targets)}")
    return new
