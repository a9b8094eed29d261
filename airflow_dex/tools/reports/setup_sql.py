"""The statements that set Snowflake up for gated work, with no more privilege than it needs.

They only add. Nothing that exists is altered or replaced, and no other role's grants change.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from airflow_dex.core.policy.model import SnowflakeSection
from airflow_dex.core.snowflake.grants import FEATURES, Grant
from airflow_dex.guard import Name, has_pattern, quote

SAMPLE_DATA = "SNOWFLAKE_SAMPLE_DATA"
_READS = {"TABLES": "SELECT", "VIEWS": "SELECT", "DYNAMIC TABLES": "SELECT, MONITOR"}


@dataclass(frozen=True)
class Step:
    why: str
    statements: list[str]


def steps(
    sections: Sequence[SnowflakeSection], warehouse: str, role: str, user: str | None, credits: int
) -> list[Step]:
    """List the set-up steps. `sections` holds the policy's own `snowflake` section, then one for each override."""
    monitor = quote(f"{warehouse}_MONITOR")
    warehouses = {warehouse: sections[0].suspend_when_done}
    for listed in sections:
        for name in listed.named_warehouses():
            warehouses[name] = warehouses.get(name, False) or listed.suspend_when_done
    sources = [source for listed in sections for source in listed.databases if not has_pattern(source)]
    found = [
        Step(
            "Run this as ACCOUNTADMIN: no other role can create a resource monitor.",
            [f"CREATE ROLE IF NOT EXISTS {quote(role)}"],
        ),
        Step(
            "A backstop for work that does not pass the gate. It can overshoot.",
            [
                f"CREATE RESOURCE MONITOR IF NOT EXISTS {monitor} WITH CREDIT_QUOTA = {credits}\n"
                "  FREQUENCY = MONTHLY START_TIMESTAMP = IMMEDIATELY\n"
                "  TRIGGERS ON 80 PERCENT DO NOTIFY ON 100 PERCENT DO SUSPEND ON 110 PERCENT DO SUSPEND_IMMEDIATE"
            ],
        ),
        Step(
            "The cheapest warehouse, without query acceleration. One that exists keeps its settings and its monitor.",
            [
                f"CREATE WAREHOUSE IF NOT EXISTS {quote(warehouse)} WAREHOUSE_SIZE = XSMALL GENERATION = '1'\n"
                "  AUTO_SUSPEND = 60 AUTO_RESUME = TRUE INITIALLY_SUSPENDED = TRUE ENABLE_QUERY_ACCELERATION = FALSE\n"
                f"  RESOURCE_MONITOR = {monitor}",
                *(
                    Grant("USAGE, OPERATE" if is_suspended else "USAGE", "WAREHOUSE", (name,)).to(role)
                    for name, is_suspended in warehouses.items()
                ),
            ],
        ),
        Step(
            "Building in snowflake.dev_database.",
            list(dict.fromkeys(sql for listed in sections for sql in building(listed, role))),
        ),
        Step(
            "Reading snowflake.databases. Where it lists a schema or a table, run this again after tables are "
            "added or replaced.",
            list(dict.fromkeys(sql for source in sources for sql in reading(source, role))),
        ),
        Step(
            "The user of the Airflow connection.",
            [f"GRANT ROLE {quote(role)} TO USER {quote(user)}"] if user else [],
        ),
    ]
    return [step for step in found if step.statements]


def reading(source: Name, role: str) -> list[str]:
    """Return the grants to read a database, a schema or a table."""
    if source[0] == "SNOWFLAKE":
        feature = "reconcile_shared" if source[2:] == ("QUERY_HISTORY",) else "reconcile"
        return [grant.to(role) for grant in FEATURES[feature].on()]
    if source[0] == SAMPLE_DATA:
        return [Grant("IMPORTED PRIVILEGES", "DATABASE", source[:1]).to(role)]
    grants = [Grant("USAGE", "DATABASE", source[:1])]
    if len(source) == 1:
        grants += [
            Grant(privileges, f"{which} {kind} IN DATABASE", source)
            for kind, privileges in {"SCHEMAS": "USAGE", **_READS}.items()
            for which in ("ALL", "FUTURE")
        ]
    elif source[1] == "INFORMATION_SCHEMA":
        pass  # INFORMATION_SCHEMA takes no grants.
    elif len(source) == 2:
        # A future grant on the schema would switch off the database's there, for every role.
        grants.append(Grant("USAGE", "SCHEMA", source))
        grants += [Grant(privileges, f"ALL {kind} IN SCHEMA", source) for kind, privileges in _READS.items()]
    else:
        grants += [Grant("USAGE", "SCHEMA", source[:2]), Grant("SELECT", "TABLE", source)]
    return [grant.to(role) for grant in grants]


def building(listed: SnowflakeSection, role: str) -> list[str]:
    """Return the statements that let dbt build in the policy's target."""
    if not listed.dev_database:
        return []
    create = f"CREATE DATABASE IF NOT EXISTS {quote(listed.dev_database)}"
    if not listed.dev_schema:
        return [create, Grant("USAGE, CREATE SCHEMA", "DATABASE", (listed.dev_database,)).to(role)]
    schema = (listed.dev_database, listed.dev_schema)
    return [
        create,
        Grant("USAGE", "DATABASE", schema[:1]).to(role),
        f"CREATE SCHEMA IF NOT EXISTS {quote(*schema)}",
        Grant("USAGE, CREATE TABLE, CREATE VIEW, CREATE DYNAMIC TABLE", "SCHEMA", schema).to(role),
    ]
