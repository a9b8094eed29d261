"""A SQL text with its tokens, and the way back from a token to its line."""

from __future__ import annotations

import re
from collections.abc import Iterable
from itertools import islice

from airflow_dex.exceptions import Code, DexRefusal
from airflow_dex.guard import lexer, limits

Edit = tuple[int, int, str]
"""The offsets of a piece of SQL, and what takes its place."""

_COMMENT_OPENER = re.compile(r"--|//|/\*")


class Text:
    """``origin`` is the string token of another text that this one was written in."""

    def __init__(self, sql: str, origin: tuple[Text, int] | None = None) -> None:
        self.sql = sql
        self.origin = origin
        self.depth: int = origin[0].depth + 1 if origin else 0
        self.root: Text = origin[0].root if origin else self
        self.characters = self.steps = 0
        self.root.characters += len(sql)
        if self.root.characters > limits.CHARACTERS:
            raise limits.too_large(limits.CHARACTERS, "characters")
        if self.depth > limits.NESTED:
            raise limits.too_large(limits.NESTED, "levels of SQL inside a string")
        self.tokens = lexer.tokenize(sql)
        if len(self.tokens) > limits.TOKENS:
            raise limits.too_large(limits.TOKENS, "tokens")
        if self.tokens and (problem := lexer.unclosed(self.tokens[-1])):
            raise self.refusal("sql_malformed", len(self.tokens) - 1, f"{problem}.")
        if ("@" in sql or "://" in sql) and any(
            lexer.is_path(token) and _COMMENT_OPENER.search(token) for token in self.tokens
        ):
            self._check_paths()

    def spans(self, stop: int | None = None) -> list[tuple[int, int]]:
        """The offsets of the tokens before ``stop``. Few callers need them, so they are found on demand."""
        return [match.span(1) for match in islice(lexer.pattern(self.sql).finditer(self.sql), stop)]

    def edited(self, edits: Iterable[Edit]) -> str:
        """The SQL with these edits, which come in order."""
        pieces, done = [], 0
        for start, end, new in edits:
            pieces += [self.sql[done:start], new]
            done = end
        return "".join(pieces) + self.sql[done:]

    def line(self, index: int) -> int:
        first = self.origin[0].line(self.origin[1]) if self.origin else 1
        if self.origin and not self.origin[0].tokens[self.origin[1]].count("\n"):
            return first
        match = next(islice(lexer.pattern(self.sql).finditer(self.sql), index, None))
        return first + self.sql.count("\n", 0, match.start(1))

    def refusal(self, code: Code, index: int, message: str) -> DexRefusal:
        return DexRefusal(code, f"Line {self.line(index)}: {message}")

    def _check_paths(self) -> None:
        """Refuse a path like ``@s/a--b`` where reading it as a comment would move a later quote."""
        checked = {"\n": 0, "*/": 0}
        for index, (token, (start, end)) in enumerate(zip(self.tokens, self.spans(), strict=False)):
            for opener in _COMMENT_OPENER.finditer(self.sql, start, end) if lexer.is_path(token) else ():
                closer = "*/" if opener[0] == "/*" else "\n"
                if opener.end() < checked[closer]:
                    continue
                stop = self.sql.find(closer, opener.end())
                checked[closer] = stop if stop >= 0 else len(self.sql)
                covered = lexer.tokenize(self.sql[end : stop + len(closer)]) if stop >= 0 else []
                if covered and lexer.unclosed(covered[-1]):
                    message = "a path that could also be the start of a comment. Put it in single quotes."
                    raise self.refusal("sql_malformed", index, message)
