"""The session parameters that ALTER SESSION accepts."""

from __future__ import annotations

from typing import Any

import pytz

from airflow_dex.sandbox import errors

TIMEOUT = "STATEMENT_TIMEOUT_IN_SECONDS"
QUEUED_TIMEOUT = "STATEMENT_QUEUED_TIMEOUT_IN_SECONDS"
MAX_TIMEOUT = 604_800
MAX_TAG = 2000

DEFAULTS: dict[str, Any] = {
    "ABORT_DETACHED_QUERY": False,
    "AUTOCOMMIT": True,
    "CLIENT_SESSION_KEEP_ALIVE": False,
    "CLIENT_STAGE_ARRAY_BINDING_THRESHOLD": 65_280,
    "LOCK_TIMEOUT": 43_200,
    "MULTI_STATEMENT_COUNT": 1,
    "QUERY_TAG": "",
    "QUOTED_IDENTIFIERS_IGNORE_CASE": False,
    "SEARCH_PATH": "$current, $public",
    QUEUED_TIMEOUT: 0,
    TIMEOUT: 172_800,
    "TIMEZONE": "UTC",
    "USE_CACHED_RESULT": True,
}


def checked(name: str, value: Any) -> Any:
    """Check ``value``, and return it in the parameter's own type."""
    if name not in DEFAULTS:
        raise errors.not_modelled(f"the session parameter {name}")
    text, default = str(value), DEFAULTS[name]
    if isinstance(default, bool):
        valid, value = text.upper() in ("TRUE", "FALSE"), text.upper() == "TRUE"
    elif isinstance(default, int):
        valid = text.isdecimal() and (name != TIMEOUT or int(text) <= MAX_TIMEOUT)
        value = int(text) if valid else value
    else:
        valid = text in pytz.all_timezones_set if name == "TIMEZONE" else len(text) <= MAX_TAG
        value = text
    if not valid:
        raise errors.invalid_value(text, name)
    if name == "QUOTED_IDENTIFIERS_IGNORE_CASE" and value:
        raise errors.not_modelled(f"{name} = TRUE")
    return value
