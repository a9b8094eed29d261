"""Renders the templates. Every value is escaped."""

from __future__ import annotations

from datetime import UTC, datetime
from typing import Any
from urllib.parse import urlencode

from jinja2 import Environment, PackageLoader, StrictUndefined

from airflow_dex import __version__
from airflow_dex.core.billing.amounts import show_credits, show_seconds
from airflow_dex.tools.reports.chargeback import NO_DAG


def when(at: float, *, seconds: bool = False) -> str:
    return f"{datetime.fromtimestamp(at, UTC):%Y-%m-%d %H:%M{':%S' * seconds}}"


def duration(seconds: float) -> str:
    """
    >>> duration(59), duration(3 * 3600 + 120), duration(5 * 86400)
    ('1 min', '3 h 2 min', '5 d 0 h')
    """
    hours, minutes = divmod(max(1, round(seconds / 60)), 60)
    return (
        f"{hours // 24} d {hours % 24} h" if hours >= 48 else f"{hours} h {minutes} min".removeprefix("0 h ")
    )


def seconds(value: float) -> str:
    return show_seconds(value if abs(value) < 100 else round(value))


def credits(value: float) -> str:
    return show_credits(value if abs(value) < 1 else round(value, 2))


def href(**ids: object) -> str:
    """Relative, so that it holds under any path prefix."""
    return "./?" + urlencode({key: value for key, value in ids.items() if value not in (None, "")})


_templates = Environment(
    loader=PackageLoader("airflow_dex.ui"),
    autoescape=True,
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)
_templates.filters |= {"when": when, "duration": duration, "seconds": seconds, "credits": credits}
_templates.globals |= {"href": href, "version": __version__, "NO_DAG": NO_DAG}


def render(template: str, content: dict[str, Any]) -> str:
    return _templates.get_template(template).render(content)
