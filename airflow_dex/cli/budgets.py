"""Selects the shared budgets that a command's arguments refer to."""

from __future__ import annotations

from argparse import Namespace
from dataclasses import replace

from airflow_dex.cli.policy import in_force
from airflow_dex.core.billing.budgets import Budget, TaskKey
from airflow_dex.core.ledger import publishers, reading
from airflow_dex.core.ledger.ledger import Ledger
from airflow_dex.exceptions import DexRefusal
from airflow_dex.integration.task import settings
from airflow_dex.tools.reports.budgets import applying, of_dag, seen_tasks, with_stamp


def ledger_in_use() -> Ledger:
    """Return the ledger, or refuse if it is a file that no task has written to.

    Away from Airflow's hosts, the default ledger is an empty file that no task would ever read.
    """
    ledger = settings.ledger()
    path = ledger.database.file
    if path and not (
        path.exists()
        and (
            list(reading.find(ledger.database, last=1))
            or ledger.open_windows()
            or publishers.read(ledger.database)
        )
    ):
        raise DexRefusal(
            "ledger_not_shared",
            f"No task has written to a ledger at {path}, so none would see this. Run it where Airflow's tasks run, "
            "with their AIRFLOW_HOME or their [dex] ledger_conn_id, or use the Spend page.",
        )
    return ledger


def select_budgets(args: Namespace, ledger: Ledger, now: float) -> tuple[list[Budget], TaskKey, float | None]:
    """Return the budgets of --dag and --run (by default every periodic one), the run's key and a credit's price."""
    found = in_force(args)
    task_key = found.key(args.dag or "", args.run or "")
    if args.run and not args.dag:
        raise DexRefusal("bad_argument", "--run needs --dag, since DAGs share run ids. Add it.")
    entries = ledger.entries(deployment=found.scope, dag_id=args.dag, run_id=args.run) if args.run else []
    task_key = with_stamp(task_key, entries)
    if args.run and not entries:
        raise DexRefusal(
            "bad_argument",
            f"The ledger has no run {args.run!r} of {args.dag!r}. `airflow-dex ledger list --json` has the ids.",
        )
    if not args.dag:
        return found.budgets(now), task_key, found.policy("", args.conn_id).snowflake.credit_price_usd
    tasks = seen_tasks(ledger.database, found, args.dag)
    identities = [each for task in tasks.values() for each in task] or [(args.conn_id, of_dag(tasks))]
    price = found.policy(args.dag, args.conn_id, of_dag(tasks)).snowflake.credit_price_usd
    # A top-up for one run goes to the part of the budget that the run's refused task spends from.
    refused = [entry["task_id"] for entry in entries if entry["status"] == "refused"]
    of_refused = applying(found, task_key, tasks.get(refused[-1], ()), now) if refused else []
    parts = {budget.name: budget.part for budget in of_refused}
    budgets = applying(found, task_key, identities, now)
    return [replace(budget, part=parts.get(budget.name, budget.part)) for budget in budgets], task_key, price
