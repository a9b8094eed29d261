"""`reconcile`."""

from __future__ import annotations

import sys
from argparse import Namespace
from dataclasses import replace

from airflow_dex.cli import output
from airflow_dex.cli.command import CONFIG, CONNECTION, Command, argument
from airflow_dex.cli.confirm import BUDGET, CONFIRM, confirmed
from airflow_dex.runtime.options import Options


def reconcile(args: Namespace) -> int:
    from airflow_dex.cli.terminal import terminal
    from airflow_dex.gate.quoting import quote_script
    from airflow_dex.insight.metering import FIGURES, Reconciliation, failure

    with terminal(args) as session:
        job, options = session.job, Options("read")
        plan = Reconciliation.plan(job.gate, session.link, args.days)
        if plan.queries:
            quote = quote_script(job.gate, job.rules(session.link, options), plan.queries)
            options = replace(confirmed(args, session, quote), access="read")
        result = plan.run(
            lambda: job.connect(session.conn_id, session.parameters, options),
            args.tolerance,
            apply=args.apply,
        )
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
    if not result["ok"]:
        print(failure(result), file=sys.stderr)
    return 0 if result["ok"] else 1


_ARGUMENTS = (
    argument("--days", type=float, default=7, help="How far back to compare. By default, 7."),
    argument("--tolerance", type=float, default=0.02, help="The share by which the ledger may be off: 0.02."),
    argument(
        "--apply", action="store_true", help="Book our error and our query acceleration as corrections."
    ),
    *(CONFIRM, BUDGET, CONFIG, CONNECTION),
)

COMMANDS = [Command("reconcile", "Compare the ledger with Snowflake's own metering.", reconcile, _ARGUMENTS)]
