"""Sends ALTER WAREHOUSE from the gate's own session, and names the grant if the role lacks it."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager

from snowflake.connector.errors import ProgrammingError

from airflow_dex.core.gate.account import AccountContext
from airflow_dex.exceptions import DexRefusal
from airflow_dex.guard import display, quote

_NO_PRIVILEGE = 3001

_DEADLINE = 30
"""Seconds to wait for a change. A late one is not sent again, since each copy could take effect at any later time."""


def alter(account: AccountContext, warehouse: str, change: str, privilege: str) -> None:
    """Make a change that needs no reservation."""
    with needing(account, warehouse, privilege):
        account.ask(lambda: account.metadata.rows(f"alter warehouse {quote(warehouse)} {change}"), _DEADLINE)


@contextmanager
def needing(account: AccountContext, warehouse: str, privilege: str) -> Iterator[None]:
    try:
        yield
    except ProgrammingError as error:
        if error.errno != _NO_PRIVILEGE:
            raise
        role = account.metadata.open().role
        raise DexRefusal(
            "not_allowed",
            f"This role lacks {privilege} on {display(warehouse)}. Run: "
            f"GRANT {privilege} ON WAREHOUSE {quote(warehouse)} TO ROLE {quote(role) if role else '<role>'};",
        ) from None
