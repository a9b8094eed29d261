"""`doctor`: what would stop a build? Nothing is changed, and no warehouse wakes."""

from __future__ import annotations

from argparse import Namespace

from airflow_dex.cli import dbt_project, output
from airflow_dex.cli.command import Command, argument


def doctor(args: Namespace) -> int:
    from airflow_dex.tools.dbt.preflight.run import preflight

    project = dbt_project.project_of(args) if dbt_project.folder_of(args) or args.manifest else None
    report = preflight(lambda: dbt_project.context_of(args), project, strict=args.strict)
    if args.json:
        output.print_json(report)
    else:
        output.print_table(["Check", "Result", "Cause and fix"], (list(c.values()) for c in report["checks"]))
    return 0 if report["passed"] else 1


_ARGUMENTS = (
    *dbt_project.PROJECT,
    *dbt_project.SELECTION,
    dbt_project.DAG,
    argument("--strict", action="store_true", help="Fail on warnings too."),
)

COMMANDS = [Command("doctor", "Check the set-up and a dbt project, for free.", doctor, _ARGUMENTS)]
