"""`replay`: which tasks would a policy have refused or stopped?"""

from __future__ import annotations

import textwrap
from argparse import Namespace
from pathlib import Path
from typing import Any

from airflow_dex.cli import output, spans
from airflow_dex.cli.command import DEPLOYMENT, Command, argument

_TASKS_SHOWN = 20


def replay(args: Namespace) -> int:
    from airflow_dex.cli.policy import in_force
    from airflow_dex.core.policy import file
    from airflow_dex.integration.task import settings
    from airflow_dex.tools.replay import run

    found = in_force(args, may_be_all=True)
    if text := getattr(args, "text", None):  # From the admin DAG's form.
        policies = file.parse(text.encode(errors="replace"), "pasted.yml", is_trusted=False)
    else:
        policies = file.read(args.policy) if args.policy else found.main.read()
    result = run.replay(settings.ledger().database, policies, args.since, found)
    if args.json:
        output.print_json(result)
    elif not result["tasks"]:
        print(f"The ledger has no task since {output.utc(args.since)} UTC, so there is nothing to replay.")
    else:
        print(
            f"Of {result['tasks']:,} task(s) since {output.utc(args.since)} UTC, enforcing {policies.path} "
            f"would have refused or stopped {result['tasks_hit']:,}."
        )
        if result["tasks_moved"]:
            print(f"It would move {result['tasks_moved']:,} to a more expensive warehouse.")
        if result["tries_waiting"]:
            print(
                f"Besides, {result['tries_waiting']:,} tries would have waited for budget. Their spend is left out."
            )
        for cause in result["causes"]:
            _print_cause(cause)
        for note in result["notes"]:
            print(f"\n{output.one_line(note)}")
    return 0 if result["passed"] else 1


def _print_cause(cause: dict[str, Any]) -> None:
    tasks = cause["tasks"]
    print(f"\n[{cause['code']}] {output.one_line(cause['message'])}")
    if any(task["run_id"] for task in tasks):
        headings = ["DAG", "Task", ">Tries refused", ">Tries stopped", "Latest run"]
    else:
        headings = ["DAG", "Task"]
    output.print_table(headings, (list(task.values())[: len(headings)] for task in tasks[:_TASKS_SHOWN]))
    if len(tasks) > _TASKS_SHOWN:
        print(f"and {len(tasks) - _TASKS_SHOWN:,} more, which --json lists")
    print(f"\n{textwrap.indent(cause['yaml'], '    ')}", end="")


_ARGUMENTS = (
    argument("policy", nargs="?", type=Path, help="A policy file. By default, the one in use."),
    spans.since("30d"),
    DEPLOYMENT,
)

COMMANDS = [Command("replay", "Say which tasks a policy would have refused or stopped.", replay, _ARGUMENTS)]
