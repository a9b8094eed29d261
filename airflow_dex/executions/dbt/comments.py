"""Tells which node sent a statement, from the comment that dbt puts on it."""

from __future__ import annotations

import re
from typing import Any

_LOOKED_AT = 20_000
"""Characters at each end of a statement."""

_NODE_ID = re.compile(
    r'"(?:node_id|unique_id)": ?"((?:model|seed|snapshot|test|unit_test|operation|source|function)\.[^"]+)"'
)
_MARK = re.compile(r"airflow-dex<([^<>]*)>\s*")


def marked(query_comment: Any) -> dict[str, Any] | None:
    """A project's `query-comment`, with the node's id before it. None if it has that id already.

    >>> marked("run by {{ target.user }}")["comment"]
    'airflow-dex<{{ node.unique_id if node else "" }}>run by {{ target.user }}'
    """
    settings = query_comment if isinstance(query_comment, dict) else {"comment": query_comment}
    if "comment" not in settings:
        return None
    # A return() would drop whatever comes before it.
    own = re.sub(r"(\{\{-?\s*)return(?=\s*\()", r"\1", str(settings["comment"] or ""))
    return {**settings, "comment": f'airflow-dex<{{{{ node.unique_id if node else "" }}}}>{own}'}


def read(sql: str) -> tuple[str, str]:
    r"""The node's id, or "", and the SQL as the project would have sent it.

    >>> read('select 1\n/* {"app": "dbt", "node_id": "model.p.m"} */;')[0]
    'model.p.m'
    >>> read("select 1\n/* airflow-dex<model.p.m> */;"), read("/* airflow-dex<>mine */\nselect 1")
    (('model.p.m', 'select 1;'), ('', '/* mine */\nselect 1'))
    """
    for start, end in _comments(sql):
        if mark := _MARK.match(sql, start + 3, end):
            if mark.end() < end - 2:
                return mark[1], sql[: mark.start()] + sql[mark.end() :]
            return mark[1], sql[:start].removesuffix("\n") + sql[end:].removeprefix("\n")
        if found := _NODE_ID.search(sql, start, end):
            return found[1], sql
    return "", sql


def _comments(sql: str) -> list[tuple[int, int]]:
    """The last comment and the first, if the statement ends or starts with one."""
    found, end = [], len(sql.rstrip("; \t\r\n"))
    if sql.endswith("*/", 0, end) and (start := sql.rfind("\n/* ", max(0, end - _LOOKED_AT))) >= 0:
        found.append((start + 1, end))
    if sql.startswith("/* ") and (end := sql.find("*/", 0, _LOOKED_AT)) >= 0:
        found.append((0, end + 2))
    return found
