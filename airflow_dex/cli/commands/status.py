"""`status`, `top-up` and `withdraw`: show and change the shared budgets."""

from __future__ import annotations

import sys
import time
from argparse import Namespace
from dataclasses import asdict
from typing import TYPE_CHECKING, Any

from airflow_dex.cli import confirm, output
from airflow_dex.cli.command import CONFIG, CONNECTION, DEPLOYMENT, Command, argument, who
from airflow_dex.exceptions import DexRefusal

if TYPE_CHECKING:
    from airflow_dex.core.billing.amounts import Spend
    from airflow_dex.core.billing.budgets import Budget, TaskKey
    from airflow_dex.core.billing.line import Waiter
    from airflow_dex.core.billing.windows import Window
    from airflow_dex.core.ledger.ledger import Ledger
    from airflow_dex.core.ledger.top_ups import Signature
    from airflow_dex.tools.reports.budgets import Used


def status(args: Namespace) -> int:
    from airflow_dex.cli.budgets import select_budgets
    from airflow_dex.integration.task import settings

    ledger = settings.ledger()
    budgets, task_key, _ = select_budgets(args, ledger, time.time())
    _show(args, ledger, budgets, task_key)
    return 0


def top_up(args: Namespace) -> int:
    from airflow_dex.core.ledger import top_ups

    ledger, budget, price, by = _find_budget(args)
    raises = [top_ups.Raise.of(budget, args.amount, price, only_run=args.only_run)]
    try:
        is_new = top_ups.top_up(ledger, raises, by, confirmed=args.confirm)
    except DexRefusal as refusal:
        if refusal.code != "confirmation_needed":
            raise
        if not confirm.says_yes(f"{refusal.message} Add it?"):
            raise refusal.adding("To go ahead, add --confirm.") from None
        is_new = top_ups.top_up(ledger, raises, by, confirmed=True)
    return _show_change(args, ledger, budget, by.task_key, is_new=is_new)


def withdraw(args: Namespace) -> int:
    from airflow_dex.core.ledger import top_ups

    ledger, budget, price, by = _find_budget(args)
    withdrawn = top_ups.withdraw(ledger, budget, args.amount, price, by, only_run=args.only_run)
    return _show_change(args, ledger, budget, by.task_key, is_new=bool(withdrawn))


def _find_budget(args: Namespace) -> tuple[Ledger, Budget, float | None, Signature]:
    """Return the ledger, the one budget that the arguments name, a credit's price and the change's signature."""
    from airflow_dex.cli.budgets import ledger_in_use, select_budgets
    from airflow_dex.core.ledger.top_ups import Signature

    if args.only_run and not args.run:
        raise DexRefusal("bad_argument", "--only-run needs the run. Add --dag and --run.")
    ledger, now = ledger_in_use(), time.time()
    budgets, task_key, price = select_budgets(args, ledger, now)
    named = [budget for budget in budgets if budget.is_called(args.budget)]
    named = [budget for budget in named if budget.name == args.budget or not budget.only] or named
    if len({budget.key for budget in named}) != 1:
        names = ", ".join(dict.fromkeys(budget.name for budget in budgets)) or "none"
        raise DexRefusal(
            "bad_argument",
            "Give a shared budget's full name, and for budget.run_ceiling, --dag and --run. "
            f"With these arguments {args.budget!r} does not name one of: {names}.",
        )
    return ledger, named[0], price, Signature(who(args), args.why, now, task_key)


def _show_change(args: Namespace, ledger: Ledger, budget: Budget, task_key: TaskKey, *, is_new: bool) -> int:
    if not is_new:
        print("You did just that within the last hour. To do it again, give another reason.", file=sys.stderr)
    _show(args, ledger, [budget], task_key)
    return 0


def _show(args: Namespace, ledger: Ledger, budgets: list[Budget], task_key: TaskKey) -> None:
    from airflow_dex.core.billing.budgets import is_within
    from airflow_dex.core.figures import runs, uses
    from airflow_dex.core.figures.bill import Bill
    from airflow_dex.tools.reports.budgets import use_of, waiting_in

    def of_run() -> dict[str, Spend]:
        run_uses = list(uses.read(ledger.database, **task_key.run))
        return runs.by_task(run_uses, runs.fair_shares(ledger.database, run_uses))

    used = use_of(ledger, Bill(ledger.database, time.time()), budgets, of_run)
    windows = [w for w in ledger.open_windows() if task_key.dag_id in ("", w.task_key.dag_id)]
    windows = [w for w in windows if is_within(w.task_key.dag_key, task_key.deployment or None)]
    waiting = waiting_in(ledger.database, task_key, time.time())
    if args.json:
        output.print_json(
            {
                "budgets": list(map(_budget_json, used)),
                "open_windows": list(map(_window_json, windows)),
                "waiting": list(map(_waiter_json, waiting)),
            }
        )
        return

    _print_budgets(used)
    if waiting:
        print()
        headings = ["Waiting DAG", "Run", "Task", "Since (UTC)", "Next look (UTC)", "For"]
        output.print_table(headings, map(_waiter_row, waiting))
    if windows:
        print()
        headings = [
            "Open window",
            "DAG",
            "Run",
            "Task",
            "Warehouse",
            "Hold",
            "Opened (UTC)",
            "Deadline (UTC)",
        ]
        output.print_table(headings, map(_window_row, windows))


def _budget_json(used: Used) -> dict[str, Any]:
    from airflow_dex.core.task_report import describe

    return {
        **describe(used.status),
        "topped_up": used.status.budget.topped_up,
        "for_single_runs": round(used.status.budget.granted, 6),
        "used_by": dict(used.by),
        "fair_share": round(used.fair_share, 6),
        "forecast": used.forecast and used.forecast.described(),
    }


def _window_json(window: Window) -> dict[str, Any]:
    return {
        "id": window.id,
        **{name: value for name, value in asdict(window.task_key).items() if name not in ("stamp", "price")},
        **{
            name: getattr(window, name)
            for name in ("warehouse", "opened", "renewed", "deadline", "query_ids")
        },
        "hold": _hold_state(window),
    }


def _waiter_json(waiter: Waiter) -> dict[str, Any]:
    return {
        **waiter.task_key.instance,
        "since": waiter.since,
        "next_look": waiter.next_look,
        "for": waiter.waits_for,
    }


def _window_row(window: Window) -> tuple[str, ...]:
    key, times = window.task_key, map(output.utc, (window.opened, window.deadline))
    return window.id[:8], key.dag_id, key.run_id, key.task_id, window.warehouse, _hold_state(window), *times


def _waiter_row(waiter: Waiter) -> tuple[object, ...]:
    key, times = waiter.task_key, map(output.utc, (waiter.since, waiter.next_look))
    return key.dag_id, key.run_id, key.task_id, *times, waiter.waits_for


def _print_budgets(used: list[Used]) -> None:
    from airflow_dex.tools.reports.budgets import WHY_SHARES_DIFFER

    rows, parts = [], []
    for each in used:
        status, budget, limit = each.status, each.status.budget, each.status.budget.limit
        spent = (limit.measure(status.charged), limit.measure(status.held), max(0, status.left))
        amounts = map(limit.show, (limit.value, budget.topped_up + budget.granted, *spent, each.fair_share))
        top_users = ", ".join(f"{name} ({limit.show(part)})" for name, part in each.by[:3])
        rows.append((budget.name, *amounts, budget.resets and output.utc(budget.resets), top_users))
        for part, aside in enumerate(status.set_asides):
            figures = (
                aside.set_aside.amount,
                limit.measure(aside.charged),
                limit.measure(aside.held),
                status.unspent(part),
            )
            until = aside.set_aside.until and f"{aside.set_aside.until} {budget.zone or 'UTC'}"
            parts.append(
                (
                    budget.name,
                    aside.set_aside.name,
                    *map(limit.show, figures),
                    until if aside.is_kept else "freed",
                )
            )
        if status.set_asides:
            parts.append((budget.name, "(any task)", "", "", "", limit.show(max(0, status.common_left)), ""))
    headings = [">Limit", ">Of it, top-ups", ">Charged", ">Held", ">Left", ">Fair share", "Resets (UTC)"]
    output.print_table(["Budget", *headings, "Most used by"], rows)
    if not all(each.is_charged_its_share for each in used):
        print(f"\n{WHY_SHARES_DIFFER}")
    if parts:
        print()
        output.print_table(
            ["Budget", "Set aside for", ">Amount", ">Charged", ">Held", ">Left", "Until"], parts
        )
    if forecasts := [(each.status.budget.name, str(each.forecast)) for each in used if each.forecast]:
        print()
        output.print_table(["Budget", "Forecast"], forecasts)


def _hold_state(window: Window) -> str:
    if window.is_prepaid:
        return "prepaid"
    if not window.has_lapsed(time.time()):
        return "leased"
    return "unwatched" if window.query_ids or window.is_delegated else "lapsed"


_SELECTION = (
    argument("--dag", metavar="ID", help="The budgets as they apply to this DAG."),
    argument("--run", metavar="ID", help="With --dag: that run's budget too."),
    DEPLOYMENT,
    CONFIG,
    CONNECTION,
)
_BUDGET = argument("budget", help="Its key in the policy, such as budget.session_ceiling or budgets.finance.")
_WHY = argument("--why", required=True, help="The reason, for the ledger.")
_WITHDRAW = (
    _BUDGET,
    argument("amount", nargs="?", help="By default, all that is unspent."),
    _WHY,
    argument("--only-run", action="store_true", help="With --run: from what only that run may spend."),
    *_SELECTION,
)
_TOP_UP = (
    _BUDGET,
    argument("amount", help='What to add: "15m" to a budget in time; "2 credits" or "$5" to any other.'),
    _WHY,
    argument("--confirm", action="store_true", help="Add even a large amount without asking."),
    argument("--only-run", action="store_true", help="With --run: no other run may spend it."),
    *_SELECTION,
)

COMMANDS = [
    Command("status", "Show where each shared budget stands, and what used it.", status, _SELECTION),
    Command("top-up", "Raise a shared budget for the present period, or for one run.", top_up, _TOP_UP),
    Command("withdraw", "Take back the unspent part of a budget's top-ups.", withdraw, _WITHDRAW),
]
