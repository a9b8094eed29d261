"""Keeps a batch or a block from lifting the timeout that bounds its own later statements."""

from __future__ import annotations

from collections.abc import Iterator

from airflow_dex.guard import lexer
from airflow_dex.guard.script import statements
from airflow_dex.guard.session import TIMEOUT
from airflow_dex.guard.step import Step
from airflow_dex.guard.text import Edit, Text


def capped(sql: str, most: int) -> str:
    """Return the SQL with each timeout that it sets lowered to `most`. One that it unsets is set to that.

    >>> capped("alter session set statement_timeout_in_seconds = 0; select 1", 60)
    'alter session set statement_timeout_in_seconds = 60; select 1'
    """
    return _capped(Text(sql), most) if TIMEOUT in sql.upper() else sql


def _capped(text: Text, most: int) -> str:
    spans, steps = text.spans(), (step for statement in statements(text) for step in statement.steps)
    return text.edited(edit for step in steps for edit in _edits(step, spans, most))


def _edits(step: Step, spans: list[tuple[int, int]], most: int) -> Iterator[Edit]:
    def over(first: int, last: int, new: str) -> Edit:
        return spans[step.start + first][0], spans[step.start + last][1], new

    if inner := step.literal_code:
        if (sql := _capped(code := step.inner(inner), most)) != code.sql:
            yield over(inner, inner, lexer.string_token(sql))
        return
    names = [lexer.stored(token).upper() for token in step.tokens] if step.has(0, "ALTER", "SESSION") else []
    for index in (index for index, name in enumerate(names) if name == TIMEOUT):
        if step[2] == "UNSET" and step[4] != ",":
            yield over(2, index, f"set {TIMEOUT} = {most}")
        elif step[2] == "UNSET":  # Among other parameters, it is left as it is.
            yield over(index - 1, index, "") if index > 3 else over(index, index + 1, "")
            return
        elif step[index + 1] == "=":
            last = index + 2 + (step[index + 2] in ("+", "-", ":"))
            value = lexer.string_value(step[last]) if lexer.is_string(step[last]) else step[last]
            if step[last] and not (value.strip().isdecimal() and 0 < int(value[:20]) <= most):
                yield over(index + 2, last, str(most))
