"""`estimate`: what would this SQL cost? Nothing is run, and no warehouse wakes."""

from __future__ import annotations

from argparse import Namespace

from airflow_dex.cli import output, sql_file
from airflow_dex.cli.command import CONFIG, CONNECTION, Command, argument
from airflow_dex.core.billing.amounts import show_cost
from airflow_dex.guard import parse_name


def warehouse(name: str) -> str:
    return parse_name(name)[-1]


def estimate(args: Namespace) -> int:
    from airflow_dex.cli.login import logged_in
    from airflow_dex.integration.task.options import Options

    statements = sql_file.statements(args.file)
    with logged_in(args) as context:
        quote = context.quote(statements, Options(args.access or "write", scope=args.scope), args.warehouse)
    if args.json:
        output.print_json(quote)
        return 0
    figures = ("estimated_seconds", "low", "high")
    rows = [
        (
            s["statement"],
            s["warehouse"],
            *(output.figure(s[key], 2) for key in figures),
            s["estimate_quality"],
            s["bytes"],
        )
        for s in quote["statements"]
    ]
    rows += [
        ("uptime", name, output.figure(s, 2), None, None, None, None) for name, s in quote["uptime"].items()
    ]
    output.print_table(["Statement", "Warehouse", ">Seconds", ">Low", ">High", "Basis", ">Bytes"], rows)
    unknown = f", and {quote['unknown']} statement(s) of unknown cost" if quote["unknown"] else ""
    print(f"\nIn all: {show_cost(quote)}{unknown}")
    return 0


_ARGUMENTS = (
    sql_file.FILE,
    (sql_file.ACCESS[0], {**sql_file.ACCESS[1], "help": "By default, write: nothing is run."}),
    argument("--warehouse", type=warehouse, help="A listed warehouse, in place of the pinned one."),
    argument("--scope", action="append", help="Narrow snowflake.databases. May be repeated."),
    CONFIG,
    CONNECTION,
)

COMMANDS = [Command("estimate", "Price a file of SQL, for free.", estimate, _ARGUMENTS)]
