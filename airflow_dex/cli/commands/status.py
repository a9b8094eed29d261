"""`status` and `top-up`."""

from __future__ import annotations

import getpass
import time
from argparse import Namespace
from typing import TYPE_CHECKING

from airflow_dex.cli import output
from airflow_dex.cli.command import CONFIG, CONNECTION, Command, argument
from airflow_dex.exceptions import DexRefusal

if TYPE_CHECKING:
    from airflow_dex.core.billing.budgets import Budget, TaskKey
    from airflow_dex.core.billing.windows import Window
    from airflow_dex.core.ledger.ledger import Ledger


def status(args: Namespace) -> int:
    from airflow_dex.cli.budgets import chosen
    from airflow_dex.integration.task import settings

    ledger = settings.ledger()
    budgets, task_key, _ = chosen(args, ledger, time.time())
    _show(args, ledger, budgets, task_key)
    return 0


def top_up(args: Namespace) -> int:
    from airflow_dex.cli.budgets import chosen
    from airflow_dex.core.billing.budgets import TaskKey
    from airflow_dex.core.ledger import top_ups
    from airflow_dex.integration.task import settings

    ledger, now = settings.ledger(), time.time()
    budgets, task_key, price = chosen(args, ledger, now)
    named = [b for b in budgets if args.budget in (b.name, b.name.partition(".")[2])]
    if len({budget.key for budget in named}) != 1:
        names = ", ".join(dict.fromkeys(budget.name for budget in budgets)) or "none"
        raise DexRefusal(
            "bad_argument",
            f"{args.budget!r} is not one shared budget. Those here are: {names}. "
            "Give the full name, with --dag for an override's and with --dag and --run for budget.run_ceiling.",
        )
    by = top_ups.Signature(getpass.getuser(), args.why, now, TaskKey() if named[0].period else task_key)
    top_ups.top_up(ledger, named[0], args.amount, price, by)
    _show(args, ledger, named, task_key)
    return 0


def _show(args: Namespace, ledger: Ledger, budgets: list[Budget], task_key: TaskKey) -> None:
    from airflow_dex.core.gate.report import describe
    from airflow_dex.tools.reports.budgets import use_of

    used = use_of(ledger, budgets, time.time(), task_key)
    windows = [w for w in ledger.open_windows() if task_key.dag_id in ("", w.task_key.dag_id)]
    if args.json:
        described = [
            {**describe(u.status), "topped_up": u.status.budget.topped_up, "used_by": dict(u.by)}
            for u in used
        ]
        held = [
            {
                "id": w.id,
                **vars(w.task_key),
                "warehouse": w.warehouse,
                "opened": w.opened,
                "renewed": w.renewed,
                "deadline": w.deadline,
                "query_ids": w.query_ids,
                "hold": _hold(w),
            }
            for w in windows
        ]
        output.print_json({"budgets": described, "open_windows": held})
        return
    rows = []
    for u in used:
        budget, figures = u.status.budget, describe(u.status)
        amounts = (figures["limit"], budget.topped_up, figures["charged"], figures["held"], figures["left"])
        top_users = ", ".join(f"{name} ({budget.limit.show(part)})" for name, part in u.by[:3])
        rows.append(
            (
                budget.name,
                *map(budget.limit.show, amounts),
                budget.resets and output.utc(budget.resets),
                top_users,
            )
        )
    headings = [">Limit", ">Of it, top-ups", ">Charged", ">Held", ">Left", "Resets (UTC)", "Most used by"]
    output.print_table(["Budget", *headings], rows)
    if windows:
        print()
        held_rows = (
            (
                w.id[:8],
                w.task_key.dag_id,
                w.task_key.run_id,
                w.task_key.task_id,
                w.warehouse,
                _hold(w),
                output.utc(w.opened),
                output.utc(w.deadline),
            )
            for w in windows
        )
        output.print_table(
            ["Open window", "DAG", "Run", "Task", "Warehouse", "Hold", "Opened (UTC)", "Deadline (UTC)"],
            held_rows,
        )


def _hold(window: Window) -> str:
    if window.is_prepaid or not window.has_lapsed(time.time()):
        return "prepaid" if window.is_prepaid else "leased"
    return "unwatched" if window.query_ids else "lapsed"


_WHICH = (
    argument("--dag", metavar="ID", help="The budgets as they apply to this DAG."),
    argument("--run", metavar="ID", help="With --dag: that run's budget too."),
    CONFIG,
    CONNECTION,
)
_TOP_UP = (
    argument("budget", help="Its key in the policy, such as budget.session_ceiling or budgets.finance."),
    argument("amount", help='What to add: "15m" to a budget in time; "2 credits" or "$5" to any other.'),
    argument("--why", required=True, help="The reason, for the ledger."),
    *_WHICH,
)

COMMANDS = [
    Command("status", "Show where each shared budget stands, and what used it.", status, _WHICH),
    Command("top-up", "Raise a shared budget for the present period, or for one run.", top_up, _TOP_UP),
]
