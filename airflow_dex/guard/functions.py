"""Finds the calls that do more than compute a value, however their names are quoted or qualified."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator
from typing import NamedTuple

from airflow_dex.guard import lexer
from airflow_dex.guard.step import Step
from airflow_dex.guard.verdict import Cost
from airflow_dex.guard.words import words

_INFORMATION = words(
    """ALLOWLIST ALLOWLIST_PRIVATELINK BEHAVIOR_CHANGE_BUNDLE_STATUS CLIENT_VERSION_INFO CLUSTERING_DEPTH
    CLUSTERING_INFORMATION CLUSTERING_RATIO CURRENT_USER_TASK_NAME DATABASE_REFRESH_HISTORY
    DATABASE_REFRESH_PROGRESS DATABASE_REFRESH_PROGRESS_BY_JOB ESTIMATE_QUERY_ACCELERATION
    EXPLAIN_JSON_TO_TEXT EXPLAIN_PLAN_JSON EXTERNAL_TABLE_PIPE_STATUS GET_COMPUTE_POOL_STATUS
    GET_PREDECESSOR_RETURN_VALUE GET_SERVICE_LOGS GET_SERVICE_STATUS GET_SNOWFLAKE_PLATFORM_INFO GET_TAG
    GET_TAG_ALLOWED_VALUES GET_TAG_ON_CURRENT_COLUMN GET_TAG_ON_CURRENT_TABLE GET_TASK_GRAPH_CONFIG
    LAST_CHANGE_COMMIT_TIME PIPE_STATUS SHOW_ACTIVE_BEHAVIOR_CHANGE_BUNDLES SHOW_STREAMLITS_IN_ACCOUNT
    STREAM_BACKLOG STREAM_GET_TABLE_TIMESTAMP STREAM_HAS_DATA TASK_RUNTIME_INFO TYPEOF"""
)
_CANCELS = words(
    """SYSTEM$ABORT_SESSION SYSTEM$ABORT_TRANSACTION SYSTEM$CANCEL_ALL_QUERIES SYSTEM$CANCEL_QUERY
    SYSTEM$USER_TASK_CANCEL_ONGOING_EXECUTIONS"""
)
_SPENDS = {
    "AI_GENERATE_TABLE_DESC": "ai_functions",
    "CORTEX_SEARCH_BATCH": "ai_functions",
    "EXECUTE_AI_EVALUATION": "ai_functions",
    "SUMMARIZE_AGG": "ai_functions",
    "SYSTEM$BULK_UPDATE_WH": "warehouses",
    "SYSTEM$CLASSIFY_SCHEMA": "classification",
    "SYSTEM$MANAGE_SEMANTIC_VIEW_MATERIALIZATIONS_FROM_YAML": "dynamic_tables",
    "SYSTEM$PIPE_FORCE_RESUME": "pipes",
    "SYSTEM$SCHEDULE_ASYNC_REPLICATION_GROUP_REFRESH": "replication",
    "SYSTEM$TASK_DEPENDENTS_ENABLE": "tasks",
    "SYSTEM$TRIGGER_LISTING_REFRESH": "replication",
}
# Named like AI functions, but they bill only the warehouse's time.
_BILL_NO_TOKENS = words(
    "AI_COUNT_TOKENS COUNT_TOKENS SPLIT_TEXT_MARKDOWN_HEADER SPLIT_TEXT_RECURSIVE_CHARACTER"
)
_OF_CORTEX = words(
    """CLASSIFY_TEXT COMPLETE EMBED_TEXT_768 EMBED_TEXT_1024 ENTITY_SENTIMENT EXTRACT_ANSWER FINETUNE PARSE_DOCUMENT
    SEARCH_PREVIEW SENTIMENT SUMMARIZE TRY_COMPLETE"""
)
"""A bare name finds these only if SNOWFLAKE.CORTEX is on the search path."""
_SUSPECT = re.compile(
    rf'"?(?:SYSTEM\$|AI_|(?:CORTEX|(?:GET)?NEXTVAL|IDENTIFIER|TO_QUERY|{"|".join(map(re.escape, _SPENDS))})"?$)',
    re.IGNORECASE,
)
# After one of these, ``name (`` is an object with its columns or arguments, and no call in an expression.
_NAMES_AN_OBJECT = words("INTO TABLE VIEW EXISTS RECURSIVE REFERENCES FUNCTION PROCEDURE")
_SPELLS_NO_CALL = words("( , SELECT AS AND OR NOT IN WHERE WHEN THEN ELSE CAST SET LAST_QUERY_ID")


class Call(NamedTuple):
    at: int
    label: str
    spend: str | None = None
    query: int | None = None
    """Where the string is that holds the query it runs."""
    may_be_users: bool = False
    """True if only the name suggests that the function is Snowflake's."""


def calls(step: Step, search_path: Callable[[], str] = lambda: "") -> Iterator[Call]:
    """Every call that read access refuses."""
    yield from _predictions(step)
    for index, token in enumerate(step.tokens) if not _OF_CORTEX.isdisjoint(step.words) else ():
        is_bare_call = token in _OF_CORTEX and step[index + 1] == "(" and step[index - 1] != "."
        if is_bare_call and not _names_an_object(step, index) and "CORTEX" in search_path().upper():
            yield Call(index, token, "ai_functions", may_be_users=True)
    suspects = set(filter(_SUSPECT.match, step.words))
    end = 0
    for index, token in enumerate(step.tokens) if suspects else ():
        if token not in suspects or index < end:
            continue
        start = index
        while step[start - 1] == "." and (lexer.is_name(step[start - 2]) or step[start - 2] == "."):
            start -= 1 if step[start - 2] == "." else 2
        name, end = step.name(start)
        parts = [part.upper() for part in name or ()]
        if parts[-1:] == ["NEXTVAL"] and (len(parts) > 1 or step[start - 1] == "."):
            yield Call(start, "NEXTVAL")
        elif (
            step[end] == "("
            and not _names_an_object(step, start)
            and (call := _call(step, start, end, parts))
        ):
            yield call
            if call.label.startswith("SYSTEM$CLASSIFY") and _asks_for_ai_mode(step):
                yield Call(start, "A classification's AI mode", "ai_functions")


def _asks_for_ai_mode(step: Step) -> bool:
    return any(
        token.lower() == "'ai_mode'" and step[index + 2] != "FALSE" for index, token in enumerate(step.tokens)
    )


def _predictions(step: Step) -> Iterator[Call]:
    """SQL does not tell a model that Snowflake's AI service runs from one that runs on the warehouse."""
    for index, token in enumerate(step.tokens) if "!" in step.words else ():
        method = lexer.stored(step[index + 1]).upper() if token == "!" else ""
        if method.startswith("PREDICT") and step[index + 2] == "(":
            yield Call(index, f"A model's {method}", "ai_functions")


def _names_an_object(step: Step, start: int) -> bool:
    before = step[start - 1]
    is_alias = before == ")" or (before == "AS" and (step[start - 2] == ")" or "FROM" in step.words))
    return before in _NAMES_AN_OBJECT or is_alias or step.cte_body(start) is not None


def _call(step: Step, start: int, end: int, parts: list[str]) -> Call | None:
    if not parts:
        return Call(
            start, "a function named at run time", None if step[start - 1] == "CALL" else "dynamic_sql"
        )
    function, hidden = parts[-1], step[end - 1] == ")"
    label = "a function named by IDENTIFIER()" if hidden else function
    is_snowflakes = len(parts) == 1 or parts[0] == "SNOWFLAKE" or parts[:-1] == ["CORTEX"]
    if function in _BILL_NO_TOKENS and not hidden:
        return None
    if function in _SPENDS and (is_snowflakes or function.startswith("SYSTEM$")):
        return Call(start, label, _SPENDS[function])
    if is_snowflakes and (
        "CORTEX" in parts[:-1] or (function.startswith("AI_") and step[start - 1] != "CALL")
    ):
        return Call(start, label, "ai_functions", may_be_users=len(parts) == 1)
    if function == "TO_QUERY":
        at = end + 3 if step.has(end + 1, "SQL", "=>") else end + 1
        is_literal = lexer.is_string(step[at]) and step[at + 1] in (",", ")")
        return Call(start, label, query=at) if is_literal else Call(start, label, "dynamic_sql")
    controls = function.startswith("SYSTEM$") and function.removeprefix("SYSTEM$") not in _INFORMATION
    return Call(start, label) if hidden or controls or function == "GETNEXTVAL" else None


def query_cost(step: Step) -> Cost:
    """A lone cancel is free. A query of constants and the session's context probably is."""
    may_have_skipped_a_call = ")" in step.words and len(step.text.sql) >= lexer.BULKY
    if may_have_skipped_a_call or not step.words.isdisjoint(("FROM", "TABLE")):
        return Cost.BILLED
    called = {lexer.stored(step[i - 1]).upper() for i, token in enumerate(step.tokens) if token == "("}
    if len(called) == 1 and called <= _CANCELS and step[2] == "(" and step.tokens.count("SELECT") == 1:
        return Cost.FREE
    cheap = all(
        name in _SPELLS_NO_CALL
        or name in _CANCELS
        or name.startswith("CURRENT_")
        or not (name[:1].isalpha() or name[:1] == "_")
        for name in called
    )
    return Cost.LIGHT if cheap else Cost.BILLED
