"""The query tag: ours, merged with the user's own."""

from __future__ import annotations

import json
from contextlib import suppress
from typing import Any

from airflow_dex.core.billing.budgets import TaskKey

_MAX_CHARACTERS = 2000


def query_tag(task_key: TaskKey, users: str = "") -> str:
    """A JSON object keeps its keys; any other tag goes under `tag`, as does one whose keys clash with ours.

    >>> query_tag(TaskKey("sales", "manual_1", "load"), '{"team": "finance"}')
    '{"app":"dex","dag_id":"sales","task_id":"load","run_id":"manual_1","team":"finance"}'
    """
    named = {"app": "dex", "dag_id": task_key.dag_id, "task_id": task_key.task_id, "run_id": task_key.run_id}
    ours: dict[str, Any] = {key: value for key, value in named.items() if value}
    if task_key.map_index >= 0:
        ours["map_index"] = task_key.map_index
    theirs: dict[str, Any] = {"tag": users} if users else {}
    with suppress(ValueError, RecursionError):
        parsed = json.loads(users)
        if isinstance(parsed, dict) and all(parsed.get(key, value) == value for key, value in ours.items()):
            theirs = parsed
    tag = _dump({**ours, **theirs})
    while len(tag) > _MAX_CHARACTERS and users:
        users = users[: max(0, min(len(users) - 1, len(users) - (len(tag) - _MAX_CHARACTERS) // 6))]
        tag = _dump({**ours, "tag": users})
    return tag


def _dump(tag: dict[str, Any]) -> str:
    return json.dumps(tag, separators=(",", ":"), ensure_ascii=False)
