"""The bill by DAG, team, model, warehouse or deployment."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from airflow_dex.core.billing.selection import Selection
from airflow_dex.core.figures.bill import ALL, Bill, Row, Scope, regrouped
from airflow_dex.core.ledger import needs
from airflow_dex.core.policy.labels import Labels
from airflow_dex.core.policy.model import Team

NO_DAG, NO_TEAM = "(outside Airflow)", "(no team)"

FIGURES = ("busy_seconds", "busy_credits", "idle_seconds", "idle_credits", "billed_seconds", "credits")

Teams = Mapping[str, Team]

_KEYS = {
    "dag": ("dag_id",),
    "team": ("dag_id",),
    "model": ("dag_id", "task_id", "model"),
    "warehouse": ("warehouse",),
    "deployment": ("deployment",),
}


def ranking(
    bill: Bill, since: float, until: float | None, by: str, teams: Teams, scope: Scope = ALL
) -> list[Row]:
    """Most expensive first. A model's row also has the DAG and the task in which it cost most."""
    by_labels = by == "team" and any(team.written.keys() - {"dags"} for team in teams.values())
    seen = needs.read(bill.database, deployment=scope.deployment, kind="labels") if by_labels else {}
    selections = {name: Selection(tuple(team.written.items())) for name, team in teams.items()}

    def team_of(dag_id: str, task_id: str) -> str:
        """A task goes by the labels of its latest try."""
        conn_id, its = next(iter(seen.get((dag_id, task_id), {"": needs.Needs()}).items()))
        stamp = Labels(task_id, *its.labels).stamp(conn_id)
        return next(
            (name for name, each in selections.items() if dag_id and each.selects(dag_id, stamp)), NO_TEAM
        )

    def name_of(row: Row) -> str:
        if by in ("warehouse", "deployment"):
            return str(row[by])
        if by == "team":
            return team_of(row["dag_id"], row.get("task_id", ""))
        task = ".".join(filter(None, (row["dag_id"], row.get("task_id")))) if row["dag_id"] else NO_DAG
        return row.get("model") or task

    rows = bill.shares(since, until, ("dag_id", "task_id") if by_labels else _KEYS[by], scope)
    largest = {name_of(row): row for row in reversed(rows)}
    if len(largest) == len(rows):
        return [row | {"name": name} for name, row in reversed(largest.items())]
    return [largest[row["name"]] | row for row in regrouped(rows, name_of)]


def chargeback(rows: Sequence[Row], price: float | None) -> dict[str, Any]:
    """The rows of a `ranking` and their total, which is the sum of the entries."""
    total = {name: sum(row[name] for row in rows) for name in FIGURES}
    return {
        "rows": [{"name": row["name"], **_priced(row, price)} for row in rows],
        "total": _priced(total, price),
    }


def _priced(row: Row, price: float | None) -> Row:
    return {
        **{name: row[name] for name in FIGURES},
        "dollars": None if price is None else row["credits"] * price,
    }
