"""Session variables: their values are put in place wherever one stands for a name, a setting or SQL."""

from __future__ import annotations

from collections.abc import Callable

from airflow_dex.guard import lexer
from airflow_dex.guard.step import Step
from airflow_dex.guard.words import words

_TAKES_A_NAME = words("IDENTIFIER TABLE TO_QUERY IMMEDIATE")
_SETS_PROPERTIES = words("SESSION WAREHOUSE")


class Variables:
    def __init__(self, of_session: Callable[[str], str | None]) -> None:
        self._of_session = of_session
        self.assigned: dict[str, str | None] = {}
        """By this request. None where only the server can work the value out."""

    def fill_in(self, step: Step) -> None:
        if "$" not in step.text.sql:
            return
        sets_properties = step.verb == "ALTER" and step[1] in _SETS_PROPERTIES
        if not sets_properties and step.words.isdisjoint(_TAKES_A_NAME):
            return
        for index, token in enumerate(step.tokens):
            if not lexer.is_variable(token):
                continue
            before = step[index - 2] if step[index - 1] == "(" else step[index - 1]
            matters = before in _TAKES_A_NAME or (sets_properties and before == "=")
            if matters and (value := self.value_of(token)) is not None:
                step.tokens[index] = lexer.string_token(value)

    def assign(self, step: Step, *, certain: bool) -> None:
        """Follow a SET or an UNSET."""
        equals = step.tokens.index("=") if "=" in step.words else len(step.tokens)
        names = [lexer.stored(token).upper() for token in step.tokens[1:equals] if lexer.is_name(token)]
        given = step.tokens[equals + 1 :]
        expressions: list[list[str]] = [[]]
        for token in given[1:-1] if step[1] == "(" else given:
            if token == ",":
                expressions.append([])
            else:
                expressions[-1].append(token)
        is_plain = certain and len(expressions) == len(names)
        values = [self._joined(each) for each in expressions] if is_plain else [None] * len(names)
        self.assigned.update(zip(names, values, strict=True))

    def _joined(self, tokens: list[str]) -> str | None:
        """The value of literals and variables with `||` between them."""
        if tokens[:1] == ["-"] and len(tokens) == 2 and tokens[1].isdecimal():
            return "".join(tokens)
        parts = [self._value(token) for token in tokens[::3]]
        joins = [token for index, token in enumerate(tokens) if index % 3]
        if len(tokens) % 3 != 1 or set(joins) - {"|"} or None in parts:
            return None
        # Snowflake keeps far less, and a value that doubles with each SET must not fill the memory.
        return "".join(filter(None, parts)) if sum(len(part or "") for part in parts) <= 16_384 else None

    def value_of(self, token: str) -> str | None:
        """The value of the variable that a token names. None if that is unknown, or the token is no variable."""
        if not lexer.is_variable(token):
            return None
        name = token[1:].upper()
        return self.assigned[name] if name in self.assigned else self._of_session(name)

    def _value(self, token: str) -> str | None:
        if lexer.is_string(token):
            return lexer.string_value(token)
        return token if token.isdecimal() else self.value_of(token)
