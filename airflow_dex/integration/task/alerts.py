"""A task's alerts: its refusal or stop, the ledger's outage, and the thresholds that its budgets have passed."""

from __future__ import annotations

import time
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from functools import partial
from typing import Any

from airflow_dex.core import task_report
from airflow_dex.core.billing.budgets import BudgetStatus, TaskKey, dag_key
from airflow_dex.core.gate.refusals import set_aside_in
from airflow_dex.core.ledger import claims, storms
from airflow_dex.core.ledger.database import Database
from airflow_dex.core.policy.in_force import InForce
from airflow_dex.core.policy.labels import Labels
from airflow_dex.core.policy.model import Alerts, Event, Notifier
from airflow_dex.exceptions import DexRefusal
from airflow_dex.integration.task import notifiers, paths

OUTAGE = "ledger"
"""The key of a ledger outage among the troubles that the publisher has announced."""

IN_AN_OUTAGE = (
    "Running statements stop after 15 minutes. To run without the ledger meanwhile, switch the budgets off:"
)

_OUTAGE_TOLD_EVERY = 1800
_STOPS = ("killed_at_budget", "killed_by_holds", "waited_too_long", "stopped")


def card_of(task_key: TaskKey) -> str:
    ids = {name: value for name, value in task_key.instance.items() if name != "deployment" and value != -1}
    return notifiers.link("", **ids)


class Alerter:
    def __init__(self, task_key: TaskKey, labels: Labels, context: Any) -> None:
        self._task_key, self._labels, self._context = task_key, labels, context
        self._in_force = InForce()
        self._routes: list[tuple[Notifier, Alerts]] = []
        self._tried: set[str] = set()

    def route(self, in_force: InForce, conn_ids: Iterable[str]) -> bool:
        """Find the task's notifiers. False if there are none."""
        whose = ((self._task_key.dag_id, conn_id, self._labels) for conn_id in conn_ids)
        with suppress(DexRefusal):
            self._routes = [route for each in whose for route in notifiers.for_task(in_force, *each)]
        self._in_force = in_force
        return bool(self._routes)

    def of_refusal(
        self,
        database: Database,
        refusal: DexRefusal,
        statuses: Sequence[BudgetStatus],
        now: float,
        *,
        tells: bool,
    ) -> None:
        """Send one alert for each run and cause of a refusal. If `tells` is false, only check the thresholds."""
        key = self._task_key
        event: Event = "stop" if refusal.code in _STOPS else "refusal"
        status = next((each for each in statuses if each.budget.name == refusal.budget), None)
        # An estimate that is too large for what is left does not mean that the budget is used up.
        has_run_out = status and refusal.code != "estimate_over_budget"
        figures = (
            {**task_report.describe(status), "threshold": 100 if has_run_out else None} if status else {}
        )
        message = (
            f"{key.dag_id}.{key.task_id} was {'stopped' if event == 'stop' else 'refused'} in run {key.run_id}. "
            f"{refusal} To get it running again:"
        )
        told = self._alert(event, message, **figures, code=refusal.code, refused=True)
        for notifier, section in self._routes:
            is_told = tells and notifiers.takes(notifier, event)
            if status and has_run_out:
                self._check(database, notifier, section, status, now, refused=True, is_told=is_told)
            name = notifiers.id_of(notifier)
            cause = f"{name}:{key.dag_key}:{key.run_id}:{refusal.code}:{refusal.budget}"
            if is_told and self._is_new(cause):
                row = storms.Told(cause, name, key.dag_key, key.run_id, refusal.code)
                if storms.admit(database, row, now) and not notifiers.send(notifier, told, self._context):
                    storms.hold(database, [row])

    def of_thresholds(self, database: Database, statuses: Iterable[BudgetStatus], now: float) -> None:
        for status in statuses:
            for notifier, section in self._routes:
                self._check(database, notifier, section, status, now)

    def of_outage(self, refusal: DexRefusal) -> None:
        """Report a ledger outage, at most every 30 minutes from each host, and not just after the publisher has."""
        now, key = time.time(), self._task_key
        if self._in_force.told.get(OUTAGE, 0) > now - _OUTAGE_TOLD_EVERY:
            return
        told = self._alert("ledger", f"{key.dag_id}.{key.task_id} cannot use the ledger. {refusal} {IN_AN_OUTAGE}",
                           notifiers.link("in-force"), code=refusal.code, refused=True)  # fmt: skip
        for notifier, _ in self._routes:
            if notifiers.takes(notifier, "ledger"):
                send = partial(notifiers.send, notifier, told, self._context)
                _once_on_this_host(notifiers.id_of(notifier), now, send)

    def _check(
        self,
        database: Database,
        notifier: Notifier,
        section: Alerts,
        status: BudgetStatus,
        now: float,
        *,
        refused: bool = False,
        is_told: bool = False,
    ) -> None:
        """Alert on the highest new threshold, unless the notifier `is_told` already by a refusal's alert.

        A budget that has refused work counts as full: a hard cap is seldom charged to its last second.
        """
        budget, limit = status.budget, status.budget.limit
        used = 100 if refused or not limit.value else 100 * limit.measure(status.charged) / limit.value
        prefix = f"alert:{dag_key(self._task_key.deployment, budget.key)}:{notifiers.id_of(notifier)}"
        passed = {f"{prefix}:{at}": at for at in section.at if used >= at}
        if not (notifiers.takes(notifier, "threshold") and passed.keys() - self._tried):
            return
        self._tried |= passed.keys()
        ours, highest = claims.claim(database, passed.keys(), now), max(passed, key=passed.__getitem__)
        if highest in ours and not is_told:
            told = self._threshold(status, passed[highest], refused)
            if not notifiers.send(notifier, told, self._context):
                claims.release(database, ours)  # The next task tries again.

    def _threshold(self, status: BudgetStatus, threshold: int, refused: bool) -> dict[str, Any]:
        budget, limit, task_key = status.budget, status.budget.limit, self._task_key
        figures = task_report.describe(status)
        what = "has run out" if refused else f"has reached {threshold}%"
        resets = f" It resets at {figures['resets'][:16].replace('T', ' ')} UTC." if budget.resets else ""
        message = (
            f"Snowflake budget {budget.name} {what}: {limit.show(figures['charged'])} of {limit} is charged"
            f"{set_aside_in(status)}. "
            f"{'It stopped' if refused else 'The latest task was'} {task_key.dag_id}.{task_key.task_id} "
            f"in run {task_key.run_id}.{resets} To see what used it, or to top it up:"
        )
        return self._alert("threshold", message, **figures, threshold=threshold, refused=refused)

    def _alert(self, event: Event, message: str, url: str = "", **more: Any) -> dict[str, Any]:
        key = self._task_key
        ids = {"dag_id": key.dag_id, "run_id": key.run_id, "task_id": key.task_id}
        return notifiers.alert(self._in_force, event, message, url or card_of(key), **ids, **more)

    def _is_new(self, key: str) -> bool:
        is_new = key not in self._tried
        self._tried.add(key)
        return is_new


def _once_on_this_host(name: str, now: float, send: Callable[[], bool]) -> None:
    folder = paths.home() / "outages"
    folder.mkdir(parents=True, exist_ok=True)
    for mark in folder.iterdir():
        with suppress(FileNotFoundError):
            if mark.stat().st_mtime < now - _OUTAGE_TOLD_EVERY:
                mark.unlink()
    with suppress(FileExistsError):
        (folder / name).touch(exist_ok=False)
        if not send():
            (folder / name).unlink()
