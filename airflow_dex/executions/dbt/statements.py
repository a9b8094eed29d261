"""Reads the opening words of one of dbt's statements, however it is spaced or commented."""

from __future__ import annotations

import re
from dataclasses import dataclass
from itertools import islice

from airflow_dex.guard import Name, lexer

_OPENING = re.compile(
    r"(?P<drop>DROP (?P<dropped>TABLE|VIEW|DYNAMIC TABLE) IF EXISTS )"
    r"|(?P<create>CREATE (OR REPLACE )?(?P<kind>(\w+ ){0,3}?(TABLE|VIEW)) (IF NOT EXISTS )?)"
    r"|(?P<insert>INSERT (?P<overwrite>OVERWRITE )?INTO )"
    r"|(?P<delete>DELETE FROM )"
    r"|(?P<truncate>TRUNCATE (TABLE )?(IF EXISTS )?)"
)
_VERBS = ("drop", "create", "insert", "delete", "truncate")

_PYTHON_MODEL = re.compile(r"(\w+)__dbt_sp\b", re.IGNORECASE)

_WRITES_ROWS = ("INSERT", "DELETE", "UPDATE", "MERGE", "TRUNCATE")
_ONLY_LOOKS = ("SELECT", "WITH", "(", "SHOW", "DESCRIBE", "DESC", "EXPLAIN", "USE", "SET")


@dataclass(frozen=True)
class Statement:
    sql: str
    words: tuple[str, ...]
    """Its first tokens."""
    verb: str = ""
    """One of _VERBS, if it acts on `name`."""
    kind: str = ""
    """What it drops or creates, such as TRANSIENT TABLE."""
    name: Name = ()
    span: tuple[int, int] = (0, 0)
    """Where the name is written."""
    after: str = ""
    """The token after the name."""

    @classmethod
    def read(cls, sql: str) -> Statement:
        """
        >>> statement = Statement.read('/* c */ create  transient table db.s."t" (a int)')
        >>> statement.verb, statement.kind, statement.name, statement.after
        ('create', 'TRANSIENT TABLE', ('DB', 'S', 't'), '(')
        """
        tokens = list(islice(lexer.pattern("").finditer(sql), 20))
        words = tuple(token[1] if token[1][:1] in "'\"$" else token[1].upper() for token in tokens)
        if not (opening := _OPENING.match(" ".join(words))):
            return cls(sql, words)
        first = last = opening[0].count(" ")
        while words[last + 1 : last + 2] == (".",):
            last += 2
        parts = words[first : last + 1 : 2]
        if last + 1 >= len(words) or not all(map(lexer.is_name, parts)):
            return cls(sql, words)
        verb = next(verb for verb in _VERBS if opening[verb])
        kind = opening["dropped"] or opening["kind"] or ""
        span = (tokens[first].start(1), tokens[last].end(1))
        return cls(sql, words, verb, kind, tuple(map(lexer.stored, parts)), span, words[last + 1])

    @property
    def writes_rows(self) -> bool:
        return self.words[0] in _WRITES_ROWS

    @property
    def only_looks(self) -> bool:
        if self.words[0] == "WITH" and self.python_model:
            return False
        return self.words[0] in _ONLY_LOOKS or self.words[:2] == ("ALTER", "SESSION")

    @property
    def python_model(self) -> str:
        """The name of the Python model whose procedure it defines or calls, if any."""
        return found[1].upper() if (found := _PYTHON_MODEL.search(self.sql, 0, 2000)) else ""

    @property
    def creates_procedure(self) -> bool:
        return self.words[0] == "CREATE" and "PROCEDURE" in self.words[:4]

    @property
    def is_begin(self) -> bool:
        return self.words[0] == "BEGIN" and self.words[1] in ("", ";", "TRANSACTION", "WORK")

    @property
    def is_commit(self) -> bool:
        return self.words[0] == "COMMIT"

    def on(self, other: str) -> str:
        """The same SQL, with another name in place of its own."""
        return self.sql[: self.span[0]] + other + self.sql[self.span[1] :]

    def mentions(self, name: Name) -> bool:
        written = r'"?\s*\.\s*"?'.join(map(re.escape, name[-2:]))
        uncommented = " ".join(lexer.pattern(self.sql).findall(self.sql))
        return bool(re.search(rf"(?<![\w$]){written}(?![\w$])", uncommented, re.IGNORECASE))
