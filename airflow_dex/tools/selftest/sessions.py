"""Experiments on sessions and statements. Each is named for its assumption, and returns the reading."""

from __future__ import annotations

import json
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from snowflake.connector.errors import Error

from airflow_dex.core.snowflake.metadata import SESSION_ENDED
from airflow_dex.guard import quote
from airflow_dex.tools.selftest.lab import LONGEST_STATEMENT, TABLE, Lab, Unexpected, busy_for, until

_TIMED_OUT, _GONE = 630, 390111
_STEPS = 6


def free_statements(lab: Lab) -> str:
    def send() -> None:
        lab.account.metadata.account()
        lab.account.metadata.cancel(lab.session.session_id)
        lab.run(
            f"create temporary table {TABLE} (n int)",
            f"describe table {TABLE}",
            f"explain using json select sum(n) from {TABLE}",
            f"use warehouse {quote(lab.warehouse)}",
            f"alter session set statement_timeout_in_seconds = {LONGEST_STATEMENT}",
            *("show tables like 'dex_selftest'", "select 1", "begin", "commit"),
        )

    if lab.wakes(send):
        raise Unexpected("one of them woke the warehouse")
    return "free"


def session_timeout(lab: Lab) -> str:
    with _timeout(lab, (lab.account.inherited_timeout or LONGEST_STATEMENT) % 604_800 + 1) as seconds:
        [(_, value, *_)] = lab.run("show parameters like 'STATEMENT_TIMEOUT_IN_SECONDS'")
    if int(value) != seconds:
        raise Unexpected("the session's timeout is not the one that it set")
    return "replaces"


def abort_session(lab: Lab) -> str:
    other = lab.log_in()
    if lab.account.metadata.abort(other.session_id):
        with suppress(Error):
            other.cursor().execute("select 1")
            raise Unexpected("a session that was aborted still answers")
        return "allowed"
    return "denied"


def ended_session(lab: Lab) -> str:
    other = lab.log_in()
    other.rest.delete_session()
    try:
        other.cursor().execute("select 1")
    except Error as error:
        if error.errno not in SESSION_ENDED:
            raise
        # The connector hides a 390112, and raises the failure of the renewal that it then tries.
        return "gone" if error.errno == _GONE else "renewal_fails" if error.__context__ else "expired"
    raise Unexpected("a session that has logged out still answers")


def free_batch(lab: Lab) -> str:
    batch = "show tables like 'dex_selftest'; show views like 'dex_selftest'"
    return "wakes" if lab.wakes(lambda: lab.run(batch, num_statements=2)) else "free"


def alter_session(lab: Lab) -> str:
    lab.run(f"insert into {TABLE} values (1), (2)", "begin", f"insert into {TABLE} values (3)")
    with _timeout(lab, LONGEST_STATEMENT - 1):
        lab.run("rollback")
    if lab.run(f"select n from {TABLE} where n = 3"):
        raise Unexpected("setting the timeout committed the transaction")
    return "keeps_transaction"


def write_plans(lab: Lab) -> str:
    for sql in (
        f"create temporary table {TABLE}_copy as select n + 1 as n from {TABLE}",
        f"merge into {TABLE} t using (select n from {TABLE}) s on t.n = s.n when matched then update set n = 0",
        f"update {TABLE} set n = n + 1",
        f"delete from {TABLE} where n > 1",
    ):
        try:
            [(plan,)] = lab.run(f"explain using json {sql}")
        except Error:
            return "unplanned"
        if not json.loads(plan)["GlobalStats"].get("partitionsTotal"):
            return "unplanned"
    return "planned"


def timeout(lab: Lab) -> str:
    lab.run("begin", f"insert into {TABLE} values (4)")
    with _timeout(lab, 1):
        asked = time.monotonic()
        lab.run("select 1")
        sent = time.monotonic()
        stopped = _is_stopped(lab, busy_for(8))
        late_by = time.monotonic() - sent - (sent - asked) - 1
    lab.noted["kept_transaction"] = bool(lab.run(f"select n from {TABLE} where n = 4"))
    lab.run("rollback")
    if not stopped:
        raise Unexpected("a statement ran 8 s under a timeout of 1 s")
    return "late" if late_by > 1 else "prompt"


def stopped_transaction(lab: Lab) -> str:
    return "stays_open" if lab.noted["kept_transaction"] else "rolled_back"


def batch_timeout(lab: Lab) -> str:
    with _timeout(lab, 2):
        return (
            "whole" if _is_stopped(lab, "; ".join([busy_for(1)] * _STEPS), num_statements=_STEPS) else "each"
        )


def block_timeout(lab: Lab) -> str:
    with _timeout(lab, 2):
        block = f"execute immediate $$ begin {'call system$wait(1); ' * _STEPS}end $$"
        return "whole" if _is_stopped(lab, block) else "each"


def cancel(lab: Lab) -> str:
    session = lab.session
    query_id = lab.noted["cancelled"] = session.cursor().execute_async(busy_for(12))["queryId"]
    time.sleep(1)
    lab.account.metadata.cancel(session.session_id)
    ended = until(lambda: not session.is_still_running(session.get_query_status(query_id)), 6)
    if not (ended and session.is_an_error(session.get_query_status(query_id))):
        raise Unexpected("a statement ran on after another session had cancelled it")
    return "allowed"


def query_status(lab: Lab) -> str:
    state = lab.account.metadata.query(lab.noted["cancelled"])
    return "readable" if state and state.span else "empty"


@contextmanager
def _timeout(lab: Lab, seconds: int) -> Iterator[int]:
    lab.run(f"alter session set statement_timeout_in_seconds = {seconds}")
    try:
        yield seconds
    finally:
        lab.run(f"alter session set statement_timeout_in_seconds = {LONGEST_STATEMENT}")


def _is_stopped(lab: Lab, sql: str, **options: int) -> bool:
    try:
        lab.run(sql, **options)
    except Error as error:
        # A batch or a block wraps its statement's error in one of its own.
        if error.errno == _TIMED_OUT or "timeout" in str(error.msg).lower():
            return True
        raise
    return False
