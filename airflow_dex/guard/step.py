"""A step is what the guard judges: one plain statement, one link of a chain, or one expression of a block."""

from __future__ import annotations

from collections.abc import Iterator

from airflow_dex.exceptions import Code, DexRefusal
from airflow_dex.guard import lexer
from airflow_dex.guard.names import Name, parse_name
from airflow_dex.guard.text import Text


class Step:
    def __init__(self, text: Text, start: int, end: int, *, expression: bool = False) -> None:
        self.text = text
        self.start = start
        self.tokens = text.tokens[start:end]
        self.words = set(self.tokens)
        self.verb = "" if expression else self[0]
        if self.verb == "WITH":
            self.verb = self._verb_after_ctes()

    def __getitem__(self, index: int) -> str:
        """The token there, or an empty string beyond either end."""
        return self.tokens[index] if 0 <= index < len(self.tokens) else ""

    def has(self, index: int, *words: str) -> bool:
        return tuple(self.tokens[index : index + len(words)]) == words

    def find(self, *words: str) -> int | None:
        """Where these words first stand in a row, outside parentheses."""
        if not self.words.issuperset(words):
            return None
        return next((i for i, token in self.outer() if token == words[0] and self.has(i, *words)), None)

    def outer(self) -> Iterator[tuple[int, str]]:
        """The tokens outside parentheses, with their positions."""
        depth = 0
        for index, token in enumerate(self.tokens):
            if token == "(":
                depth += 1
            elif token == ")":
                depth -= 1
            elif depth <= 0:
                yield index, token

    def name(self, index: int) -> tuple[Name | None, int]:
        """The object name that starts there (None if only the server can know it), and where it ends."""
        parts: list[str] = []
        while True:
            if self.has(index, "IDENTIFIER", "("):
                inner = literal_name(self[index + 2]) if self[index + 3] == ")" else None
                if inner is None:
                    return None, index + (5 if self[index + 2] == ":" else 4)
                parts += inner
                index += 4
            elif lexer.is_name(self[index]):
                parts.append(lexer.stored(self[index]))
                index += 1
            else:
                return None, index + 1
            if self[index] != ".":
                return tuple(parts), index
            if self[index + 1] == ".":
                parts.append("PUBLIC")
                index += 1
            index += 1

    def name_or_string(self, index: int) -> Name | None:
        return literal_name(self[index]) or self.name(index)[0]

    def settings(self) -> Iterator[tuple[str, str | None]]:
        """Each ``name = value``, with the name in upper case and the value as text. NULL is None."""
        for index, token in self.outer():
            if token == "=":
                name, value = _plain(self[index - 1]).upper(), self[index + 1]
                if value in ("-", "+", ":"):
                    value += self[index + 2]
                yield name, None if value == "NULL" else _plain(value)

    def hides_name(self, index: int) -> bool:
        """Whether the name there comes out of a string, which no message may quote."""
        end = max(self.name(index)[1], index + 3 if self[index] in ("TABLE", "SEMANTIC_VIEW") else 0)
        return any(map(lexer.is_string, self.tokens[index:end]))

    def cte_body(self, index: int) -> int | None:
        """Where the body opens, if ``name [(columns)] AS (`` starts there."""
        if not lexer.is_name(self[index]):
            return None
        index += 1
        if self[index] == "(":
            index += 2
            while self[index] == ",":
                index += 2
            index += 1
        return index + 1 if self.has(index, "AS", "(") else None

    @property
    def literal_code(self) -> int | None:
        """Where the string is that an EXECUTE IMMEDIATE runs."""
        if not self.has(0, "EXECUTE", "IMMEDIATE"):
            return None
        index = next((i for i in range(2, len(self.tokens)) if self[i] != "("), 0)
        return index if lexer.is_string(self[index]) else None

    def inner(self, index: int) -> Text:
        """The SQL that the string there holds."""
        return Text(lexer.string_value(self[index]), (self.text, self.start + index))

    def refusal(self, code: Code, message: str, index: int = 0) -> DexRefusal:
        return self.text.refusal(code, self.start + index, message)

    def _verb_after_ctes(self) -> str:
        if self.find("AS", "PROCEDURE", "(") is not None:
            return "WITH PROCEDURE"
        for index, token in self.outer():
            if self[index - 1] == ")" and token not in (",", "AS"):
                return token if token in ("INSERT", "UPDATE", "DELETE", "MERGE", "CALL") else "SELECT"
        return "SELECT"


def _plain(token: str) -> str:
    return lexer.string_value(token) if lexer.is_string(token) else lexer.stored(token)


def literal_name(token: str) -> Name | None:
    """The name in a string, as IDENTIFIER and TABLE read it."""
    if not lexer.is_string(token):
        return None
    text = lexer.string_value(token)
    database, dots, relation = text.partition("..")
    for spelling in (text, f"{database}.PUBLIC.{relation}") if dots else (text,):
        try:
            return parse_name(spelling)
        except ValueError:
            continue
    return None
