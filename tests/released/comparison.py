"""Compares a release's interface with the present one.

An interface maps each name to its facts. A member is named `OWNER > MEMBER`.
"""

import math

_UNBOUNDED = {"at_least": -math.inf, "at_most": math.inf}


def breaks(released, present):
    """Returns a line for each thing that the release's users would find gone or changed."""
    found = [f"{name} is gone" for name in released if name not in present]
    for name, facts in present.items():
        if name in released:
            found += [f"{name}: {change}" for change in _changes(released[name], facts)]
        elif facts.get("required") and name.rpartition(" > ")[0] in released:
            found.append(f"{name} is new and required")
    return found


def _changes(released, present):
    released, present = _UNBOUNDED | released, _UNBOUNDED | present
    for fact, was in released.items():
        if not _still_holds(fact, was, now := present.get(fact)):
            yield f"{fact} was {was}, and is {now}"


def _still_holds(fact, was, now):
    if fact == "required":
        return True  # an optional one that becomes required loses its default
    if fact == "at_least":
        return now <= was
    if fact == "at_most":
        return now >= was
    if isinstance(was, list):  # it may gain items, but keeps its order
        return [item for item in now or [] if item in was] == was
    return now == was
