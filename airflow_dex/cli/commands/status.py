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
    from airflow_dex.billing.budgets import Budget, Work
    from airflow_dex.ledger.ledger import Ledger


def status(args: Namespace) -> int:
    from airflow_dex.cli.budgets import chosen
    from airflow_dex.runtime import settings

    ledger = settings.ledger()
    budgets, work, _ = chosen(args, ledger, time.time())
    _show(args, ledger, budgets, work)
    return 0


def top_up(args: Namespace) -> int:
    from airflow_dex.billing.budgets import Work
    from airflow_dex.cli.budgets import chosen
    from airflow_dex.ledger import top_ups
    from airflow_dex.runtime import settings

    ledger, now = settings.ledger(), time.time()
    budgets, work, price = chosen(args, ledger, now)
    named = [b for b in budgets if args.budget in (b.name, b.name.partition(".")[2])]
    if len({budget.key for budget in named}) != 1:
        names = ", ".join(dict.fromkeys(budget.name for budget in budgets)) or "none"
        raise DexRefusal(
            "bad_argument",
            f"{args.budget!r} is not one shared budget. Those here are: {names}. "
            "Give the full name, with --dag for an override's and with --dag and --run for budget.run_ceiling.",
        )
    by = top_ups.Signature(getpass.getuser(), args.why, now, Work() if named[0].period else work)
    top_ups.top_up(ledger, named[0], args.amount, price, by)
    _show(args, ledger, named, work)
    return 0


def _show(args: Namespace, ledger: Ledger, budgets: list[Budget], work: Work) -> None:
    from airflow_dex.gate.report import describe
    from airflow_dex.insight.budgets import use_of

    used = use_of(ledger, budgets, time.time(), work)
    windows = [w for w in ledger.open_windows() if work.dag_id in ("", w.work.dag_id)]
    if args.json:
        described = [
            {**describe(u.standing), "topped_up": u.standing.budget.topped_up, "used_by": dict(u.by)}
            for u in used
        ]
        held = [{**vars(w.work), "warehouse": w.warehouse, "deadline": w.deadline} for w in windows]
        output.print_json({"budgets": described, "open_windows": held})
        return
    rows = []
    for u in used:
        budget, figures = u.standing.budget, describe(u.standing)
        amounts = (figures["limit"], budget.topped_up, figures["charged"], figures["held"], figures["left"])
        most = ", ".join(f"{name} ({budget.limit.show(part)})" for name, part in u.by[:3])
        rows.append(
            (budget.name, *map(budget.limit.show, amounts), budget.resets and output.utc(budget.resets), most)
        )
    headings = [">Limit", ">Of it, top-ups", ">Charged", ">Held", ">Left", "Resets (UTC)", "Most used by"]
    output.print_table(["Budget", *headings], rows)
    if windows:
        print()
        output.print_table(
            ["Open window of", "Run", "Task", "Warehouse", "Until (UTC)"],
            (
                (w.work.dag_id, w.work.run_id, w.work.task_id, w.warehouse, output.utc(w.deadline))
                for w in windows
            ),
        )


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
