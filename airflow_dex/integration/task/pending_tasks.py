"""Finds pending tasks, for which a suspend would mean a second resume and a second minimum."""

from __future__ import annotations

import re
from collections import defaultdict
from typing import Any

from airflow_dex.integration.task import kinds

_FINISHED = {"success", "failed", "skipped", "upstream_failed", "removed"}
_ACTIVE = ["scheduled", "queued", "running"]

_STOPPED_BY = {
    "all_success": {"failed", "upstream_failed", "skipped"},
    "none_failed": {"failed", "upstream_failed"},
    "none_failed_min_one_success": {"failed", "upstream_failed"},
    "none_skipped": {"skipped"},
}
"""By trigger rule, the states of one upstream task that mean that a task will not run."""

_MAY_SWITCH = re.compile(r"warehouse|\bcall\b|immediate|\{[{%]|\.(sql|json)$", re.IGNORECASE)


def in_run(ti: Any, outcome: str) -> list[Any]:
    """The run's tasks that may yet use Snowflake, once `ti` has ended in `outcome`."""
    dag = ti.task.dag
    found = ti.get_task_states(dag_id=ti.dag_id, run_ids=[ti.run_id]).get(ti.run_id, {})
    mapped = ti.map_index is not None and ti.map_index >= 0
    found[f"{ti.task_id}_{ti.map_index}" if mapped else ti.task_id] = outcome
    states: dict[str, set[str | None]] = defaultdict(set)
    for key, state in found.items():
        states[key if key in dag.task_dict else key.rpartition("_")[0]].add(state)

    # The scheduler has not yet marked what a failure or a skip keeps from running.
    pending = [task_id for task_id in dag.task_dict if states[task_id] & _STOPPED_BY["all_success"]]
    for upstream in pending:
        for task_id in dag.task_dict[upstream].downstream_task_ids:
            task = dag.task_dict[task_id]
            cause = states[upstream] & _STOPPED_BY.get(task.trigger_rule, set())
            if cause and states[task_id] == {None} and not task.get_closest_mapped_task_group():
                states[task_id] = {"skipped" if cause == {"skipped"} else "upstream_failed"}
                pending.append(task_id)
    return [task for task in dag.tasks if states[task.task_id] - _FINISHED and not kinds.never_spends(task)]


def in_other_runs(ti: Any) -> bool:
    """Whether more runs of the DAG are under way or queued, as in a backfill."""
    if ti.get_dr_count(dag_id=ti.dag_id, states=["queued"]):
        return True
    ours = ti.get_ti_count(dag_id=ti.dag_id, run_ids=[ti.run_id], states=_ACTIVE)
    return bool(ti.get_ti_count(dag_id=ti.dag_id, states=_ACTIVE) > ours)


def only_warehouse(task: Any) -> str | None:
    """The only warehouse that a task can use, as written; "" for the pin. None if it is not known."""
    if type(task).__module__ != "airflow_dex.operators.sql" or not isinstance(task.hook_params, dict):
        return None
    texts = task.sql if isinstance(task.sql, list) else [task.sql]
    named = task.hook_params.get("warehouse") or ""
    plain = all(isinstance(text, str) and not _MAY_SWITCH.search(text) for text in texts)
    return named if plain and isinstance(named, str) and re.fullmatch(r"[\w$]*", named) else None
