"""One Airflow connection's account, as the gate sees it: its policy, its mode, its clock and its warehouses.

The gate asks Snowflake through this file alone, and each call has a deadline. `ask` is for a call that the gate can do
without. `insist` is for one that work cannot start without, and tries again before it refuses.
"""

from __future__ import annotations

import logging
import math
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import replace
from functools import cached_property, partial
from typing import Any, TypeVar

from airflow_dex.core.billing.budgets import Budget, TaskKey
from airflow_dex.core.billing.warehouse import WarehouseSnapshot
from airflow_dex.core.clock import Call, Clock, DeadlineMissed
from airflow_dex.core.gate import refusals
from airflow_dex.core.gate.mode import Mode
from airflow_dex.core.ledger.records import Needed
from airflow_dex.core.policy.model import Policy
from airflow_dex.core.policy.shared import portable, shared_budgets
from airflow_dex.core.snowflake import warehouses
from airflow_dex.core.snowflake.metadata import Account, MetadataSession, QueryState, Row
from airflow_dex.exceptions import DexRefusal
from airflow_dex.guard import WarehouseChange, has_pattern
from airflow_dex.guard.sources import DEFAULT_SEARCH_PATH

log = logging.getLogger(__name__)

T = TypeVar("T")

DEADLINE = 5.0
"""For a call that the gate can do without."""

_PROMPT = 1.0

_REFUSES_FOR = 5.0
"""After one thread has given up on Snowflake, those that waited behind it are refused at once."""


class AccountContext:
    def __init__(
        self,
        policy: Policy,
        mode: Mode,
        metadata: MetadataSession,
        clock: Clock,
        conn_id: str = "",
        *,
        reread_policy: Callable[[], Policy] | None = None,
        logs_in_freely: bool = False,
    ) -> None:
        """`reread_policy` gives the policy as it is now, so that a changed limit reaches a running task.

        `logs_in_freely` is true if parallel logins are safe: no MFA prompt and no lockout.
        """
        self.policy, self.mode, self.conn_id = policy, mode, conn_id
        self.metadata, self.clock = metadata, clock
        self.reread_policy, self._logs_in_freely = reread_policy, logs_in_freely
        self.needs: set[Needed] = set()
        """What the task has needed of its policy."""
        self.round_trip = 0.0
        """The seconds that the latest SHOW WAREHOUSES took."""
        self._limits = clock.elapsed(), policy
        self._roles: dict[str, None] = {}
        self._seen: dict[str, tuple[Row, WarehouseSnapshot]] = {}
        self._seen_by: dict[str, MetadataSession] = {}
        self._read_once: dict[Callable[[], Any], Call[Any]] = {}
        self._gave_up_at, self._lock = -math.inf, clock.new_lock()

    def enforce(self, policy: Policy) -> None:
        """Enforce this policy from now on, whatever the file says."""
        self.policy, self.mode, self.reread_policy = policy, Mode(), None
        self._limits = self.clock.elapsed(), policy

    def note_needs(self, *needs: Needed) -> None:
        self.needs.update(needs)

    def note_roles(self, *roles: str | None) -> None:
        """Remember roles that the task's sessions have had. A warehouse may be visible to only one of them."""
        self._roles.update({role: None for role in roles if role is not None})

    # Deadlines

    def ask(self, call: Callable[[], T], seconds: float | None = None) -> T:
        """Make the call, and raise DeadlineMissed after these seconds, or by default after DEADLINE."""
        return Call(self.clock, call).result(seconds or DEADLINE)

    def insist(self, call: Callable[[], T]) -> T:
        """`call` must be safe to repeat. Raises a retryable refusal once the mode's patience has run out."""
        return self._insist(partial(Call, self.clock, call))

    def _insist(self, start: Callable[[], Call[T]]) -> T:
        if not (self._logs_in_freely or self.metadata.is_open):
            self.metadata.open()  # A person may have to answer, so only the connector's login_timeout applies.
        if self.clock.elapsed() > self._gave_up_at + _REFUSES_FOR:
            for seconds in self.mode.patience:
                with suppress(DeadlineMissed):
                    return start().result(seconds)
            self._gave_up_at = self.clock.elapsed()
        raise refusals.snowflake_unreachable(sum(self.mode.patience))

    # What every task needs, and reads once

    @property
    def name(self) -> str:
        return self.identify().name

    def identify(self) -> Account:
        """The first call logs in, and sets the clock to Snowflake's."""
        return self._once(self._read_account)

    @property
    def inherited_timeout(self) -> int | None:
        return int(self._once(self._read_parameters).get("STATEMENT_TIMEOUT_IN_SECONDS", 0)) or None

    @property
    def inherited_tag(self) -> str:
        return self._once(self._read_parameters).get("QUERY_TAG") or ""

    @property
    def inherited_search_path(self) -> str:
        return self._once(self._read_parameters).get("SEARCH_PATH") or DEFAULT_SEARCH_PATH

    def read_ahead(self) -> bool:
        """Start reading the account and its parameters while the task logs in. False if that is unsafe, or done."""
        return self._logs_in_freely and not self._started(self._read_parameters).has_answer

    def close(self) -> None:
        def log_out() -> None:
            for read in (self._read_parameters, self._read_account):  # One still to come would log in again.
                if call := self._read_once.get(read):
                    with suppress(Exception):
                        call.result(DEADLINE)
            self.metadata.close()

        if self._read_once or self.metadata.is_open:
            with suppress(DeadlineMissed):  # Snowflake ends an idle session by itself.
                self.ask(log_out)

    def _once(self, read: Callable[[], T]) -> T:
        call: Call[T] | None = self._read_once.get(read)
        return call.result(0) if call and call.has_answer else self._insist(partial(self._started, read))

    def _started(self, read: Callable[[], T]) -> Call[T]:
        with self._lock:
            if read not in self._read_once or self._read_once[read].is_given_up:
                self._read_once[read] = Call(self.clock, read)
            return self._read_once[read]

    def _read_parameters(self) -> dict[str, str]:
        """The account is asked for next. Asking at once would wait longer, for a second connection's handshake."""
        parameters = self.metadata.inherited_parameters()
        self._started(self._read_account)
        return parameters

    def _read_account(self) -> Account:
        self.metadata.open()
        answers: list[Account] = []

        def read() -> float:
            answers.append(self.metadata.account())
            return answers[-1].time

        self.clock.sync(read)
        return answers[-1]

    # Its budgets

    def shared_budgets(self, task_key: TaskKey, now: float) -> list[Budget]:
        return shared_budgets(self._latest_policy(), task_key, now)

    def stamped(self, task_key: TaskKey) -> TaskKey:
        """Return the key for a window, with the stamp and the price of the latest policy."""
        policy = self._limits[1]
        return replace(task_key, stamp=policy.stamp, price=policy.snowflake.credit_price_usd or 0.0)

    def _latest_policy(self) -> Policy:
        """The limits that were last read stand while the policy cannot be read, or has changed its mode."""
        read_at, policy = self._limits
        if self.reread_policy and self.clock.elapsed() > read_at + 1:
            try:
                reread = self.reread_policy()
                policy = reread if reread.budget.mode == policy.budget.mode else policy
            except DexRefusal as error:
                log.debug("The limits stay as they were: %s", error)
            self._limits = self.clock.elapsed(), policy
        return policy

    @cached_property
    def portable_policy(self) -> dict[str, Any]:
        return portable(self.policy)

    # Its warehouses and queries

    def snapshot(self, warehouse: str, *, fresher_than: float = 0.0) -> WarehouseSnapshot:
        """The warehouse now, or as it was seen within the last `fresher_than` seconds."""
        self.identify()
        return self._recent(warehouse, fresher_than) or self._keep(
            *self.insist(partial(self._show, warehouse))
        )

    def glance(self, warehouse: str, *, fresher_than: float = 0.0) -> WarehouseSnapshot | None:
        """A snapshot for a caller that can do without one. None if Snowflake gives none in time."""
        try:
            return self._recent(warehouse, fresher_than) or self._keep(
                *self.ask(partial(self._show, warehouse))
            )
        except Exception as error:
            log.warning("Warehouse %s cannot be seen just now: %s", warehouse, error)
            return None

    def are_proved_idle(self, before: Mapping[str, WarehouseSnapshot], *, fresher_than: float = 0.0) -> bool:
        """Whether all that was sent to these warehouses since `before` has ended. False if one cannot be seen."""
        return all(
            (seen := self.glance(warehouse, fresher_than=fresher_than)) and seen.proves_idle(earlier)
            for warehouse, earlier in before.items()
        )

    def query(self, query_id: str) -> QueryState | None:
        """Snowflake's record of a query. None if Snowflake gives none in time."""
        with suppress(DeadlineMissed):
            return self.ask(partial(self.metadata.query, query_id))
        return None

    def rows(self, sql: str) -> list[Row]:
        """Run a SHOW, or another statement that is free and safe to repeat."""
        return self.insist(partial(self.metadata.rows, sql))

    def listed_warehouses(self) -> list[str]:
        """The policy's warehouses by name, with those that its patterns match."""
        listed = self.policy.snowflake
        rows = self.rows("show warehouses") if has_pattern(listed.warehouses) else []
        return listed.named_warehouses(row["name"] for row in rows)

    def resumes_by_itself(self, warehouse: str) -> bool:
        self.snapshot(warehouse, fresher_than=1)
        return str(self._seen[warehouse][0].get("auto_resume")).lower() == "true"

    def foresee(self, warehouse: str, changes: list[WarehouseChange]) -> list[WarehouseSnapshot]:
        """The warehouse as it will be after each of these changes in turn."""
        at = self.snapshot(warehouse, fresher_than=1).at
        row, future = self._seen[warehouse][0], []
        for change in changes:
            row = warehouses.altered(row, change)
            future.append(self._priced(row, at, at))
        return future

    def _recent(self, warehouse: str, seconds: float) -> WarehouseSnapshot | None:
        seen = self._seen.get(warehouse)
        return (
            seen[1]
            if seen and seconds and self.clock.now() - seen[1].at < seconds + self.round_trip
            else None
        )

    def _show(self, warehouse: str) -> tuple[Row, WarehouseSnapshot]:
        self.identify()
        self.metadata.open()
        for _ in range(2):  # An answer that came late says little of when it was true.
            asked, row, answered = self.clock.now(), self._row(warehouse), self.clock.now()
            if answered - asked <= _PROMPT + 4 * self.clock.error:
                break
        self.round_trip = min(answered - asked, DEADLINE)
        if row is None:
            raise refusals.warehouse_not_found(self.policy, warehouse)
        return row, self._priced(row, asked, answered)

    def _keep(self, row: Row, snapshot: WarehouseSnapshot) -> WarehouseSnapshot:
        with self._lock:
            if row["name"] not in self._seen or snapshot.at >= self._seen[row["name"]][1].at:
                self._seen[row["name"]] = row, snapshot
        return snapshot

    def _priced(self, row: Row, asked: float, answered: float) -> WarehouseSnapshot:
        return warehouses.snapshot(row, asked, answered, self.identify().region, self.policy.snowflake.rates)

    def _row(self, warehouse: str) -> Row | None:
        first = self._seen_by.get(warehouse, self.metadata)
        if row := first.warehouse(warehouse):
            return row
        for role in reversed(list(self._roles)):
            try:
                if (other := self.metadata.as_role(role)) is not first and (
                    row := other.warehouse(warehouse)
                ):
                    self._seen_by[warehouse] = other
                    return row
            except Exception as error:
                log.info("Cannot look for %s as role %s: %s", warehouse, role, error)
        return None
