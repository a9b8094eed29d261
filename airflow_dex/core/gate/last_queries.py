"""A session's queries in order, so that the gate's own statements do not change what LAST_QUERY_ID means."""

from __future__ import annotations

import re
from collections.abc import Callable, Mapping
from typing import NamedTuple

from airflow_dex.guard import Cost, Verdict
from airflow_dex.guard.look_backs import MENTION, LookBacks, named

_ONLY_A_STATUS = re.compile(r"\s*(alter\s+session|use|set|unset|begin\W*$|commit|rollback)\b", re.IGNORECASE)


class _Query(NamedTuple):
    id: str
    by_client: bool
    has_steps: bool = False
    """True if the request ran an unknown number of queries, which Snowflake counts too."""
    has_result: bool = False


class LastQueries:
    def __init__(self, variables: Callable[[], Mapping[str, str | None]]) -> None:
        self._variables = variables
        self._queries: list[_Query] = []
        self._has_ours = False

    def note(self, query_id: str, *, by_client: bool) -> None:
        """Note a query of the gate's, or one of the client's that has no result to read."""
        self._queries.append(_Query(query_id, by_client))
        self._has_ours |= not by_client

    def note_request(self, sql: str, verdict: Verdict, query_id: str, *, has_ended_well: bool) -> None:
        has_steps = verdict.has_steps or verdict.has_chain
        has_result = has_ended_well and (has_steps or not _ONLY_A_STATUS.match(sql))
        self._queries.append(_Query(query_id, True, has_steps, has_result))

    def rewrite(self, sql: str, verdict: Verdict) -> str:
        """The SQL as written, unless a statement of the gate's has come between a position in it and its query."""
        may_look_back = self._has_ours and (verdict.runs_code or MENTION.search(sql))
        return self._read(sql, verdict).sql if may_look_back else sql

    def replay_before(self, sql: str, verdict: Verdict) -> str | None:
        """A query that makes the client's last result the last one again, if the request may read that unseen."""
        is_displaced = self._has_ours and not self._queries[-1].by_client
        if not (is_displaced and verdict.cost is Cost.BILLED and (verdict.runs_code or MENTION.search(sql))):
            return None
        last = next((query for query in reversed(self._queries) if query.by_client), None)
        if not (last and last.has_result and self._read(sql, verdict).has_hidden):
            return None
        return f"select * from table(result_scan({named(self._locate(-1))}))"

    def _read(self, sql: str, verdict: Verdict) -> LookBacks:
        """A variable that the request itself sets counts as unknown."""
        return LookBacks(sql, self._locate, {**self._variables(), **dict.fromkeys(dict(verdict.variables))})

    def _locate(self, position: int) -> str | int:
        """Counts from the end for a negative position, and from the start for a positive one."""
        clients = ours = 0
        for query in reversed(self._queries) if position < 0 else self._queries:
            if query.has_steps:
                break
            clients, ours = clients + query.by_client, ours + (not query.by_client)
            if clients == abs(position):
                return query.id if ours else position
        return position - ours if position < 0 else position + ours
