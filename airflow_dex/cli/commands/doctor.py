"""`doctor`: what would stop a build? Nothing is changed, and no warehouse wakes."""

from __future__ import annotations

from argparse import Namespace
from contextlib import suppress
from pathlib import Path

from airflow_dex.cli import dags, dbt_project, output
from airflow_dex.cli.command import Command, argument
from airflow_dex.exceptions import DexRefusal


def doctor(args: Namespace) -> int:
    from airflow_dex.cli.policy import live_policy
    from airflow_dex.tools.dbt.preflight.run import preflight

    project = dbt_project.project_of(args) if dbt_project.folder_of(args) or args.manifest else None
    bag = dags.load(args.dags_folder, must_exist=False) if args.dags_folder or _needs_dags(args) else None
    found = bag.dags if bag else []
    report = preflight(
        lambda: dbt_project.context_of(args),
        project,
        strict=args.strict,
        dags=found,
        live=live_policy(args.config),
    )
    if args.json:
        output.print_json(report)
    else:
        output.print_table(["Check", "Result", "Cause and fix"], (list(c.values()) for c in report["checks"]))
    return 0 if report["passed"] else 1


def _needs_dags(args: Namespace) -> bool:
    """Loading the DAGs can take minutes."""
    from airflow_dex.cli.policy import live_policy
    from airflow_dex.integration.gate_all import switch

    if switch.is_on():
        return True
    with suppress(DexRefusal):  # The report says what is wrong with it.
        files = live_policy(args.config).in_force().files().values()
        return any(
            each.overrides
            or each.policy().teams
            or any(whom.written for _, whom in each.policy().selectors())
            for each in files
        )
    return False


_ARGUMENTS = (
    *dbt_project.PROJECT,
    *dbt_project.SELECTION,
    dbt_project.DAG,
    argument(
        "--dags-folder",
        type=Path,
        metavar="DIR",
        help="The DAGs to check the policy, the grants and gate_all's reach against. By default, every bundle's.",
    ),
    argument("--strict", action="store_true", help="Fail on warnings too."),
)

COMMANDS = [Command("doctor", "Check the set-up and a dbt project, for free.", doctor, _ARGUMENTS)]
