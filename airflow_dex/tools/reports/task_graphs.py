"""Finds the gate's task graph runs in Snowflake's history, and what their serverless tasks cost.

Snowflake meters a serverless task by name and period, not by run. TASK_HISTORY tells whose runs were in each period.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from math import inf
from typing import Any, NamedTuple

from airflow_dex.core.billing.warehouse import SERVERLESS
from airflow_dex.core.figures.savings import grouped
from airflow_dex.core.snowflake.text import literal
from airflow_dex.guard import Name, parse_name
from airflow_dex.tools.reports.ours import ChargedWindow
from airflow_dex.tools.reports.reconcile import HOUR

_MARGIN = 5.0
"""The seconds by which the ledger's times, a run's and the metering's may disagree."""

_SENT_WITHIN = 300.0
"""An EXECUTE TASK follows its window's opening within this many seconds."""

_EXECUTE = "execute task "


class TaskRun(NamedTuple):
    task: Name
    graph_run: str
    scheduled_from: str
    first_scheduled: float
    started: float
    ended: float
    query_id: str


class Metered(NamedTuple):
    task: Name
    start: float
    end: float
    credits: float


class Cost(NamedTuple):
    """The least and the most credits that a window's serverless tasks can have cost."""

    least: float
    most: float


def queries(since: str, windows: Collection[ChargedWindow]) -> dict[str, str]:
    """Build SQL for the task runs, the serverless metering and the EXECUTE TASK statements that these windows need."""
    databases = sorted({root[0] for window in windows if (root := _serverless_root(window))})
    metering = (
        f"from snowflake.account_usage.serverless_task_history where end_time >= {since} "
        f"and database_name in ({', '.join(map(literal, databases))})"
    )
    found = {}
    if databases:
        found["serverless"] = (
            f"select database_name, schema_name, task_name, start_time, end_time, credits_used {metering}"
        )
    if any(window.may_accelerate for window in windows):
        found["executed"] = (
            "select query_id, query_text, start_time from snowflake.account_usage.query_history "
            f"where start_time >= {since} and query_text like {literal(_EXECUTE + '%')}"
        )
    if found:
        or_serverless = f" or name in (select task_name {metering})" if databases else ""
        found["task_runs"] = (
            "select database_name, schema_name, name, graph_run_group_id, scheduled_from, run_id, query_start_time, "
            f"completed_time, query_id from snowflake.account_usage.task_history where completed_time >= {since} "
            f"and query_start_time is not null and (scheduled_from not in ('SCHEDULE', 'TRIGGER'){or_serverless})"
        )
    return found


@dataclass(frozen=True)
class GraphHistory:
    runs: Sequence[TaskRun]
    metered: Sequence[Metered]
    candidates: Mapping[str, Sequence[Sequence[TaskRun]]]
    """By window id, the task runs of each graph run that the window may have started. Usually there is one."""

    @classmethod
    def of(cls, answers: Mapping[str, Any], windows: Mapping[str, ChargedWindow]) -> GraphHistory:
        """Read the answers to `queries`. An answer that the role may not have is None."""
        runs = [
            TaskRun(
                tuple(task), group, how.replace("_", " "), int(run_id) / 1000, *_epochs(start, end), query
            )
            for *task, group, how, run_id, start, end, query in answers.get("task_runs") or ()
        ]
        metered = [
            Metered(tuple(task), *_epochs(start, end), float(credits or 0))
            for *task, start, end, credits in answers.get("serverless") or ()
        ]
        sent: dict[str, tuple[Name, float]] = {}
        for query_id, sql, start in answers.get("executed") or ():
            with suppress(ValueError):  # Somebody else's statement can go on after the name.
                sent[query_id] = parse_name(sql.removeprefix(_EXECUTE)), start.timestamp()
        by_graph_run = grouped(runs, lambda run: run.graph_run)
        executed = grouped(
            (run for run in runs if run.scheduled_from == "EXECUTE TASK"),
            lambda run: (run.task, run.first_scheduled // HOUR),
        )
        candidates = {}
        for key, window in windows.items():
            # A window on a warehouse that the graph is slow to reach counts as opened after the graph's start.
            root, sent_at = next(
                filter(None, map(sent.get, window.query_ids)), (_serverless_root(window), inf)
            )
            earliest = min(window.opened, sent_at)
            latest = min(window.ended, earliest + _SENT_WITHIN)
            candidates[key] = [
                _until_manual_retry(by_graph_run[run.graph_run])
                for hour in _hours(earliest, latest)
                for run in executed.get((root, hour), ())
                if earliest - _MARGIN <= run.first_scheduled <= latest + _MARGIN
            ]
        return cls(runs, metered, candidates)

    def query_ids(self) -> set[str]:
        """The ids of the tasks' statements, in the graph runs that are surely ours."""
        return {run.query_id for found in self.candidates.values() if len(found) == 1 for run in found[0]}

    def costs(self, windows: Iterable[str], complete_until: float) -> dict[str, Cost]:
        """Return the cost of each of these serverless windows whose runs have all been metered.

        A period's credits are split among our runs by their seconds. If the period has a run that may be somebody
        else's, the split is only an upper bound, since Snowflake may have given each run another size.
        """
        owners, by_hour = (
            defaultdict[TaskRun, list[str]](list),
            defaultdict[tuple[Name, int], list[TaskRun]](list),
        )
        for key in windows:
            for run in (run for found in self.candidates[key] for run in found):
                owners[run].append(key)
        for run in self.runs:
            for hour in _hours(run.started, run.ended):
                by_hour[run.task, hour].append(run)
        least, most, seen = defaultdict[str, float](float), defaultdict[str, float](float), set[TaskRun]()
        for row in (row for row in self.metered if row.end <= complete_until):
            near = (run for hour in _hours(row.start, row.end) for run in by_hour[row.task, hour])
            during = {
                run for run in near if row.start - _MARGIN <= run.ended and run.started <= row.end + _MARGIN
            }
            seconds = [
                (key, max(0.001, min(run.ended, row.end) - max(run.started, row.start)))
                for run in during
                for key in owners.get(run, ())
            ]
            is_ours = all(run in owners for run in during) and all(
                len(self.candidates[key]) == 1 for key, _ in seconds
            )
            whole = sum(each for _, each in seconds)
            for key, each in seconds:
                most[key] += row.credits * each / whole
                least[key] += row.credits * each / whole if is_ours else 0
            seen.update(run for run in during if row.start < run.ended and run.started < row.end)
        serverless = {row.task for row in self.metered}
        unmetered = {
            key
            for run, keys in owners.items()
            if run.ended + _MARGIN > complete_until or (run.task in serverless and run not in seen)
            for key in keys
        }
        return {key: Cost(least[key], most[key]) for key in most.keys() - unmetered}


def _serverless_root(window: ChargedWindow) -> Name:
    name = window.warehouse
    return parse_name(name.removeprefix(SERVERLESS)) if name.startswith(SERVERLESS) else ()


def _until_manual_retry(runs: Sequence[TaskRun]) -> list[TaskRun]:
    """Leave out what somebody's EXECUTE TASK ... RETRY LAST added to a graph run."""
    retried = min((run.started for run in runs if run.scheduled_from == "MANUAL RETRY"), default=inf)
    return [run for run in runs if run.started < retried]


def _hours(start: float, end: float) -> range:
    """The numbers of the hours that a span touches, with its margins."""
    return range(int((start - _MARGIN) // HOUR), int((end + _MARGIN) // HOUR) + 1)


def _epochs(start: Any, end: Any) -> tuple[float, float]:
    return start.timestamp(), end.timestamp()
