"""A first policy file, with ceilings from what the ledger has seen."""

from __future__ import annotations

import json
import math
from dataclasses import dataclass

from sqlalchemy import func, select

from airflow_dex.core.billing.warehouse import SERVERLESS
from airflow_dex.core.gate.acceleration import ACCELERATION
from airflow_dex.core.gate.refusals import acceleration_off
from airflow_dex.core.ledger.database import Database
from airflow_dex.core.ledger.schema import entries
from airflow_dex.guard import display

HEADROOM = 2

_e = entries.c


@dataclass(frozen=True)
class Seen:
    """The most that was used by one try of a task, one run and one UTC day."""

    warehouses: tuple[str, ...]
    """Busiest first."""
    task_seconds: float
    run_credits: float
    day_credits: float
    accelerated: tuple[str, ...] = ()
    """The warehouses that had query acceleration on when they were last used."""


def seen(database: Database, since: float) -> Seen | None:
    dag_id = _e.dag_id + ""  # Or SQLite would read every entry, however old, by an index of the DAGs.
    recent = (_e.opened_at >= since) & (_e.window_id != "") & (dag_id != "")
    with database.reading() as connection:

        def largest(figure: str, *groups: object) -> float:
            sums = select(func.sum(_e[figure]).label("sum")).where(recent).group_by(*groups).subquery()  # type: ignore[arg-type]
            return connection.scalar(select(func.max(sums.c.sum))) or 0.0

        busiest = func.sum(_e.statement_seconds).desc()
        real = recent & ~_e.warehouse.startswith(SERVERLESS)
        names = tuple(
            connection.scalars(select(_e.warehouse).where(real).group_by(_e.warehouse).order_by(busiest))
        )
        if not names:
            return None
        by_day: dict[float, float] = {}
        charges = select(_e.opened_at, _e.credits).where(recent).execution_options(yield_per=5000)
        for opened, credits in connection.execute(charges):
            by_day[opened // 86400] = by_day.get(opened // 86400, 0) + credits
        run = (dag_id, _e.run_id)
        task = largest("statement_seconds", *run, _e.task_id, _e.map_index, _e.try_number, _e.node)
        latest = (
            select(_e.detail).where(recent, _e.kind == "settlement").order_by(_e.opened_at.desc()).limit(1)
        )
        accelerated = tuple(
            name
            for name in names
            if ACCELERATION
            in (connection.scalar(latest.where(_e.warehouse == name)) or {}).get("incomplete", ())
        )
        return Seen(names, task, largest("credits", *run), max(by_day.values()), accelerated)


def policy_text(seen: Seen | None, warehouse: str | None) -> str:
    """With nothing seen yet, a policy that observes."""
    used = seen.warehouses if seen else ()
    pin = warehouse or next(iter(used), None)
    lines = ["snowflake:", f"  warehouse: {_name(pin)}" if pin else "  # warehouse: TRANSFORMING_XS"]
    if others := [name for name in used if name != pin]:
        lines.append(f"  other_warehouses: [{', '.join(map(_name, others))}]")
    lines += [
        "  # credit_price_usd: 3.00",
        "  # New warehouses have query acceleration on, which no budget caps. Under a budget in credits or dollars,",
        "  # their tasks are refused until it is off, or allowed here:",
        f"  # allow_outside_spend: [{ACCELERATION}]",
        *(
            f"  # It was on. Run: {' '.join(acceleration_off(name).split())}"
            for name in (seen.accelerated if seen else ())
        ),
        "",
        "budget:",
    ]
    if seen is None:
        lines += [
            "  # Nothing is refused or stopped yet. After a week of runs, `airflow-dex init` suggests ceilings.",
            "  mode: observe",
        ]
    else:
        lines += [
            f"  # Each ceiling is {HEADROOM} times the most that was seen, rounded up.",
            "  # A task graph, a refresh or a dbt project object needs room for its own timeouts: give it a budget=.",
            "  mode: enforce",
            f"  ceiling: {max(1, math.ceil(HEADROOM * seen.task_seconds / 60))}m"
            f"  # a task's statements took {seen.task_seconds:,.1f} s",
            f"  run_ceiling: {_credits(seen.run_credits)}  # a run was billed {seen.run_credits:,.4f}",
            f"  session_ceiling: {_credits(max(seen.day_credits, seen.run_credits))}"
            f"  # a UTC day was billed {seen.day_credits:,.4f}",
        ]
    return "\n".join(lines) + "\n"


def _credits(largest: float) -> str:
    return f"{max(1, math.ceil(HEADROOM * largest * 10)) / 10:.1f} credits"


def _name(warehouse: str) -> str:
    return json.dumps(display(warehouse), ensure_ascii=False)
