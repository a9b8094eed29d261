"""Everything that airflow-dex reads of Snowflake or expects of it, with the source and the plausible readings.

The sandbox plays any of the readings, `selftest` finds the true one, and docs/reference/assumptions.md comes from here:

    python -m docgen
"""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Literal


@dataclass(frozen=True)
class Assumption:
    question: str
    source: str
    readings: Mapping[str, str]
    """By name. The first is the sandbox's default. There is only one where the source leaves no other."""
    handling: str
    """What the product does, so that it is right on each reading."""
    checked_by: Literal["selftest", "reconcile", "nothing"] = "selftest"


def _docs(page: str) -> str:
    return f"[Docs](https://docs.snowflake.com/en/{page})"


_SHOW = _docs("sql-reference/sql/show-warehouses")
_TIMEOUT = _docs("sql-reference/parameters#statement-timeout-in-seconds")
_BATCH = _docs("developer-guide/sql-api/submitting-multiple-statements")
_TOKEN = _docs("sql-reference/functions/system_last_change_commit_time")
_SPEC = "Snowflake's OpenAPI spec for tasks"
_NONE = "Unconfirmed"

ASSUMPTIONS: Mapping[str, Assumption] = {
    "updated_on": Assumption(
        "Does a suspend move `updated_on` in SHOW WAREHOUSES?",
        f"{_SHOW}: the prose says yes, and the samples of suspended warehouses say no",
        {"never": "No suspend does", "manual": "Only ALTER WAREHOUSE ... SUSPEND does", "any": "Each does"},
        "It dates a resize, and never the end of a cycle",
    ),
    "resume": Assumption(
        "How long does a resume take, and when is `resumed_on` stamped?",
        f"{_docs('user-guide/warehouses-tasks')}: usually seconds, which are not billed. The stamp is unconfirmed",
        {
            "instant": "Under a second",
            "slow_stamped_first": "Longer, and stamped at the start",
            "slow_stamped_last": "Longer, and stamped at the end",
        },
        "A cycle is charged from `resumed_on`. One that is stamped early is charged its resume too",
    ),
    "running": Assumption(
        "Does `running` still count a statement that has just ended?",
        _NONE,
        {"exact": "No", "lags": "Yes, for up to 10 s"},
        "A task is spared its tail only if the count is above what gated work can explain",
    ),
    "suspend_under_load": Assumption(
        "What does SHOW say of a warehouse that was suspended while a statement runs on?",
        "The live tests of Snowflake's Terraform provider saw SUSPENDED. The count is unconfirmed",
        {
            "suspended": "SUSPENDED, with the statement in `running`",
            "suspended_uncounted": "SUSPENDED, with `running` at 0",
            "suspending": "SUSPENDING",
        },
        "A suspend takes back idle time only. A statement is charged to its end",
    ),
    "columns": Assumption(
        "Does SHOW WAREHOUSES have the columns for clusters, acceleration and generation?",
        f"{_SHOW} lists them. The output in snowflake-cli's issue 2570 lacks them",
        {"all": "Yes", "fewer": "No"},
        "Without them, a warehouse is one Gen1 cluster with no acceleration",
    ),
    "timeout": Assumption(
        "How soon after its timeout does the server end a statement?",
        _NONE,
        {"prompt": "Within a second", "late": "Later"},
        "The watchdog cancels it one second after the timeout",
    ),
    "batch_timeout": Assumption(
        "Does the timeout bound a multi-statement request, or each statement in it?",
        _NONE,
        {"each": "Each statement", "whole": "The request"},
        "The watchdog cancels the request at its deadline",
    ),
    "block_timeout": Assumption(
        "Does the timeout bound a block or a CALL, or each statement in it?",
        f"{_docs('sql-reference/sql/execute-immediate')}: a block is one statement. The rest is unconfirmed",
        {"whole": "The block", "each": "Each statement"},
        "The watchdog cancels the block at its deadline",
    ),
    "stopped_transaction": Assumption(
        "What becomes of a transaction whose statement is stopped?",
        f"{_docs('sql-reference/transactions')}: that depends on TRANSACTION_ABORT_ON_ERROR",
        {"stays_open": "It stays open, and the next DDL commits it", "rolled_back": "It is rolled back"},
        "After the gate stops it, the session sends nothing more until a ROLLBACK has succeeded",
    ),
    "free_batch": Assumption(
        "Does a multi-statement request of free statements wake the warehouse?",
        f"{_BATCH}: it needs a valid one. The rest is unconfirmed",
        {"wakes": "Yes", "free": "No"},
        "It is reserved for, and charged unless the warehouse is seen to have stayed suspended",
    ),
    "result_cache": Assumption(
        "Does a repeated query use the warehouse?",
        f"{_docs('user-guide/querying-persisted-results')}: the cache is never guaranteed",
        {"missed": "Yes", "hit": "No: it is answered from the cache, within 5 s"},
        "As for `free_batch`. A short query is no evidence that the warehouse is still up",
    ),
    "abort_session": Assumption(
        "May a user end its own other sessions with SYSTEM$ABORT_SESSION?",
        f"{_docs('sql-reference/functions/system_abort_session')} names no privilege",
        {"allowed": "Yes", "denied": "No"},
        "If not, an ended try's statements are cancelled, and its transactions aborted",
    ),
    "ended_session": Assumption(
        "How does a session answer once it has expired or been ended?",
        "The connector's source has all three",
        {"gone": "390111", "expired": "390114", "renewal_fails": "390112, and then the renewal fails"},
        "The gate's own session logs in again and repeats the request",
    ),
    "query_status": Assumption(
        "Can another session of the same user read a query's status, start and end?",
        "The drivers' source. The endpoint is not documented",
        {"readable": "Yes", "empty": "No"},
        "If not, a statement is charged until its answer came, and an async one until its warehouse is idle",
    ),
    "queue_time": Assumption(
        "Does a query's status give its time in the warehouse's queue?",
        "Replies in GrowthBook's tests have it. For a query that was stopped, that is unconfirmed",
        {"given": "Yes", "absent": "No"},
        "If not, a stop is retried when the warehouse had a queue just before it, and the wait counts as work",
        "nothing",
    ),
    "write_plans": Assumption(
        "Does EXPLAIN give bytes for CREATE TABLE AS, MERGE, UPDATE and DELETE?",
        _NONE,
        {"planned": "Yes", "unplanned": "No"},
        "If not, an estimate takes the tables' sizes from SHOW",
    ),
    "token_cost": Assumption(
        "Does reading a table's change token and its GET_DDL use a warehouse?",
        "Two authors report that the token does not",
        {"free": "No", "wakes": "Yes"},
        "Each task that reuses checks. If it does, that is charged, and nothing is reused for a day. "
        "A profile reads it in a session with no warehouse",
    ),
    "status_size": Assumption(
        "Does a query's status say whether it used a warehouse?",
        "Replies in GrowthBook's tests have a size only if it did",
        {"given": "Yes", "absent": "No"},
        "If not, a reading counts as using the warehouse if that resumed just then, with no gated work on it",
        "nothing",
    ),
    "token_of_no_op": Assumption(
        "Does a committed DML that changes no row move the token?",
        f"{_TOKEN}: each DML does. For one that changes no row, that is unconfirmed",
        {"moved": "Yes", "kept": "No"},
        "A transaction that has changed no row is rolled back before its COMMIT",
    ),
    "token_of_ddl": Assumption(
        "Do SWAP, CLONE, UNDROP and ALTER TABLE move the token?",
        _NONE,
        {"kept": "No, and a clone has its source's", "moved": "Yes"},
        "A table is also known by its `created_on`, its rows and its definition",
    ),
    "added_column": Assumption(
        "Does EXPLAIN know that a column which was just added holds only its default?",
        _NONE,
        {"pruned": "Yes, so a filter for other values scans no partition", "scanned": "No"},
        "Until the self-test finds that it does, or that ALTER TABLE moves the token, reuse trusts a table only if "
        "a plan proves that its last column is not new, or has no values",
    ),
    "token_rights": Assumption(
        "Is SELECT on a table enough to read its token?",
        _NONE,
        {"select": "Yes", "more": "No"},
        "What reads a table whose token cannot be read is built",
        "nothing",
    ),
    "api_timeout": Assumption(
        "Which HTTP status does polling the SQL API give for a statement that timed out?",
        f"{_docs('developer-guide/sql-api/reference')} lists 408 for the submission only",
        {"422": "422", "408": "408"},
        "Either ends the request",
    ),
    "graph_calls": Assumption(
        "Do the REST calls that list a task graph's runs use a warehouse?",
        f"{_SPEC} says that they need one",
        {"wake": "Yes", "free": "No"},
        "They name a role and a reserved warehouse, which is charged for as long as it is seen up",
    ),
    "graph_reply": Assumption(
        "Do those calls answer at once?",
        f"{_SPEC} has both",
        {"at_once": "Yes, with 200", "accepted_first": "No: with 202, and a result to fetch"},
        "A 202 is followed to its result",
    ),
    "graph_times": Assumption(
        "In which time zone are their times?",
        f"{_SPEC}: its examples have no offset",
        {"local": "The account's, with no offset", "utc": "UTC, with no offset", "offset": "They have one"},
        "A run is dated by its `run_id`, which is its scheduled time, and that gives the offset",
    ),
    "graph_skips": Assumption(
        "Do those calls list a run whose root was skipped by its WHEN?",
        f"{_docs('sql-reference/functions/complete_task_graphs')}: the table function does not. "
        f"{_SPEC} has the state SKIPPED",
        {"unlisted": "No", "listed": "Yes, as SKIPPED"},
        "A skip is read from TASK_HISTORY, on the same warehouse",
        "nothing",
    ),
    "free_statements": Assumption(
        "Do SHOW, DESCRIBE, EXPLAIN, USE, ALTER SESSION, `select 1`, plain DDL or a cancel wake a warehouse?",
        _docs("user-guide/cost-optimize-cloud-services"),
        {"free": "No"},
        "The gate's own session sends nothing else",
    ),
    "session_timeout": Assumption(
        "Does a session's timeout replace its user's and its account's, upwards too?",
        _TIMEOUT,
        {"replaces": "Yes, and SHOW PARAMETERS gives the one in force"},
        "The gate reads the inherited timeout, and never sets a higher one",
    ),
    "token": Assumption(
        "Does each change to a standard table's rows show at once, in its token and in SHOW's `rows`?",
        _TOKEN,
        {"shows": "Yes, TRUNCATE too. A transaction that is rolled back leaves the token as it was"},
        "[Reuse](../reuse.md) and stored profiles rest on it. No other kind of table is trusted",
    ),
    "policies": Assumption(
        "Can a role tell that a masking or row access policy applies to what it reads?",
        f"{_docs('sql-reference/functions/get_ddl')} shows policies and tags, and "
        f"{_docs('user-guide/security-row-intro')} has a row access policy in EXPLAIN",
        {
            "shown": "Yes. A mask that comes from a tag on the schema or the database shows only as another plan"
        },
        "What reads a table with a policy or a tag is built, and so is what has another plan",
        "nothing",
    ),
    "request_tag": Assumption(
        "Does a QUERY_TAG among a request's parameters apply to that request alone?",
        "Snowpark's source sends its tags so",
        {"alone": "Yes"},
        "Once a session's tag has been changed, our keys go with each request",
        "nothing",
    ),
    "alter_session": Assumption(
        "Does setting the timeout commit an open transaction?",
        _docs("sql-reference/transactions"),
        {"keeps_transaction": "No"},
        "The gate lowers the timeout between the statements of a transaction",
    ),
    "cancel": Assumption(
        "May a user cancel the statements of its own other sessions?",
        _docs("sql-reference/functions/system_cancel_all_queries"),
        {"allowed": "Yes"},
        "The watchdog does",
    ),
    "suspend_check": Assumption(
        "How long after AUTO_SUSPEND does an idle warehouse suspend?",
        _docs("sql-reference/sql/alter-warehouse"),
        {"within_30_s": "Up to 30 s"},
        "Those seconds are charged as far as the warehouse is seen up, and `reconcile --apply` books the rest",
    ),
    "scale_in": Assumption(
        "How long does an extra cluster stay up once it is not needed?",
        f"{_docs('user-guide/warehouses-multicluster')}: after a sustained period of low load",
        {"minutes": "A few minutes"},
        "It is charged 2 minutes, or 5 under the economy policy, and then as far as it is seen up or down",
        "reconcile",
    ),
    "rates": Assumption(
        "What does a second cost?",
        f"{_docs('user-guide/cost-understanding-compute')}. The factors other than Gen1's and MEMORY_16X's, "
        "the serverless one, and each extra cluster's minimum are unconfirmed",
        {
            "published": "[The listed rates](../explanation/cost-model.md#rates), "
            "and 60 s at least for each start of compute"
        },
        "`snowflake.rates` corrects a factor, and `reconcile --apply` books any difference",
        "reconcile",
    ),
    "adaptive_rate": Assumption(
        "What does a query on an adaptive warehouse cost?",
        f"{_docs('user-guide/warehouses-adaptive')}: MAX_QUERY_PERFORMANCE_LEVEL bounds it. No rate is published",
        {"at_most_gen2": "At most what a Gen2 warehouse of that level would, for the query's seconds"},
        "It is charged that, and `reconcile --apply` corrects it either way. `snowflake.rates` sets another factor",
        "reconcile",
    ),
    "metering": Assumption(
        "When are the ACCOUNT_USAGE views complete?",
        f"{_docs('sql-reference/account-usage')}. "
        "The length of a row's period in SERVERLESS_TASK_HISTORY is unconfirmed",
        {"hours": "After 3 h, and a query's acceleration after 8 h"},
        "A later `reconcile --apply` books what came late. "
        "A serverless row of any length goes to the runs that it overlaps",
        "reconcile",
    ),
    "detached": Assumption(
        "What becomes of a statement whose client has died, with ABORT_DETACHED_QUERY on?",
        _docs("sql-reference/parameters#abort-detached-query"),
        {"aborted": "It is aborted 5 minutes after contact is lost"},
        "A dead worker's window is charged 5 minutes past its last renewal at most. `reconcile --apply` books any more",
        "reconcile",
    ),
    "api_resend": Assumption(
        "Does the SQL API recognise a request that is sent again?",
        _docs("developer-guide/sql-api/submitting-requests"),
        {"after_success": "Only once the first has succeeded"},
        "A request is sent again only when the first has ended, and a batch or a CALL never",
        "nothing",
    ),
    "graph_bounds": Assumption(
        "What bounds a task graph?",
        f"{_docs('user-guide/tasks-graphs')}. That a run ends only after its finalizer is unconfirmed",
        {"own_timeouts": "Each task's USER_TASK_TIMEOUT_MS, or else the root's"},
        "The longest path is reserved, and the graph is cancelled if it runs longer",
        "nothing",
    ),
    "background_work": Assumption(
        "What bounds a dynamic table's refresh, or a statement of a dbt project object?",
        _NONE,
        {"warehouse_timeout": "Only its warehouse's timeout. Stopping the caller starts no further step"},
        "One whole step is reserved beyond the caller's deadline",
        "nothing",
    ),
}


def readings(chosen: Mapping[str, str] | None = None) -> dict[str, str]:
    """A reading of each assumption: the chosen one, or else the first.

    >>> readings({"running": "lags"})["running"], readings()["running"]
    ('lags', 'exact')
    """
    for name, reading in (chosen or {}).items():
        if name not in ASSUMPTIONS:
            raise ValueError(f"{name!r} is not an assumption. Choose from {', '.join(ASSUMPTIONS)}.")
        if reading not in (known := ASSUMPTIONS[name].readings):
            raise ValueError(f"{reading!r} is not a reading of {name}. Choose from {', '.join(known)}.")
    return {name: next(iter(each.readings)) for name, each in ASSUMPTIONS.items()} | dict(chosen or {})


def as_markdown() -> str:
    lines = [
        "| Assumption | Readings | Source | What airflow-dex does | Checked by |",
        "|---|---|---|---|---|",
    ]
    for name, each in ASSUMPTIONS.items():
        answers = "<br>".join(f"`{reading}`: {text}" for reading, text in each.readings.items())
        cells = (f"`{name}`: {each.question}", answers, each.source, each.handling, each.checked_by)
        lines.append(f"| {' | '.join(cells)} |")
    return "\n".join(lines)
