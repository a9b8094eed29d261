"""The guard, with what only a running task knows: where its session stands, and what exists."""

from __future__ import annotations

from dataclasses import replace

from airflow_dex.core.gate.session import Session
from airflow_dex.core.snowflake import catalog
from airflow_dex.exceptions import DexRefusal
from airflow_dex.guard import Cost, Name, Sources, Verdict, check, display


class Guard:
    def __init__(self) -> None:
        self.created: set[Name] = set()
        """A task may read what it has created."""
        self._unambiguous: set[Name] = set()

    def check(self, session: Session, sql: str) -> Verdict:
        rules = session.rules
        listed = rules.account.policy.snowflake
        allowed = (*rules.sources, *self.created) if rules.sources else ()
        sources = Sources(allowed, session.database, session.schema)
        verdict = check(
            sql, rules.access, warehouses=listed.warehouses, allow=listed.allow_outside_spend, sources=sources
        )
        for name in set(verdict.fallbacks) - self.created - self._unambiguous:
            public, metadata = (name[0], "PUBLIC", name[2]), rules.account.metadata
            if catalog.exists(metadata, public) and not catalog.exists(metadata, name):
                raise DexRefusal(
                    "source_not_allowed",
                    f"{display(*name)} does not exist, so Snowflake would read {display(*public)}, which is not "
                    "allowed. Correct the name, or add that schema to snowflake.databases.",
                )
            self._unambiguous.add(name)
        if rules.also_check:
            rules.also_check(session, verdict)
        if verdict.statements > 1 and session.warehouse:
            # A batch needs the session's warehouse whatever is in it, and may keep that up throughout.
            within = verdict.warehouses if verdict.cost else ()
            return replace(verdict, cost=Cost.BILLED, warehouses=tuple(dict.fromkeys([*within, None])))
        return verdict
