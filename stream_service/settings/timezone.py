"""The setting `timezone`."""

import difflib
from typing import Annotated, Any
from zoneinfo import ZoneInfo, available_timezones

from pydantic import BeforeValidator, PlainSerializer


def _read_zone(written: Any) -> ZoneInfo:
    """Finds a zone whatever its case, and with spaces for underscores. Raises ValueError."""
    text = str(written)[:80]
    wanted = "_".join(text.lower().split()).replace("_/", "/").replace("/_", "/")
    names = {name.lower(): name for name in sorted(available_timezones())}
    if wanted in names:
        return ZoneInfo(names[wanted])
    places = {name.rpartition("/")[2]: names[name] for name in names if not name.startswith("etc/")}
    nearest = difflib.get_close_matches(wanted.rpartition("/")[2], places, n=1, cutoff=0.8)
    advice = f"did you mean {places[nearest[0]]!r}?" if nearest else "name one such as Europe/Berlin"
    raise ValueError(f"there is no time zone {text!r}; {advice}")


TimeZone = Annotated[ZoneInfo, BeforeValidator(_read_zone), PlainSerializer(str)]
