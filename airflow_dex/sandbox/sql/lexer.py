"""Splits SQL into tokens and statements.

sqlglot's tokenizer swallows the rest of a command that it does not know, and those are the
commands that the sandbox has to read for itself.

>>> split("select ';'; -- note")
["select ';'"]
"""

from __future__ import annotations

import re
from typing import NamedTuple

from airflow_dex.sandbox import errors

_TOKEN = re.compile(
    r"""(?P<blank>\s+|(?:--|//)[^\n]*|/\*.*?\*/)
      | (?P<string>'[^'\\]*(?:(?:\\.|'')[^'\\]*)*'|\$\$.*?\$\$)
      | (?P<quoted>"[^"]*(?:""[^"]*)*")
      | (?P<file>(?i:file)://[^\s;]+)
      | (?P<word>[A-Za-z_][\w$]*)
      | (?P<number>\d+(?:\.\d*)?(?:[eE][-+]?\d+)?)
      | (?P<variable>\$[A-Za-z_][\w$]*)
      | (?P<stage>@(?:"[^"]*"|[^\s,;()'])+)
      | (?P<bind>\?|(?<![\w"\])]):\w+)
      | (?P<unclosed>['"]|\$\$|/\*)
      | (?P<symbol>::|->>|.)""",
    re.VERBOSE | re.DOTALL,
)
_ESCAPES = {"n": "\n", "t": "\t", "r": "\r", "0": "\0", "b": "\b", "f": "\f"}


class Token(NamedTuple):
    kind: str
    text: str
    start: int
    end: int

    @property
    def key(self) -> str:
        """The token as a keyword or symbol. Strings and quoted names keep their quotes."""
        return self.text.upper() if self.kind == "word" else self.text

    @property
    def value(self) -> str:
        """The name or the string that the token stands for."""
        if self.kind == "quoted":
            return self.text[1:-1].replace('""', '"')
        if self.kind != "string":
            return self.key
        if self.text.startswith("$$"):
            return self.text[2:-2]
        return re.sub(r"(?s)\\(.)|''", lambda m: _ESCAPES.get(m[1], m[1]) if m[1] else "'", self.text[1:-1])


def tokenize(sql: str) -> list[Token]:
    tokens = []
    for match in _TOKEN.finditer(sql):
        if match.lastgroup == "unclosed":
            raise errors.syntax(f"the {match[0]} at position {match.start()} is never closed")
        if match.lastgroup != "blank":
            tokens.append(Token(str(match.lastgroup), match[0], *match.span()))
    return tokens


def split(sql: str) -> list[str]:
    """The statements in ``sql``. A BEGIN ... END block is one statement."""
    tokens = tokenize(sql)
    keys = [";", *(token.key for token in tokens), ";"]
    statements, first, depth = [], 0, 0
    for index in range(len(tokens) + 1):
        before, key = keys[index], keys[index + 1]
        if key == "BEGIN" and before in (";", "AS", "BEGIN"):
            if keys[index + 2] not in (";", ",", "FROM", "TRANSACTION", "WORK", "NAME"):
                depth += 1
        elif key == "END" and before == ";" and keys[index + 2] == ";":
            depth = max(0, depth - 1)
        elif key == ";" and (not depth or index == len(tokens)):
            if index > first:
                statements.append(sql[tokens[first].start : tokens[index - 1].end])
            first = index + 1
    return statements
