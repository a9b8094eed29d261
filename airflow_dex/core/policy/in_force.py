"""The policy in force in a deployment: the last good file of each bundle, and how they combine for a task."""

from __future__ import annotations

import hashlib
import time
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property, lru_cache
from pathlib import Path
from typing import Any

from airflow_dex.core.billing.budgets import Budget, TaskKey
from airflow_dex.core.policy import file
from airflow_dex.core.policy.file import NO_LABELS, Keys, PolicyFile
from airflow_dex.core.policy.labels import Labels
from airflow_dex.core.policy.mode import says_observe
from airflow_dex.core.policy.model import Event, Policy
from airflow_dex.core.policy.shared import ceiling_over, only_for, stamped
from airflow_dex.exceptions import DexRefusal

STOPPED_AFTER = 600.0
"""A publisher that has not looked at a bundle for this long has stopped. A slow bundle can hold it up for minutes."""

_says_observe = lru_cache(maxsize=64)(says_observe)


@dataclass(frozen=True)
class Source:
    """One policy file."""

    name: str
    content: bytes | None = None
    """The file's latest good version, with its variables not filled in."""
    commit: str = ""
    """The version of the bundle in which `content` was first seen."""
    digest: str = ""
    """A digest of `content` and the values of its variables."""
    problem: str = ""
    """Why the latest file is not in force."""
    broken: bytes | None = None
    """The content of the latest file, if that is readable but not in force."""
    is_missing: bool = False
    keys: Keys | None = None
    """The file's keys. A source from the ledger has these in place of `content`."""

    def read(self) -> PolicyFile:
        """Parse the file. With no good version, try the latest: this host may have a variable the publisher lacks."""
        return self._file

    @cached_property
    def _file(self) -> PolicyFile:
        if self.keys is not None:
            return file.of_keys(self.keys, self.name)
        if (content := self.broken if self.content is None else self.content) is None:
            raise DexRefusal("no_budget", self.problem)
        return file.parse(content, self.name)


@dataclass(frozen=True)
class Announcement:
    """An alert that concerns no one task."""

    event: Event
    message: str
    bundle: str | None = None
    """The one bundle whose notifiers get the alert, besides the deployment's. With None, every bundle's do."""
    at: float = field(default_factory=time.time)
    reached: tuple[str, ...] = ()
    """The notifiers that have sent the alert."""


@dataclass(frozen=True)
class InForce:
    sources: dict[str, Source] = field(default_factory=dict)
    """By bundle, the deployment's file first. A file that no bundle holds is under an empty name."""
    deployment: str = ""
    """The deployment's identity."""
    name: str = ""
    home: str = ""
    """A digest of the Airflow's addresses, which a copy of its database does not share."""
    version: int = 0
    """0 for a file that was not published."""
    since: float = 0.0
    checked: dict[str, float] = field(default_factory=dict)
    """By bundle, when a publisher last looked at it."""
    serial: int = 0
    """Counts every write, so that a publisher can tell another's from an old copy."""
    told: dict[str, float] = field(default_factory=dict)
    """The lasting troubles of which an alert has gone out, and when."""
    unsent: tuple[Announcement, ...] = ()
    """What a notifier has failed to send, oldest first."""

    def with_file(self, path: Path) -> InForce:
        """The same deployment, with this one file as its whole policy."""
        try:
            source = Source(str(path), file.content_of(path))
        except DexRefusal as refusal:
            if refusal.code != "no_budget":
                raise
            source = Source(str(path), problem=refusal.message)
        return replace(self, sources={"": source}, version=0, since=0.0)

    @property
    def main(self) -> Source:
        return next(iter(self.sources.values()))

    @property
    def publisher(self) -> str:
        return f"{self.deployment}/{self.home}"

    @property
    def scope(self) -> str | None:
        """The deployment whose spend its budgets count. With no identity, they count all."""
        return self.deployment or None

    @property
    def label(self) -> str:
        """The version, as entries name it. A file that was not published goes by its digest."""
        if self.version or not (self.sources and self.main.content):
            return str(self.version or "")
        return f"file {hashlib.blake2b(self.main.content, digest_size=4).hexdigest()}"

    def key(self, *ids: Any, **more: Any) -> TaskKey:
        """Build the key of work in this deployment, under this version."""
        return replace(TaskKey(*ids, **more), deployment=self.deployment, policy=self.label)

    # For a task

    def source_of(self, bundle: str) -> Source:
        return self.sources.get(bundle) or self.main

    def policy(self, dag_id: str = "", conn_id: str = "", labels: Labels = NO_LABELS) -> Policy:
        """Return a task's policy. Its bundle's file decides all but the deployment's budgets and what can lift them."""
        source, policy = self.source_of(labels.bundle), self.main.read().policy(dag_id, conn_id, labels)
        if source is not self.main:
            own = source.read().policy(dag_id, conn_id, labels)
            shared = (*(policy.shared or ()), *self._added(labels.bundle, own.shared or ()))
            approvals = policy.approvals if policy.shared else own.approvals
            own = own.model_copy(update={"approvals": approvals, "switch": policy.switch})
            policy = stamped(own, conn_id, labels, shared)
        if source.broken and _says_observe(source.broken, dag_id, conn_id, labels):
            return policy.model_copy(update={"budget": policy.budget.model_copy(update={"mode": "observe"})})
        return policy

    def says_observe(self, dag_id: str, conn_id: str, labels: Labels) -> bool:
        """Whether a policy that cannot be read here still says `observe` for the task."""
        source = self.source_of(labels.bundle)
        return says_observe(source.broken or source.content or b"", dag_id, conn_id, labels)

    # For the deployment

    def files(self) -> dict[str, PolicyFile]:
        """Return the files by bundle. Raise if the deployment's own is unreadable, and leave out any other that is."""
        self.main.read()
        found = {}
        for bundle, source in self.sources.items():
            with suppress(DexRefusal):
                found[bundle] = source.read()
        return found

    def sets(self, section: str, key: str) -> bool:
        """True if any file or override turns the key on, for any task."""
        layers = (
            keys
            for each in self.files().values()
            for keys in (each.base, *(its for _, its in each.overrides))
        )
        return any((keys.get(section) or {}).get(key) for keys in layers)

    @property
    def run_types(self) -> list[str]:
        """The types of run that some file treats in a way of their own."""
        return sorted({name for each in self.files().values() for name in each.names("run_types")})

    def budgets(self, now: float) -> list[Budget]:
        """Every day and named budget, for the periods that hold this time."""
        (_, main), *others = self.files().items()
        found = [
            *main.budgets,
            *(each for bundle, own in others for each in self._added(bundle, own.budgets)),
        ]
        return [replace(budget.at(now), deployment=self.deployment) for budget in found]

    def without_effect(self) -> Iterator[str]:
        """Say where a file tries to lift a budget that has one limit."""
        (_, main), *others = self.files().items()
        yield from main.without_effect()
        for _, own in others:
            yield from own.without_effect()
            for budget in own.budgets:
                if not (one := ceiling_over(budget, main.budgets_at_top)):
                    continue
                if budget.set_asides not in ((), one.set_asides):
                    yield (
                        f"In {own.path}, nothing can be set aside of the deployment's {one.name}. "
                        f"Move its set_aside to {main.path}."
                    )
                if one.limit != budget.limit:
                    yield (
                        f"In {own.path}, {budget.limit_key} cannot raise the deployment's limit, which stays "
                        f"{one.limit}. Remove it, or raise the one in {main.path}."
                    )

    def problems(self, bundle: str | None = None) -> list[str]:
        """Say which files are broken or missing."""
        return [
            f"{source.problem} "
            + (
                "No version of it has been good."
                if source.content is None
                else "Its last good version stays in force."
            )
            for name, source in self.sources.items()
            if source.problem and self.version and bundle in (None, name)
        ]

    def troubles(self, now: float) -> list[str]:
        """List the problems with the policy that every task's log and every page reports."""
        return [*self.problems(), *filter(None, [self.stopped(now)])]

    def stopped(self, now: float) -> str:
        """Return a warning if edits no longer reach the policy in force, or else an empty text."""
        late = [bundle for bundle in self.sources if self.checked.get(bundle, now) < now - STOPPED_AFTER]
        if not (late and self.version):
            return ""
        return (
            f"No DAG processor has looked at {self.sources[late[0]].name} for "
            f"{(now - self.checked[late[0]]) / 60:,.0f} minutes, so edits to it are not in force. Check that the DAG "
            "processor runs, has airflow-dex installed, and can refresh its bundles."
        )

    def _added(self, bundle: str, budgets: tuple[Budget, ...] | list[Budget]) -> list[Budget]:
        at_top = self.main.read().budgets_at_top
        return [only_for(each, f"bundle: {bundle}") for each in budgets if not ceiling_over(each, at_top)]
