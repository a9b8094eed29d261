"""The rules for one request, and what has been found in it so far."""

from __future__ import annotations

from collections.abc import Callable, Collection
from dataclasses import dataclass
from typing import Any

from airflow_dex.exceptions import Code, DexRefusal
from airflow_dex.guard.ddl import Head
from airflow_dex.guard.names import Name, display, is_among
from airflow_dex.guard.sources import DEFAULT_SEARCH_PATH, Reader, Sources, resolve
from airflow_dex.guard.spend import OUTSIDE_SPEND
from airflow_dex.guard.step import Step
from airflow_dex.guard.variables import Variables
from airflow_dex.guard.verdict import Access, Cost, Verdict, WarehouseChange

_OF_THE_ACCOUNT = ("WAREHOUSE", "POOL", "GROUP", "DATABASE", "INSTANCE", "DEPLOYMENT", "LISTING")
_SHOWN_AS = {
    "ADAPTIVE WAREHOUSE": "WAREHOUSE",
    "INTERACTIVE WAREHOUSE": "WAREHOUSE",
    "DYNAMIC ICEBERG TABLE": "DYNAMIC TABLE",
}
"""The kinds that have no SHOW of their own."""


@dataclass(frozen=True)
class Known:
    """What only a running task can tell the guard. Each is asked only when the verdict depends on it."""

    variable: Callable[[str], str | None] = lambda name: None
    """The text of a session variable, by its name in upper case."""
    exists: Callable[[str, Name], bool] = lambda kind, name: False
    """By kind, such as DYNAMIC TABLE, and full name."""
    has_hybrid_tables: Callable[[str], bool | None] = lambda database: None
    """Whether the database has a hybrid table that the role can see, and so would clone. None if unknown."""
    search_path: Callable[[], str] = lambda: DEFAULT_SEARCH_PATH
    """The session's SEARCH_PATH."""


class Review:
    def __init__(
        self,
        access: Access,
        listed: Collection[str] | None,
        allow: Collection[str],
        sources: Sources,
        known: Known,
    ) -> None:
        self.access = access
        self.listed = listed
        self.allow = allow
        self.reader = Reader(sources, known.search_path)
        self.known = known
        self.variables = Variables(known.variable)
        self.is_lone = False  # the request is one plain statement
        self.in_code = False
        self.certain = True  # the current step runs exactly once, unless the request fails
        self.cost = Cost.FREE
        self.current: dict[str | None, None] = {None: None}  # the warehouses that the session may be on
        self.unlisted: Step | None = None  # the CREATE WAREHOUSE that took the session off the list
        self.used: dict[str | None, None] = {}
        self.changes: list[WarehouseChange] = []
        self.outside: set[str] = set()
        self.allowed: set[str] = set()  # the part of `outside` that the policy has to allow
        self.named: dict[str, None] = {}  # the warehouses that the policy has to list
        self.roles: list[str] = []
        self.removes = False  # an earlier step may have dropped or renamed something
        self.facts: dict[str, Any] = {}  # the verdict's other fields; a later step overrides an earlier one

    def charge(self, cost: Cost) -> None:
        if cost is Cost.FREE:
            return
        if self.unlisted:
            raise self.unlisted.refusal(
                "warehouse_not_listed",
                "CREATE WAREHOUSE moves the session to the new warehouse, which is not listed, and later "
                "statements would run there. Follow it with USE WAREHOUSE and a listed one.",
            )
        self.cost = max(self.cost, cost)
        self.used.update(self.current)
        if len(self.current) > 1:
            self.current = dict([self.current.popitem()])  # the others are counted now

    def spend(self, kind: str, step: Step, what: str, index: int = 0, fix: str = "Remove it") -> None:
        if kind not in self.allow:
            code: Code = "dynamic_sql" if kind == "dynamic_sql" else "outside_spend"
            fix = "Write the SQL out as one literal" if kind == "dynamic_sql" else fix
            raise step.refusal(
                code,
                f"{what} can spend outside the budget ({OUTSIDE_SPEND[kind]}). "
                f"{fix}, or add {kind} to snowflake.allow_outside_spend.",
                index,
            )
        self.outside.add(kind)
        self.allowed.add(kind)

    def exists(self, target: Head) -> bool:
        """Whether the object of a CREATE ... IF NOT EXISTS is surely there already."""
        depth = 1 if target.kind.endswith(_OF_THE_ACCOUNT) else 3
        names = [resolve(target.name, place, depth) for place in self.reader.places]
        if target.kind.endswith("FUNCTION"):  # Its name alone does not identify it.
            return False
        kind = _SHOWN_AS.get(target.kind, target.kind)
        return not self.removes and all(name and self.known.exists(kind, name) for name in names)

    def needs_write(self, step: Step, what: str, index: int = 0) -> None:
        if self.access == "read":
            message = f'{what} is not read-only. Pass access="write" if the task is meant to do this.'
            raise step.refusal("not_read_only", message, index)

    def is_listed(self, warehouse: str | None) -> bool:
        return self.access == "write" if self.listed is None else is_among(warehouse, self.listed)

    def not_listed(self, step: Step, index: int, warehouse: str | None) -> DexRefusal:
        listed = ", ".join(sorted(map(display, self.listed or ()))) or "none"
        if warehouse is None:
            cause, fix = (
                "the warehouse is named at run time",
                "Write the name of one in the SQL, or send the statements one by one",
            )
        else:
            what = (
                "the warehouse named in a string"
                if step.hides_name(index)
                else f"warehouse {display(warehouse)}"
            )
            cause, fix = f"{what} is not listed", "Use one of those, or add it to snowflake.other_warehouses"
        return step.refusal("warehouse_not_listed", f"{cause} (listed: {listed}). {fix}.", index)

    def verdict(self, statements: int) -> Verdict:
        return Verdict(
            cost=self.cost,
            statements=statements,
            warehouses=tuple(self.used) or (None,),
            warehouse_changes=tuple(self.changes),
            outside_spend=frozenset(self.outside),
            creates=tuple(self.reader.created),
            fallbacks=tuple(self.reader.fallbacks),
            needs_listing=tuple(self.named),
            needs_allowing=frozenset(self.allowed),
            reads=tuple(self.reader.read),
            reads_unknown=self.reader.reads_unknown,
            reads_short_name=self.reader.reads_short_name,
            variables=tuple(self.variables.assigned.items()),
            roles=tuple(self.roles),
            **self.facts,
        )
