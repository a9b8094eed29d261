"""`report` splits the bill by DAG, team or model, and `advise` prices changes that would lower it."""

from __future__ import annotations

import sys
import time
from argparse import Namespace
from typing import TYPE_CHECKING

from airflow_dex.cli import output, spans
from airflow_dex.cli.command import ANY_DEPLOYMENT, CONFIG, Command, argument
from airflow_dex.exceptions import DexRefusal

if TYPE_CHECKING:
    from airflow_dex.tools.reports.comparison import Comparison

_COLUMNS = {
    ">Busy s": ("busy_seconds", 1),
    ">Idle s": ("idle_seconds", 1),
    ">Busy credits": ("busy_credits", 4),
    ">Idle credits": ("idle_credits", 4),
    ">Credits": ("credits", 4),
    ">Dollars": ("dollars", 2),
}
_CHANGES = {
    ">Credits before": "credits_before",
    ">Credits": "credits",
    ">Change": "credits_change",
    ">In dollars": "dollars_change",
    "Likely cause": "why",
}


def report(args: Namespace) -> int:
    from airflow_dex.cli.policy import in_force, policy_if_any
    from airflow_dex.core.billing.amounts import show_cost
    from airflow_dex.core.figures import periods, reused
    from airflow_dex.core.figures.bill import Bill, Scope
    from airflow_dex.core.ledger import publishers
    from airflow_dex.integration.task import settings
    from airflow_dex.tools.reports.chargeback import as_csv, chargeback, older_prices, ranking
    from airflow_dex.tools.reports.comparison import Comparison

    found = in_force(args, may_be_all=True)
    policy, scope = policy_if_any(found, args.config), Scope(deployment=found.scope)
    if args.by == "team" and not policy.teams:
        raise DexRefusal(
            "bad_argument", 'The policy names no teams. Add them: `teams: {finance: ["finance_*"]}`.'
        )
    if args.csv and args.json:
        raise DexRefusal("bad_argument", "Give --csv or --json, not both.")
    bill, price = Bill(settings.ledger().database, time.time()), policy.snowflake.credit_price_usd
    period, (since, until) = spans.period(args, bill.now)
    if args.compare:
        return _compare(args, Comparison(bill, (since, until), scope, price, period))
    if args.by == "deployment" and not args.deployment:
        scope = Scope()
    rows = ranking(bill, since, until, args.by, policy.teams, scope)
    if args.by == "deployment":
        names = {
            "": "(no deployment)",
            **{each.deployment: each.name for each in publishers.read(bill.database)[::-1]},
        }
        rows = [row | {"name": names.get(row["name"]) or row["name"]} for row in rows]
    result = chargeback(rows, price)
    if note := older_prices(result["total"], price):
        print(note, file=sys.stderr)
    if args.csv:
        sys.stdout.write(as_csv(rows, args.by, periods.dates((since, until), bill.now), price))
        return 0
    saved = reused.total(reused.in_span(bill.database, since, until, scope))
    saved["dollars"] = None if price is None else saved["credits"] * price
    if args.json:
        output.print_json({"by": args.by, "since": since, "until": until, **result, "reuse": saved})
        return 0
    print(f"From {output.utc(since)} to {output.utc(until) if until else 'now'}, UTC", file=sys.stderr)
    output.print_table(
        ["DAG" if args.by == "dag" else args.by.title(), *_COLUMNS],
        (
            (row["name"], *(output.figure(row[key], places) for key, places in _COLUMNS.values()))
            for row in (*result["rows"], {"name": "Total", **result["total"]})
        ),
    )
    if saved["builds"]:
        cost = show_cost({**saved, "billed_seconds": saved["seconds"]})
        print(f"\nReuse left {saved['builds']:,.0f} build(s) unsent, whose statements last took {cost}.")
    return 0


def _compare(args: Namespace, comparison: Comparison) -> int:
    if args.by not in ("dag", "model"):
        raise DexRefusal("bad_argument", "--compare splits a change by DAG and model. Leave --by out.")
    if args.csv:
        sys.stdout.write(comparison.as_csv())
    elif args.json:
        times = zip(
            ("before_since", "before_until", "since", "until"),
            (*comparison.spans[0], *comparison.spans[1]),
            strict=True,
        )
        output.print_json(
            {
                **dict(times),
                "summary": comparison.summary,
                "rows": comparison.lines(),
                "total": comparison.total,
            }
        )
    else:
        print(output.one_line(comparison.summary), end="\n\n")
        output.print_table(
            ["DAG, and its models or tasks", *_CHANGES],
            (
                (
                    f"  {line['name']}" if line["level"] == 2 else line["name"],
                    *map(line.get, _CHANGES.values()),
                )
                for line in comparison.rounded(most_models=None if args.by == "model" else 3)
            ),
        )
    return 0


def advise(args: Namespace) -> int:
    from airflow_dex.cli.policy import in_force, policy_if_any
    from airflow_dex.core.figures.bill import Bill
    from airflow_dex.integration.task import settings
    from airflow_dex.tools.reports import advice

    price = policy_if_any(in_force(args, may_be_all=True), args.config).snowflake.credit_price_usd
    since, until = spans.span(args)
    found = advice.advise(Bill(settings.ledger().database, time.time()), since or 0, until)

    def dollars(credits: float) -> float | None:
        return None if price is None else credits * price

    if args.json:
        output.print_json(
            [
                {
                    **vars(a),
                    "dags": sorted(a.dags),
                    "credits_saved": a.saving,
                    "dollars_saved": dollars(a.saving),
                    "month": {**a.month, "dollars_saved": dollars(a.month["credits_saved"])},
                }
                for a in found
            ]
        )
    elif not found:
        print("No change would have saved 5% or more.")
    else:
        output.print_table(
            ["Warehouse", ">Credits a month", ">Then", ">Saves", ">Dollars", ">From days", "Change"],
            (
                (
                    ", ".join(a.warehouses),
                    *(output.figure(a.month[key], 2) for key in ("credits_now", "credits_then")),
                    f"{a.saving / a.credits_now:.0%}",
                    output.figure(dollars(a.month["credits_saved"]), 2),
                    *(output.figure(a.days), f"{a.how} {a.catch}"),
                )
                for a in found
            ),
        )
        print("\nThe changes are alternatives: their savings do not add up.")
    return 0


_BY = argument(
    "--by",
    choices=("dag", "team", "model", "warehouse", "account", "deployment"),
    default="dag",
    help="By default, dag.",
)
_COMPARE = argument(
    "--compare",
    action="store_true",
    help="Compare with the period before, by DAG and model, and name likely causes.",
)
_CSV = argument("--csv", action="store_true", help="Print CSV for a spreadsheet, rounded and with a total.")

COMMANDS = [
    Command(
        "report",
        "Share the bill out by DAG, team or model, with idle time apart.",
        report,
        (_BY, spans.PERIOD, spans.SINCE_30_DAYS, spans.UNTIL, _COMPARE, _CSV, ANY_DEPLOYMENT, CONFIG),
    ),
    Command(
        "advise",
        "Replay the ledger to price changes to warehouses and DAGs.",
        advise,
        (spans.since("14d"), spans.UNTIL, CONFIG),
    ),
]
