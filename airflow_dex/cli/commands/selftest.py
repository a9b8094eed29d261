"""`selftest`: checks the gate's assumptions about Snowflake on a real account."""

from __future__ import annotations

import sys
from argparse import Namespace

from airflow_dex.cli import output
from airflow_dex.cli.command import CONFIG, CONNECTION, Command, argument
from airflow_dex.cli.confirm import BUDGET, CONFIRM


def selftest(args: Namespace) -> int:
    from airflow_dex.cli.login import logged_in
    from airflow_dex.core.snowflake.assumptions import ASSUMPTIONS
    from airflow_dex.tools.selftest.run import SelfTest, failure

    with logged_in(args) as context:
        test = SelfTest(context, args.warehouse, args.task)
        options = context.confirm(test.quote)
        print("Testing. This takes about a minute, and then the warehouse's AUTO_SUSPEND.", file=sys.stderr)
        report = test.run(options)
    if args.json:
        output.print_json(report)
    else:
        print(
            ", ".join(f"{key} {value}" for key, value in (report["versions"] | report["warehouse"]).items())
            + "\n"
        )
        output.print_table(
            ["Assumption", "Reading", "Meaning"],
            (
                (
                    name,
                    each["reading"] or each["result"],
                    each["note"] or ASSUMPTIONS[name].readings[each["reading"]],
                )
                for name, each in report["assumptions"].items()
            ),
        )
        job = report["job"]
        print(
            f"\nThe gated job {'passed' if job['passed'] else 'failed'}. Its runaway statement ended with "
            f"{job['stopped_by'] or 'no stop'}. The ledger was charged {job['charged_seconds']} s, and the "
            f"warehouse was seen up for {job['seen_up_seconds']} s."
        )
    if not report["passed"]:
        print(failure(report), file=sys.stderr)
    return 0 if report["passed"] else 1


_ARGUMENTS = (
    argument("--warehouse", help="A listed one that nobody else uses meanwhile. By default, the pin."),
    argument("--task", help="A Snowflake task whose runs may be listed. It is not run."),
    *(CONFIRM, BUDGET, CONFIG, CONNECTION),
)

COMMANDS = [
    Command("selftest", "Check our assumptions about Snowflake on your account.", selftest, _ARGUMENTS)
]
