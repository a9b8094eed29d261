"""What the commands that explore and watch the data have in common."""

from __future__ import annotations

import sys
from argparse import Namespace
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from airflow_dex.cli import output
from airflow_dex.cli.command import CONFIG, CONNECTION, argument
from airflow_dex.core.billing.amounts import show_cost
from airflow_dex.integration.task.options import Options

if TYPE_CHECKING:
    from airflow_dex.tools.context import ToolContext

Result = dict[str, Any]

COMMON = (
    argument("--scope", action="append", help="Narrow snowflake.databases. May be repeated."),
    CONFIG,
    CONNECTION,
)
MANIFEST = argument("--manifest", type=Path, metavar="FILE", help="The dbt project's target/manifest.json.")

PARTIAL = 3
"""The exit status when some of the work was left undone."""


def note(line: str) -> None:
    print(output.one_line(line), file=sys.stderr, flush=True)


def run(args: Namespace, work: Callable[[ToolContext], Result], show: Callable[[Result], None]) -> int:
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
    return PARTIAL if result.get("partial") else int(not result.get("passed", True))
