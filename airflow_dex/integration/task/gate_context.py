"""A gate with its policy and its connections: a task's try, or a hook or command outside Airflow."""

from __future__ import annotations

import atexit
import logging
import os
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from dataclasses import replace
from functools import cache, partial
from typing import TYPE_CHECKING, Any

from airflow_dex.core import task_report
from airflow_dex.core.billing.amounts import Amount
from airflow_dex.core.billing.budgets import TaskKey
from airflow_dex.core.gate.account import AccountContext
from airflow_dex.core.gate.gate import Gate
from airflow_dex.core.gate.holder import BudgetHolder
from airflow_dex.core.gate.mode import Mode
from airflow_dex.core.gate.refusals import CEILING
from airflow_dex.core.gate.session import Rules, Send
from airflow_dex.core.ledger.ledger import Ledger
from airflow_dex.core.policy.labels import Labels
from airflow_dex.core.policy.model import BudgetSection, Policy
from airflow_dex.core.reuse.session import SessionReuse
from airflow_dex.core.reuse.task import TaskReuse
from airflow_dex.core.snowflake import catalog
from airflow_dex.exceptions import DexRefusal
from airflow_dex.executions import connector, logins
from airflow_dex.executions.logins import Arguments, Parameters
from airflow_dex.executions.routing import OwnStatements, route
from airflow_dex.guard import display, has_pattern, narrow
from airflow_dex.integration import patches
from airflow_dex.integration.task import credentials, settings
from airflow_dex.integration.task.errors import for_airflow
from airflow_dex.integration.task.live_policy import LivePolicy
from airflow_dex.integration.task.needs import NeedsWriter
from airflow_dex.integration.task.options import Options
from airflow_dex.integration.task.processes import KnownProcesses
from airflow_dex.integration.version_compat import HAS_THREAD_SAFE_COMMS

if TYPE_CHECKING:
    from socket import socket

    from airflow_dex.executions.proxy.proxy import Proxy

log = logging.getLogger(__name__)


class GateContext:
    def __init__(
        self,
        task_key: TaskKey | None = None,
        live: LivePolicy | None = None,
        labels: Labels | None = None,
        ti: Any = None,
        policy: Policy | None = None,
        **gate_options: Any,
    ) -> None:
        """A trigger is given its task's `policy`, since a triggerer need not have the DAG's bundle."""
        self._given_policy = policy
        self.ledger: Callable[[], Ledger] = cache(settings.ledger)
        self.ti = ti
        """The task instance, if it is a task's."""
        self.live, self.labels = live or LivePolicy(), labels or Labels()
        self.conn_ids: list[str] = []
        """The connections whose policy it has needed."""
        self.dag_id = task_key.dag_id if task_key else ""
        known, of_run = self.live.as_far_as_known(), Labels(run_type=self.labels.run_type).stamp()
        gate_options.setdefault("read_switch", self.is_switched_off if HAS_THREAD_SAFE_COMMS else None)
        self.gate = Gate(
            replace(task_key or TaskKey(), deployment=known.deployment, policy=known.label, stamp=of_run),
            self.ledger,
            settings.outbox(),
            processes=KnownProcesses(ti, known.home),
            **gate_options,
        )
        self.reuse = TaskReuse(self.gate, self.ledger)
        self.is_command = False
        """A person at a terminal is told of a mistake in the policy, whatever its mode."""
        self.needs = NeedsWriter(self.gate)
        self.reported: dict[str, Any] = {}
        """What the task's report has besides, or in place of, the usual figures."""
        self.process = os.getpid()
        self._open = 0
        """Connections and proxies."""
        self._proxies: dict[socket | None, Proxy] = {}
        self._has_read_switch = False
        self._price: float | None = None
        self._method: str | None = None
        self.failed = False
        """Whether the latest statement, or attempt at one, went wrong."""

    def policy(self, conn_id: str) -> Policy:
        """A file with a mistake in it still counts as saying observe, if that much can be read."""
        whose = (self.dag_id, conn_id, self.labels)
        if conn_id not in self.conn_ids:
            self.conn_ids.append(conn_id)
        try:
            return self._given_policy or self.live.in_force().policy(*whose)
        except DexRefusal as refusal:
            if self.is_command or not self.live.says_observe(*whose):
                raise
            self.gate.holder.warn(refusal)
            return Policy(
                budget=BudgetSection(mode="observe"), source=str(self.live.path), labels=self.labels
            )

    def latest_policy(self, conn_id: str) -> Policy:
        return self.live.latest(self.ledger()).policy(self.dag_id, conn_id, self.labels)

    def is_switched_off(self) -> bool:
        """Ask Airflow whether the task's budgets are switched off. Work outside a task keeps its own."""
        whose = (self.dag_id, "".join(self.conn_ids[:1]), self.labels)
        if switch := self.live.switch_for(*whose) if self.dag_id else None:
            log.warning("%s This try runs with no budget.", switch)
            self.gate.holder.advise(f"The budgets were switched off by {switch.who}")
        return bool(switch)

    def observes(self, conn_id: str) -> bool:
        with suppress(DexRefusal):
            return not self.policy(conn_id).enforced
        return False

    @contextmanager
    def ignore_errors_if_observing(
        self, conn_id: str, but: type[Exception] | tuple[()] = ()
    ) -> Iterator[None]:
        """In observe mode an error only ends the block, and the caller goes on without the gate."""
        try:
            yield
        except but:
            raise
        except Exception:
            if not self.observes(conn_id):
                raise
            with self.gate.mode(self.policy(conn_id)).ignore_errors_if_observing():
                raise

    def arguments(self, conn_id: str, parameters: Parameters) -> Arguments:
        """In observe mode, a login that would be refused is noted and then used as it is."""
        try:
            return parameters()
        except DexRefusal as refusal:
            if not (isinstance(parameters, credentials.CheckedLogin) and self.observes(conn_id)):
                raise
            self.gate.holder.warn(refusal)
            parameters.is_checked = False
            return parameters()

    def account(self, conn_id: str, parameters: Parameters) -> AccountContext:
        given = self.arguments(conn_id, parameters)
        key = (conn_id, *(given.get(name) for name in ("account", "region", "role", "user")))
        if key not in self.gate.accounts:
            policy = self.policy(conn_id)
            self._price, self._method = policy.snowflake.credit_price_usd, credentials.method(given)
            self._first_use(policy)
            if policy.enforced and not self._has_read_switch:
                self._has_read_switch = True
                if self.is_switched_off():
                    self.gate.lift()
            with suppress(Exception):  # Work that needs the ledger gets the error.
                self.ledger().database.connect_ahead()
            metadata = logins.metadata_session(self.gate, parameters, policy.snowflake.warehouse)
            reread, is_free = partial(self.latest_policy, conn_id), self._method not in ("password", "sso")
            self.gate.add_account(
                key, policy, metadata, conn_id, reread_policy=reread, logs_in_freely=is_free
            )
        return self.gate.accounts[key]

    def rules(self, account: AccountContext, options: Options) -> Rules:
        policy, listed, mode = account.policy, account.policy.snowflake, account.mode
        sources, budget = listed.readable, None
        if options.scope:
            with mode.ignore_errors_if_observing(), mode.warn_on_refusal():
                existing = catalog.schemas(account, (name[0] for name in sources))
                sources = narrow(sources, options.scope, existing)
                account.note_needs(*(("source", display(*name)) for name in sources if not has_pattern(name)))
        with mode.warn_on_refusal():
            budget = own_budget(policy, options, "--budget" if self.is_command else "budget=")
        return Rules(
            account,
            options.access or listed.default_access,
            budget,
            tuple(sources),
            options.ignore_estimate,
            has_own_access=bool(options.access),
            is_scoped=bool(options.scope),
            reuses=listed.reuse_unchanged if options.reuse_unchanged is None else options.reuse_unchanged,
            has_freshness_targets=cache(lambda: self._has_freshness_targets(policy)),
            reuse_in=lambda session, connection: SessionReuse(self.reuse, session, OwnStatements(connection)),
        )

    def _has_freshness_targets(self, policy: Policy) -> bool:
        with suppress(DexRefusal):
            if not self._given_policy:
                return self.live.in_force().sets("snowflake", "fresh_for")
        return bool(policy.snowflake.fresh_for)

    def connect(
        self,
        conn_id: str,
        parameters: Parameters,
        options: Options,
        warehouse: str | None = None,
        *,
        keep_warehouse: bool = False,
        into: logins.Connect | None = None,
    ) -> Any:
        """A connection of the connector's own class, whose every request passes the gate.

        With `keep_warehouse`, it is on whichever warehouse the login gives it, and not on the pin.
        """
        with self.refusing(options):
            patches.require("connector")
            rules = replace(
                self.rules(self.account(conn_id, parameters), options), keeps_warehouse=keep_warehouse
            )
            session, connection = logins.open_session(self.gate, rules, parameters(), warehouse, into)

        def execute(sql: str, send: Send, how: connector.RequestOptions) -> None:
            if session.is_timed and connection.session_id != session.id:
                with self.refusing(options):
                    raise DexRefusal(
                        "timeout_change",
                        "The connection has logged in again, without the gate's timeout. Get each one from the hook.",
                    )
            self._note_outcome(failed=True)
            try:
                self._note_outcome(failed=not connector.execute(self.gate, session, sql, send, how=how))
            except DexRefusal as refusal:
                raise self._raised(refusal, options) from None

        self._opened()
        route(connection, execute, self._closed)
        return connection

    def proxy(self, listener: socket | None = None) -> Proxy:
        """A proxy that serves until `close_proxies`. Without a `listener`, every call gives the same one."""
        from airflow_dex.executions.proxy.proxy import Proxy

        patches.require("proxy")
        if listener not in self._proxies:
            self._proxies[listener] = Proxy(self.gate, listener=listener)
            self._opened()
        return self._proxies[listener]

    @contextmanager
    def refusing(self, options: Options) -> Iterator[None]:
        """Puts a refusal from outside the gate on record, like the gate's own."""
        try:
            yield
        except DexRefusal as refusal:
            raise self._raised(self.gate.refuse(refusal), options) from None

    def refuse_ungated(self, refusal: DexRefusal, conn_id: str) -> None:
        """Refuse work that cannot be gated. Only observe mode returns, and the work then goes on unrecorded."""
        if not self.observes(conn_id):
            with self.refusing(Options()):
                raise refusal
        self.gate.holder.note_incomplete("not_recorded")
        with self.ignore_errors_if_observing(conn_id):
            self.gate.holder.warn(refusal)

    def in_this_process(self) -> GateContext:
        """The context for this process to use, which may be a child of the one that made it."""
        return self

    def for_airflow(self, refusal: DexRefusal, options: Options) -> DexRefusal:
        # A task that has done part of its work must not look as if it was never started.
        untouched = not self.gate.has_run
        return for_airflow(refusal, may_skip=options.on_refusal == "skip" and untouched)

    def report(self, holders: list[BudgetHolder] | None = None) -> dict[str, Any]:
        failed = any(holder.refusal for holder in holders) if holders else self.failed
        figures = task_report.report(
            holders or self.gate.holders, self.gate.clock.now(), failed=failed, price=self._price
        )
        return {
            **figures,
            "earlier_tries": self.gate.earlier_tries,
            "auth_method": self._method,
            "policy": self.gate.task_key.policy,
            **self.reported,
        }

    def at_rest(self) -> None:
        """Settle and report. Called when the last connection has closed, and after a refusal."""
        if not self._open and not self.gate.is_running:
            self.close()
            if rows := self.needs.unwritten():  # As in a forked child that only observes.
                with suppress(DexRefusal), self.ledger().database.transaction() as batch:
                    self.needs.write(batch, rows)

    def close(self) -> None:
        with self._settling():
            self.gate.close()
        self.reuse.write()
        if not self._proxies:
            atexit.unregister(self._at_exit)

    def close_proxies(self) -> None:
        while self._proxies:
            self._proxies.popitem()[1].close()
            self._open -= 1

    def _opened(self) -> None:
        self._open += 1
        atexit.unregister(self._at_exit)
        atexit.register(self._at_exit)

    def _at_exit(self) -> None:
        if os.getpid() == self.process:  # A forked child has a copy of its parent's windows.
            self.close_proxies()
            self.gate.close()

    def _first_use(self, policy: Policy) -> None:
        """Prepare for the first use of each connection's account."""

    def _settling(self) -> AbstractContextManager[None]:
        """In observe mode, a failure to settle is not the task's."""
        modes = [account.mode for account in list(self.gate.accounts.values())]
        return max(modes, key=lambda mode: mode.enforces, default=Mode()).ignore_errors_if_observing()

    def _note_outcome(self, *, failed: bool) -> None:
        """A callback's statements do not change the task's status."""
        if not self.gate.is_cleanup:
            self.failed = failed

    def _raised(self, refusal: DexRefusal, options: Options) -> DexRefusal:
        self._note_outcome(failed=True)
        self.gate.flush()
        self.at_rest()
        return self.for_airflow(refusal, options)

    def _closed(self) -> None:
        self._open -= 1
        if not self._open:
            with self._settling():
                self.gate.poll_unattended()
                self.gate.flush()
            self.at_rest()


def own_budget(policy: Policy, options: Options, key: str = "budget=") -> Amount | None:
    """The task's own budget. `key` names the argument that gave it, for messages."""
    if options.budget is None:
        return policy.budget_of(policy.budget.ceiling, CEILING)
    return policy.budget_of(options.budget, key)
