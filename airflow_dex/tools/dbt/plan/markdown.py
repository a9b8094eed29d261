"""Formats a plan as a comment for a pull request."""

from __future__ import annotations

import re
from collections.abc import Sequence
from typing import Any

from airflow_dex.core.billing.amounts import show_cost, show_seconds
from airflow_dex.tools.words import some

_MAX_ROWS = 100
"""The most rows in the table, since GitHub takes 65,536 characters in a comment."""


def markdown(plan: dict[str, Any]) -> str:
    changes, nodes = plan["changes"] or {}, plan["nodes"]
    lines = ["## dbt plan", ""]
    lines += [f"{_escape(sentence)}\n" for sentence in comparison(plan)]
    if nodes:
        lines += [summary(plan), ""]
    lines += [f"> **Does not fit.** {_escape(reason)}\n" for reason in plan["reasons"]]
    lines += [
        f"> **May not fit.** {_escape(b['message'])}\n" for b in plan["budgets"] if b["fits"] == "unlikely"
    ]

    priced, why = {node["id"] for node in nodes}, "downstream" if changes else ""
    rows = [
        (
            n["id"],
            n["name"],
            n["kind"],
            changes.get(n["id"], why),
            n["warehouse"],
            n["estimated_seconds"],
            basis(n),
        )
        for n in sorted(nodes, key=lambda node: node["id"] not in changes)
    ]
    rows += [
        (key, _name(key), key.split(".")[0], changes[key], "", 0, "") for key in changes if key not in priced
    ]
    uptime = [("", "uptime", "", "", name, w["uptime_seconds"], "") for name, w in plan["warehouses"].items()]
    if rows:
        before, before_rule = ("", "") if plan["before"] is None else (" Seconds before |", "--:|")
        lines += [
            f"| Node | Kind | Change | Warehouse |{before} Seconds | Basis |",
            f"|---|---|---|---|{before_rule}--:|---|",
        ]
        lines += (_row(plan, row) for row in rows[:_MAX_ROWS] + uptime)
        if len(rows) > _MAX_ROWS:
            lines.append(f"\nAnd {len(rows) - _MAX_ROWS:,} more.")
    return "\n".join(lines).rstrip() + "\n"


def comparison(plan: dict[str, Any]) -> list[str]:
    """Say what differs from the earlier project, what could not be compared, and the cost before and after."""
    if (changes := plan["changes"]) is None:
        return []
    unsure, before = plan["not_compared"], plan["before"]
    unchanged = sum(node["id"] not in changes for node in plan["nodes"])
    sentences = [f"{len(changes):,} changed, and {unchanged:,} rebuilt or tested again because of them."]
    if unsure:
        names = some({name for read in unsure.values() for name in read})
        sentences[0] += (
            f" {len(unsure):,} more may have changed, and are not priced ({some(map(_name, unsure))}). They read "
            f"variables ({names}), whose values a manifest does not hold. Compare with the earlier project's folder."
        )
    if before is None:
        sentences.append("The cost before is unknown, since a warehouse that it used cannot be priced.")
    elif changes:
        unknown = f", without {before['unknown']:,} node(s) of unknown cost" if before["unknown"] else ""
        sentences.append(f"These cost {show_cost(before)} before{unknown}, and {show_cost(plan)} after.")
    if edited := [node["name"] for node in plan["nodes"] if node["edited_since_history"] == "yes"]:
        sentences.append(
            f"The price of {some(edited)} comes from runs of the old code. It follows a change of warehouse or of "
            "the relations read, but what else the edit costs is unknown until it has run."
        )
    return sentences


def basis(node: dict[str, Any]) -> str:
    edited = {"yes": " of the old code", "maybe": ", maybe of older code", None: ""}
    return "reused" if node["reused"] else f"{node['estimate_quality']}{edited[node['edited_since_history']]}"


def seconds_before(plan: dict[str, Any], key: str) -> str:
    """Format a node's seconds in the earlier project. Empty for a new node."""
    seconds = plan["before"]["seconds_by_node"]
    return _seconds(seconds[key]) if key in seconds else ""


def summary(plan: dict[str, Any]) -> str:
    unknown = f" It leaves out {plan['unknown']:,} node(s) of unknown cost." if plan["unknown"] else ""
    saved = show_seconds(plan["saved_seconds"])
    reused = f" As things stand, {plan['reused_count']:,} would be reused, which saves {saved}."
    return (
        f"The run should bill {show_cost(plan)}, of which "
        f"{show_seconds(plan['uptime_seconds'])} is idle uptime. Its {plan['node_count']:,} node(s) have "
        f"{show_seconds(plan['statement_seconds'])} of statements, up to {plan['threads']} at a time.{unknown}"
        f"{reused if plan['reused_count'] else ''}"
    )


def _row(plan: dict[str, Any], cells: Sequence[Any]) -> str:
    key, *names, seconds, priced_from = cells
    before = [seconds_before(plan, key)] if plan["before"] else []
    return f"| {' | '.join([*(_escape(name or '') for name in names), *before, _seconds(seconds), priced_from])} |"


def _seconds(seconds: float | None) -> str:
    return "?" if seconds is None else f"{seconds:,.1f}"


def _name(node_id: str) -> str:
    return node_id.split(".", 2)[-1]


def _escape(text: str) -> str:
    """Escape text for Markdown. An underscore inside a word means nothing there, and is left readable."""
    special = r"[\\`*\[\]<>|&~@#!:]|\$(?!\d)|(?<![A-Za-z0-9])_|_(?![A-Za-z0-9])"
    return re.sub(special, lambda found: f"&#{ord(found[0])};", " ".join(text.split()))
