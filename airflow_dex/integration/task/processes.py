"""Asks this machine, and then Airflow, whether another try has ended."""

from __future__ import annotations

import hashlib
import logging
import os
import socket
from contextlib import suppress
from pathlib import Path
from typing import Any

from airflow_dex.core.billing.budgets import TaskKey
from airflow_dex.core.gate.tries import Processes
from airflow_dex.integration.task.paths import option

log = logging.getLogger(__name__)

_ENDED = ("success", "failed", "up_for_retry", "skipped", "upstream_failed", "removed", None)
"""A task instance's states in which no try of it runs. A cleared one has no state."""


class KnownProcesses(Processes):
    """Names each process by its Airflow, machine and id. Airflows that share a ledger may share run ids too."""

    def __init__(self, ti: Any = None, home: str = "") -> None:
        """Name this process. `home` is the publisher's digest of its Airflow's addresses."""
        self._ti, self._machine = ti, digest(socket.gethostname(), *_process_namespace())
        urls = (option("api", "base_url"), option("core", "execution_api_server_url")) if ti else ()
        self._airflow = digest(home, *urls) if ti else ""
        self.own = f"{self._airflow}/{self._machine}/{os.getpid()}"

    def is_gone(self, process: str) -> bool | None:
        _, machine, pid = process.split("/")
        if machine != self._machine:
            return None
        try:
            os.kill(int(pid), 0)  # This sends no signal.
        except OSError as error:
            return isinstance(error, ProcessLookupError)
        return False

    def has_ended_in_airflow(self, task_key: TaskKey, process: str) -> bool | None:
        if not (self._ti and process.startswith(f"{self._airflow}/")):
            return None
        if task_key.is_earlier_try_of(TaskKey.of(self._ti)):
            return True  # Airflow would give the state of this try.
        return has_ended(self._ti, task_key)


def has_ended(ti: Any, task_key: TaskKey) -> bool | None:
    """Ask Airflow, through the running task `ti`, whether no try of another task is under way."""
    task_id, index = task_key.task_id, task_key.map_index
    try:
        states = ti.get_task_states(dag_id=task_key.dag_id, run_ids=[task_key.run_id], task_ids=[task_id])
        return states[task_key.run_id][task_id if index < 0 else f"{task_id}_{index}"] in _ENDED
    except Exception as error:
        log.info("Airflow does not say whether %s has ended: %r", task_id, error)
        return None


def _process_namespace() -> tuple[str, ...]:
    """Identify the PID namespace. On Linux, containers with one host name may number their processes separately."""
    with suppress(OSError):
        return Path("/proc/sys/kernel/random/boot_id").read_text(), str(Path("/proc/self/ns/pid").readlink())
    return ()


def digest(*parts: str) -> str:
    return hashlib.blake2b(repr(parts).encode(), digest_size=6).hexdigest()
