"""The publisher's slow work, in a process of its own: the ledger's copy of the policy, the gauges, and the alerts."""

from __future__ import annotations

import logging
import multiprocessing
import secrets
import signal
import time
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import replace
from multiprocessing.connection import Connection
from typing import Any

from airflow_dex.core.ledger import publishers
from airflow_dex.core.ledger.database import Database
from airflow_dex.core.ledger.ledger import Ledger
from airflow_dex.core.policy import versions
from airflow_dex.core.policy.in_force import Announcement, InForce
from airflow_dex.exceptions import DexRefusal
from airflow_dex.integration.deployment import heading_over, switching
from airflow_dex.integration.task import notifiers, settings, variables
from airflow_dex.integration.task.alerts import IN_AN_OUTAGE, OUTAGE
from airflow_dex.integration.task.live_policy import LivePolicy
from airflow_dex.integration.task.notifications import gauges
from airflow_dex.integration.task.processes import digest
from airflow_dex.integration.version_compat import stats

log = logging.getLogger(__name__)

DESCRIPTION = "The Snowflake policy in force. The DAG processor writes it, so edit dex.yml instead."

EVERY, _LONGEST = 30.0, 300.0
SECOND_TRY_AFTER = 10.0
"""Seconds before the ledger is tried again. One failed call is not an outage."""

_RETRIED_FOR, _MOST_UNSENT = 86400.0, 20


class Rounds:
    """Starts a round now and then, one at a time. A thread would not do, since the DAG processor forks."""

    def __init__(self) -> None:
        self._process: Any = None
        self._answers: Connection | None = None
        self._began, self._state = 0.0, object()

    def start_if_due(self, state: object) -> None:
        """Start a round if one is due or `state` has changed. Never blocks."""
        now = time.monotonic()
        if self._process and self._answers:
            is_running = self._process.is_alive()
            with suppress(EOFError):
                # A metrics exporter's thread does not survive a fork, so the gauges are sent from here.
                values = self._answers.recv() if self._answers.poll() else {}
                for name, value in values.items():
                    stats().gauge(name, value)
            if is_running:
                if now > self._began + _LONGEST:
                    self._process.kill()
                return
        if state != self._state or now > self._began + EVERY:
            self._answers, theirs = multiprocessing.Pipe(duplex=False)
            self._process = multiprocessing.get_context("fork").Process(
                target=_main, args=(theirs,), daemon=True
            )
            self._began, self._state = now, state
            self._process.start()
            theirs.close()


def _main(answers: Connection) -> None:
    for number in (signal.SIGTERM, signal.SIGINT):  # The DAG processor's own handlers end its other children.
        signal.signal(number, signal.SIG_DFL)
    try:
        make_round(answers.send)
    except Exception:
        log.exception("The publisher's round failed, and will be tried again.")


def make_round(report: Callable[[dict[str, float]], None]) -> None:
    """Send the alerts that are due, update the ledger, and pass the gauges to `report`."""
    in_force = LivePolicy().in_force()
    if not in_force.version:
        return
    troubles = {
        f"policy:{bundle}:{digest(repr(source.broken), source.problem)}": (problem, bundle)
        for bundle, source in in_force.sources.items()
        for problem in in_force.problems(bundle)
    }
    if in_force.unsent:
        _send(in_force, _take_unsent())
    try:
        _send(in_force, switching.news(in_force))
    except DexRefusal as refusal:
        troubles[f"policy::{digest(refusal.message)}"] = (refusal.message, "")
    _announce_changes(in_force, "policy", troubles, "The policy is sound again.")
    for pause in (0, SECOND_TRY_AFTER):
        time.sleep(pause)
        try:
            report(_use_ledger(in_force, settings.ledger(), time.time()))
            outage = {}
            break
        except DexRefusal as refusal:
            if not refusal.code.startswith("ledger_"):
                raise
            outage = {OUTAGE: (f"The DAG processor cannot use the ledger. {refusal} {IN_AN_OUTAGE}", None)}
    _announce_changes(in_force, OUTAGE, outage, "The ledger answers again.")


def _use_ledger(in_force: InForce, ledger: Ledger, now: float) -> dict[str, float]:
    database, key = ledger.database, in_force.publisher
    own = next((each for each in publishers.read(database) if each.key == key), None)
    if own and own.version > in_force.version:  # The Variable was lost, and has been numbered anew.
        _change(lambda stored: replace(stored, version=max(stored.version, own.version + 1)))
        return {}
    body = versions.for_ledger(in_force)
    is_known = publishers.version(database, key, in_force.version) == body
    seen = publishers.Publisher(key, in_force.name, in_force.version, now, now)
    publishers.note(database, seen, in_force.since, None if is_known else body)
    _separate_if_copied(in_force, database)
    switching.record(in_force, ledger)
    try:
        budgets = in_force.budgets(now)
    except DexRefusal:  # No version has been good.
        return {}
    notifiers.sum_up(in_force, database, now)
    statuses = ledger.statuses(budgets, now)
    heading_over.tell(in_force, database, statuses, now)
    return gauges(statuses)


def _separate_if_copied(in_force: InForce, database: Database) -> None:
    """Give a copied Airflow its own identity, once the copy has been given another name."""
    known = publishers.read(database)
    [own] = [each for each in known if each.key == in_force.publisher]
    twins = publishers.twins_of(own.key, known)
    if own.name and any(twin.first_seen < own.first_seen and twin.name != own.name for twin in twins):
        identity = secrets.token_hex(6) if own.name == own.deployment else own.name
        log.warning("This Airflow is a copy of another, and is from now on the deployment %s.", own.name)
        _change(lambda stored: replace(stored, deployment=identity))
        publishers.forget(database, own.key)


def _announce_changes(in_force: InForce, event: Any, troubles: dict[str, Any], over: str) -> None:
    """Send one alert for each new trouble of a kind, and one when the last has passed."""
    earlier = {key for key in in_force.told if key.startswith(event)}
    if earlier == troubles.keys():
        return
    was_told: set[str] = set()

    def claim(stored: InForce) -> InForce:
        # Another processor may have been quicker.
        was_told.update(key for key in stored.told if key.startswith(event))
        kept = {key: at for key, at in stored.told.items() if key in troubles or key not in was_told}
        return replace(stored, told=dict.fromkeys(troubles, time.time()) | kept)

    _change(claim)
    _send(in_force, (Announcement(event, *troubles[key]) for key in troubles if key not in was_told))
    if was_told and not troubles:
        bundle = next(iter(was_told)).split(":")[1] if event == "policy" else None
        _send(in_force, [Announcement(event, over, bundle)])


def _send(in_force: InForce, news: Iterable[Announcement]) -> None:
    """Send announcements, and keep those that a notifier fails to send for the next round."""
    if left := [kept for each in news for kept in notifiers.announce(in_force, each)]:
        _change(lambda stored: replace(stored, unsent=(*stored.unsent, *left)[-_MOST_UNSENT:]))


def _take_unsent() -> list[Announcement]:
    taken: list[Announcement] = []

    def take(stored: InForce) -> InForce:
        taken.extend(each for each in stored.unsent if each.at > time.time() - _RETRIED_FOR)
        return replace(stored, unsent=())

    _change(take)
    return taken


def _change(revise: Callable[[InForce], InForce]) -> None:
    def revised(text: str | None) -> str:
        stored = versions.decoded(text or "")
        return versions.encoded(replace(revise(stored), serial=stored.serial + 1))

    variables.change(variables.POLICY, DESCRIPTION, revised)
