"""Experiments on the SQL API and the REST API. Each is named for its assumption, and returns the reading."""

from __future__ import annotations

from datetime import datetime

from airflow_dex.executions.inside.graph_runs import GraphRuns, offset_of
from airflow_dex.executions.sql_api.hook import SqlApiHook
from airflow_dex.tools.selftest.lab import LONGEST_STATEMENT, Lab, Unexpected, Untested, until


def api_timeout(lab: Lab) -> str:
    api = _api(lab)
    api.overrides = lambda: {"warehouse": lab.warehouse, "timeout": 1}
    [handle] = api.execute_query("call system$wait(8)", statement_count=1, query_tag=lab.tag)
    until(lambda: api.get_sql_api_query_status(handle)["status"] != "running", LONGEST_STATEMENT)
    if api.statuses[-1] not in (408, 422):
        raise Unexpected(f"it was {api.statuses[-1]}")
    return str(api.statuses[-1])


def graph_calls(lab: Lab) -> str:
    """Expects the warehouse to be suspended."""
    if not lab.task:
        raise Untested("name a task that has run within the hour, or has a schedule")
    api = _api(lab)
    listing = GraphRuns(api, lab.task, lab.account.metadata.open().role, lab.warehouse)
    api.statuses.clear()
    woke = lab.wakes(lambda: lab.noted.update(runs=[*listing.rows("current"), *listing.rows("complete")]))
    lab.noted["accepted"] = 202 in api.statuses
    return "wake" if woke else "free"


def graph_reply(lab: Lab) -> str:
    return "accepted_first" if lab.noted["accepted"] else "at_once"


def graph_times(lab: Lab) -> str:
    if not (run := min(lab.noted["runs"], key=lambda row: row["scheduled_time"], default=None)):
        raise Untested("the task has not run within the hour, and has no schedule")
    if abs(offset_of(run)) > 14 * 3600:
        raise Unexpected("a run's id is not its scheduled time")
    return (
        "offset"
        if datetime.fromisoformat(run["scheduled_time"]).tzinfo
        else "local"
        if offset_of(run)
        else "utc"
    )


def _api(lab: Lab) -> SqlApiHook:
    if lab.api is None:
        raise Untested("it needs an Airflow connection with a key pair, OAuth or a token")
    return lab.api
