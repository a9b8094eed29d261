"""Publishes each bundle's policy file to an Airflow Variable, from the DAG processor's loop.

It talks only to Airflow's database. The ledger and the notifiers can be slow, so `rounds` has them in another process.
"""

from __future__ import annotations

import logging
import secrets
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from airflow.models.dagbundle import DagBundleModel
from airflow.utils.session import create_session
from msgspec import DecodeError
from sqlalchemy import make_url, select

from airflow_dex.core.policy import file, versions
from airflow_dex.core.policy.in_force import InForce
from airflow_dex.core.policy.versions import View
from airflow_dex.exceptions import DexRefusal
from airflow_dex.integration.deployment import rounds, switching
from airflow_dex.integration.task import paths, variables
from airflow_dex.integration.task.live_policy import configured_name
from airflow_dex.integration.task.processes import digest

log = logging.getLogger(__name__)

EVERY = 2.0
_CHECKS_IN_EVERY = 60.0
_KEEPS_IDENTITY = "Ties this Airflow to its Snowflake spend. Do not delete it, or copy it to another Airflow."


class Publisher:
    def __init__(self) -> None:
        self._next_turn, self._rounds = 0.0, rounds.Rounds()
        self._last: InForce | None = None
        """The latest policy that this publisher wrote or trusted. It is used to repair the Variable."""
        self._seen: dict[str, View] = {}
        self._published: dict[str, View] = {}

    def take_turn(self, bundles: Sequence[Any], commits: Mapping[str, str | None]) -> None:
        if time.monotonic() >= self._next_turn:
            self._next_turn = time.monotonic() + EVERY
            if in_force := self.publish(bundles, commits, time.time()):
                switches = switching.date(in_force)
                self._rounds.start_if_due((in_force.version, in_force.problems(), switches))

    def publish(
        self, bundles: Sequence[Any], commits: Mapping[str, str | None], now: float
    ) -> InForce | None:
        """Publish any changes, and return the policy in force. None until some bundle has had a policy file."""
        latest = _latest_versions()
        # A processor that lags behind another would look like a revert.
        current = [
            each
            for each in bundles
            if each.is_initialized and commits.get(each.name) == latest.get(each.name)
        ]
        seen = dict(_views(current, commits))
        # An editor or a sync may have written only part of a file so far.
        settled = {name: view for name, view in seen.items() if self._seen.get(name, view) == view}
        # Two processors may see different copies of a plain folder, so each publishes only what changes in its own.
        new = {name: view for name, view in settled.items() if view != self._published.get(name)}
        order = [""] if _is_absolute() else list(dict.fromkeys([*paths.bundle_names(), *sorted(latest)]))
        self._seen |= seen

        def revise(text: str | None) -> str | None:
            before = self._trusted(text)
            after = versions.revised(before, new, [name for name in order if not name or name in latest], now)
            if not (after.sources or before.deployment):
                return text
            name = configured_name()
            identity = after.deployment or _kept_identity() or name or secrets.token_hex(6)
            after = replace(after, deployment=identity, name=name, home=_home())
            if after != before or any(
                after.checked.get(each, 0) < now - _CHECKS_IN_EVERY for each in settled
            ):
                checked = {each: at for each, at in after.checked.items() if each in order}
                after = replace(after, checked=checked | dict.fromkeys(settled, now), serial=after.serial + 1)
            if after.version != before.version:
                log.info("Version %d of the policy is in force.", after.version)
            self._last = after
            return versions.encoded(after)

        variables.change(variables.POLICY, rounds.DESCRIPTION, revise)
        if last := self._last:
            variables.change(variables.IDENTITY, _KEEPS_IDENTITY, lambda _: last.publisher)
        self._published |= settled
        return self._last

    def _trusted(self, text: str | None) -> InForce:
        """The policy in the Variable, or our last one if a task, a person or an import has overwritten it."""
        with suppress(DecodeError):
            stored = versions.decoded(text or "")
            if not self._last or stored == self._last:
                return stored
            if stored.serial > self._last.serial and stored.home == self._last.home:
                return stored
        if self._last:
            log.warning("Somebody has changed the Variable %s, which is put back.", variables.POLICY)
        return self._last or InForce()


def _views(bundles: Sequence[Any], commits: Mapping[str, str | None]) -> Iterator[tuple[str, View]]:
    if _is_absolute():
        yield "", _view(paths.policy_path(), str(paths.policy_path()))
        return
    for bundle in bundles:
        name = f"{paths.policy_path(Path())} of the bundle {bundle.name}"
        yield bundle.name, _view(paths.policy_path(Path(bundle.path)), name, commits.get(bundle.name) or "")


def _view(path: Path, name: str, commit: str = "") -> View:
    try:
        return View(name, file.content_of(path), commit=commit)
    except DexRefusal as refusal:
        return View(name, None, "" if refusal.code == "no_budget" else refusal.message, commit)


def _is_absolute() -> bool:
    return paths.policy_path(Path()).is_absolute()


def _latest_versions() -> dict[str, str | None]:
    """The latest version of each active bundle that any processor has seen."""
    with create_session() as session:
        rows = session.execute(select(DagBundleModel.name, DagBundleModel.version).filter_by(active=True))
        return dict(rows.tuples().all())


def _kept_identity() -> str:
    """The identity that this Airflow last published under. A Variable imported from another Airflow does not count."""
    identity, _, home = (variables.read(variables.IDENTITY) or "").partition("/")
    return identity if home == _home() else ""


def _home() -> str:
    address = make_url(paths.option("database", "sql_alchemy_conn"))
    return digest(
        str(address.host), str(address.port), str(address.database), paths.option("api", "base_url")
    )
