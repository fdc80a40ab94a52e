"""Fills in the `${NAME}` of a settings file. Inside a URL, a value is percent-encoded for its place."""

import os
import re
from urllib.parse import quote

from stream_service.errors import InputError

_VARIABLE = re.compile(r"(\$?)\$\{([A-Za-z_][A-Za-z0-9_]*)\}")
_URL = re.compile(r"\s*[A-Za-z][A-Za-z0-9+.-]*://(?P<host>[^/?]*)(?P<path>[^?]*)(?P<query>.*)", re.DOTALL)
_WRITTEN_AS_A_PATH = re.compile(r"/|\?\w+(=|$)")


def fill_variables(text: str) -> str:
    """Returns the text with each `${NAME}` replaced. Raises InputError for one that is not set."""
    filled, end = "", 0
    for match in _VARIABLE.finditer(text):
        filled, end = filled + text[end : match.start()], match.end()
        escaped, name = match.groups()
        if escaped:
            filled += match[0][1:]
        elif name not in os.environ:
            raise InputError("bad_settings", f"the variable {name} is not set")
        else:
            filled += _encoded_for_url(os.environ[name], filled, text[end:])
    return filled + text[end:]


def _encoded_for_url(value: str, before: str, after: str) -> str:
    """Encodes a value that is one field of a URL. A whole URL, a host, a path or a query stays as it is."""
    if not (url := _URL.match(before)):
        return value
    if url["query"]:
        return _encoded(value) if "=" in url["query"].rpartition("&")[2] else value
    if url["path"]:
        if url["path"].endswith("="):  # as in /user=NAME&password=SECRET
            return _encoded(value)
        return value if _WRITTEN_AS_A_PATH.search(value) else _encoded(value, safe=":=&+,;")
    if not (rest_of_login := re.match(r"([^/?]*)@", after)):
        return value
    if ":" in url["host"] + rest_of_login[1]:
        return _encoded(value)
    return ":".join(map(_encoded, value.split(":", 1)))  # it may be the whole login


def _encoded(value: str, safe: str = "") -> str:
    return quote(value, safe, errors="surrogateescape")  # a variable's bytes need not be UTF-8
