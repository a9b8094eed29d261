"""The query tag, which belongs to the user."""

from __future__ import annotations

import json
import re
from typing import Any

from airflow_dex.core.billing.budgets import TaskKey

_MAX_TAG = 2000
_NEEDS_ESCAPES = re.compile(r"""['"\\\x00-\x1f]""")
"""dbt puts a tag back by writing it between quotes as it is, so no value of ours may have these."""


def query_tag(task_key: TaskKey, users: str = "") -> str:
    """Fill in an empty query tag, or add our keys to a JSON object. The user's own text is never changed.

    >>> key = TaskKey("sales", "manual_1", "load")
    >>> query_tag(key, '{"app": "dbt"}'), query_tag(key, "finance_daily")
    ('{"app": "dbt","dag_id":"sales","task_id":"load","run_id":"manual_1"}', 'finance_daily')
    """
    try:
        theirs = json.loads(tag := users or "{}")
    except (ValueError, RecursionError):
        return users
    if not isinstance(theirs, dict):
        return users
    ours: dict[str, Any] = {
        "app": "dex",
        **{key: getattr(task_key, key) for key in ("dag_id", "task_id", "run_id")},
    }
    ours["map_index"] = task_key.map_index if task_key.map_index >= 0 else ""
    start, _, end = tag.rpartition("}")
    comma = "," if theirs else ""
    for key, value in ours.items():
        added = f'{comma}"{key}":{json.dumps(value, ensure_ascii=False)}'
        fits = len(f"{start}{added}}}{end}".encode(errors="replace")) <= _MAX_TAG
        if fits and value != "" and key not in theirs and not _NEEDS_ESCAPES.search(str(value)):
            start, comma = start + added, ","
    return f"{start}}}{end}"
