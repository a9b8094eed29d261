"""`ledger list`."""

from __future__ import annotations

from argparse import Namespace

from airflow_dex.cli import output
from airflow_dex.cli.command import Command, argument

_TABLE_ROWS = 50


def list_entries(args: Namespace) -> int:
    from airflow_dex.ledger import reading
    from airflow_dex.runtime import settings

    wanted = {"dag_id": args.dag, "run_id": args.run, "task_id": args.task}
    last = args.last or (None if args.json else _TABLE_ROWS)
    entries = reading.find(settings.ledger().database, last=last, **{k: v for k, v in wanted.items() if v})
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
            *(e["kind"], e["code"] or e["status"], output.figure(e["statement_seconds"])),
            *(output.figure(e["billed_seconds"]), output.figure(e["credits"], 4)),
        )
        for e in entries
    )
    output.print_table(headings, rows)
    return 0


_FILTERS = (
    *(
        argument(f"--{name}", metavar="ID", help=f"Only the entries of this {name} id.")
        for name in ("dag", "run", "task")
    ),
    argument(
        "--last",
        type=int,
        metavar="N",
        help=f"Only the latest N. A table has {_TABLE_ROWS} by default, JSON all.",
    ),
)

COMMANDS = [Command("ledger list", "Print the ledger's entries, oldest first.", list_entries, _FILTERS)]
