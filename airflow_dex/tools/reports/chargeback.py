"""The bill by DAG, team, model or warehouse."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import asdict
from functools import cache
from typing import Any

from airflow_dex.core.billing.budgets import matches
from airflow_dex.tools.reports.stretches import Share, stretches
from airflow_dex.tools.reports.uses import Use

NO_DAG, NO_TEAM = "(outside Airflow)", "(no team)"


def grouping(by: str, teams: Mapping[str, Sequence[str]]) -> Callable[[Use], str]:
    @cache
    def team_of(dag_id: str) -> str:
        return next((team for team, dags in teams.items() if dag_id and matches(dag_id, dags)), NO_TEAM)

    groupings: dict[str, Callable[[Use], str]] = {
        "dag": lambda use: use.dag_id or NO_DAG,
        "team": lambda use: team_of(use.dag_id),
        "model": lambda use: use.model or (f"{use.dag_id}.{use.task_id}" if use.dag_id else NO_DAG),
        "warehouse": lambda use: use.warehouse,
    }
    return groupings[by]


def chargeback(uses: Iterable[Use], group_of: Callable[[Use], str], price: float | None) -> dict[str, Any]:
    """The rows, most expensive first, and their total, which is the sum of the entries."""
    groups: dict[str, Share] = defaultdict(Share)
    for stretch in stretches(uses, group_of):
        for name, share in stretch.shares().items():
            groups[name].add(share)
    total = Share()
    for share in groups.values():
        total.add(share)
    rows = [{"name": name, **_figures(share, price)} for name, share in groups.items()]
    return {
        "rows": sorted(rows, key=lambda row: (-row["credits"], row["name"])),
        "total": _figures(total, price),
    }


def _figures(share: Share, price: float | None) -> dict[str, Any]:
    credits = share.busy_credits + share.idle_credits
    return {
        **asdict(share),
        "billed_seconds": share.busy_seconds + share.idle_seconds,
        "credits": credits,
        "dollars": None if price is None else credits * price,
    }
