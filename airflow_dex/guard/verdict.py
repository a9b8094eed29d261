"""What the guard found out about a request that it lets through."""

from __future__ import annotations

from dataclasses import dataclass
from enum import IntEnum
from typing import Literal

Access = Literal["read", "write"]

ALL_ROLES = ""


class Cost(IntEnum):
    """How a statement relates to a warehouse. A request costs as much as its most expensive statement."""

    FREE = 0
    """Documented to need none: SHOW, DESCRIBE, EXPLAIN, USE, COMMIT, GRANT, DROP, plain DDL, a cancel."""
    LIGHT = 1
    """Probably needs none, but is admitted in case: ``select 1``, ``select current_warehouse()``."""
    BILLED = 2
    """Everything else, the unknown included."""


@dataclass(frozen=True)
class WarehouseChange:
    """An ALTER WAREHOUSE on a listed warehouse, as far as it bears on the bill."""

    warehouse: str | None
    """None stands for the session's warehouse."""
    settings: tuple[tuple[str, str | None], ...] = ()
    """Upper-case property names with their values as text; None for UNSET or NULL."""
    resumes: bool = False
    creates: bool = False


@dataclass(frozen=True)
class Verdict:
    """One request: a single statement, a batch or a block. Names are as Snowflake stores them."""

    cost: Cost
    statements: int = 1
    """How many top-level statements the request has."""
    warehouses: tuple[str | None, ...] = (None,)
    """Where the LIGHT and BILLED statements run. None stands for the session's warehouse."""
    leaves_warehouse: str | None = None
    """The session's warehouse afterwards, when the request has a USE WAREHOUSE."""
    warehouse_changes: tuple[WarehouseChange, ...] = ()
    runs_code: bool = False
    """A CALL, block or EXECUTE IMMEDIATE: afterwards the session's timeout and warehouse are unknown."""
    transaction: Literal["begin", "end"] | None = None
    """The last thing that the request does to the transaction. DDL ends one."""
    writes_rows: bool = False
    """True if the request has DML, which opens a transaction when autocommit is off."""
    query_tag: str | None = None
    """The tag that the request sets; an empty string for UNSET."""
    outside_spend: frozenset[str] = frozenset()
    """The allowed kinds of spend in it that no warehouse window covers."""
    explainable: bool = False
    """One statement that reads a relation and has a plan: a query, DML from a query, or CTAS."""
    creates: tuple[tuple[str, ...], ...] = ()
    """The full names of the relations that it creates and leaves standing."""
    fallbacks: tuple[tuple[str, ...], ...] = ()
    """Allowed relations that are read by a bare name, where the search path has a schema that is not allowed.

    If one does not exist, or that schema comes first, Snowflake may read the relation of that name there instead.
    """
    autocommit: bool | None = None
    """What the request sets AUTOCOMMIT to. UNSET counts as on, Snowflake's default."""
    sets_abort_detached: bool = False
    """True if the request sets or unsets ABORT_DETACHED_QUERY."""
    timeout: str | None = None
    """The STATEMENT_TIMEOUT_IN_SECONDS that the request sets; an empty string for UNSET."""
    sets_unknown: bool = False
    """True if the request may set the timeout or the tag to a value that only the session can tell."""
    variables: tuple[tuple[str, str | None], ...] = ()
    """The session variables that it sets, with their text where that is known."""
    roles: tuple[str, ...] = ()
    """The roles that the request takes on. `ALL_ROLES` stands for secondary roles, and for a role named at run time."""
    needs_listing: tuple[str, ...] = ()
    """The warehouses that the request names, and that are refused unless they are listed."""
    needs_allowing: frozenset[str] = frozenset()
    """The part of `outside_spend` that is refused unless it is allowed."""
    reads: tuple[tuple[str, ...], ...] = ()
    """The full names of what it reads. They are found only for a list of sources, or with `collects`."""
    reads_unknown: bool = False
    """True if the request also reads something whose name is not known, so no list of sources would admit it."""
    reads_short_name: bool = False
    """True if the session's database or schema completes a name that the request reads."""
    has_chain: bool = False
    """True if the request joins statements with `->>`. Those count as one in `statements`."""

    @property
    def has_steps(self) -> bool:
        """Whether each statement in it may start the server's timeout anew."""
        return self.statements > 1 or self.runs_code
