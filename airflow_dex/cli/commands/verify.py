"""`verify`: did a dbt build leave what it should?"""

from __future__ import annotations

import sys
from argparse import ArgumentTypeError, Namespace

from airflow_dex.cli import dbt_project, output
from airflow_dex.cli.command import Command, argument
from airflow_dex.cli.confirm import BUDGET, CONFIRM


def verify(args: Namespace) -> int:
    from airflow_dex.dbt_tools.build import load
    from airflow_dex.dbt_tools.verify import run

    with dbt_project.site_of(args) as site:
        confirm = None if args.no_count_views else dbt_project.confirmation(args, site)
        report, refusal = run.verify(load(dbt_project.project_of(args), site), site, confirm, args.tolerance)
    if args.json:
        output.print_json({**report, "spent": site.job.report()})
    else:
        rows = ((n["name"], n["status"], output.figure(n["rows"], 0), n["message"]) for n in report["nodes"])
        output.print_table(["Node", "Result", ">Rows", "Note"], rows)
    if refusal:
        print(refusal, file=sys.stderr)
    return 1 if refusal else 0


def share(text: str) -> float:
    if not 0 <= float(text) < 1:
        raise ArgumentTypeError("Give a share from 0 to below 1, such as 0.1.")
    return float(text)


_ARGUMENTS = (
    *dbt_project.PROJECT,
    *dbt_project.SELECTION,
    argument("--tolerance", type=share, default=0.1, help="The share by which row counts may differ (0.1)."),
    argument("--no-count-views", action="store_true", help="Use metadata alone, and spend nothing."),
    CONFIRM,
    BUDGET,
)

COMMANDS = [
    Command("verify", "Find missing relations and odd row counts after a dbt build.", verify, _ARGUMENTS)
]
