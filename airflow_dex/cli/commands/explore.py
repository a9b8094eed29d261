"""`inventory`, `profile`, `relationships`, `query` and `cluster`."""

from __future__ import annotations

from argparse import Namespace
from functools import partial

from airflow_dex.cli import explore_tables as tables
from airflow_dex.cli.command import Command, argument
from airflow_dex.cli.confirm import BUDGET, CONFIRM
from airflow_dex.cli.exploring import COMMON, MANIFEST, run
from airflow_dex.cli.extras import needs


def inventory(args: Namespace) -> int:
    from airflow_dex.tools.explore.inventory import inventory

    return run(args, partial(inventory, columns=not args.no_columns), tables.inventory)


def profile(args: Namespace) -> int:
    from airflow_dex.tools.explore.profile import profile

    return run(args, partial(profile, tables=args.tables, refresh=args.refresh), tables.profile)


def relationships(args: Namespace) -> int:
    from airflow_dex.tools.explore.relationships import relationships

    work = partial(relationships, manifest=args.manifest, verify=args.verify)
    return run(args, work, tables.diagram if args.mermaid else tables.relationships)


def query(args: Namespace) -> int:
    from airflow_dex.tools.explore.query import query

    work = partial(query, sql=args.sql, max_rows=args.max_rows, auto_profile=not args.no_auto_profile)
    return run(args, work, tables.query)


def cluster(args: Namespace) -> int:
    with needs("cluster"):
        from airflow_dex.tools.explore.cluster import cluster

    sample = {"table": args.table, "columns": args.column, "sample_rows": args.sample_rows}
    return run(
        args, partial(cluster, **sample, k=args.k, auto_profile=not args.no_auto_profile), tables.cluster
    )


_BILLED = (CONFIRM, BUDGET, *COMMON)
_NO_AUTO_PROFILE = argument(
    "--no-auto-profile", action="store_true", help="Refuse a table that has no profile."
)

_INVENTORY = (
    argument("--no-columns", action="store_true", help="Leave the columns out, which is quicker."),
    *COMMON,
)
_PROFILE = (
    argument("tables", nargs="*", metavar="TABLE", help="Tables or views. By default, every table in scope."),
    argument("--refresh", action="store_true", help="Profile a table even if it looks unchanged."),
    *_BILLED,
)
_RELATIONSHIPS = (
    MANIFEST,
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

COMMANDS = [
    Command("inventory", "List the sources' tables and views, for free.", inventory, _INVENTORY),
    Command("profile", "Measure each column's nulls, distinct values and range.", profile, _PROFILE),
    Command(
        "relationships", "Infer keys and joins from profiles and dbt tests.", relationships, _RELATIONSHIPS
    ),
    Command("query", "Run one guarded read, with a row cap.", query, _QUERY),
    Command("cluster", "Run k-means on a sample of a table.", cluster, _CLUSTER),
]
