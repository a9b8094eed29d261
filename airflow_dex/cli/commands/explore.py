"""`inventory`, `profile`, `relationships`, `query`, `cluster`, `snapshot` and `check`."""

from __future__ import annotations

from argparse import Namespace
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from airflow_dex.cli import explore_tables as tables
from airflow_dex.cli import output
from airflow_dex.cli.command import CONFIG, CONNECTION, SCOPE, Command, argument, needs
from airflow_dex.cli.confirm import BUDGET, CONFIRM
from airflow_dex.cli.explore_tables import Result
from airflow_dex.cli.output import note
from airflow_dex.core.billing.amounts import show_cost
from airflow_dex.integration.task.options import Options

if TYPE_CHECKING:
    from airflow_dex.tools.context import ToolContext

_COMMON = (SCOPE, CONFIG, CONNECTION)
_MANIFEST = argument("--manifest", type=Path, metavar="FILE", help="The dbt project's target/manifest.json.")

_PARTIAL = 3
"""The exit status when some of the work was left undone."""


def inventory(args: Namespace) -> int:
    from airflow_dex.tools.explore.inventory import inventory

    return _run_tool(args, partial(inventory, columns=not args.no_columns), tables.inventory)


def profile(args: Namespace) -> int:
    from airflow_dex.tools.explore.profile import profile

    return _run_tool(args, partial(profile, tables=args.tables, refresh=args.refresh), tables.profile)


def relationships(args: Namespace) -> int:
    from airflow_dex.tools.explore.relationships import relationships

    work = partial(relationships, manifest=args.manifest, verify=args.verify)
    return _run_tool(args, work, tables.diagram if args.mermaid else tables.relationships)


def query(args: Namespace) -> int:
    from airflow_dex.tools.explore.query import query

    work = partial(query, sql=args.sql, max_rows=args.max_rows, auto_profile=not args.no_auto_profile)
    return _run_tool(args, work, tables.query)


def cluster(args: Namespace) -> int:
    with needs("cluster"):
        from airflow_dex.tools.explore.cluster import cluster

    sample = {"table": args.table, "columns": args.column, "sample_rows": args.sample_rows}
    return _run_tool(
        args, partial(cluster, **sample, k=args.k, auto_profile=not args.no_auto_profile), tables.cluster
    )


def snapshot(args: Namespace) -> int:
    from airflow_dex.tools.explore import drift

    return _run_tool(args, partial(drift.snapshot, baseline=args.baseline), tables.snapshot)


def check(args: Namespace) -> int:
    from airflow_dex.tools.explore import drift

    names = ("baseline", "manifest", "fail_on", "volume_threshold", "update_baseline")
    return _run_tool(
        args, partial(drift.check, **{name: getattr(args, name) for name in names}), tables.check
    )


def _run_tool(args: Namespace, work: Callable[[ToolContext], Result], show: Callable[[Result], None]) -> int:
    """Log in, run `work`, print its result with `show` or as JSON, and return the exit status."""
    from snowflake.connector.errors import Error

    from airflow_dex.cli.login import logged_in
    from airflow_dex.tools.progress import Progress

    quotes: list[Result] = []
    with logged_in(args) as context:

        def ask(quote: Result) -> Options:
            quotes.append(quote)
            if quote["unknown"]:
                note(f"The estimate leaves out {quote['unknown']} statement(s) of unknown cost.")
            return context.confirm(quote)

        try:
            result = work(
                replace(context, options=Options(scope=args.scope), ask=ask, progress=Progress(note))
            )
        except Error as error:
            if args.json:
                output.print_json({"failed": True, "errno": error.errno, "message": error.msg})
            note(f"Snowflake answered: {error.msg}")
            return 1
    if quotes:
        result |= {"estimate": quotes[0], "spend": context.gate_context.report()}
    (output.print_json if args.json else show)(result)
    for subject, cause in result.get("left_undone", {}).items():
        note(f"Partial: {subject}: {cause}.")
    if result.get("stopped_by"):
        note("[{code}] {message}".format(**result["stopped_by"]))
    if spend := result.get("spend"):
        note(f"Billed {show_cost(spend)}.")
    if result.get("partial"):
        return _PARTIAL
    return 0 if result.get("passed", True) else 1


_BILLED = (CONFIRM, BUDGET, *_COMMON)
_NO_AUTO_PROFILE = argument(
    "--no-auto-profile", action="store_true", help="Refuse a table that has no profile."
)
_INVENTORY = (
    argument("--no-columns", action="store_true", help="Leave the columns out, which is quicker."),
    *_COMMON,
)
_PROFILE = (
    argument("tables", nargs="*", metavar="TABLE", help="Tables or views. By default, every table in scope."),
    argument("--refresh", action="store_true", help="Profile a table even if it looks unchanged."),
    *_BILLED,
)
_RELATIONSHIPS = (
    _MANIFEST,
    argument("--verify", action="store_true", help="Probe each join's overlap. This is billed."),
    argument("--mermaid", action="store_true", help="Print a Mermaid diagram instead of tables."),
    *_BILLED,
)
_QUERY = (
    argument("sql", metavar="SQL", help="One read-only statement."),
    argument("--max-rows", type=int, default=100, metavar="N", help="The row cap; 100 by default."),
    _NO_AUTO_PROFILE,
    *_BILLED,
)
_CLUSTER = (
    argument("table", metavar="TABLE", help="A table or view."),
    argument("--column", action="append", help="A numeric column to use. May be repeated."),
    argument("-k", type=int, help="How many clusters. By default, the best of 2 to 8."),
    argument(
        "--sample-rows", type=int, default=10_000, metavar="N", help="The sample's size; 10,000 by default."
    ),
    _NO_AUTO_PROFILE,
    *_BILLED,
)
_SNAPSHOT = (argument("--baseline", default="default", metavar="NAME", help="The baseline's name."), *_COMMON)
_CHECK = (
    _MANIFEST,
    argument("--fail-on", action="append", metavar="KIND", help="Fail on this kind only. May be repeated."),
    argument(
        "--volume-threshold",
        type=float,
        default=0.5,
        metavar="SHARE",
        help="The share of a table's rows that it may gain or lose; 0.5 by default.",
    ),
    argument(
        "--update-baseline", action="store_true", help="If the check passes, compare with today from now on."
    ),
    *_SNAPSHOT,
)
COMMANDS = [
    Command("inventory", "List the sources' tables and views, for free.", inventory, _INVENTORY),
    Command("profile", "Measure each column's nulls, distinct values and range.", profile, _PROFILE),
    Command(
        "relationships", "Infer keys and joins from profiles and dbt tests.", relationships, _RELATIONSHIPS
    ),
    Command("query", "Run one guarded read, with a row cap.", query, _QUERY),
    Command("cluster", "Run k-means on a sample of a table.", cluster, _CLUSTER),
    Command(
        "snapshot", "Record the sources' columns and sizes as a baseline, for free.", snapshot, _SNAPSHOT
    ),
    Command("check", "Compare the sources with their baseline, for free.", check, _CHECK),
]
