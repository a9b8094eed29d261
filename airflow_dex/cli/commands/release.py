"""`ledger release`."""

from __future__ import annotations

from argparse import Namespace

from airflow_dex.cli import output
from airflow_dex.cli.command import CONFIG, CONNECTION, Command, argument
from airflow_dex.exceptions import DexRefusal


def release(args: Namespace) -> int:
    from airflow_dex.cli.login import logged_in
    from airflow_dex.core.billing.amounts import show_credits, show_seconds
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


_ARGUMENTS = (
    argument(
        "window", metavar="ID", help="An open window's id, or its first characters, as `status` gives them."
    ),
    argument("--force", action="store_true", help="Release it even if its work cannot be ended from here."),
    CONFIG,
    CONNECTION,
)

COMMANDS = [
    Command("ledger release", "Cancel what runs in a window, and charge it until now.", release, _ARGUMENTS)
]
