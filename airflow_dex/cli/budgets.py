"""The shared budgets that a command's arguments choose."""

from __future__ import annotations

from argparse import Namespace

from airflow_dex.billing.budgets import Budget, Work
from airflow_dex.cli.policy import policy_path
from airflow_dex.exceptions import DexRefusal
from airflow_dex.ledger import limits, reading
from airflow_dex.ledger.ledger import Ledger
from airflow_dex.policy import file
from airflow_dex.policy.shared import periodic_budgets, shared_budgets


def chosen(args: Namespace, ledger: Ledger, now: float) -> tuple[list[Budget], Work, float | None]:
    """The budgets of --dag and --run, or else every periodic one; with that run, and the price of a credit."""
    work, policies = Work(args.dag or "", args.run or ""), file.read(policy_path(args.config))
    if args.run and not args.dag:
        raise DexRefusal("bad_argument", "--run needs --dag, since DAGs share run ids. Add it.")
    if args.run and not list(reading.find(ledger.database, last=1, dag_id=args.dag, run_id=args.run)):
        raise DexRefusal(
            "bad_argument",
            f"The ledger has no run {args.run!r} of {args.dag!r}. `airflow-dex ledger list --json` has the ids.",
        )
    policy = policies.policy(work.dag_id, args.conn_id)
    if args.dag:
        budgets = shared_budgets(policy, work, now)
    else:
        budgets = periodic_budgets(policy, now)
        for dag_id in limits.dags(ledger.database):  # Overrides can give them budgets of their own.
            budgets += shared_budgets(policies.policy(dag_id, args.conn_id), Work(dag_id), now)
    return list(dict.fromkeys(budgets)), work, policy.snowflake.credit_price_usd
