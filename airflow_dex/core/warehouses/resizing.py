"""Keeps a warehouse as large as the groups that have asked for a size need it, and no longer.

The ledger is never locked across a call to Snowflake. So after each ALTER the claims are read again, in case
another group's came in between.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import dataclass

from airflow_dex.core.gate.account import AccountContext
from airflow_dex.core.gate.gate import Gate
from airflow_dex.core.ledger.resizes import Claims, claims_on, read_claims
from airflow_dex.core.warehouses.altering import alter, needing
from airflow_dex.exceptions import DexRefusal
from airflow_dex.guard import display, quote

_NAMES = "XSMALL SMALL MEDIUM LARGE XLARGE XXLARGE XXXLARGE X4LARGE X5LARGE X6LARGE"
SIZES = {2**step: name for step, name in enumerate(_NAMES.split())}
"""Snowflake's name for each size. Sizes here are multiples of X-Small."""


@dataclass(frozen=True)
class Resizer:
    gate: Gate
    account: AccountContext
    warehouse: str

    def holders(self) -> list[str]:
        return list(self._read().sizes)

    def claim(self, holder: str, size: int, ended: list[str], run: Callable[[str], None]) -> Claims:
        """Claim a size for a holder, drop the `ended` holders, and enlarge the warehouse if need be.

        `run` sends SQL through the gate, since a larger size needs an admission.
        """
        if self.account.snapshot(self.warehouse, fresher_than=math.inf).pricing.per_query:
            raise DexRefusal(
                "warehouse_unsupported",
                f"{display(self.warehouse)} is adaptive, and has no size to change. Remove the resize.",
            )
        try:
            with self._claims() as claims:
                claims.sizes[holder] = size
            # Read only now: with the claim stored, nobody can enlarge the warehouse without noting the original.
            present = self.size()
            with self._claims() as claims:
                claims.original = claims.original or present
            present = self.release(ended) if ended else present
            while present < (claims := self._read()).wanted:
                with needing(self.account, self.warehouse, "MODIFY"):
                    run(
                        f"alter warehouse {quote(self.warehouse)} {_set(claims.wanted)} wait_for_completion = true"
                    )
                present = self.size()
            return claims
        except Exception:
            # A teardown does not run after a setup that failed.
            self.release([holder])
            raise

    def release(self, holders: list[str]) -> int:
        """Drop these holders' claims, shrink the warehouse if no other claim needs it, and return its size."""
        # The holders stay on record until the size is back, and so does the original, whoever else ends meanwhile.
        with self._claims() as claims:
            claims.sizes |= dict.fromkeys(claims.sizes.keys() & holders, 0)
        size, has_altered = self.gate.look_at(self.account, self.warehouse, "warehouse_changed").size, False
        while claims.original and (size > claims.wanted or (has_altered and size < claims.wanted)):
            alter(self.account, self.warehouse, _set(claims.wanted), "MODIFY")
            size, claims, has_altered = self.size(), self._read(), True
        with self._claims() as claims:
            claims.sizes = {holder: each for holder, each in claims.sizes.items() if holder not in holders}
        self.gate.look_at(self.account, self.warehouse, "resized")
        return size

    def shrink_to(self, size: int) -> None:
        """Shrink the warehouse to this size, without the ledger."""
        if self.size() > size:
            alter(self.account, self.warehouse, _set(size), "MODIFY")

    def size(self) -> int:
        return self.account.snapshot(self.warehouse).size

    def _read(self) -> Claims:
        return read_claims(self.gate.ledger().database, self._place)

    def _claims(self) -> AbstractContextManager[Claims]:
        return claims_on(self.gate.ledger().database, self._place)

    @property
    def _place(self) -> str:
        return f"{self.account.name}/{self.warehouse}"


def _set(size: int) -> str:
    return f"set warehouse_size = {SIZES[size]}"
