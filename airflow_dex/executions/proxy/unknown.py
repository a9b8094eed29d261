"""Which requests may be passed on although the proxy does not know them."""

from __future__ import annotations

import re

_PLAIN_PATH = re.compile(r"(/[\w-]+(\.[\w-]+)*)+/?", re.ASCII)

_RUNS_OR_LOGS_IN = re.compile(r"/(api|v\d+|console|session|oauth|fed|polaris)\b", re.IGNORECASE)
"""The REST APIs run SQL and start other spend. The rest give out tokens."""

_ABOUT_SQL = re.compile(r"sql|quer|statement|exec|dataframe|plan", re.IGNORECASE)
_KEY = re.compile(rb'"([^"]{1,80})"\s*:')


def is_harmless(method: str, path: str, query: str, body: bytes) -> bool:
    """
    >>> is_harmless("POST", "/metrics/send", "", b'{"count": 1}'), is_harmless("GET", "/queries/1/chunks", "", b"")
    (True, True)
    >>> is_harmless("POST", "/run", "", b'{"sqlText": "select 1"}'), is_harmless("GET", "/x/../api/v2", "", b"")
    (False, False)
    """
    if not _PLAIN_PATH.fullmatch(path) or _RUNS_OR_LOGS_IN.match(path) or _ABOUT_SQL.search(query):
        return False
    if method == "GET" and not body:
        return True
    is_readable = body.lstrip()[:1] in (b"", b"{") and b"\\u" not in body
    keys = b" ".join(_KEY.findall(body)).decode(errors="replace")
    return is_readable and not _ABOUT_SQL.search(f"{path} {keys}")
