"""Finds where a request names an earlier query by its position, as LAST_QUERY_ID and RESULT_SCAN do."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator, Mapping

from airflow_dex.guard import ddl, lexer
from airflow_dex.guard.names import quote
from airflow_dex.guard.script import statements
from airflow_dex.guard.step import Step
from airflow_dex.guard.text import Edit, Text
from airflow_dex.guard.variables import Variables

MENTION = re.compile("last_query_id|result_scan", re.IGNORECASE)

_SPELLINGS = {"LAST_QUERY_ID", '"LAST_QUERY_ID"', "RESULT_SCAN", '"RESULT_SCAN"'}
_POSITION = re.compile(r"\(((?:[-+]?[0-9]{1,9}){0,4})\)")

Locate = Callable[[int], str | int]
"""From a position among the client's earlier queries to that query's id, or to its position among all queries."""


def named(query: str | int) -> str:
    """The SQL for a query's id, or for its position."""
    return lexer.string_token(query) if isinstance(query, str) else f"last_query_id({query})"


class LookBacks:
    """One request, with each position that reaches an earlier request replaced by what `locate` gives.

    >>> LookBacks("execute immediate 'select last_query_id() q'; select last_query_id()", lambda _: "01").sql
    "execute immediate 'select ''01'' q'; select last_query_id()"
    >>> LookBacks("call p()", lambda _: "01").has_hidden
    True
    """

    def __init__(self, sql: str, locate: Locate, variables: Mapping[str, str | None] = {}) -> None:
        """`variables` are the session's, as far as their values are known."""
        self._locate, self._variables, self._has_variables = locate, Variables(variables.get), bool(variables)
        self._sent: int | None = 0
        """How many queries the request has run so far, if that is known."""
        self._has_sent = False
        self.has_hidden = False
        """True if the request may read the last query in a place that cannot be rewritten, such as a procedure."""
        self.sql = self._rewritten(Text(sql))

    def _rewritten(self, text: Text) -> str:
        edits: list[Edit] = []
        spans = text.spans() if MENTION.search(text.sql) or (self._has_variables and "$" in text.sql) else []
        for statement in statements(text):
            for step in statement.steps:
                self._sent = None if statement.branches else self._sent
                edits += self._edits(step, spans[step.start : step.start + len(step.tokens)])
                self._has_sent |= bool(step.verb) and not statement.branches
        return text.edited(edits)

    def _edits(self, step: Step, spans: list[tuple[int, int]]) -> Iterator[Edit]:
        is_stored = step.verb in ("CREATE", "ALTER") and not ddl.head(step).kind.endswith("TABLE")
        for index, token in enumerate(step.tokens) if spans and not is_stored else ():
            if token in _SPELLINGS and step[index + 1] == "(":
                yield from self._edit(step, index, spans)
        self._variables.fill_in(step)
        if inner := step.literal_code:
            code = step.inner(inner)
            if (sql := self._rewritten(code)) != code.sql and spans:
                yield (*spans[inner], lexer.string_token(sql))
        elif step.verb == "WITH PROCEDURE":
            self.has_hidden |= bool(MENTION.search(step.text.sql)) and not self._has_sent
        elif step.verb in ("CALL", "EXECUTE"):
            self.has_hidden |= not (self._has_sent or step[1].startswith("SYSTEM$"))
        if step.verb in ("CALL", "EXECUTE", "WITH PROCEDURE") or (not step.verb and "(" in step.words):
            self._sent = None
        elif step.verb and self._sent is not None:
            self._sent += 1

    def _edit(self, step: Step, index: int, spans: list[tuple[int, int]]) -> Iterator[Edit]:
        is_scan = "SCAN" in step[index]
        following = (self._variables.value_of(each) or each for each in step.tokens[index + 1 : index + 11])
        if not (call := _POSITION.match("".join(following))):
            is_by_id = is_scan and (step[index + 2] in _SPELLINGS or lexer.is_string(step[index + 2]))
            self.has_hidden |= not (is_by_id or self._has_sent)
            return
        number = sum(map(int, re.findall(r"[-+]?[0-9]+", call[1] or "-1")))
        if number < 0 and self._sent is None:
            self.has_hidden |= not self._has_sent
            return
        within = self._sent or 0 if number < 0 else 0
        if -within <= number <= 0:
            return
        query = self._locate(number + within)
        if query != number + within:
            close, new = (
                step.tokens.index(")", index),
                named(query if isinstance(query, str) else query - within),
            )
            if is_scan:
                yield spans[index + 1][1], spans[close][0], new
                return
            start, end = spans[index][0], spans[close][1]
            alias = (
                f" as {quote(step.text.sql[start:end].upper())}" if _is_a_column(step, index, close) else ""
            )
            yield start, end, new + alias


def _is_a_column(step: Step, first: int, last: int) -> bool:
    """True if the tokens are a whole item of a SELECT, with no alias. Snowflake then names the column after them."""
    if step[first - 1] not in ("SELECT", "DISTINCT", ",") or step[last + 1] not in (
        ",",
        "FROM",
        ")",
        "UNION",
        "",
    ):
        return False
    depth = 0
    for token in reversed(step.tokens[:first]):
        depth += (token in ")]}") - (token in "([{")
        if depth < 0 or (not depth and token in ("SELECT", "FROM", "BY", "SET")):
            return token == "SELECT"
    return False
