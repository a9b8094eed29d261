"""A task's side of a request: it reserves and sends it, waits or defers, and reports."""

from __future__ import annotations

import logging
from abc import ABC, abstractmethod
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from pydantic import TypeAdapter, ValidationError

from airflow_dex.core.gate.admitting import Request
from airflow_dex.core.gate.running import Running
from airflow_dex.core.gate.session import Rules, Session
from airflow_dex.core.gate.work import Outcome
from airflow_dex.exceptions import DexRefusal
from airflow_dex.executions.inside.plan import Plan
from airflow_dex.executions.inside.task_graph import GraphStart
from airflow_dex.executions.sql_api.request import SqlApiRequest, Submission
from airflow_dex.guard import Cost, Verdict
from airflow_dex.integration import patches
from airflow_dex.integration.requests.hook import GatedSqlApiHook
from airflow_dex.integration.requests.sent import SentRequest
from airflow_dex.integration.requests.store import store_of
from airflow_dex.integration.task.options import Options
from airflow_dex.integration.task.task_context import gate_context_of

log = logging.getLogger(__name__)

OUTCOME = TypeAdapter(Outcome)

_LOGIN = ("account", "region", "role", "authenticator")
_KEY = "dex_request"
"""The key of an unsettled request in the task's store, which outlasts a try."""


def is_under_way(context: Any) -> bool:
    return bool(store_of(context).get(_KEY))


class RequestTask(ABC):
    """One task's request. The operator must have `poll_interval`, `cancel_on_kill` and `do_xcom_push`.

    The operator's `query_ids` are set once the request is sent.
    """

    plan: Plan | None = None
    graph: GraphStart | None = None
    cancels_when_observing = True
    """False where the stock operator would leave its request running if the task were killed."""

    def __init__(self, operator: Any, context: Any, hook: GatedSqlApiHook, options: Options) -> None:
        self.operator, self.context, self.hook, self.options = operator, context, hook, options
        self.gate_context = hook.gate_context = gate_context_of(operator, context)
        self.gate, self.resumed = self.gate_context.gate, False

    def prepare(self) -> None:  # noqa: B027
        """Do the set-up that the request cannot do without. An error here fails the task in observe mode too."""

    @abstractmethod
    def request(self) -> Request:
        """Build the request for a reservation."""

    @abstractmethod
    def arguments(self) -> dict[str, Any]:
        """The arguments for the hook's `execute_query`."""

    @abstractmethod
    def finish(self, outcome: Outcome) -> Any:
        """Return the task's result or raise its error, for a request that the gate did not stop."""

    def run(self, defer: Callable[[str], Any] | None, *, reconnect: bool) -> Any:
        """Send the request, then wait for it or pass it to `defer`.

        With `reconnect`, an earlier try's request is followed instead, unless it failed.
        """
        gate = self.gate
        with self.gate_context.running(self.options):
            sent, running = self._earlier(reconnect) or self._send()
            self._store(sent)
            if outcome := running.poll() if defer else gate.wait(running):
                return self._conclude(sent, running, outcome)
            gate.hand_over(running)
            self.gate_context.reported["status"] = "deferred"
        assert defer
        return defer(sent.model_dump_json())

    def send_unattended(self) -> list[str]:
        """Send the request and return its handles. The watchdog follows it."""
        with self.gate_context.refusing(self.options):
            return list(self._send(is_unattended=True)[0].handles)

    def resume(self, event: dict[str, str]) -> Any:
        self.resumed = True
        with self.gate_context.running(self.options):
            sent = SentRequest.model_validate_json(event["request"])
            running, _ = self._take_back(sent)
            return self._conclude(sent, running, OUTCOME.validate_json(event["outcome"]))

    def give_up(self) -> None:
        """Stop and settle a request whose deferral failed or timed out, since no trigger has done so."""
        if sent := self._stored():
            running, execution = self._take_back(sent)
            execution.cancel_on_stop &= execution.is_bounded
            running.start(execution)
            if refusal := self._settle(sent, running, running.interrupt()):
                self.gate.refuse(refusal)
                self.gate.stop()  # So that the refusal stays the cause, although the task fails with another error.
            self.gate_context.failed = True
            self.gate_context.close()
            self.gate_context.at_rest()

    def _send(self, *, is_unattended: bool = False) -> tuple[SentRequest, Running]:
        gate, hook, holder = self.gate, self.hook, self.gate.holder
        patches.require("SQL API")
        self.prepare()
        hook.get_headers()  # Signing the token is slow, and must not come out of the window.
        account = self.gate_context.account(hook.snowflake_conn_id, hook._get_conn_params)
        request = Request(Session(gate.task_key, Rules(account), None), Verdict(Cost.FREE))
        with account.mode.ignore_errors_if_observing():
            request = self.request()
        running = gate.reserve(request)
        reservation = running.reservation
        sent = SentRequest(
            conn_id=hook.snowflake_conn_id,
            login={name: value for name in _LOGIN if (value := getattr(hook, name))},
            reservation=reservation,
            poll_interval=self.operator.poll_interval,
            cancel_on_kill=self.operator.cancel_on_kill
            and (reservation.timeout is not None or self.cancels_when_observing),
            plan=self.plan,
            graph=self.graph,
            incomplete=holder.incomplete,
            objections={refusal.code: refusal.message for refusal in holder.warnings.values()},
            earlier_tries=gate.earlier_tries,
            billed=dict(holder.billed),
        )
        session = request.session
        execution = sent.execution(gate, hook, session.rules.account, Submission(session, self.arguments()))
        gate.run(running, execution, wait=False)
        if is_unattended:  # Not sooner, or the watchdog would find that nothing was sent.
            execution.unattended = True
            gate.watchdog.wake()
        return sent.model_copy(update={"handles": execution.query_ids}), running

    def _earlier(self, reconnect: bool) -> tuple[SentRequest, Running] | None:
        """Return an earlier try's request if it is to be followed. Otherwise end and settle that request."""
        gate = self.gate
        if gate.task_key.try_number < 2 or not (sent := self._stored()):
            return None
        execution = sent.rejoin(self.gate_context, self.hook)
        ended = execution.look()
        reconnect &= ended is None or ended.ok
        holder = gate.holder if reconnect else gate.unreported_holder(gate.task_key)
        running = gate.take_over(sent.reservation, execution.account, holder)
        running.start(execution)
        if reconnect:
            log.info("Reconnecting to query %s of an earlier try.", sent.handles[0])
            return sent, running
        if ended is None or ended.ok:
            log.warning(
                "Query %s of an earlier try %s, and its SQL is now sent again. Only a task that is durable and "
                "does not defer reconnects.",
                sent.handles[0],
                "has succeeded" if ended else "was still running",
            )
        execution.cancel_on_stop = execution.is_bounded
        self._settle(sent, running, (ended and running.poll()) or running.interrupt())
        return None

    def _take_back(self, sent: SentRequest) -> tuple[Running, SqlApiRequest]:
        holder = self.gate.holder
        holder.note_incomplete(*sent.incomplete)
        for warehouse, spend in sent.billed.items():
            holder.note_charge(warehouse, spend)
        for code, message in sent.objections.items():
            holder.note_warning(DexRefusal(code, message))
        self.gate.note_earlier_tries(sent.earlier_tries)
        self.operator.query_ids = self.hook.query_ids = list(sent.handles)
        execution = sent.rejoin(self.gate_context, self.hook)
        return self.gate.take_over(sent.reservation, execution.account), execution

    def _conclude(self, sent: SentRequest, running: Running, outcome: Outcome) -> Any:
        if refusal := self._settle(sent, running, outcome):
            raise refusal
        return self.finish(outcome)

    def _settle(self, sent: SentRequest, running: Running, outcome: Outcome) -> DexRefusal | None:
        """Finish and flush the request. Return the refusal if the gate ended the request."""
        running.holder.note_queries(*outcome.query_ids)
        self.gate.finish(running, outcome)
        running.holder.flush()
        if not outcome.may_be_running:
            with suppress(Exception):  # A later try would settle it again, which changes nothing.
                store_of(self.context).delete(_KEY)
        if outcome.refusal and sent.reservation.statements > 1:
            return outcome.refusal.adding(
                f"The batch's earlier statements stand, unless in a transaction (query {sent.handles[0]})."
            )
        return outcome.refusal

    def _store(self, sent: SentRequest) -> None:
        self.operator.query_ids = self.hook.query_ids = list(sent.handles)
        try:
            store_of(self.context).set(_KEY, sent.model_dump_json())
        except Exception as error:
            log.warning("A retry will not find this request, since it cannot be stored: %s", error)
        if self.operator.do_xcom_push and self.gate_context.ti:
            self.gate_context.ti.xcom_push(key="query_ids", value=list(sent.handles))

    def _stored(self) -> SentRequest | None:
        """Read the stored request, if there is one.

        In enforce mode, an unreadable store fails the try, since it may hold a request that has run.
        """
        policy = self.gate_context.policy(self.hook.snowflake_conn_id)
        # Validation fails if nothing is stored, or if another version stored the request.
        with self.gate.mode(policy).ignore_errors_if_observing(), suppress(ValidationError):
            return SentRequest.model_validate_json(store_of(self.context).get(_KEY) or "")
        return None
