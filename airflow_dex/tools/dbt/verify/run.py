"""Finds missing relations, and models whose row count is not what their SQL and their past lead one to expect."""

from __future__ import annotations

from contextlib import suppress
from dataclasses import dataclass
from functools import cache, partial
from typing import Any

from sqlglot import exp

from airflow_dex import guard
from airflow_dex.exceptions import DexRefusal
from airflow_dex.executions.dbt.settings import meta_of
from airflow_dex.guard import Name, display
from airflow_dex.tools.context import ToolContext
from airflow_dex.tools.dbt.build import Build
from airflow_dex.tools.dbt.compiling import compiled_for_free
from airflow_dex.tools.dbt.listing import Listing
from airflow_dex.tools.dbt.manifest import Node
from airflow_dex.tools.dbt.verify import earlier
from airflow_dex.tools.dbt.verify.counting import Counts, columns_of, count_sql
from airflow_dex.tools.dbt.verify.joins import Joins, joins_of
from airflow_dex.tools.dbt.verify.judging import (
    PROBLEMS,
    RESHAPED,
    UNTRACED,
    Comparison,
    Result,
    by_counts,
    by_history,
    by_sql,
    with_unchecked,
)
from airflow_dex.tools.dbt.verify.rendering import rendered
from airflow_dex.tools.dbt.verify.scopes import Resolver
from airflow_dex.tools.dbt.verify.shape import Branch, Shape, parsed, shape_of
from airflow_dex.tools.words import some

_UNREAD = Result("inconclusive", "Its SQL could not be parsed, so no join was checked.")


@dataclass(frozen=True)
class Settings:
    tolerance: float = 0.1
    count_views: bool = True
    """Nothing else spends."""
    accept_counts: bool = False


def verify(
    build: Build, context: ToolContext, settings: Settings
) -> tuple[dict[str, Any], DexRefusal | None]:
    """The report, and why the check failed."""
    counts = Counts(Listing(context.account.metadata))
    built = {node: node.relation for node in build.nodes if node.builds and node.relation}
    models = {n: name for n, name in built.items() if counts.listing.row(name) and _is_compared(n)}
    checks = _checks(build, context, models, counts.listing)
    compared = [check for check in checks.values() if isinstance(check, Comparison)]
    statements = [
        count_sql(name) for check in compared for name in check.counted if counts.rows(name) is None
    ]
    # A model that the free counts have failed needs no query.
    undecided = [c for c in compared if by_counts(c, counts, settings.tolerance).status not in PROBLEMS]
    probes = [probe.sql for check in undecided for probe in check.joins.probes]
    counts.refused = _refused(build, context, probes)
    statements += [sql for sql in probes if sql not in counts.refused]
    if settings.count_views and statements:
        # As for dbt itself, what the project builds is readable whatever the policy's sources are.
        context.gate_context.gate.guard.allow_created(build.manifest.built_relations())
        counts.query(list(dict.fromkeys(statements)), context, build.target.warehouse)

    results, lines = _results(context, models, checks, counts, settings), []
    for node, relation in built.items():
        missing = Result("missing", f"{display(*relation)} does not exist, or this role cannot see it.")
        result = results.get(node) or (Result("exists") if counts.listing.row(relation) else missing)
        line = {
            "id": node.id,
            "name": node.name,
            "relation": display(*relation),
            "rows": counts.rows(relation),
        }
        lines.append({**line, **result._asdict()})
    lines.sort(key=lambda line: line["status"] not in PROBLEMS)
    refusal = counts.refusal
    if problems := [f"{line['name']} ({line['status']})" for line in lines if line["status"] in PROBLEMS]:
        refusal = DexRefusal(
            "verify_failed",
            f"The build did not verify: {some(problems)}. Correct each model. Where a swing or an empty table is "
            "meant, verify once with --accept-counts. To leave a model out, give it meta: {dex_verify: false}.",
        )
    stopped = counts.refusal and counts.refusal.code
    return {"passed": refusal is None, "stopped": stopped, "estimate": counts.quote, "nodes": lines}, refusal


def _refused(build: Build, context: ToolContext, statements: list[str]) -> dict[str, str]:
    """A model's own SQL may do what a check must not, such as draw from a sequence or call a paid function."""
    listed, target = context.policy.snowflake, build.target
    found: dict[str, str] = {}
    sources = guard.Sources(listed.readable, target.database, target.schema, build.manifest.built_relations())
    for sql in statements:
        try:
            guard.check(sql, "read", warehouses=listed.warehouses, sources=sources)
        except DexRefusal as refusal:
            found[sql] = refusal.code
    return found


def _is_compared(node: Node) -> bool:
    return node.kind == "model" and meta_of(node.raw).get("dex_verify") is not False


def _checks(
    build: Build, context: ToolContext, models: dict[Node, Name], listing: Listing
) -> dict[Node, Comparison | Result]:
    """What to compare; or else the model's result."""
    in_sql = [node for node in models if node.raw.get("language", "sql") == "sql"]
    plain = {node.id: rendered(node, build.manifest) for node in in_sql}
    sql = plain | compiled_for_free(build, context, (node for node in in_sql if plain[node.id] is None))
    known = {node.relation for node in build.manifest.nodes.values()}
    filtered = _filtered(build, {parent for node in in_sql for parent in node.parents}, sql)
    resolver = Resolver(cache(partial(columns_of, context, listing)))
    checks: dict[Node, Comparison | Result] = {}
    for node, relation in models.items():
        if node.id in sql and not sql[node.id]:
            checks[node] = Result(
                "inconclusive", "Its SQL was not compiled. Give the manifest that its build wrote."
            )
            continue
        checks[node] = _UNREAD if node.id in sql else UNTRACED
        with suppress(RecursionError):  # A union of a thousand branches.
            if not (tree := parsed(sql.get(node.id))):
                continue
            branches = shape_of(tree, filtered).branches
            shape = Shape(
                tuple(b if b.driver in known and b.driver != relation else Branch(None) for b in branches)
            )
            joins = _joins(node, tree, filtered, resolver)
            check = _comparison(node, relation, shape, joins, listing)
            checks[node] = with_unchecked(check, joins) if isinstance(check, Result) else check
    return checks


def _joins(node: Node, tree: exp.Expr, filtered: set[Name], resolver: Resolver) -> Joins:
    if not tree.find(exp.Join):
        return Joins()
    if node.materialized == "incremental":
        return Joins(unchecked="Its joins were not checked, since that may cost as much as a full refresh.")
    return joins_of(tree, filtered, resolver)


def _filtered(build: Build, ids: set[str], sql: dict[str, str | None]) -> set[Name]:
    """The models that have a filter, so that a join to one may be meant to drop rows."""
    found = set()
    for node in filter(None, map(build.manifest.nodes.get, ids)):
        text = sql.get(node.id) or (rendered(node, build.manifest) if node.kind == "model" else None)
        with suppress(RecursionError):
            if node.relation and (tree := parsed(text)) and any(b.filters for b in shape_of(tree).branches):
                found.add(node.relation)
    return found


def _comparison(
    node: Node, relation: Name, shape: Shape, joins: Joins, listing: Listing
) -> Comparison | Result:
    for driver in shape.drivers:
        if listing.row(driver) is None:
            status = "unreadable" if node.materialized == "view" else "not_counted"
            return Result(status, f"It is built from {display(*driver)}, which does not exist.")
    is_incremental = node.materialized == "incremental"
    may_skip = is_incremental and any(map(node.config.get, ("unique_key", "begin")))
    check = Comparison(relation, shape, joins, is_incremental, may_skip)
    is_free = all(listing.measure(name, "rows") is not None for name in check.counted)
    if joins.probes or is_free or listing.measure(relation, "rows") == 0:
        return check
    if not shape.is_known:
        return UNTRACED
    if check.shrinks:
        return RESHAPED
    if node.materialized == "view":
        drivers = some([display(*driver) for driver in shape.drivers])
        return Result("exists", f"It is a view with a row for each one of {drivers}.")
    return check


def _results(
    context: ToolContext,
    models: dict[Node, Name],
    checks: dict[Node, Comparison | Result],
    counts: Counts,
    settings: Settings,
) -> dict[Node, Result]:
    """Only a count that passes is remembered, so a check that is run again fails again."""
    past, results, passed = earlier.load(context, models.values()), {}, {}
    for node, relation in models.items():
        check, before = checks[node], past.get(relation, [])
        result = by_sql(check, counts, settings.tolerance) if isinstance(check, Comparison) else check
        if (rows := counts.rows(relation)) is not None:
            now = earlier.Count(rows, check.driver_rows(counts) if isinstance(check, Comparison) else None)
            if result.status == "empty" and (settings.accept_counts or _was_accepted(before)):
                result = Result("inconclusive", "It is empty, which has been accepted.")
            elif not rows and result.status == "exists":
                result = Result("inconclusive", "It is empty, and nothing tells whether that is meant.")
            if result.status not in PROBLEMS and not settings.accept_counts:
                result = by_history(now, before, accumulates=node.materialized == "incremental") or result
            if result.status not in PROBLEMS:
                passed[relation] = now
        results[node] = result
    earlier.add(context, past, passed)
    return results


def _was_accepted(before: list[earlier.Count]) -> bool:
    """True if the model has passed before with no rows though its driver had some."""
    return any(not count.rows and count.driver_rows for count in before)
