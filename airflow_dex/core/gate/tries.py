"""Tells whether the try that had a Snowflake session has ended, and ends its session if that blocks other work."""

from __future__ import annotations

import logging
from collections.abc import Callable, Collection
from contextlib import suppress
from typing import TYPE_CHECKING

from airflow_dex.core.billing.budgets import TaskKey
from airflow_dex.core.gate.abandoned import end_session
from airflow_dex.core.gate.account import AccountContext
from airflow_dex.exceptions import DexRefusal

if TYPE_CHECKING:
    from airflow_dex.core.ledger.ledger import Ledger

log = logging.getLogger(__name__)

_AROUND = 86400.0
"""How far from a time the entries of a session are looked for. Snowflake ends an idle transaction after 4 hours."""


class Processes:
    """What can be found out about other tries. This base class, which a container uses, finds out nothing."""

    own = ""
    """This process, as its windows name it."""

    def is_gone(self, process: str) -> bool | None:
        """True if the process has ended. None if it is on another machine."""
        return None

    def has_ended_in_airflow(self, task_key: TaskKey, process: str) -> bool | None:
        """True if Airflow says that the try has ended. None if it is another Airflow's, or Airflow does not say."""
        return None


class Tries:
    def __init__(self, processes: Processes, ledger: Callable[[], Ledger]) -> None:
        self.processes, self._ledger = processes, ledger

    def has_ended(self, account: AccountContext, session: int, at: float) -> bool | None:
        """Whether the try that used this session at about this time has ended. None if that cannot be told.

        A lapsed lease proves nothing, since a paused worker looks like a dead one. A lease that is being renewed does
        prove that its try runs, whatever Airflow says.
        """
        with suppress(DexRefusal):
            return self._has_ended(account, session, at) if self.processes.own else None
        return None

    def end_abandoned(self, account: AccountContext, sessions: Collection[int]) -> None:
        """End each of these sessions whose try has ended. That rolls its transaction back, and frees its locks."""
        for session in sessions:
            if self.has_ended(account, session, account.clock.now()):
                log.warning("Ending session %s, whose try has ended and whose lock is needed.", session)
                end_session(account, session)

    def _has_ended(self, account: AccountContext, session: int, at: float) -> bool | None:
        ledger, now = self._ledger(), account.clock.now()
        windows = [w for w in ledger.open_windows() if w.account == account.name and session in w.sessions]
        owners = [(window.task_key, window.owner) for window in windows]
        owners += ledger.users_of_session(account.name, session, at - _AROUND, at + _AROUND)
        if not (owners and all(process for _, process in owners)):
            return None
        task_key, process = owners[0]
        is_gone = self.processes.is_gone(process)
        if is_gone or not all(window.has_lapsed(now) for window in windows):
            return bool(is_gone)
        has_ended = self.processes.has_ended_in_airflow(task_key, process)
        return is_gone if has_ended is None else has_ended
