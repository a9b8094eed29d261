"""`reconcile`: compares the ledger with Snowflake's own metering."""

from __future__ import annotations

import sys
from argparse import Namespace
from typing import Any

from airflow_dex.cli import output
from airflow_dex.cli.command import CONFIG, CONNECTION, Command, argument
from airflow_dex.cli.confirm import BUDGET, CONFIRM
from airflow_dex.core.billing.amounts import show_seconds, show_share
from airflow_dex.integration.task.options import Options


def reconcile(args: Namespace) -> int:
    from airflow_dex.cli.login import logged_in
    from airflow_dex.tools.reports.metering import FIGURES, Reconciliation, failure

    with logged_in(args) as context:
        plan, options = Reconciliation.plan(context, args.days, args.user or ()), Options("read")
        if plan.queries:
            options = context.confirm(context.quote(plan.queries, options))
        result = plan.run(lambda: context.connect(options), args.tolerance, apply=args.apply)
    if args.json:
        output.print_json(result)
    elif not plan.queries:
        print("No hour of the ledger is complete in Snowflake's metering yet, which takes three hours.")
    else:
        print(f"Credits from {output.utc(plan.since)} to {output.utc(plan.until)} UTC\n")
        output.print_table(
            [
                "Warehouse",
                ">Metered",
                ">Ledger",
                ">Other people",
                ">Our error",
                ">Acceleration",
                ">Booked now",
                "Within tolerance",
            ],
            (
                (
                    name,
                    *(output.figure(w[key], 4) for key in (*FIGURES, "booked")),
                    "yes" if w["ok"] else "no",
                )
                for name, w in result["warehouses"].items()
            ),
        )
        for name, w in result["warehouses"].items():
            if w.get("unproved"):
                print(
                    f"\n{name}: {w['unproved']:,} window(s) have no metering, and are shown as they were charged."
                )
        _print_reach(result["reach"])
    if not result["ok"]:
        print(failure(result), file=sys.stderr)
    return 0 if result["ok"] else 1


def _print_reach(reach: dict[str, Any] | None) -> None:
    if reach is None:
        print("\nTo see how much went through the gate, grant the role SNOWFLAKE.GOVERNANCE_VIEWER.")
    if not (reach and reach["statement_seconds"]):
        return
    whole, users = show_seconds(reach["statement_seconds"]), ", ".join(reach["users"])
    print(f"\n{show_share(reach['gated_share'])} of {whole} of statements by {users} went through the gate.")
    if reach["ungated"]:
        print("The rest:\n")
        output.print_table(
            ["User", "Client", "Query tag", "Warehouse", ">Time", ">Statements"],
            (
                (*list(each.values())[:4], show_seconds(each["statement_seconds"]), f"{each['statements']:,}")
                for each in reach["ungated"]
            ),
        )
        if reach["more_ungated"]:
            print(f"And {reach['more_ungated']:,} smaller groups.")
        if not reach["saw_clients"]:
            print("To see the clients, grant the role SNOWFLAKE.SECURITY_VIEWER.")


_ARGUMENTS = (
    argument("--days", type=float, default=7, help="How far back to compare. By default, 7."),
    argument("--tolerance", type=float, default=0.02, help="The share by which the ledger may be off: 0.02."),
    argument(
        "--apply", action="store_true", help="Book our error and our query acceleration as corrections."
    ),
    argument(
        "--user",
        action="append",
        help="A Snowflake user that only ungated tasks log in as. Repeat it for more.",
    ),
    *(CONFIRM, BUDGET, CONFIG, CONNECTION),
)

COMMANDS = [Command("reconcile", "Compare the ledger with Snowflake's own metering.", reconcile, _ARGUMENTS)]
