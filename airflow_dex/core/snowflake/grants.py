"""The grants that some features need beyond what `setup-sql` always prints.

`doctor` checks them, the tests take them from here, and so does docs/reference/grants.md:

    python -m docgen
"""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, replace

from airflow_dex.guard import Name, display, quote


@dataclass(frozen=True)
class Grant:
    """
    >>> Grant("MODIFY", "WAREHOUSE", ("W",)).to("R"), Grant("MODIFY", "WAREHOUSE").to()
    ('GRANT MODIFY ON WAREHOUSE "W" TO ROLE "R"', 'GRANT MODIFY ON WAREHOUSE <name> TO ROLE <role>')
    """

    privilege: str
    kind: str
    name: Name = ()
    """Empty for the account, and where the user chooses the object."""

    def __str__(self) -> str:
        if self.kind == "DATABASE ROLE":
            return f"the database role {display(*self.name)}"
        return f"{self.privilege} on {display(*self.name) if self.name else 'the account'}"

    @property
    def target(self) -> str:
        """The object, as GRANT and SHOW GRANTS name it after ON."""
        return self.kind if self.kind == "ACCOUNT" else f"{self.kind} {quote(*self.name) or '<name>'}"

    def to(self, role: str | None = None) -> str:
        grantee = f"TO ROLE {quote(role) if role else '<role>'}"
        if self.kind == "DATABASE ROLE":
            return f"GRANT DATABASE ROLE {display(*self.name)} {grantee}"
        keeping = " COPY CURRENT GRANTS" if self.privilege == "OWNERSHIP" else ""
        return f"GRANT {self.privilege} ON {self.target} {grantee}{keeping}"


@dataclass(frozen=True)
class Feature:
    title: str
    """The subject of the sentence "... needs the grant"."""
    grants: tuple[Grant, ...]
    note: str = ""

    def on(self, name: Name = ()) -> list[Grant]:
        """The grants for one object. With none, only those that name no object of the user's."""
        fixed = [grant for grant in self.grants if grant.name or grant.kind == "ACCOUNT"]
        return fixed + [replace(grant, name=name) for grant in self.grants if name and grant not in fixed]


def _viewer(name: str) -> Grant:
    return Grant("USAGE", "DATABASE ROLE", ("SNOWFLAKE", name))


FEATURES: Mapping[str, Feature] = {
    "suspend": Feature(
        "Suspending a warehouse",
        (Grant("OPERATE", "WAREHOUSE"),),
        "For `suspend_when_done`, `DexSuspendWarehouseOperator` and the self-test. `setup-sql` prints it if "
        "`suspend_when_done` is on. It also lets the gate cancel what a dead worker left running as another user.",
    ),
    "resize": Feature(
        "Resizing a warehouse", (Grant("MODIFY", "WAREHOUSE"),), "For `resized` and its two operators."
    ),
    "reconcile": Feature(
        "Reconciling with the bill",
        (_viewer("USAGE_VIEWER"),),
        "`setup-sql` prints it if `snowflake.databases` lists SNOWFLAKE.ACCOUNT_USAGE.",
    ),
    "reconcile_shared": Feature(
        "Reconciling a warehouse that others use too, and measuring the gate's reach",
        (_viewer("GOVERNANCE_VIEWER"),),
        "It shows everybody's SQL to the role. `reconcile` also needs it for the query acceleration of a task graph.",
    ),
    "reconcile_clients": Feature(
        "Naming the clients that spend past the gate",
        (_viewer("SECURITY_VIEWER"),),
        "For `reconcile`, which also works without it. It shows everybody's logins and grants to the role.",
    ),
    "task_graph": Feature(
        "Running a task graph",
        (Grant("EXECUTE TASK", "ACCOUNT"),),
        "For `DexExecuteTaskOperator`. Grant it to the role that owns the tasks, which the operator's role must be "
        "or [inherit](../how-to/inside-snowflake.md#run-a-task-graph).",
    ),
    "serverless": Feature(
        "Running a serverless task",
        (Grant("EXECUTE MANAGED TASK", "ACCOUNT"),),
        "Grant it to the tasks' owner too.",
    ),
    "refresh": Feature(
        "Refreshing a dynamic table",
        (Grant("OPERATE", "DYNAMIC TABLE"),),
        "For `DexRefreshDynamicTableOperator`. The role must also "
        "[see what is upstream](../how-to/inside-snowflake.md#refresh-a-dynamic-table).",
    ),
    "dbt_project": Feature(
        "Running a dbt project object",
        (Grant("USAGE", "DBT PROJECT"),),
        "For `DexExecuteDbtProjectOperator`.",
    ),
}


def as_markdown() -> str:
    lines = ["| Feature | Grant | Notes |", "|---|---|---|"]
    for feature in FEATURES.values():
        statements = "<br>".join(f"`{grant.to()}`" for grant in feature.grants)
        lines.append(f"| {feature.title} | {statements} | {feature.note} |")
    return "\n".join(lines)
