"""Where a piece of work will run, and for how long at the most."""

from __future__ import annotations

import math
from dataclasses import dataclass

from airflow_dex.core.billing.warehouse import Pricing, WarehouseSnapshot
from airflow_dex.core.gate.account import AccountContext
from airflow_dex.exceptions import DexRefusal
from airflow_dex.guard import Name, parse_name, quote

LONGEST = 604_800.0
"""The seconds that a timeout of 0 stands for: 7 days."""


@dataclass(frozen=True)
class Serverless:
    name: str
    size: int
    """The largest size that Snowflake may choose, as a multiple of X-Small."""
    width: int
    """How many of the tasks can run at once."""
    seconds: float
    """The sum of the tasks' timeouts."""
    planned_at: float = 0.0


class ServerlessAccount(AccountContext):
    """An account that shows serverless compute as a warehouse that is always up, with no minimum and no tail.

    The price is Gen1's. Snowflake's own price is said to be 0.9 of that, which is unconfirmed.
    """

    def __init__(self, account: AccountContext, serverless: Serverless) -> None:
        same = account.policy, account.mode, account.metadata, account.clock, account.conn_id
        super().__init__(*same, reread_policy=account.reread_policy)
        self.needs, self._serverless = account.needs, serverless
        self._cycle = serverless.planned_at // 86400 * 86400
        """The start of the pretended cycle. There is one a day, so that the ledger can forget the old ones."""

    def _recent(self, warehouse: str, seconds: float) -> WarehouseSnapshot | None:
        if warehouse != self._serverless.name:
            return super()._recent(warehouse, seconds)
        size, width = self._serverless.size, self._serverless.width
        pricing = Pricing(size, 0, width, width)
        return WarehouseSnapshot(
            self.clock.now(), pricing, up=True, clusters=width, resumed_on=self._cycle, size=size
        )


@dataclass(frozen=True)
class Plan:
    what: str
    warehouses: dict[str, int]
    """The number of steps on each warehouse. Every step may resume its warehouse."""
    bound: float
    """The seconds that the work can run unattended, by its own timeouts."""
    fix: str
    """Advice on how to lower `bound`."""
    handovers: int = 0
    """The number of consecutive steps. No timeout counts the time between them."""
    stops_within: float | None = None
    """The seconds from a cancel to the work's end. None if Snowflake cannot be made to stop it."""
    open_ended: bool = False
    """True if the work takes new steps for as long as somebody waits. `bound` is then that of one step."""
    serverless: Serverless | None = None
    polled_on: str | None = None
    """The warehouse on which progress is polled. It is one of `warehouses`."""

    @property
    def places(self) -> list[str]:
        """The warehouses that are charged, and the serverless compute if there is any."""
        return [*self.warehouses, *([self.serverless.name] if self.serverless else [])]


def full_name(written: object, key: str, database: str | None, schema: str | None) -> Name:
    """Complete an object's name with the connection's database and schema.

    >>> full_name('etl."Load"', "task", "analytics", None)
    ('ANALYTICS', 'ETL', 'Load')
    """
    try:
        parts = parse_name(str(written).strip())
        around = [database, schema][: max(0, 3 - len(parts))]
        name = (*(parse_name(part)[-1] for part in around if part), *parts)
    except ValueError as error:
        raise DexRefusal("bad_argument", f"{key}: {error}.") from None
    if len(name) != 3:
        raise DexRefusal("bad_argument", f"{key} is {written!r}. Write it as DATABASE.SCHEMA.NAME.")
    return name


def warehouse_timeout(account: AccountContext, warehouse: str) -> float:
    """The warehouse's statement timeout, which is the only limit on statements in Snowflake's own sessions."""
    account.snapshot(warehouse, fresher_than=math.inf)  # Refuses one that the role cannot see.
    [row] = account.rows(
        f"show parameters like 'STATEMENT_TIMEOUT_IN_SECONDS' in warehouse {quote(warehouse)}"
    )
    return float(row["value"]) or LONGEST


def lower_timeout(warehouse: str) -> str:
    return f"ALTER WAREHOUSE {quote(warehouse)} SET STATEMENT_TIMEOUT_IN_SECONDS = <seconds>"
