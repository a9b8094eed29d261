"""`ledger list`, `show`, `export`, `prune` and `release`."""

from __future__ import annotations

import json
import sys
import time
from argparse import Namespace
from collections.abc import Iterator
from typing import Any

from airflow_dex.cli import output, spans
from airflow_dex.cli.command import ANY_DEPLOYMENT, CONFIG, CONNECTION, Command, argument
from airflow_dex.core.billing.amounts import show_credits, show_seconds
from airflow_dex.exceptions import DexRefusal

_TABLE_ROWS = 50
_KINDS = ("settlement", "expiry", "correction", "refusal", "top_up", "approval", "switch")


def list_entries(args: Namespace) -> int:
    entries = _find_entries(args, args.last or (None if args.json else _TABLE_ROWS))
    if args.json:
        output.print_json_list(entries)
        return 0
    headings = [
        ">Id",
        "Opened (UTC)",
        "DAG",
        "Task",
        "Warehouse",
        "Kind",
        "Outcome",
        ">Ran s",
        ">Billed s",
        ">Credits",
    ]
    rows = (
        (
            *(e["id"], output.utc(e["opened_at"]), e["dag_id"], e["node"] or e["task_id"], e["warehouse"]),
            *(_kind(e), _outcome(e), output.figure(e["statement_seconds"])),
            *(output.figure(e["billed_seconds"]), output.figure(e["credits"], 4)),
        )
        for e in entries
    )
    output.print_table(headings, rows)
    return 0


def show(args: Namespace) -> int:
    from airflow_dex.core.ledger import reading
    from airflow_dex.integration.task import settings

    found = list(reading.find(settings.ledger().database, id=args.id))
    if not found:
        raise DexRefusal("bad_argument", f"The ledger has no entry {args.id}. `ledger list` gives the ids.")
    if args.json:
        output.print_json(found[0])
        return 0
    fields = {**found[0], **found[0]["detail"]}
    fields |= {key: f"{output.utc(fields[key])} UTC" for key in ("opened_at", "recorded_at")}
    output.print_table(["Field", "Value"], (item for item in fields.items() if item[0] != "detail"))
    return 0


def export(args: Namespace) -> int:
    from airflow_dex.core.ledger.schema import entries as table
    from airflow_dex.tools.reports import csv_text

    entries = _find_entries(args, args.last)
    if args.json or args.format == "json":
        output.print_json_list(entries)
        return 0
    rows = ((entry | {"detail": json.dumps(entry["detail"])}).values() for entry in entries)
    csv_text.write(sys.stdout, [*table.c.keys(), "deployment"], rows)
    return 0


def prune(args: Namespace) -> int:
    from airflow_dex.integration.task import settings
    from airflow_dex.tools.reports import pruning

    pruned = pruning.prune(settings.ledger().database, args.before, time.time(), really=args.confirm)
    if args.json:
        output.print_json({**vars(pruned), "deleted": args.confirm})
        return 0
    what = f"{pruned.entries:,} entries and {pruned.samples:,} timings from before {output.utc(pruned.before)} UTC"
    print(f"Deleted {what}." if args.confirm else f"This would delete {what}. Add --confirm to do it.")
    return 0


def _find_entries(args: Namespace, last: int | None) -> Iterator[dict[str, Any]]:
    from airflow_dex.cli.policy import in_force
    from airflow_dex.core.ledger import reading
    from airflow_dex.integration.task import settings

    wanted = {"dag_id": args.dag, "run_id": args.run, "task_id": args.task, "kind": args.kind}
    wanted["deployment"] = in_force(args, may_be_all=True).scope
    since, until = spans.span(args)
    equal = {key: value for key, value in wanted.items() if value}
    return reading.find(settings.ledger().database, last=last, since=since, until=until, **equal)


def _kind(entry: dict[str, Any]) -> str:
    return "observed" if (entry["kind"], entry["status"]) == ("refusal", "success") else str(entry["kind"])


def _outcome(entry: dict[str, Any]) -> str:
    if entry["kind"] == "switch":
        by = f"by {who}" if (who := entry["detail"]["who"]) else "when the time was up"
        return f"budgets {entry['code']} for {', '.join(entry['detail']['dags'])}, {by}"
    if "who" not in (detail := entry["detail"]):
        return str(entry["code"] or entry["status"])
    verb = "added to" if entry["status"] == "success" else "denied to"
    if detail.get("withdrawn"):
        verb = "withdrawn from"
    return f"{detail['amount']} {verb} {detail['budget']} by {detail['who']}"


def release(args: Namespace) -> int:
    from airflow_dex.cli.login import logged_in
    from airflow_dex.core.gate import abandoned
    from airflow_dex.integration.task import settings

    ledger = settings.ledger()
    found = [window for window in ledger.open_windows() if args.window and window.id.startswith(args.window)]
    if len(found) != 1:
        raise DexRefusal(
            "bad_argument",
            f"{'Several open windows have' if found else 'No open window has'} an id that starts with "
            f"{args.window!r}. `airflow-dex status` lists them.",
        )
    [window] = found
    with logged_in(args) as context:
        if context.account.name != window.account:
            raise DexRefusal(
                "bad_argument",
                f"The window is in {window.account}, and this login is to {context.account.name}. Correct --conn-id.",
            )
        abandoned.release(window, context.account, ledger, force=args.force)
    entries = ledger.entries(window_id=window.id)
    seconds, credits = (sum(entry[key] for entry in entries) for key in ("billed_seconds", "credits"))
    if args.json:
        output.print_json({"window_id": window.id, "billed_seconds": seconds, "credits": credits})
    else:
        print(f"Released {window.id}. It is charged {show_seconds(seconds)} ({show_credits(credits)}).")
    return 0


_FILTERS = (
    *(
        argument(f"--{name}", metavar="ID", help=f"Only the entries of this {name} id.")
        for name in ("dag", "run", "task")
    ),
    argument("--kind", choices=_KINDS, help="Only the entries of this kind."),
    ANY_DEPLOYMENT,
    spans.since(),
    spans.UNTIL,
    argument(
        "--last",
        type=spans.count,
        metavar="N",
        help=f"Only the latest N. A table has {_TABLE_ROWS} by default.",
    ),
)
_FORMAT = argument("--format", choices=("csv", "json"), default="csv", help="By default, csv.")
_ID = argument("id", type=spans.count, help="As `ledger list` gives it.")
_PRUNE = (
    argument(
        "--before",
        type=spans.moment,
        required=True,
        metavar="WHEN",
        help="A UTC date, or an age such as 400d. The present week and month are always kept.",
    ),
    argument("--confirm", action="store_true", help="Delete them. Without this, they are only counted."),
)
_RELEASE = (
    argument(
        "window", metavar="ID", help="An open window's id, or its first characters, as `status` gives them."
    ),
    argument("--force", action="store_true", help="Release it even if its work cannot be ended from here."),
    CONFIG,
    CONNECTION,
)
COMMANDS = [
    Command(
        "ledger list", "Print the ledger's entries, in the order of their writing.", list_entries, _FILTERS
    ),
    Command("ledger show", "Print all of one entry.", show, (_ID,)),
    Command(
        "ledger export", "Write entries to standard output, as CSV or JSON.", export, (_FORMAT, *_FILTERS)
    ),
    Command("ledger prune", "Delete old entries. No budget's total and no report changes.", prune, _PRUNE),
    Command("ledger release", "Cancel a window's statements, and charge it until now.", release, _RELEASE),
]
