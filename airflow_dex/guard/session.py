"""Statements that change only the session: USE, ALTER SESSION, variables and transactions."""

from __future__ import annotations

from airflow_dex.guard import lexer, warehouses
from airflow_dex.guard.review import Review
from airflow_dex.guard.step import Step

TIMEOUT = "STATEMENT_TIMEOUT_IN_SECONDS"
TIMEOUT_CHANGE = (
    f"the session's {TIMEOUT} is how the budget is enforced, so SQL may not set or unset it. "
    "Remove the statement, and give the task a budget= of the length that you want."
)


def use(review: Review, step: Step) -> None:
    if step[1] == "WAREHOUSE" and step[2]:
        warehouses.use(review, step)
    elif step[1] not in ("ROLE", "SECONDARY") or not step[2]:
        spelt_out = step[1] in ("DATABASE", "SCHEMA") and step[2] not in ("", ".")
        name = step.name_or_string(2 if spelt_out else 1)
        is_schema = (spelt_out and step[1] == "SCHEMA") or (name is not None and len(name) > 1)
        if is_schema and name in (("CORTEX",), ("SNOWFLAKE", "CORTEX")):
            review.spend("ai_functions", step, "Making CORTEX the current schema")
        review.reader.use("SCHEMA" if is_schema else "DATABASE", name, certain=review.certain)


def alter(review: Review, step: Step) -> None:
    named = {lexer.stored(token).upper() for token in step.words if lexer.is_name(token)}
    values = dict(step.settings())
    if TIMEOUT in named or TIMEOUT in values:
        raise step.refusal("timeout_change", TIMEOUT_CHANGE)
    if "SEARCH_PATH" in values and review.reader.allowed:
        raise step.refusal(
            "source_not_allowed",
            "SEARCH_PATH changes what a bare name reads, so names could not be checked against "
            "snowflake.databases. Remove the statement, and qualify the names.",
        )
    if "CORTEX" in (values.get("SEARCH_PATH") or "").upper():
        review.spend("ai_functions", step, "Putting CORTEX on the search path")
    if "QUERY_TAG" in values or ("QUERY_TAG" in named and step[2] == "UNSET"):
        review.facts["query_tag"] = values.get("QUERY_TAG") or ""
    if "ABORT_DETACHED_QUERY" in named:
        review.facts["sets_abort_detached"] = True
    if "AUTOCOMMIT" in values or ("AUTOCOMMIT" in named and step[2] == "UNSET"):
        # Setting it commits, whatever the value.
        review.facts.update(autocommit=(values.get("AUTOCOMMIT") or "").upper() != "FALSE", transaction="end")


def begin(review: Review, step: Step) -> None:
    review.facts["transaction"] = "begin"


def end(review: Review, step: Step) -> None:
    review.facts["transaction"] = "end"
