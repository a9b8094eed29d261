"""Draws keys and joins as a Mermaid entity-relationship diagram."""

from __future__ import annotations

import re
from collections import Counter
from typing import Any

from airflow_dex.guard import display, parse_name


def diagram(keys: list[dict[str, Any]], joins: list[dict[str, Any]]) -> str:
    """Draw the diagram. A verified join is a solid line, a refuted join is left out, and any other is dashed."""
    joins = [join for join in joins if join["verdict"] != "refuted"]
    keys = [key for key in keys if key["basis"] != "possible"]
    marks: dict[str, dict[str, list[str]]] = {}
    for key in keys:
        mark = "UK" if key["table"] in marks else "PK"
        for column in key["columns"]:
            marks.setdefault(key["table"], {}).setdefault(column, [mark])
    for join in joins:
        marks.setdefault(join["parent"], {})
        own = marks.setdefault(join["child"], {}).setdefault(join["column"], [])
        if "FK" not in own:
            own.append("FK")

    ids = {table: f"t{number}" for number, table in enumerate(sorted(marks), 1)}
    short = {table: display(parse_name(table)[-1]) for table in ids}
    bearers = Counter(short.values())
    lines = ["erDiagram"]
    for table, entity in ids.items():
        lines.append(f'    {entity}["{_escape(short[table] if bearers[short[table]] == 1 else table)}"] {{')
        lines += [
            f"        column {_attribute_name(name)} {', '.join(own)}" for name, own in marks[table].items()
        ]
        lines.append("    }")
    single = {(key["table"], *key["columns"]) for key in keys if key["basis"] != "near"}
    for join in joins:
        line = "--" if join["verdict"] == "verified" else ".."
        many = "o|" if (join["child"], join["column"]) in single else "o{"
        lines.append(
            f'    {ids[join["parent"]]} ||{line}{many} {ids[join["child"]]} : "{_escape(join["column"])}"'
        )
    return "\n".join(lines) + "\n"


def _escape(text: str) -> str:
    """Escape every character that Mermaid, Markdown or HTML would act on."""
    return re.sub(r"[^A-Za-z0-9_.]|(?<![A-Za-z0-9])_", lambda match: f"#{ord(match[0])};", text)


def _attribute_name(name: str) -> str:
    """Turn a column's name into a Mermaid attribute, which cannot be quoted, start with a digit or be PK, FK or UK."""
    word = re.sub(r"[^A-Za-z0-9_]", "_", name)
    return f"_{word}" if word[0].isdigit() or word.upper() in ("PK", "FK", "UK") else word
