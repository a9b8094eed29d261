"""Splits the bill by DAG, team, model, warehouse, account or deployment."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from airflow_dex.core.billing.amounts import show_credits
from airflow_dex.core.billing.selection import Selection
from airflow_dex.core.figures import money
from airflow_dex.core.figures.bill import ALL, Bill, Row, Scope, regrouped
from airflow_dex.core.ledger import needs
from airflow_dex.core.policy.labels import Labels
from airflow_dex.core.policy.model import Team
from airflow_dex.tools.reports import csv_text

NO_DAG, NO_TEAM, NO_ACCOUNT = "(outside Airflow)", "(no team)", "(not recorded)"

FIGURES = ("busy_seconds", "busy_credits", "idle_seconds", "idle_credits", "billed_seconds", "credits")

_PLACES = {
    "dollars": 2,
    "credits": 4,
    "busy_credits": 4,
    "idle_credits": 4,
    "billed_seconds": 0,
    "unpriced_credits": 4,
}

Teams = Mapping[str, Team]

_KEYS = {
    "dag": ("dag_id",),
    "team": ("dag_id",),
    "model": ("dag_id", "task_id", "model"),
    "warehouse": ("warehouse",),
    "account": ("account",),
    "deployment": ("deployment",),
}


def ranking(
    bill: Bill, since: float, until: float | None, by: str, teams: Teams, scope: Scope = ALL, team: str = ""
) -> list[Row]:
    """Rank the bill's rows, most expensive first. A model's row also has the DAG and task in which it cost most.

    With `team`, only that team's work counts.
    """
    by_labels = (team or by == "team") and any(each.written.keys() - {"dags"} for each in teams.values())
    seen = needs.read(bill.database, deployment=scope.deployment, kind="labels") if by_labels else {}
    selections = {name: Selection(tuple(each.written.items())) for name, each in teams.items()}

    def team_of(dag_id: str, task_id: str) -> str:
        """Return a task's team, going by the labels of its latest try."""
        conn_id, task = next(iter(seen.get((dag_id, task_id), {"": needs.Needs()}).items()))
        stamp = Labels(task_id, *task.labels).stamp(conn_id)
        return next(
            (name for name, each in selections.items() if dag_id and each.selects(dag_id, stamp)), NO_TEAM
        )

    def name_of(row: Row) -> str:
        if by in ("warehouse", "deployment"):
            return str(row[by])
        if by == "account":
            return row[by] or NO_ACCOUNT
        if by == "team":
            return team_of(row["dag_id"], row.get("task_id", ""))
        if by == "dag" or not row["dag_id"]:
            return row.get("model") or row["dag_id"] or NO_DAG
        return row["model"] or ".".join(filter(None, (row["dag_id"], row["task_id"])))

    keys = (*_KEYS[by], *(["dag_id"] if team else []), *(["task_id"] if by_labels else []))
    rows = bill.shares(since, until, list(dict.fromkeys(keys)), scope)
    rows = [row for row in rows if not team or team_of(row["dag_id"], row.get("task_id", "")) == team]
    largest = {name_of(row): row for row in reversed(rows)}
    if len(largest) == len(rows):
        return [row | {"name": name} for name, row in reversed(largest.items())]
    return [largest[row["name"]] | row for row in regrouped(rows, name_of)]


def chargeback(rows: Sequence[Row], price: float | None) -> dict[str, Any]:
    """Price the rows of a `ranking` and add their total, the sum of the entries. `price` is for unpriced credits."""
    total = {name: sum(row[name] for row in rows) for name in (*FIGURES, *money.PRICED)}
    return {
        "rows": [{"name": row["name"], **_priced(row, price)} for row in rows],
        "total": _priced(total, price),
    }


def as_csv(rows: Sequence[Row], by: str, dates: tuple[str, str], price: float | None) -> str:
    """Write a `ranking` for a spreadsheet. Each rounded column adds up to its total."""
    found = chargeback(rows, price)
    exact = [*found["rows"], {"name": "Total", **found["total"]}]
    rounded = [
        csv_text.column([row[name] for row in found["rows"]], places) for name, places in _PLACES.items()
    ]
    return csv_text.for_excel(
        (by, "from", "to", "dollars_per_credit", *_PLACES),
        (
            (row["name"], *dates, _mean_price(row), *cells)
            for row, *cells in zip(exact, *rounded, strict=True)
        ),
    )


def older_prices(total: Row, price: float | None) -> str:
    """Say how credits that were charged with no price are valued. Empty if there is nothing to say."""
    if not total["unpriced_credits"] or (price is None and total["unpriced_credits"] == total["credits"]):
        return ""
    how = (
        f"They count at the policy's present ${price:g}"
        if price
        else "Set `snowflake.credit_price_usd` to see their dollars"
    )
    return f"No price was stored with {show_credits(total['unpriced_credits'])}. {how}."


def _mean_price(row: Row) -> float | None:
    return round(row["dollars"] / row["credits"], 4) if row["dollars"] and row["credits"] else None


def _priced(row: Row, price: float | None) -> Row:
    figures = {name: row[name] for name in FIGURES}
    return figures | {"dollars": money.dollars(row, price), "unpriced_credits": money.unpriced(row)}
