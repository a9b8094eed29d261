"""`exec`: runs any command, with its Snowflake connections under a budget."""

from __future__ import annotations

import logging
import os
import shlex
import signal
import subprocess
import sys
from argparse import Namespace
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace

from airflow_dex.cli.command import CONFIG, CONNECTION, Command, argument
from airflow_dex.cli.confirm import BUDGET, CONFIRM
from airflow_dex.exceptions import DexRefusal


def execute(args: Namespace) -> int:
    from airflow_dex.cli.login import logged_in
    from airflow_dex.core.billing.amounts import show_cost
    from airflow_dex.executions.logins import warehouse_name
    from airflow_dex.integration.commands import gated_command

    with logged_in(args) as context:
        task = context.gate_context
        warehouse = warehouse_name(args.warehouse) or context.policy.snowflake.warehouse
        # What the command will send is unknown, so the quote is for the least that it can cost.
        options = context.confirm(context.quote_total([], warehouse, context.snapshot(warehouse).uptime(0)))
        options = replace(options, access=args.access)
        words = shlex.join(args.words)
        with (
            _showing_warnings(),
            suppress(subprocess.CalledProcessError),
            gated_command(
                task, args.conn_id, context.parameters, options, words, os.environ, args.warehouse
            ) as env,
        ):
            if status := _run(args.words, env, task.gate.stop):
                raise subprocess.CalledProcessError(status, words)
    report = task.report()
    print(f"airflow-dex: spent {show_cost(report)}", file=sys.stderr)
    if report["code"]:
        print(f"airflow-dex: [{report['code']}] {report['message']}", file=sys.stderr)
    return status


@contextmanager
def _showing_warnings() -> Iterator[None]:
    """Print what a task would log, such as a table that is kept, beside the command's own errors."""
    log, handler = logging.getLogger("airflow_dex"), logging.StreamHandler(sys.stderr)
    handler.setFormatter(logging.Formatter("airflow-dex: %(message)s"))
    level, propagates = log.level, log.propagate
    log.addHandler(handler)
    log.setLevel(logging.WARNING)
    log.propagate = False
    try:
        yield
    finally:
        log.removeHandler(handler)
        log.setLevel(level)
        log.propagate = propagates


def _run(words: list[str], env: dict[str, str], stop: Callable[[], None]) -> int:
    """Run the command, forwarding SIGTERM and SIGHUP, and return its exit status as a shell would."""
    try:
        process = subprocess.Popen(words, env=env)
    except OSError as error:
        raise DexRefusal(
            "bad_argument", f"{words[0]!r} cannot be started: {error.strerror}. Check its name."
        ) from None

    def terminate(number: int, _: object) -> None:
        stop()
        process.send_signal(number)

    # The terminal sends Ctrl-C to the command too, which may only want to cancel one statement.
    handlers = {signal.SIGINT: lambda *_: None, signal.SIGTERM: terminate, signal.SIGHUP: terminate}
    before = {number: signal.signal(number, handler) for number, handler in handlers.items()}
    try:
        status = process.wait()
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)
    return 128 - status if status < 0 else status


_ARGUMENTS = (
    argument("words", nargs="+", metavar="COMMAND", help="After --, the command and its arguments."),
    argument("--warehouse", help="A listed warehouse, in place of the policy's pin."),
    argument("--access", choices=("read", "write"), default="write", help="What its SQL may do."),
    CONFIRM,
    BUDGET,
    CONFIG,
    CONNECTION,
)

COMMANDS = [Command("exec", "Run a command that reaches Snowflake through the gate.", execute, _ARGUMENTS)]
