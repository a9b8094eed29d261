"""What the self-test has found out about change tokens on an account."""

from __future__ import annotations

from collections.abc import Mapping

import msgspec

from airflow_dex.core.ledger import builds
from airflow_dex.core.ledger.database import Database

_NEEDED = ("token", "token_of_no_op", "token_of_ddl")


class Tested(msgspec.Struct, frozen=True):
    is_confirmed: bool = False
    """True if tokens show each change as the gate assumes."""
    has_failed: bool = False
    shows_added_column: bool = False
    """True if the token or a plan shows a column that was dropped and added again."""

    @staticmethod
    def of(stored: builds.Stored | None) -> Tested:
        return msgspec.json.decode(stored.body, type=Tested) if stored else Tested()


def read(database: Database, account: str) -> Tested:
    return Tested.of(builds.read(database, account, [builds.TESTED]).get(builds.TESTED))


def keep(database: Database, account: str, now: float, found: Mapping[str, Mapping[str, str | None]]) -> None:
    """`found` has each experiment's result and reading, as in the self-test's report."""
    results = {found[name]["result"] for name in _NEEDED}
    shows = found["token_of_ddl"]["reading"] == "moved" or found["added_column"]["reading"] == "pruned"
    tested = Tested(results == {"found"}, "unexpected" in results, shows)
    builds.keep(database, builds.Key(account, builds.TESTED), "", now, msgspec.json.encode(tested).decode())
