"""A sent request as a trigger follows it. Each method blocks, and so is called in a thread."""

from __future__ import annotations

from contextlib import suppress
from pathlib import Path

from airflow_dex.core.gate.mode import SWITCH_READ_EVERY
from airflow_dex.core.gate.work import Outcome
from airflow_dex.core.policy.model import Policy
from airflow_dex.exceptions import DexRefusal
from airflow_dex.integration.requests.hook import GatedSqlApiHook
from airflow_dex.integration.requests.sent import SentRequest
from airflow_dex.integration.requests.task import OUTCOME
from airflow_dex.integration.task.gate_context import GateContext
from airflow_dex.integration.task.live_policy import LivePolicy


class TriggerContext(GateContext):
    """The gate of a deferred request.

    Before Airflow 3.3, the watchdog's threads cannot ask the triggerer anything, so `poll` reads the switch.
    """

    def __init__(self, text: str) -> None:
        sent = SentRequest.model_validate_json(text)
        policy, windows = Policy.model_validate(sent.reservation.policy), sent.reservation.windows
        live = LivePolicy(Path(policy.source))
        super().__init__(None, live, policy.labels, policy=policy, in_trigger=True, read_switch=None)
        self.dag_id = windows[0].task_key.dag_id if windows else ""
        self.conn_ids, self._switch_read_at = [sent.conn_id], self.gate.clock.elapsed()
        execution = sent.rejoin(self, hook := GatedSqlApiHook(sent.conn_id, **sent.login))
        # The watchdog's threads cannot ask the triggerer for a connection before Airflow 3.3, so this thread does.
        with suppress(Exception):
            hook.get_headers()
        self._running = self.gate.take_over(sent.reservation, execution.account)
        self._running.start(execution)

    def poll(self) -> str | float:
        """Return the settled outcome as JSON, or the seconds to wait if the request is still running."""
        if self._running.is_at_risk and self.gate.clock.elapsed() > self._switch_read_at + SWITCH_READ_EVERY:
            self._switch_read_at = self.gate.clock.elapsed()
            if self.is_switched_off():
                self.gate.lift()
        self.gate.watchdog.tick()
        outcome = self._running.poll()
        return self._settle(outcome) if outcome else self._running.pause()

    def tick(self) -> float:
        """Start the watchdog's jobs that are due. Returns the seconds to wait."""
        with suppress(DexRefusal):
            self.ledger()  # The watchdog's threads could not look up its connection. The ledger is cached.
        return self.gate.watchdog.tick()

    def kill(self) -> None:
        self._settle(self._running.interrupt())

    def leave(self) -> None:
        """Let the request run on, for the next triggerer to take up."""
        if not self._running.has_ended:
            self.gate.hand_over(self._running)
        self.gate.close()

    def _settle(self, outcome: Outcome) -> str:
        self.gate.finish(self._running, outcome)
        self.gate.flush()
        return OUTCOME.dump_json(outcome).decode()
