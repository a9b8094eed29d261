"""How Snowflake says that it ended a statement."""

from __future__ import annotations

import re

CANCELLED, TIMED_OUT = "000604", "000630"


def timeout_in(message: str) -> int | None:
    """The timeout that Snowflake's error names. The statement surely ran for that long.

    >>> timeout_in("Statement reached its statement or warehouse timeout of 3,600 second(s) and was canceled.")
    3600
    """
    found = re.search(r"statement or warehouse timeout of (\d[\d,]{0,8}) second", message)
    return int(found[1].replace(",", "")) if found else None
