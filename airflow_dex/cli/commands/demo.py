"""`demo` and `ui`: the example DAGs and the pages, in a local Airflow on the sandbox."""

from __future__ import annotations

import json
import signal
import sys
import webbrowser
from argparse import Namespace
from contextlib import suppress
from importlib import import_module
from pathlib import Path

from airflow_dex.cli import output
from airflow_dex.cli.command import Command, argument, needs

_DBT_SNOWFLAKE = "dbt.adapters.snowflake.__version__"


def demo(args: Namespace) -> int:
    with needs("demo"):
        import_module(_DBT_SNOWFLAKE)
        from airflow_dex.tools.demo.tour import tour

    result = tour(_progress)
    if args.json:
        output.print_json(result)
        return 0 if result["as_expected"] else 1

    print(f"\nThe run of tpch_pipeline ended in {result['run_state']}.\n")
    figures = (("estimated_seconds", 2), ("statement_seconds", 2), ("billed_seconds", 2), ("credits", 4))
    output.print_table(
        ["Task", "Warehouse", ">Estimate s", ">Statements s", ">Billed s", ">Credits"],
        (
            (t["task_id"], t["warehouse"], *(output.figure(t[key], n) for key, n in figures))
            for t in result["tasks"]
        ),
    )
    print("\nA task is billed the seconds that it added: the first on a warehouse pays its idle tail.\n")
    ledger, meter = result["ledger_seconds"], result["metered_seconds"]
    rows = ((name, output.figure(ledger[name]), output.figure(meter[name])) for name in meter)
    output.print_table(["Warehouse", ">Ledger s", ">Sandbox's meter s"], rows)
    for title, key in (("A runaway query", "runaway"), ("A task that does not fit", "refused")):
        print(f"\n{title}:\n  {result[key]['summary']}\n  {result[key]['server']}")
    return 0 if result["as_expected"] else 1


def ui(args: Namespace) -> int:
    with needs("demo"):
        import_module(_DBT_SNOWFLAKE)
        from airflow_dex.tools.demo.server import serve

    def ready(url: str) -> None:
        then = (
            f"Its data stays in {args.data}." if args.data else "Its data is then deleted; --data keeps it."
        )
        words = f"The pages are at {url}\nCtrl-C ends Airflow. {then}"
        print(json.dumps({"url": url}) if args.json else words, flush=True)
        if sys.stdout.isatty() and not args.no_browser:
            webbrowser.open(url)

    for stop in (signal.SIGTERM, signal.SIGHUP):
        signal.signal(stop, signal.default_int_handler)
    with suppress(KeyboardInterrupt):
        serve(args.port, args.data, _progress, ready)
    return 0


def _progress(line: str) -> None:
    print(line, file=sys.stderr, flush=True)


_UI = (
    argument("--port", type=int, default=0, help="On 127.0.0.1. By default, any free one."),
    argument("--data", type=Path, metavar="DIR", help="Keep the ledger and the runs here, across restarts."),
    argument("--no-browser", action="store_true", help="Only print the address."),
)
COMMANDS = [
    Command("demo", "Run the example DAGs against the sandbox, and show what they cost.", demo),
    Command("ui", "Open a local Airflow on the sandbox, with sample history and a few runs.", ui, _UI),
]
