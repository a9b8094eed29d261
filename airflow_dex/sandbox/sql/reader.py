"""A cursor over one statement's tokens, for the commands that sqlglot does not parse."""

from __future__ import annotations

import re
from collections.abc import Sequence
from decimal import Decimal
from typing import Any

from airflow_dex.sandbox import errors
from airflow_dex.sandbox.data.columns import quote
from airflow_dex.sandbox.sql.lexer import Token, tokenize

_NESTING = {"(": 1, "[": 1, "{": 1, ")": -1, "]": -1, "}": -1}


class Reader:
    def __init__(self, sql: str) -> None:
        self.sql = sql
        self.tokens = tokenize(sql)
        self.position = 0

    @property
    def done(self) -> bool:
        return self.position >= len(self.tokens)

    def at(self, phrase: str) -> bool:
        words = phrase.split()
        return [token.key for token in self.tokens[self.position : self.position + len(words)]] == words

    def accept(self, *phrases: str) -> str | None:
        """Consume and return the first of ``phrases`` that comes next."""
        for phrase in phrases:
            if self.at(phrase):
                self.position += len(phrase.split())
                return phrase
        return None

    def expect(self, *phrases: str) -> str:
        if phrase := self.accept(*phrases):
            return phrase
        raise self.unexpected()

    def end(self) -> None:
        if not self.done:
            raise self.unexpected()

    def unexpected(self) -> errors.SqlError:
        if self.done:
            return errors.syntax("unexpected '<EOF>'")
        command = " ".join(token.key for token in self.tokens[:2])
        return errors.not_modelled(f"'{self.tokens[self.position].text}' in {command}")

    def take(self, *kinds: str) -> Token:
        if self.done or (kinds and self.tokens[self.position].kind not in kinds):
            raise self.unexpected()
        self.position += 1
        return self.tokens[self.position - 1]

    def name(self) -> str:
        parts = self.path()
        if len(parts) > 1:
            raise errors.syntax(f"unexpected '.' in {'.'.join(parts)}")
        return parts[0]

    def name_or_string(self) -> str:
        return ".".join(self.path_or_string())

    def path_or_string(self) -> tuple[str, ...]:
        """Read a name as a property may give it: bare or inside a string."""
        quoted = not self.done and self.tokens[self.position].kind == "string"
        return parse_path(self.take().value) if quoted else self.path()

    def strings(self) -> list[str]:
        return [Reader(item).take("string").value for item in self.group()]

    def path(self) -> tuple[str, ...]:
        """Read a dotted name, folded as Snowflake folds it. ``db..table`` names the schema PUBLIC."""
        if self.accept("IDENTIFIER ("):
            inner = self.take("string").value
            self.expect(")")
            return parse_path(inner)
        parts = [self.take("word", "quoted").value]
        while self.accept("."):
            parts.append("PUBLIC" if self.at(".") else self.take("word", "quoted").value)
        return tuple(parts)

    def value(self) -> Any:
        sign = self.accept("-") or ""
        token = self.take("word", "quoted", "string", "number")
        if token.kind == "number":
            return int(sign + token.text) if token.text.isdigit() else Decimal(sign + token.text)
        return {"TRUE": True, "FALSE": False, "NULL": None}.get(token.key, token.value)

    def assignments(self, only: Sequence[str] = ()) -> dict[str, Any]:
        """Read ``name = value`` pairs up to the end, with or without commas."""
        values = {}
        while not self.done:
            name = self.expect(*only) if only else self.name()
            self.expect("=")
            values[name] = self.value()
            self.accept(",")
        return values

    def names(self) -> list[str]:
        names = [self.name()]
        while self.accept(","):
            names.append(self.name())
        return names

    def group(self) -> list[str]:
        """Read the parentheses that come next, and return the text of each comma-separated item."""
        self.expect("(")
        items, depth, first = [], 1, self.position
        while depth:
            key = self.take().key
            depth += _NESTING.get(key, 0)
            if not depth or (key == "," and depth == 1):
                if self.position - 1 > first:
                    items.append(self.sql[self.tokens[first].start : self.tokens[self.position - 2].end])
                first = self.position
        return items

    def skip_past(self, phrase: str) -> None:
        """Move past the next ``phrase`` that is outside parentheses."""
        while not self.accept(phrase):
            _ = self.group() if self.at("(") else self.take()

    def rest(self) -> str:
        start = self.take().start
        self.position = len(self.tokens)
        return self.sql[start:]


def parse_path(text: str) -> tuple[str, ...]:
    reader = Reader(text)
    path = reader.path()
    reader.end()
    return path


def write_name(*parts: str) -> str:
    """Write a dotted name, quoted only where it has to be."""
    return ".".join(part if re.fullmatch(r"[A-Z_][A-Z0-9_$]*", part) else quote(part) for part in parts)
