"""The arguments that choose a span of time in the ledger."""

from __future__ import annotations

import re
import time
from argparse import ArgumentTypeError, Namespace
from datetime import UTC, datetime

from airflow_dex.cli.command import Argument, argument
from airflow_dex.exceptions import DexRefusal

_FORMS = "a UTC date or time (2027-01-31, 2027-01-31T06:00), or an age (12h, 30d)"


def moment(written: str) -> float:
    """Parse a UTC date or time, or an age such as 12h, into a timestamp.

    >>> moment("1970-01-02")
    86400.0
    """
    if age := re.fullmatch(r"(\d{1,5})([hd])", written):
        return max(0, time.time() - int(age[1]) * (3600 if age[2] == "h" else 86400))
    try:
        at = datetime.fromisoformat(written)
    except ValueError:
        raise ArgumentTypeError(f"{written!r} is not {_FORMS}") from None
    return at.replace(tzinfo=at.tzinfo or UTC).timestamp()


def count(written: str) -> int:
    if not (written.isdecimal() and 0 < int(written) < 2**31):
        raise ArgumentTypeError(f"{written!r} is not a whole number above 0")
    return int(written)


def since(default: str | None = None) -> Argument:
    usual = f" By default, {default}." if default else ""
    return argument("--since", type=moment, default=default, metavar="WHEN", help=f"From {_FORMS}.{usual}")


SINCE_30_DAYS = argument(
    "--since",
    type=moment,
    default=(time.time() // 86400 - 29) * 86400,
    metavar="WHEN",
    help=f"From {_FORMS}. By default, today and the 29 days before it, as on the pages.",
)
PERIOD = argument(
    "--period",
    help="In place of --since and --until: today, last-week, last-month, a week (2027-W02), a month (2027-01), or 7d.",
)
UNTIL = argument("--until", type=moment, metavar="WHEN", help="Up to this time, which is left out.")


def span(args: Namespace) -> tuple[float | None, float | None]:
    if args.since is not None and args.until is not None and args.since >= args.until:
        raise DexRefusal("bad_argument", "--since is not before --until. Swap them, or move one.")
    return args.since, args.until


def period(args: Namespace, now: float) -> tuple[str, tuple[float, float | None]]:
    """Return the period's name, if PERIOD gave one, and its span."""
    from airflow_dex.core.figures import periods

    if args.period is None:
        return "", (span(args)[0] or 0, args.until)
    if args.until is not None or args.since != SINCE_30_DAYS[1]["default"]:
        raise DexRefusal("bad_argument", "Give --period, or --since and --until, not both.")
    try:
        name = periods.checked(periods.relative(args.period, now))
    except ValueError as error:
        raise DexRefusal(
            "bad_argument", f"--period {args.period!r}: {error}, or today, last-week or last-month."
        ) from None
    return name, periods.span(name, now)
