"""Everything that airflow-dex itself sends to Snowflake, with the page that documents it and the privilege it needs.

A test fails if the product sends anything else. docs/reference/sent.md comes from here:

    python -m docgen

In a row, `<x>` is one name or value, `[ ]` is optional, `{A|B}` is a choice, and `...` is anything.
"""

from __future__ import annotations

from typing import NamedTuple


class Row(NamedTuple):
    syntax: str
    page: str | None
    """Under docs.snowflake.com/en/. None if Snowflake does not document it."""
    privilege: str
    sent_by: str


_SQL, _FUNCTION, _USAGE = "sql-reference/sql/", "sql-reference/functions/", "sql-reference/account-usage/"
_API, _TASKS = (
    "developer-guide/sql-api/reference",
    "developer-guide/snowflake-rest-api/tasks/tasks-introduction",
)
_NONE, _LISTS = "None", "Lists only objects on which the role has a privilege"
_PAGED = "[LIMIT <x> [FROM <x>]]"
_TASK = "/api/v2/databases/<x>/schemas/<x>/tasks/<x>"

LOOKED_UP = [
    "ALERTS",
    "APPLICATIONS",
    "BACKUP SETS",
    "COMPUTE POOLS",
    "CORTEX SEARCH SERVICES",
    "DATABASES",
    "DYNAMIC TABLES",
    "EVENT TABLES",
    "EXTERNAL TABLES",
    "FAILOVER GROUPS",
    "HYBRID TABLES",
    "ICEBERG TABLES",
    "INTERACTIVE TABLES",
    "LISTINGS",
    "MATERIALIZED VIEWS",
    "MODEL MONITORS",
    "NOTEBOOKS",
    "ONLINE FEATURE TABLES",
    "PIPES",
    "POSTGRES INSTANCES",
    "REPLICATION GROUPS",
    "SERVICES",
    "SNAPSHOT SETS",
    "STAGES",
    "STREAMLITS",
    "TABLES",
    "TASK GRAPHS",
    "TASKS",
    "VIEWS",
    "WAREHOUSES",
]
"""The kinds of object that can start outside spend, and have a SHOW of their own."""

# fmt: off
STATEMENTS = (
    Row("SHOW WAREHOUSES [LIKE <x>]", _SQL + "show-warehouses", _LISTS, "The gate"),
    Row("SHOW PARAMETERS [LIKE <x>]", _SQL + "show-parameters", _NONE, "The gate"),
    Row("SHOW VARIABLES", _SQL + "show-variables", _NONE, "The guard"),
    Row("SHOW LOCKS", _SQL + "show-locks", "Lists only the user's own, on tables that the role can see", "The gate"),
    Row("SHOW TRANSACTIONS", _SQL + "show-transactions", "Lists only the user's own", "The gate"),
    Row("ALTER SESSION SET STATEMENT_TIMEOUT_IN_SECONDS = <x>", _SQL + "alter-session", _NONE, "The gate"),
    Row("ALTER SESSION UNSET ABORT_DETACHED_QUERY", _SQL + "alter-session", _NONE, "The gate"),
    Row("USE WAREHOUSE <x>", _SQL + "use-warehouse", "USAGE on the warehouse", "The gate, `doctor`"),
    Row("USE DATABASE <x>", _SQL + "use-database", "USAGE on the database", "Estimates"),
    Row("USE SCHEMA <x>", _SQL + "use-schema", "USAGE on the schema", "Estimates"),
    Row("USE ROLE <x>", _SQL + "use-role", "The role is granted to the user", "The gate, after a task's own USE ROLE"),
    Row("USE SECONDARY ROLES ALL", _SQL + "use-secondary-roles", _NONE, "The gate, after a task has turned them on"),
    Row("EXPLAIN USING JSON ...", _SQL + "explain", "Those of the statement", "Estimates, reuse, `doctor`"),
    Row("SELECT ...", _SQL + "select", "SELECT on what it reads", "The gate, reuse, reports and checks"),
    Row("WITH ...", "sql-reference/constructs/with", "SELECT on what it reads", "`mutate`"),
    Row("BEGIN", _SQL + "begin", _NONE, "dbt's protection, the self-test"),
    Row("COMMIT", _SQL + "commit", _NONE, "dbt's protection, the self-test"),
    Row("ROLLBACK", _SQL + "rollback", _NONE, "A stop"),
    Row(f"SHOW [TERSE] DATABASES [LIKE <x>] {_PAGED}", _SQL + "show-databases", _LISTS, "Reuse, checks"),
    Row(f"SHOW TERSE SCHEMAS IN DATABASE <x> {_PAGED}", _SQL + "show-schemas", _LISTS, "Checks"),
    Row(f"SHOW OBJECTS [LIKE <x>] [IN SCHEMA <x>] [STARTS WITH <x>] {_PAGED}", _SQL + "show-objects", _LISTS, "Estimates, reuse, dbt's protection, checks"),
    Row("SHOW TERSE HYBRID TABLES IN DATABASE <x> LIMIT <x>", _SQL + "show-hybrid-tables", _LISTS, "The guard, before a clone"),
    Row("SHOW VIEWS LIKE <x> [IN SCHEMA <x>]", _SQL + "show-views", "Any on the view. A secure view's text takes OWNERSHIP", "Estimates, refreshes"),
    Row("SHOW COLUMNS IN {SCHEMA|TABLE|VIEW} <x>", _SQL + "show-columns", _LISTS, "Data checks"),
    Row("SHOW GRANTS ON ...", _SQL + "show-grants", "Any on the object", "Reuse, `doctor`"),
    Row("SHOW FUTURE GRANTS IN {SCHEMA|DATABASE} <x>", _SQL + "show-grants", "None named. If it fails, the build runs", "Reuse, `doctor`"),
    Row("SHOW GRANTS TO ROLE <x>", _SQL + "show-grants", "None named. It is sent only for the session's own roles", "`doctor`"),
    Row("DROP TABLE [IF EXISTS] <x> [CASCADE]", _SQL + "drop-table", "OWNERSHIP of the table", "dbt's protection"),
    Row("DROP VIEW [IF EXISTS] <x>", _SQL + "drop-view", "OWNERSHIP of the view", "dbt's protection, reuse"),
    Row("DROP DYNAMIC TABLE [IF EXISTS] <x>", _SQL + "drop-dynamic-table", "OWNERSHIP of the dynamic table", "dbt's protection"),
    Row("ALTER TABLE <x> RENAME TO <x>", _SQL + "alter-table", "OWNERSHIP of the table, and CREATE TABLE on the schema", "dbt's protection"),
    Row("ALTER TABLE <x> SWAP WITH <x>", _SQL + "alter-table", "OWNERSHIP of both tables", "dbt's protection, the self-test"),
    Row("ALTER VIEW <x> RENAME TO <x>", _SQL + "alter-view", "OWNERSHIP of the view", "dbt's protection"),
    Row("ALTER DYNAMIC TABLE <x> RENAME TO <x>", _SQL + "alter-dynamic-table", "OWNERSHIP, and CREATE DYNAMIC TABLE on the schema", "dbt's protection"),
    Row("CREATE [TRANSIENT] TABLE <x> {CLONE|LIKE} <x> COPY GRANTS", _SQL + "create-table", "CREATE TABLE on the schema, and SELECT on the table", "dbt's protection"),
    Row("CREATE OR REPLACE TEMPORARY VIEW <x> AS ...", _SQL + "create-view", "CREATE VIEW on the schema. Without it, the build runs", "Reuse"),
    Row("CREATE [OR REPLACE] TEMPORARY TABLE <x> ...", _SQL + "create-table", "USAGE on the schema", "Reuse, the self-test"),
    Row("ALTER WAREHOUSE <x> SUSPEND", _SQL + "alter-warehouse", "OPERATE on the warehouse", "Suspends, the self-test"),
    Row("ALTER WAREHOUSE <x> SET WAREHOUSE_SIZE = <x> [WAIT_FOR_COMPLETION = TRUE]", _SQL + "alter-warehouse", "MODIFY on the warehouse", "Resizes"),
    Row("SHOW PARAMETERS LIKE <x> IN WAREHOUSE <x>", _SQL + "show-parameters", "Any on the warehouse", "Work inside Snowflake"),
    Row("SHOW PARAMETERS IN TASK <x>", _SQL + "show-parameters", "Any on the task", "Task graphs"),
    Row("SHOW TASKS IN SCHEMA <x>", _SQL + "show-tasks", "Lists only tasks with OWNERSHIP, MONITOR or OPERATE", "Task graphs"),
    Row("EXECUTE TASK <x>", _SQL + "execute-task", "OWNERSHIP or OPERATE on the task. Its owner needs EXECUTE TASK", "Task graphs"),
    Row("SHOW DYNAMIC TABLES LIKE <x> IN SCHEMA <x>", _SQL + "show-dynamic-tables", "MONITOR, OPERATE or OWNERSHIP, to see the warehouse and the text", "Refreshes"),
    Row("ALTER DYNAMIC TABLE <x> REFRESH", _SQL + "alter-dynamic-table", "OPERATE on the dynamic table", "Refreshes"),
    Row("EXECUTE DBT PROJECT <x> [ARGS = <x>]", _SQL + "execute-dbt-project", "USAGE on the dbt project", "dbt project objects"),
    Row("SHOW {" + "|".join(LOOKED_UP) + "} [LIKE <x>] [IN SCHEMA <x>]", _SQL + "show", _LISTS, "The guard, before a CREATE with IF NOT EXISTS. Reuse, for a table's change tracking"),
    Row("DESCRIBE USER <x>", _SQL + "desc-user", "None for the user itself", "`gate_all`, before a second login with a task's own password"),
    Row("DESCRIBE TABLE <x>", _SQL + "desc-table", "Its own temporary table", "The self-test"),
    Row("INSERT INTO <x> VALUES ...", _SQL + "insert", "Its own temporary table", "The self-test"),
    Row("UPDATE <x> SET ...", _SQL + "update", "Its own temporary table", "The self-test"),
    Row("DELETE FROM <x> WHERE ...", _SQL + "delete", "Its own temporary table", "The self-test"),
    Row("TRUNCATE TABLE <x>", _SQL + "truncate-table", "Its own temporary table", "The self-test"),
    Row("ALTER TABLE <x> ADD COLUMN <x> INT", _SQL + "alter-table", "Its own temporary table", "The self-test"),
    Row("CALL SYSTEM$WAIT ( <x> )", _FUNCTION + "system_wait", _NONE, "The self-test"),
    Row("EXECUTE IMMEDIATE <x>", _SQL + "execute-immediate", _NONE, "The self-test"),
)

FUNCTIONS = (
    Row("SYSTEM$CANCEL_ALL_QUERIES", _FUNCTION + "system_cancel_all_queries", "None for the user's own. Otherwise OPERATE on the warehouse", "A stop"),
    Row("SYSTEM$CANCEL_QUERY", _FUNCTION + "system_cancel_query", "None for the user's own. Otherwise OPERATE on the warehouse", "A stop"),
    Row("SYSTEM$ABORT_SESSION", _FUNCTION + "system_abort_session", "None named", "Ending a killed try's session"),
    Row("SYSTEM$ABORT_TRANSACTION", _FUNCTION + "system_abort_transaction", "None for the user's own", "The same, if the session may not be ended"),
    Row("SYSTEM$USER_TASK_CANCEL_ONGOING_EXECUTIONS", _FUNCTION + "system_user_task_cancel_ongoing_executions", "OWNERSHIP or OPERATE on the task", "Task graphs"),
    Row("SYSTEM$LAST_CHANGE_COMMIT_TIME", _FUNCTION + "system_last_change_commit_time", "None named. If it fails, the table counts as changed", "Reuse, data checks"),
    Row("SYSTEM$WAIT", _FUNCTION + "system_wait", _NONE, "The self-test"),
    Row("TASK_HISTORY", _FUNCTION + "task_history", "Lists only tasks with OWNERSHIP, MONITOR or OPERATE", "Task graphs"),
    Row("RESULT_SCAN", _FUNCTION + "result_scan", "None for the session's own queries", "The gate, before a procedure"),
    Row("GET_DDL", _FUNCTION + "get_ddl", "Any on the object. A secure view takes OWNERSHIP", "Reuse, data checks"),
)

VIEWS = (
    Row("SNOWFLAKE.ACCOUNT_USAGE.WAREHOUSE_METERING_HISTORY", _USAGE + "warehouse_metering_history", "USAGE_VIEWER", "`reconcile`"),
    Row("SNOWFLAKE.ACCOUNT_USAGE.QUERY_HISTORY", _USAGE + "query_history", "GOVERNANCE_VIEWER", "`reconcile`, which also works without it"),
    Row("SNOWFLAKE.ACCOUNT_USAGE.SESSIONS", _USAGE + "sessions", "SECURITY_VIEWER", "`reconcile`, which also works without it"),
    Row("SNOWFLAKE.ACCOUNT_USAGE.QUERY_ATTRIBUTION_HISTORY", _USAGE + "query_attribution_history", "USAGE_VIEWER or GOVERNANCE_VIEWER", "`reconcile`"),
    Row("SNOWFLAKE.ACCOUNT_USAGE.QUERY_METERING_HISTORY", _USAGE + "query_metering_history", "USAGE_VIEWER or GOVERNANCE_VIEWER", "`reconcile`"),
    Row("SNOWFLAKE.ACCOUNT_USAGE.SERVERLESS_TASK_HISTORY", _USAGE + "serverless_task_history", "USAGE_VIEWER", "`reconcile`, after a task graph with serverless tasks"),
    Row("SNOWFLAKE.ACCOUNT_USAGE.TASK_HISTORY", _USAGE + "task_history", "USAGE_VIEWER", "`reconcile`, after serverless or accelerated work inside Snowflake"),
)

ENDPOINTS = (
    Row("POST /api/v2/statements", _API, "Those of the statement", "The SQL API, work inside Snowflake"),
    Row("GET /api/v2/statements/<x>", _API, "None named", "The SQL API, work inside Snowflake"),
    Row("POST /api/v2/statements/<x>/cancel", _API, "None named", "A stop"),
    Row(f"GET {_TASK}/current-graphs", _TASKS, "None named. The role must see the task", "Task graphs"),
    Row(f"GET {_TASK}/complete-graphs", _TASKS, "None named. The role must see the task", "Task graphs"),
    Row("GET /api/v2/results/<x>", "developer-guide/snowflake-rest-api/reference/task", "None named", "Task graphs, at the address that a 202 gives"),
    Row("POST /session/v1/login-request", None, "A login", "The connector"),
    Row("POST /session/token-request", None, "The session's own", "The connector"),
    Row("POST /session/heartbeat", None, "The session's own", "The connector, the proxy"),
    Row("POST /session", None, "The session's own", "The connector, to log out"),
    Row("POST /queries/v1/query-request", None, "Those of the statement", "The connector, the proxy"),
    Row("POST /queries/v1/abort-request", None, "The session's own", "The connector, the proxy"),
    Row("POST /queries/<x>/abort-request", None, "The session's own", "The proxy, for a client"),
    Row("GET /queries/<x>/result", None, "The session's own", "The connector, the proxy"),
    Row("GET /monitoring/queries/[/]<x>", None, "Unconfirmed. Without an answer, the gate uses its own timing", "The gate, through the connector"),
    Row("POST /telemetry/send", None, "The session's own", "The connector, the proxy"),
)
# fmt: on

#: Functions that need no privilege. Each is documented on the page of its own name, less any _LTZ.
PLAIN_FUNCTIONS = [
    "APPROX_COUNT_DISTINCT",
    "COALESCE",
    "COUNT",
    "CURRENT_ACCOUNT",
    "CURRENT_DATE",
    "CURRENT_REGION",
    "CURRENT_ROLE",
    "CURRENT_SECONDARY_ROLES",
    "CURRENT_TIMESTAMP",
    "CURRENT_TRANSACTION",
    "CURRENT_USER",
    "CURRENT_WAREHOUSE",
    "DATE_TRUNC",
    "HASH_AGG",
    "IFF",
    "IS_ROLE_IN_SESSION",
    "LAST_QUERY_ID",
    "LEFT",
    "LENGTH",
    "MAX",
    "MAX_BY",
    "MIN",
    "MIN_BY",
    "RANDOM",
    "ROW_NUMBER",
    "SUM",
    "TO_CHAR",
    "TO_TIMESTAMP_LTZ",
    "UPPER",
]


def as_markdown() -> str:
    plain = ", ".join(
        f"[{name}]({_address(_FUNCTION + name.lower().removesuffix('_ltz'))})" for name in PLAIN_FUNCTIONS
    )
    return "\n\n".join(
        [
            *("## Statements", _table(STATEMENTS)),
            *("## Functions", _table(FUNCTIONS), f"These need no privilege: {plain}."),
            *("## Views", _table(VIEWS)),
            *("## HTTP calls", _table(ENDPOINTS)),
        ]
    )


def _table(rows: tuple[Row, ...]) -> str:
    lines = ["| Sent | Page | Privilege | Sent by |", "|---|---|---|---|"]
    for row in rows:
        syntax = row.syntax.replace("|", " or ")
        page = f"[Docs]({_address(row.page)})" if row.page else "**Undocumented**"
        lines.append(f"| `{syntax}` | {page} | {row.privilege} | {row.sent_by} |")
    return "\n".join(lines)


def _address(page: str) -> str:
    return f"https://docs.snowflake.com/en/{page}"
