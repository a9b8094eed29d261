"""Tells whether a query gives the same rows whenever its tables hold the same rows."""

from __future__ import annotations

from dataclasses import dataclass

from airflow_dex.guard import lexer
from airflow_dex.guard.stable_functions import KEYWORDS, STABLE, TYPES
from airflow_dex.guard.words import words

CLOCKS = words("CURRENT_TIMESTAMP CURRENT_TIME LOCALTIMESTAMP LOCALTIME SYSDATE SYSTIMESTAMP GETDATE")

_NEEDS_NO_BRACKETS = {
    "CURRENT_USER": "calls CURRENT_USER",
    "NEXTVAL": "draws from a sequence",
    '"NEXTVAL"': "draws from a sequence",
    "AUTOINCREMENT": "draws from a sequence",
    "TABLESAMPLE": "takes a sample",
    "SAMPLE": "takes a sample",
    "?": "has bind variables",
}
_MAY_OPEN_BRACKETS = KEYWORDS | TYPES | STABLE | CLOCKS
_BEFORE_A_COLUMN_LIST = words(") AS REFERENCES")
# No built-in function has one of these names, and a UDF may.
_NOT_RESERVED = (
    TYPES | words("DEFINE EXCEPT EXCLUDE KEY MATCH_CONDITION NULLS OVER PIVOT RENAME SETS TAG UNPIVOT USING")
) - STABLE
_BEFORE_A_VALUE = words(
    """SELECT DISTINCT ALL FROM WHERE HAVING QUALIFY ON BY AND OR NOT BETWEEN LIKE ILIKE RLIKE REGEXP CASE WHEN THEN
    ELSE ( [ , : = < > + - * / % |"""
)
_AFTER_A_STAR = words("EXCLUDE RENAME")
_AFTER_GROUP_BY = words("CUBE ROLLUP")


@dataclass(frozen=True)
class Stability:
    doubt: str = ""
    """What the query does that may give other rows. The clock and the date are not counted here."""
    reads_clock: bool = False
    reads_date: bool = False
    reads_variable: bool = False


def tokens_of(sql: str) -> list[str]:
    """The tokens as written, since a path into a VARIANT has a case. `lexer.tokenize` also skips rows."""
    tokens = [token for token in lexer.every_token(sql) if token]
    while tokens[-1:] == [";"]:
        tokens.pop()
    return tokens


def in_upper_case(tokens: list[str]) -> list[str]:
    return [token if token[0] in "'\"$@" else token.upper() for token in tokens]


def stability(tokens: list[str]) -> Stability:
    """
    >>> stability(tokens_of("select upper(a), current_date from t"))
    Stability(doubt='', reads_clock=False, reads_date=True, reads_variable=False)
    >>> stability(tokens_of("select db.s.upper(a) from t")).doubt
    'calls UPPER, which is not known to give the same value each time'
    """
    padded = ["", *in_upper_case(tokens), ""]
    doubts = (_doubt(padded, index) for index in range(1, len(padded) - 1))
    found = {token.strip('"').upper() for token in set(tokens)}
    reads_variable = "GETVARIABLE" in found or any(map(lexer.is_variable, set(tokens)))
    return Stability(
        next(filter(None, doubts), ""), not CLOCKS.isdisjoint(found), "CURRENT_DATE" in found, reads_variable
    )


def _doubt(tokens: list[str], index: int) -> str:
    before, token, after = tokens[index - 1 : index + 2]
    if token in _NEEDS_NO_BRACKETS:
        return _NEEDS_NO_BRACKETS[token]
    if after == "(" and lexer.is_name(token):
        is_users = before in (".", "!") or _is_named_like_a_keyword(tokens, index)
        if (is_users or token not in _MAY_OPEN_BRACKETS) and not _names_columns(tokens, index):
            return f"calls {lexer.stored(token)[:100]}, which is not known to give the same value each time"
    elif token == ":" and after[:1].isdigit() and not lexer.is_string(before):
        return _NEEDS_NO_BRACKETS["?"]
    elif lexer.is_variable(token):
        return "reads a session variable"
    elif lexer.is_path(token) or (token.startswith(("'@", "$$@")) and _is_in_from(tokens, index)):
        return "reads a stage"
    return ""


def _is_named_like_a_keyword(tokens: list[str], index: int) -> bool:
    """Whether a word that Snowflake does not reserve stands where it can be the name of a UDF."""
    before, token = tokens[index - 1 : index + 1]
    if token in _AFTER_GROUP_BY:
        return tokens[index - 2 : index] != ["GROUP", "BY"]
    is_of_star = (
        before == "*" and token in _AFTER_A_STAR and tokens[index - 2] in ("SELECT", "DISTINCT", ",", ".")
    )
    return token in _NOT_RESERVED and not is_of_star and (before in _BEFORE_A_VALUE or before.isdigit())


def _names_columns(tokens: list[str], index: int) -> bool:
    """Whether `name (a, b)` starts there as an alias, a CTE or the table of a foreign key."""
    end = index + 3
    while tokens[end : end + 1] == [","]:
        end += 2
    is_placed = tokens[index - 1] in _BEFORE_A_COLUMN_LIST or tokens[end + 1 : end + 3] == ["AS", "("]
    return is_placed and tokens[end : end + 1] == [")"]


def _is_in_from(tokens: list[str], index: int) -> bool:
    """Whether the string there stands in a FROM clause's own list, and not in a call or a row."""
    depth = 0
    for at in range(index - 1, 0, -1):
        token = tokens[at]
        depth += (token == ")") - (token == "(")
        if depth < 0:
            if tokens[at - 1] not in ("FROM", "JOIN", "(", "TABLE"):
                return False
            depth = 0
        elif not depth and token in ("FROM", "USING", "SELECT", "WHERE", "VALUES"):
            return token in ("FROM", "USING")
    return False
