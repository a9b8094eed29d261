"""Finds missing relations, and models whose row count is far from that of the relation they are built from."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from airflow_dex.exceptions import DexRefusal
from airflow_dex.guard import Name, display
from airflow_dex.tools.context import ToolContext
from airflow_dex.tools.dbt.build import Build
from airflow_dex.tools.dbt.listing import Listing
from airflow_dex.tools.dbt.manifest import Node
from airflow_dex.tools.dbt.verify.counting import Counts
from airflow_dex.tools.dbt.verify.shape import Shape, shape_of_model
from airflow_dex.tools.dbt.words import some

PROBLEMS = ("missing", "unreadable", "fewer_rows", "more_rows")


@dataclass(frozen=True)
class Comparison:
    relation: Name
    driver: Name
    shape: Shape


def verify(
    build: Build, context: ToolContext, tolerance: float, *, count_views: bool
) -> tuple[dict[str, Any], DexRefusal | None]:
    """The report, and why the check failed. Only `count_views` spends anything."""
    listing, counts = Listing(context.account.metadata), Counts()
    built = {node: node.relation for node in build.nodes if node.builds and node.relation}
    checks = {node: _comparison(node, relation, build, listing) for node, relation in built.items()}
    compared = [check for check in checks.values() if isinstance(check, Comparison)]
    needed = dict.fromkeys(name for check in compared for name in (check.relation, check.driver))
    for name in [*needed, *built.values()]:
        if (rows := listing.measure(name, "rows")) is not None:
            counts.rows[name] = rows
    if count_views and (views := [name for name in needed if name not in counts.rows]):
        # As for dbt itself, what the project builds is readable whatever the policy's sources are.
        context.gate_context.gate.guard.created.update(build.manifest.built_relations())
        counts.query(views, context, build.target.warehouse)

    lines = []
    for node, check in checks.items():
        status, message = _judged(check, counts, tolerance) if isinstance(check, Comparison) else check
        line = {"id": node.id, "name": node.name, "relation": display(*built[node])}
        lines.append({**line, "rows": counts.rows.get(built[node]), "status": status, "message": message})
    lines.sort(key=lambda line: line["status"] not in PROBLEMS)
    refusal = counts.refusal
    if problems := [f"{line['name']} ({line['status']})" for line in lines if line["status"] in PROBLEMS]:
        refusal = DexRefusal(
            "verify_failed",
            f"The build did not verify: {some(problems)}. Correct each model, or where its row count is meant, "
            "give it meta: {dex_verify: false}.",
        )
    stopped = counts.refusal and counts.refusal.code
    return {"passed": refusal is None, "stopped": stopped, "estimate": counts.quote, "nodes": lines}, refusal


def _comparison(node: Node, relation: Name, build: Build, listing: Listing) -> Comparison | tuple[str, str]:
    """What to compare; or else the node's status and message."""
    if listing.row(relation) is None:
        return "missing", f"{display(*relation)} does not exist, or this role cannot see it."
    if node.kind != "model" or node.meta.get("dex_verify") is False:
        return "exists", ""
    shape = shape_of_model(node, build.manifest)
    driver = shape and build.manifest.nodes[shape.driver].relation
    if not (shape and driver):
        return "exists", "Its rows do not follow from one relation, as far as its SQL shows."
    if listing.row(driver) is None:
        status = "unreadable" if node.materialized == "view" else "not_counted"
        return status, f"It is built from {display(*driver)}, which does not exist."
    if shape.shrinks and (shape.grows or not shape.joins):
        return "exists", "It is written to change the number of rows."
    if node.materialized == "view" and not shape.joins:
        return "exists", f"It is a view with a row for each one of {display(*driver)}."
    return Comparison(relation, driver, shape)


def _judged(check: Comparison, counts: Counts, tolerance: float) -> tuple[str, str]:
    for name in (check.relation, check.driver):
        if name in counts.errors:
            return "unreadable", f"Counting {display(*name)} failed with error {counts.errors[name]:06d}."
        if name not in counts.rows:
            return "not_counted", f"Counting {display(*name)} needs a warehouse."
    rows, expected, shape = counts.rows[check.relation], counts.rows[check.driver], check.shape
    figures = f"It has {rows:,} rows, from the {expected:,} of {display(*check.driver)}."
    if rows < expected * (1 - tolerance) and not shape.shrinks:
        cause = "An inner join may drop rows that have no match." if shape.joins else "It may be out of date."
        return "fewer_rows", f"{figures} {cause}"
    if rows > expected * (1 + tolerance) and not shape.grows:
        cause = "A join may match several rows for each." if shape.joins else "It may be out of date."
        return "more_rows", f"{figures} {cause}"
    return "ok", figures
