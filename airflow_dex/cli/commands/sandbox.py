"""`sandbox`: serves the local Snowflake by itself."""

from __future__ import annotations

import json
import shlex
import signal
import sys
import threading
from argparse import ArgumentTypeError, Namespace
from pathlib import Path

from airflow_dex.cli.command import Command, argument, needs


def serve(args: Namespace) -> int:
    with needs("sandbox"):
        from airflow_dex.sandbox import Sandbox

    stop = threading.Event()
    for signum in (signal.SIGINT, signal.SIGTERM):
        signal.signal(signum, lambda *_: stop.set())
    if args.directory:  # env.sh signals that the sandbox is ready, so an old one must go.
        (args.directory / "env.sh").unlink(missing_ok=True)
    where = {"host": args.host, "port": args.port, "directory": args.directory, "names": args.name or ()}
    readings = dict(args.reading or ())
    with Sandbox(
        args.auto_suspend, args.suspend_check, scale=args.scale, readings=readings, **where
    ) as sandbox:
        exports = "".join(f"export {name}={shlex.quote(value)}\n" for name, value in sandbox.env.items())
        if args.directory:
            (args.directory / "env.partial").write_text(exports)
            (args.directory / "env.partial").replace(args.directory / "env.sh")
        print(json.dumps({"env": sandbox.env}) if args.json else exports, flush=True)
        print(f"The sandbox is on port {sandbox.port}. Ctrl-C stops it.", file=sys.stderr, flush=True)
        stop.wait()
    return 0


def _reading(written: str) -> tuple[str, str]:
    from airflow_dex.core.snowflake.assumptions import readings

    name, _, reading = written.partition("=")
    try:
        readings({name: reading})
    except ValueError as error:
        raise ArgumentTypeError(str(error)) from None
    return name, reading


_ARGUMENTS = (
    argument("--auto-suspend", type=int, default=60, help="AUTO_SUSPEND of its warehouses (default 60)."),
    argument("--suspend-check", type=float, default=30, help="Seconds between suspend checks (default 30)."),
    argument(
        "--reading",
        type=_reading,
        action="append",
        metavar="ASSUMPTION=READING",
        help="Another reading of Snowflake to follow.",
    ),
    argument("--scale", type=float, default=0.01, help="The TPC-H scale factor (default 0.01)."),
    argument("--host", default="127.0.0.1", help="Any credential logs in, so keep this address private."),
    argument("--port", type=int, default=0, help="By default, one that the OS assigns."),
    argument("--name", action="append", help="A host name by which clients reach it."),
    argument("--directory", type=Path, help="Where to write the certificate, the key and env.sh."),
)

COMMANDS = [
    Command("sandbox", "Serve a local Snowflake, and print the variables to reach it.", serve, _ARGUMENTS)
]
