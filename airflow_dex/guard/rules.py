"""What each kind of statement costs and does, by its verb."""

from __future__ import annotations

import re
from collections.abc import Callable

from airflow_dex.guard import ddl, functions, lexer, session, spend, warehouses
from airflow_dex.guard.review import Review
from airflow_dex.guard.script import Statement, statements
from airflow_dex.guard.step import Step
from airflow_dex.guard.text import Text
from airflow_dex.guard.verdict import Cost
from airflow_dex.guard.words import words

_OPAQUE_USE = re.compile(r"""["'`]\s*use\s+warehouse\s+([a-z_][\w$]*)\s*;?\s*["'`]""", re.IGNORECASE)


def judge(review: Review, statement: Statement) -> None:
    outside = review.in_code, review.certain
    review.certain &= not statement.branches
    if statement.block:
        _enter_code(review)
    if statement.chain:  # Snowflake runs a chain as a block, which may wake the warehouse
        review.charge(Cost.LIGHT)
        review.facts["has_chain"] = True
    for step in statement.steps if statement.branches else ():
        if step.verb in ("SET", "UNSET"):  # A loop can bring an earlier step round again.
            review.variables.assign(step, certain=False)
    for step in statement.steps:
        review.variables.fill_in(step)
        _RULES.get(step.verb, _other)(review, step)
        review.certain &= step.verb != "RETURN"
    review.in_code, review.certain = outside
    if review.certain:
        review.reader.repeatable.clear()


def _enter_code(review: Review) -> None:
    review.in_code = review.facts["runs_code"] = True
    review.charge(Cost.BILLED)


def _run(review: Review, text: Text) -> None:
    for statement in statements(text):
        judge(review, statement)


def _check_calls(review: Review, step: Step) -> None:
    for call in functions.calls(step, review.known.search_path):
        if call.spend != "ai_functions":
            review.needs_write(step, call.label, call.at)
        if call.spend:
            fix = (
                "Remove it, or write its schema before it if it is your own"
                if call.may_be_users
                else "Remove it"
            )
            review.spend(call.spend, step, call.label, call.at, fix)
            review.needs_write(step, call.label, call.at)
        if call.query is not None:
            _run(review, step.inner(call.query))


def _evaluate(review: Review, step: Step, cost: Cost) -> None:
    _check_calls(review, step)
    review.reader.query(step, certain=review.certain)
    review.charge(cost)


def _other(review: Review, step: Step) -> None:
    _evaluate(review, step, Cost.BILLED)


def _free(review: Review, step: Step) -> None:
    """Judge a statement in which nothing is evaluated."""


def _query(review: Review, step: Step) -> None:
    _evaluate(review, step, functions.query_cost(step))


def _set(review: Review, step: Step) -> None:
    review.variables.assign(step, certain=review.certain)
    value = step.tokens[step.tokens.index("=") + 1 :] if "=" in step.words else []
    if all(lexer.is_constant(token) or token in ("(", ")", ",", "-", "TRUE", "FALSE") for token in value):
        return
    _evaluate(
        review, step, Cost.BILLED if "SELECT" in step.words else max(Cost.LIGHT, functions.query_cost(step))
    )


def _dml(review: Review, step: Step) -> None:
    review.facts["writes_rows"] = True
    if step.has(0, "COPY", "FILES"):
        review.spend("copy_files", step, "COPY FILES")
    _evaluate(review, step, Cost.LIGHT if step.verb == "TRUNCATE" else Cost.BILLED)


def _call(review: Review, step: Step) -> None:
    review.facts["runs_code"] = review.removes = True
    _other(review, step)


def _anonymous_procedure(review: Review, step: Step) -> None:
    _enter_code(review)
    _other(review, step)
    language = "SQL"
    for index, token in step.outer():
        if token in ("PROCEDURE", "LANGUAGE"):
            language = step[index + 1] if token == "LANGUAGE" else "SQL"
        elif lexer.is_string(token) and step[index - 1] == "AS":
            (_sql_body if language == "SQL" else _opaque_body)(review, step, index)


def _sql_body(review: Review, step: Step, index: int) -> None:
    _run(review, step.inner(index))


def _opaque_body(review: Review, step: Step, index: int) -> None:
    """Code in another language cannot be read, but plainly written SQL in it can be spotted."""
    code = lexer.string_value(step[index])
    for warehouse in map(str.upper, _OPAQUE_USE.findall(code)):
        if not review.is_listed(warehouse):
            raise review.not_listed(step, index, warehouse)
        review.used[warehouse] = None


def _execute(review: Review, step: Step) -> None:
    _enter_code(review)
    if step[1] != "IMMEDIATE":
        what = f"EXECUTE {step[1]}" if step[1] in spend.EXECUTED else "This EXECUTE"
        review.spend(spend.EXECUTED.get(step[1], "dynamic_sql"), step, what)
        return
    _other(review, step)
    if (at := step.literal_code) is not None:
        after = at + 1
        while step[after] == ")":
            after += 1
        if step[after] in ("", "USING"):
            _run(review, step.inner(at))
            return
    review.spend("dynamic_sql", step, "EXECUTE IMMEDIATE of anything but a literal")


def _ddl(review: Review, step: Step) -> None:
    if step.has(0, "ALTER", "SESSION") and step[2] != "POLICY":
        session.alter(review, step)
        return
    target = ddl.head(step)
    review.facts["transaction"] = "end"
    review.removes |= step.verb == "DROP" or "RENAME" in step.words or step.has(1, "OR", "REPLACE")
    if target.kind.endswith("WAREHOUSE") and step.verb in ("CREATE", "ALTER"):
        (warehouses.create if step.verb == "CREATE" else warehouses.alter)(review, step, target)
        return
    for kind in spend.started_by(step, target, lambda: review.exists(target)):
        fix = (
            "Set AUTO_REFRESH = FALSE" if (kind, target.kind) == ("pipes", "EXTERNAL TABLE") else "Remove it"
        )
        review.spend(kind, step, f"This {step.verb} statement", fix=fix)
    # dbt's cluster_by sends this, so it is recorded and not refused.
    if step.find("CLUSTER", "BY") is not None:
        review.outside.add("clustering")
    if step.verb in ("CREATE", "ALTER") and target.kind.rpartition(" ")[2] not in ddl.STORES_A_BODY:
        _check_calls(review, step)
        view = target.name if target.kind.endswith("VIEW") else None
        review.reader.query(step, certain=review.certain, view=view)
    review.reader.define(step, target, certain=review.certain)
    review.charge(ddl.cost(step, target, review.known.has_hybrid_tables))


_RULES: dict[str, Callable[[Review, Step], None]] = {
    **dict.fromkeys(words("SHOW DESCRIBE DESC LIST LS PUT GET REMOVE RM"), _free),
    **dict.fromkeys(words("INSERT UPDATE DELETE MERGE COPY TRUNCATE"), _dml),
    **dict.fromkeys(words("CREATE ALTER DROP UNDROP"), _ddl),
    **dict.fromkeys(words("COMMIT ROLLBACK GRANT REVOKE COMMENT"), session.end),
    **dict.fromkeys(words("BEGIN START"), session.begin),
    **dict.fromkeys(words("SELECT VALUES"), _query),
    "CALL": _call,
    "EXECUTE": _execute,
    "EXPLAIN": _check_calls,  # compiling can evaluate a call on constants
    "SET": _set,
    "UNSET": _set,
    "USE": session.use,
    "WITH PROCEDURE": _anonymous_procedure,
}
