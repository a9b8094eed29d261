"""`ui`: the pages, in a local Airflow on the sandbox."""

from __future__ import annotations

import json
import signal
import sys
import webbrowser
from argparse import Namespace
from contextlib import suppress
from importlib import import_module

from airflow_dex.cli.command import Command, argument
from airflow_dex.cli.extras import needs


def ui(args: Namespace) -> int:
    with needs("demo"):
        import_module("dbt.adapters.snowflake.__version__")
        from airflow_dex.tools.demo.server import serve

    def ready(url: str) -> None:
        words = f"The pages are at {url}\nThree runs have started. Ctrl-C ends Airflow and deletes its data."
        print(json.dumps({"url": url}) if args.json else words, flush=True)
        if sys.stdout.isatty() and not args.no_browser:
            webbrowser.open(url)

    for stop in (signal.SIGTERM, signal.SIGHUP):
        signal.signal(stop, signal.default_int_handler)
    with suppress(KeyboardInterrupt):
        serve(args.port, lambda line: print(line, file=sys.stderr, flush=True), ready)
    return 0


_ARGUMENTS = (
    argument("--port", type=int, default=0, help="On 127.0.0.1. By default, any free one."),
    argument("--no-browser", action="store_true", help="Only print the address."),
)

COMMANDS = [Command("ui", "Open a local Airflow on the sandbox, with a few runs in it.", ui, _ARGUMENTS)]
