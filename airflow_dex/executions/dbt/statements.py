"""Reads the opening words of one of dbt's statements, however it is spaced or commented."""

from __future__ import annotations

import re
from dataclasses import dataclass
from itertools import chain, islice

from airflow_dex.guard import Name, lexer

_OPENING = re.compile(
    r"(?P<drop>DROP (?P<dropped>TABLE|VIEW|DYNAMIC TABLE) IF EXISTS )"
    r"|(?P<create>CREATE (OR REPLACE )?(?P<kind>(\w+ ){0,3}?(TABLE|VIEW)) (IF NOT EXISTS )?)"
    r"|(?P<insert>INSERT (?P<overwrite>OVERWRITE )?INTO )"
    r"|(?P<delete>DELETE FROM )"
    r"|(?P<truncate>TRUNCATE (TABLE )?(IF EXISTS )?)"
    r"|(?P<rename>ALTER (TABLE|VIEW|DYNAMIC TABLE) (IF EXISTS )?(?=\S+( \. \S+)* RENAME TO ))"
)
_VERBS = ("drop", "create", "insert", "delete", "truncate", "rename")

_COPY_GRANTS = re.compile(r"\bCOPY\s+GRANTS\b", re.IGNORECASE)
_PYTHON_MODEL = re.compile(r"(\w+)__dbt_sp\b", re.IGNORECASE)

_WRITES_ROWS = ("INSERT", "DELETE", "UPDATE", "MERGE", "TRUNCATE")
_ONLY_LOOKS = ("SELECT", "WITH", "(", "SHOW", "DESCRIBE", "DESC", "EXPLAIN", "USE", "SET")


@dataclass(frozen=True)
class Statement:
    sql: str
    words: tuple[str, ...]
    """The statement's first tokens."""
    verb: str = ""
    """One of _VERBS, if it acts on `name`."""
    kind: str = ""
    """What the statement drops or creates, such as TRANSIENT TABLE."""
    name: Name = ()
    span: tuple[int, int] = (0, 0)
    """Where the name is written."""
    after: str = ""
    """The token after the name."""
    new_name: Name = ()
    """What the statement renames `name` to."""

    @classmethod
    def read(cls, sql: str, place: tuple[str | None, str | None] = (None, None)) -> Statement:
        """`place` is the session's database and schema, for a name that leaves them out.

        >>> statement = Statement.read('/* c */ create  transient table db.s."t" (a int)')
        >>> statement.verb, statement.kind, statement.name, statement.after
        ('create', 'TRANSIENT TABLE', ('DB', 'S', 't'), '(')
        """
        tokens = list(islice(lexer.pattern("").finditer(sql), 20))
        words = _words(tokens)
        if not (opening := _OPENING.match(" ".join(words))):
            return cls(sql, words)
        first = opening[0].count(" ")
        last, name = _name_at(words, first, place)
        if not name:
            return cls(sql, words)
        verb = next(verb for verb in _VERBS if opening[verb])
        kind = opening["dropped"] or opening["kind"] or ""
        span = (tokens[first].start(1), tokens[last].end(1))
        new_name = _name_at(words, last + 3, place)[1] if verb == "rename" else ()
        return cls(sql, words, verb, kind, name, span, words[last + 1], new_name)

    @property
    def removes(self) -> bool:
        """True if the statement drops the relation, or renames it to the backup that dbt drops later."""
        return self.verb == "drop" or "".join(self.new_name[-1:]).upper().endswith("__DBT_BACKUP")

    @property
    def creates_table(self) -> bool:
        """True if the statement surely creates a table that can be swapped with another."""
        is_plain = self.kind in ("TABLE", "TRANSIENT TABLE")
        return self.verb == "create" and is_plain and "EXISTS" not in self.words[:7]

    @property
    def copies_grants(self) -> bool:
        return bool(_COPY_GRANTS.search(self.sql))

    def builds(self, name: Name) -> bool:
        """True if the statement's success leaves a new relation under this name."""
        if self.python_model:  # Its procedure may be created first, and then called.
            return not self.creates_procedure
        return self.new_name == name or (self.verb, self.name) == ("create", name)

    @property
    def describes_or_grants(self) -> bool:
        """True if the statement only sets or shows a table's columns, comments or grants, which survive a rename."""
        if self.words[:2] == ("ALTER", "TABLE"):
            return "SWAP" not in self.words
        return self.words[0] in ("COMMENT", "GRANT", "REVOKE") or self.words[:2] == ("SHOW", "GRANTS")

    @property
    def is_query_or_setting(self) -> bool:
        return self.only_looks and (self.words[0] != "SHOW" or self.words[1] == "PARAMETERS")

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

    def redirected(self, name: Name, other: str) -> str | None:
        """The SQL, with `other` wherever it has this name in full. None if it may also reach the relation otherwise.

        >>> redirect = lambda sql: Statement.read(sql).redirected(("D", "S", "T"), "copy")
        >>> redirect('with t as (select max(a) from d.s."T") select * from t, raw.t')
        'with t as (select max(a) from copy) select * from t, raw.t'
        >>> redirect("select t.a from d.s.t"), redirect("select a from t"), redirect("select f('d.s.t')")
        (None, None, None)
        """
        tokens = list(lexer.pattern(self.sql).finditer(self.sql))
        words = _words(tokens)
        spans, qualifies, is_bare, is_defined, index = [], False, False, False, 0
        while index < len(words):
            last, found = _name_at(words, index, (None, None))
            if found == name or (found and tokens[index].start(1) == self.span[0] and self.name == name):
                spans.append((tokens[index].start(1), tokens[last].end(1)))
            elif found == name[-2:] or "INFORMATION_SCHEMA" in found:
                return None
            elif found == name[-1:]:
                is_bare |= words[index - 1] in ("FROM", "JOIN", "USING")
                is_defined |= words[last + 1 : last + 3] == ("AS", "(")
            elif not found and ".".join(name[-2:]).upper() in words[index].upper().replace('"', ""):
                return None
            qualifies |= found != name and name[-1] in found[:-1]
            index = last + 1
        if (is_bare and not is_defined) or (qualifies and spans):
            return None
        edges = [0, *chain.from_iterable(spans), len(self.sql)]
        return other.join(self.sql[start:end] for start, end in zip(edges[::2], edges[1::2], strict=True))

    def mentions(self, name: Name) -> bool:
        written = r'"?\s*\.\s*"?'.join(map(re.escape, name[-2:]))
        uncommented = " ".join(lexer.pattern(self.sql).findall(self.sql))
        return bool(re.search(rf"(?<![\w$]){written}(?![\w$])", uncommented, re.IGNORECASE))


def _words(tokens: list[re.Match[str]]) -> tuple[str, ...]:
    return tuple(token[1] if token[1][:1] in "'\"$" else token[1].upper() for token in tokens)


def _name_at(words: tuple[str, ...], first: int, place: tuple[str | None, str | None]) -> tuple[int, Name]:
    """The index of the name's last part, and the name. It is empty if no name starts there."""
    last = first
    while words[last + 1 : last + 2] == (".",):
        last += 2
    parts = words[first : last + 1 : 2]
    if last + 1 >= len(words) or not all(map(lexer.is_name, parts)):
        return first, ()
    return last, (*filter(None, place[: max(0, 3 - len(parts))]), *map(lexer.stored, parts))
