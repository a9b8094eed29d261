"""Renders the templates. Every value is escaped."""

from __future__ import annotations

from collections.abc import Mapping
from datetime import UTC, datetime
from typing import Any
from urllib.parse import quote, urlencode

from jinja2 import Environment, PackageLoader, StrictUndefined

from airflow_dex.core.billing.amounts import show_credits, show_seconds, show_share
from airflow_dex.core.figures import periods
from airflow_dex.core.figures.money import adding_up
from airflow_dex.tools.reports.budgets import WHY_SHARES_DIFFER
from airflow_dex.tools.reports.chargeback import NO_DAG

_MINUS = "\N{MINUS SIGN}"
_CORRECTIONS = {
    "late_suspend": "since Snowflake suspended the warehouse late",
    "kept_up_by_others": "since other people's queries outlasted the tail",
    "warehouse_changed": "since the warehouse was suspended, resized or scaled in",
    "suspended": "since a task suspended the warehouse",
    "reconciled": "from Snowflake's metering",
    "query_acceleration": "for query acceleration",
}


def when(at: float, *, seconds: bool = False) -> str:
    return f"{datetime.fromtimestamp(at, UTC):%Y-%m-%d %H:%M{':%S' if seconds else ''}}"


def duration(seconds: float) -> str:
    """
    >>> duration(59), duration(3 * 3600 + 120), duration(5 * 86400)
    ('1 min', '3 h 2 min', '5 days')
    """
    hours, minutes = divmod(max(1, round(seconds / 60)), 60)
    return (
        f"{round(hours / 24)} days"
        if hours >= 48
        else f"{hours} h {minutes} min".removeprefix("0 h ").removesuffix(" 0 min")
    )


def credits(value: float) -> str:
    return show_credits(value if abs(value) < 1 else round(value, 2))


def dollars(value: float) -> str:
    return f"{_MINUS if value <= -0.005 else ''}${abs(value):,.2f}"


def href(ids: Mapping[str, object], path: str = "./") -> str:
    """Build a link to one of our pages. The link is relative, so that it holds under any path prefix."""
    return f"{path}?" + urlencode({key: value for key, value in ids.items() if value not in (None, "")})


def in_airflow(
    dag_id: str, run_id: str = "", task_id: str = "", map_index: int | None = None, group: str = ""
) -> str:
    """The address of Airflow's own page."""
    parts = {
        "dags": dag_id,
        "runs": run_id,
        "tasks": task_id,
        "tasks/group": group,
        "mapped": "" if map_index in (None, -1) else map_index,
    }
    return "../" + "/".join(
        f"{kind}/{quote(str(name), safe='')}" for kind, name in parts.items() if name != ""
    )


_templates = Environment(
    loader=PackageLoader("airflow_dex.ui"),
    autoescape=True,
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)
_templates.filters |= {
    "when": when,
    "duration": duration,
    "seconds": show_seconds,
    "credits": credits,
    "dollars": dollars,
    "share": show_share,
}
_templates.globals |= {
    "href": href,
    "adding_up": adding_up,
    "in_airflow": in_airflow,
    "periods": periods,
    "CORRECTIONS": _CORRECTIONS,
    "NO_DAG": NO_DAG,
    "WHY_SHARES_DIFFER": WHY_SHARES_DIFFER,
}


def render(template: str, content: dict[str, Any]) -> str:
    return _templates.get_template(template).render(content)
