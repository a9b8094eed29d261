"""Finds the policy in force: the one that the DAG processor has published, or with none, the file."""

from __future__ import annotations

import logging
import re
import time
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from msgspec import DecodeError

from airflow_dex.core.ledger import publishers
from airflow_dex.core.policy import switch, versions
from airflow_dex.core.policy.in_force import InForce
from airflow_dex.core.policy.labels import Labels
from airflow_dex.exceptions import DexRefusal
from airflow_dex.integration.task import paths, variables

if TYPE_CHECKING:
    from airflow_dex.core.ledger.ledger import Ledger

log = logging.getLogger(__name__)


def configured_name() -> str:
    name = paths.option("dex", "deployment").strip()
    if name.lower() == "all" or not re.fullmatch(r"[A-Za-z0-9_.-]{0,63}", name):
        raise DexRefusal(
            "policy_invalid",
            f"[dex] deployment is {name!r:.80}. Use up to 63 letters, digits, `_`, `.` or `-`, other than `all`.",
        )
    return name


def _unpublished() -> InForce:
    name, kept = configured_name(), variables.read(variables.IDENTITY) or ""
    return InForce(deployment=kept.partition("/")[0] or name, name=name)


class LivePolicy:
    """The policy in force. Airflow is asked once, and later versions come through the ledger."""

    def __init__(self, path: Path | None = None, *, only_file: bool = False) -> None:
        """Read what is published. The file at `path` applies if nothing is, and always with `only_file`."""
        self.path, self._only_file = path or paths.policy_path(), only_file
        self.text: str | None = None
        self.failure: DexRefusal | None = None
        """Why Airflow could not say what is published."""
        self.published = InForce()
        try:
            self.text = variables.read(variables.POLICY)
            self.published = versions.decoded(self.text) if self.text else _unpublished()
        except DecodeError:
            self.failure = DexRefusal(
                "policy_unreachable",
                f"Somebody has overwritten the Variable {variables.POLICY}. The DAG processor repairs it within "
                "seconds, so retry. If no DAG processor runs, delete the Variable. That does not reset the budgets.",
            )
        except DexRefusal as refusal:
            self.failure = refusal
        self._latest = self.published

    def in_force(self) -> InForce:
        """Return the policy in force. A file is read anew at each call."""
        if self.failure and not self._only_file:
            raise self.failure
        return self.published.with_file(self.path) if self._is_file() else self.published

    def as_far_as_known(self) -> InForce:
        """Return the policy in force without failing. Whatever cannot be read is left out."""
        with suppress(DexRefusal):
            return self.in_force()
        return replace(self.published, sources={})

    def latest(self, ledger: Ledger) -> InForce:
        """The policy for running work. The ledger is queried only once it has reported a later version."""
        if self._is_file():
            return self.in_force()
        key = self.published.publisher
        number = ledger.versions.get(key, 0)
        if number > self._latest.version and (body := publishers.version(ledger.database, key, number)):
            self._latest = versions.decoded(body)
        return self._latest

    def for_reading(self, ledger: Ledger) -> InForce:
        """The policy for a page or a report, whose host may lack an environment variable that the policy names."""
        in_force = self.in_force()
        try:
            for source in in_force.sources.values():
                source.read()
        except DexRefusal:
            with suppress(DexRefusal):
                if body := publishers.version(ledger.database, in_force.publisher, in_force.version):
                    kept = versions.decoded(body).sources
                    sources = {
                        name: replace(each, keys=kept[name].keys) for name, each in in_force.sources.items()
                    }
                    return replace(in_force, sources=sources)
        return in_force

    def says_observe(self, dag_id: str, conn_id: str, labels: Labels) -> bool:
        """Whether a policy that cannot be read says `observe` for the task, as far as can be told."""
        with suppress(DexRefusal):
            in_force = self.published.with_file(self.path) if self._is_file() else self.published
            return in_force.says_observe(dag_id, conn_id, labels)
        return False

    def switch_for(self, dag_id: str, conn_id: str, labels: Labels) -> switch.Switch | None:
        """Ask Airflow whether the budgets are switched off for a task. No answer means that they are not."""
        try:
            found = [each for each in switch.read(variables.read(switch.VARIABLE)) if each.covers(dag_id)]
            if not found:
                return None
            # An override can only narrow what the top of the file allows.
            for whose in ((), (dag_id, conn_id, labels)):
                allowed = self.in_force().policy(*whose).switch
                found = [each for each in found if each.is_on(time.time(), allowed)]
            return next(iter(found), None)
        except DexRefusal as refusal:
            log.warning("The budgets stay on. %s", refusal.message)
            return None

    def _is_file(self) -> bool:
        """Whether the file applies. `dag.test()` prefers the file to what a stopped DAG processor left behind."""
        if self._only_file or not self.published.sources:
            return True
        return variables.is_dag_test() and bool(self.published.stopped(time.time())) and self.path.exists()
