"""`ungated`: which tasks can spend past gate_all?"""

from __future__ import annotations

import sys
from argparse import Namespace
from contextlib import redirect_stdout
from pathlib import Path

from airflow_dex.cli import dags, output
from airflow_dex.cli.command import Command, argument


def ungated(args: Namespace) -> int:
    bag = dags.load(args.dags)
    with redirect_stdout(sys.stderr):
        from airflow_dex.integration.gate_all import reach, switch

        found = [
            {"dag_id": dag.dag_id, "task_id": task.task_id, "operator": task.operator_name, "why": why}
            for dag in bag.dags
            for task in dag.tasks
            if (why := reach.why_not(task))
        ]
    unread = list(bag.unread)
    if args.json:
        output.print_json(
            {"gate_all": switch.is_on(), "dags": len(bag.dags), "tasks": found, "unread": unread}
        )
    else:
        rows = [list(task.values()) for task in found] + [
            [name, "", "", why] for name, why in bag.unread.items()
        ]
        output.print_table(["DAG", "Task", "Operator", "Why gate_all cannot reach it"], rows)
        print(
            f"{len(found)} task(s) in {len(bag.dags)} DAG(s). gate_all is {'on' if switch.is_on() else 'off'}."
        )
    return 1 if found or unread else 0


_DAGS = argument("dags", nargs="?", type=Path, help="A DAG file or folder. By default, every bundle.")

COMMANDS = [Command("ungated", "Name the tasks that gate_all cannot reach.", ungated, (_DAGS,))]
