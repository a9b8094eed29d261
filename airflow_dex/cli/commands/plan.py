"""`plan`: what would this dbt run cost, and does it fit? Nothing is built, and no warehouse wakes."""

from __future__ import annotations

import sys
from argparse import Namespace
from itertools import zip_longest
from pathlib import Path
from typing import Any

from airflow_dex.cli import dbt_project, output, spans
from airflow_dex.cli.command import Command, argument
from airflow_dex.core.billing.amounts import Amount
from airflow_dex.exceptions import DexRefusal

_TABLE_ROWS = 50


def plan(args: Namespace) -> int:
    from airflow_dex.tools.dbt.build import load
    from airflow_dex.tools.dbt.plan import markdown, run

    with dbt_project.context_of(args) as context:
        build = load(dbt_project.project_of(args), context)
        pace = run.Pace(args.threads or build.target.threads, args.startup)
        report = run.plan(build, context, pace, args.against)
    if args.markdown:
        try:
            args.markdown.write_text(markdown.markdown(report))
        except OSError as error:
            raise DexRefusal(
                "bad_argument", f"{args.markdown} cannot be written: {error.strerror}."
            ) from None
    if args.json:
        output.print_json(report)
    else:
        _print_table(report)
        budgets = (budget["message"] for budget in report["budgets"])
        print(
            "",
            *map(output.one_line, markdown.comparison(report)),
            markdown.summary(report),
            *budgets,
            sep="\n",
        )
    if refusal := run.refusal_of(report, context):
        print(refusal, file=sys.stderr)
    return 1 if refusal and context.policy.enforced else 0


def _print_table(report: dict[str, Any]) -> None:
    from airflow_dex.tools.dbt.plan import markdown

    rows: list[list[Any]] = [
        [
            n["name"],
            n["kind"],
            n["warehouse"],
            *(output.figure(n[k], 2) for k in ("estimated_seconds", "low", "high")),
            markdown.basis(n),
        ]
        for n in report["nodes"][:_TABLE_ROWS]
    ]
    if rest := report["nodes"][_TABLE_ROWS:]:
        seconds = sum(node["estimated_seconds"] or 0 for node in rest)
        rows.append([f"{len(rest):,} more", None, None, output.figure(seconds, 2), None, None, None])
    for name, line in report["warehouses"].items():
        rows.append(["uptime", None, name, output.figure(line["uptime_seconds"], 2), None, None, None])
    headings = ["Node", "Kind", "Warehouse", ">Seconds", ">Low", ">High", "Basis"]
    if report["before"]:
        headings.insert(3, ">Before")
        for row, node in zip_longest(rows, report["nodes"][:_TABLE_ROWS]):
            row.insert(3, node and markdown.seconds_before(report, node["id"]))
    output.print_table(headings, rows)


def seconds(text: str) -> float:
    return Amount.parse(float(text)).value


_ARGUMENTS = (
    *dbt_project.PROJECT,
    *dbt_project.SELECTION,
    dbt_project.DAG,
    argument("--threads", type=spans.count, help="Nodes that run at once. By default the profile's, or 4."),
    argument("--startup", type=seconds, default=0.0, help="Seconds that each task takes to start dbt."),
    argument(
        "--against",
        type=Path,
        metavar="PATH",
        help="Price only what differs from this manifest.json or project folder.",
    ),
    argument("--markdown", type=Path, metavar="FILE", help="Also write the plan there, for a pull request."),
)

COMMANDS = [Command("plan", "Price a dbt run, for free.", plan, _ARGUMENTS)]
