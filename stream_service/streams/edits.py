"""Applies a `PUT` to a stream. Fields that it leaves out are kept, and so are secrets that it masks."""

import re
from collections import defaultdict, deque
from dataclasses import replace

from stream_service.errors import InputError
from stream_service.queries.stream_spec import LOGIN_NEEDS_URL, SOURCE_KEYS, StreamSpec
from stream_service.sources.address import Source
from stream_service.sources.mask import turned

_MASK = re.compile(r"(?i)(?:\*|%2A){3}")  # a client may percent-encode what it was shown


def edited(former: StreamSpec, edit: StreamSpec) -> StreamSpec:
    """Returns the stream with the edit's fields. Raises InputError."""
    given = edit.model_fields_set
    spec = former.model_copy(update={field: getattr(edit, field) for field in given - SOURCE_KEYS})
    if "mask" not in given:  # it must go on hiding the same things
        spec = spec.model_copy(update={"mask": turned(former.mask, spec.rotate - former.rotate)})
    stored = former.origin
    if "source" not in given:
        edit = edit.model_copy(update={"source": former.source})
    source = edit.origin
    if (edit.username or edit.password) and not (source and source.is_network):
        raise InputError("bad_stream", LOGIN_NEEDS_URL)
    if source and source.is_network:
        username = source.username or (stored.username if stored and "username" not in given else None)
        source = with_stored_secrets(replace(source, username=username), stored)
    return spec.with_source(source and replace(source, verify_tls=spec.verify_tls))


def with_stored_secrets(source: Source, stored: Source | None) -> Source:
    """Returns the source with the stored secret for each `***`, and the stored password if it has none.

    Raises InputError if nothing is stored for a `***`, or if a secret would go to another server.
    """
    is_unchanged = stored and source.location == stored.location
    filled = source if is_unchanged else replace(source, location=_unmasked(source.location, stored))
    if stored and source.password is None:
        filled = replace(filled, password=stored.password)
    uses_secrets = filled.location != source.location or (filled.password and source.password is None)
    if stored and uses_secrets and _server(source) != _server(stored):
        message = 'the host has changed, so give the password and each *** again ("" for no password)'
        raise InputError("bad_source", message, param="password")
    return filled


def _server(source: Source) -> str:
    return "/".join(re.split("[/?]", source.location.lower())[:3])


def _unmasked(location: str, stored: Source | None) -> str:
    path, mark, query = location.partition("?")
    stored_path, _, stored_query = (stored.location if stored else "").partition("?")
    if _MASK.search(path):
        path = _unmasked_path(path, stored_path, stored.shown.partition("?")[0] if stored else "")
    values: dict[str, deque[str]] = defaultdict(deque)  # by `key=`, or by "" for a field without a key
    for key, value in map(_split_field, filter(None, stored_query.split("&"))):
        values[key].append(value)
    fields = []
    for key, value in map(_split_field, query.split("&")):
        stored_value = values[key].popleft() if values[key] else None
        if _MASK.fullmatch(value) and stored_value is None:
            raise _nothing_stored(key)
        fields.append(key + (stored_value or "" if _MASK.fullmatch(value) else value))
    return path + mark + "&".join(fields)


def _split_field(field: str) -> tuple[str, str]:
    key, equals, value = field.partition("=")
    return (key + equals, value) if equals else ("", field)


def _unmasked_path(path: str, stored: str, shown: str) -> str:
    """Replaces each `***` in a path, in order, with the secret at that place in the stored path."""
    hidden = re.fullmatch("(.*?)".join(map(re.escape, shown.split("***"))), stored)
    secrets = list(hidden.groups()) if hidden else []
    if len(secrets) != len(_MASK.findall(path)):
        raise _nothing_stored("")
    return _MASK.sub(lambda _: secrets.pop(0), path)


def _nothing_stored(key: str) -> InputError:
    message = f"{key[:80]}*** in the source stands for a stored value, and none is stored: type it again"
    return InputError("bad_source", message, param="source")
