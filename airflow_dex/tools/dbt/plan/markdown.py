"""A plan as a comment for a pull request."""

from __future__ import annotations

import re
from collections.abc import Sequence
from typing import Any

from airflow_dex.core.billing.amounts import show_cost, show_seconds

_MAX_ROWS = 100
"""GitHub takes 65,536 characters in a comment."""


def markdown(plan: dict[str, Any]) -> str:
    changes, nodes = plan["changes"] or {}, plan["nodes"]
    lines = ["## dbt plan", ""]
    if plan["changes"] is not None:
        unchanged = sum(node["id"] not in changes for node in nodes)
        lines += [f"Changed: {len(changes):,}. Rebuilt or tested again because of them: {unchanged:,}.", ""]
    if nodes:
        lines += [summary(plan), ""]
    lines += [f"> **Does not fit.** {_text(reason)}\n" for reason in plan["reasons"]]
    lines += [
        f"> **May not fit.** {_text(b['message'])}\n" for b in plan["budgets"] if b["fits"] == "unlikely"
    ]

    priced = {node["id"] for node in nodes}
    why = "downstream" if changes else ""
    rows = [
        (
            n["name"],
            n["kind"],
            changes.get(n["id"], why),
            n["warehouse"],
            n["estimated_seconds"],
            n["estimate_quality"],
        )
        for n in sorted(nodes, key=lambda node: node["id"] not in changes)
    ]
    rows += [
        (key.split(".", 2)[-1], key.split(".")[0], changes[key], "", 0, "")
        for key in changes
        if key not in priced
    ]
    uptime = [
        ("uptime", "", "", name, line["uptime_seconds"], "") for name, line in plan["warehouses"].items()
    ]
    if rows:
        lines += ["| Node | Kind | Change | Warehouse | Seconds | Basis |", "|---|---|---|---|--:|---|"]
        lines += map(_row, rows[:_MAX_ROWS] + uptime)
        lines += [f"\nAnd {len(rows) - _MAX_ROWS:,} more."] if len(rows) > _MAX_ROWS else []
    return "\n".join(lines).rstrip() + "\n"


def summary(plan: dict[str, Any]) -> str:
    unknown = f" It leaves out {plan['unknown']:,} node(s) of unknown cost." if plan["unknown"] else ""
    return (
        f"The run should bill {show_cost(plan)}, of which "
        f"{show_seconds(plan['uptime_seconds'])} is idle uptime. Its {plan['node_count']:,} node(s) have "
        f"{show_seconds(plan['statement_seconds'])} of statements, up to {plan['threads']} at a time.{unknown}"
    )


def _row(cells: Sequence[Any]) -> str:
    *names, seconds, basis = cells
    shown = [*(_text(name or "") for name in names), "?" if seconds is None else f"{seconds:,.1f}", basis]
    return f"| {' | '.join(shown)} |"


def _text(text: str) -> str:
    """An underscore inside a word means nothing to Markdown, and is left readable."""
    special = r"[\\`*\[\]<>|&~@#!$:]|(?<![A-Za-z0-9])_|_(?![A-Za-z0-9])"
    return re.sub(special, lambda found: f"&#{ord(found[0])};", " ".join(text.split()))
