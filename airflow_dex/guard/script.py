"""Cuts a text into top-level statements, and each of those into the steps that run."""

from __future__ import annotations

from collections import defaultdict
from dataclasses import dataclass, field

from airflow_dex.guard import ddl, lexer, limits
from airflow_dex.guard.step import Step
from airflow_dex.guard.text import Text
from airflow_dex.guard.words import words

# The words that end the condition after each of these. A construct without one maps to nothing.
_CONTROL = {
    "IF": ("THEN",),
    "ELSEIF": ("THEN",),
    "WHEN": ("THEN",),
    "CASE": ("WHEN",),
    "WHILE": ("DO", "LOOP"),
    "FOR": ("DO", "LOOP"),
    "UNTIL": ("END",),
    "LOOP": (),
    "REPEAT": (),
    "ELSE": (),
    "EXCEPTION": (),
}
_OPENS = words("IF CASE WHILE FOR LOOP REPEAT")
_BEFORE_A_VALUE = words("FOR IN REVERSE TO + - * / %")
_HOLDS_A_STATEMENT = words(":= DEFAULT ASYNC")
_HELD = words("ALTER BEGIN CALL COPY CREATE DECLARE DELETE EXECUTE INSERT MERGE UNDROP UPDATE USE WITH")


@dataclass
class Statement:
    start: int
    end: int = 0
    steps: list[Step] = field(default_factory=list)
    block: bool = False
    branches: bool = False
    """A block with a condition, a loop or a handler: its steps may run any number of times."""
    chain: bool = False


def statements(text: Text) -> list[Statement]:
    return _Script(text).read()


def split(sql: str) -> list[str]:
    """The top-level statements, without their semicolons or the comments between them. Blocks stay whole.

    >>> split("use role r; -- now a block\\n begin select 1; end;")
    ['use role r', 'begin select 1; end']
    """
    text = Text(sql)
    found, spans = statements(text), text.spans()
    return [sql[spans[each.start][0] : lexer.end_of_rows(sql, spans[each.end - 1][1])] for each in found]


class _Script:
    def __init__(self, text: Text) -> None:
        self.text = text
        self.tokens = text.tokens
        self.open: list[str] = []
        self.stored_from: int | None = None  # the depth of a body that is being defined, and does not run
        self.current = Statement(0)
        self.rereads: defaultdict[int, int] = defaultdict(int)

    def read(self) -> list[Statement]:
        found, start, count = [], 0, len(self.tokens)
        for end in [*(i for i, token in enumerate(self.tokens) if token in (";", "->>")), count]:
            while start < end:
                self.text.root.steps += 1
                if self.text.root.steps > limits.STEPS:
                    raise limits.too_large(limits.STEPS, "statements and parts of blocks")
                start = self._advance(start, end)
            start = end + 1
            if end < count and self.tokens[end] == "->>":
                self.current.chain |= self.stored_from is None
            elif end == count or not self.open:
                if end > self.current.start:
                    self.current.end = end
                    found.append(self.current)
                    self.current = Statement(start)
                self.current.start = start
        if self.stored_from is not None:
            raise self.text.refusal("sql_malformed", found[-1].start, "a body with no END. Close its BEGIN.")
        return found

    def _advance(self, at: int, end: int) -> int:
        """Take the next construct before ``end``, and return where the one after it starts."""
        word, following = self.tokens[at], self.tokens[at + 1] if at + 1 < end else ""
        declaring = self.open[-1:] == ["DECLARE"]
        if following == ":=":
            return self._expression(at, end)
        if word == "DECLARE" or (word == "BEGIN" and not self._begins_transaction(at, end)):
            if declaring:
                self.open.pop()
            self.open.append(word)
            self.current.block |= self.stored_from is None
            return at + 1
        if declaring and following == "PROCEDURE":
            self.current.branches |= self.stored_from is None
            return self._body(self._rest(at, end)) or self._expression(at, end)
        if declaring or word in ("LET", "ASYNC"):
            return self._expression(at, end)
        if word == "END" and self.open:
            self.open.pop()
            if len(self.open) == self.stored_from:
                self.stored_from = None
            # What follows is a label, or the CALL of an anonymous procedure.
            return next(
                (i for i in range(at + 1, min(at + 3, end)) if self.tokens[i] == "CALL"), min(at + 3, end)
            )
        if word in _CONTROL:
            return self._control(word, at + 1, end)
        return self._plain(self._rest(self._past_parentheses(at, end), end)) or end

    def _rest(self, at: int, end: int) -> Step:
        """Everything up to the semicolon. Each body that opens before it means reading it again."""
        self.rereads[end] += 1
        if self.rereads[end] > limits.NESTED + 1:
            raise limits.too_large(limits.NESTED, "levels of a definition inside a definition")
        return Step(self.text, at, end)

    def _past_parentheses(self, at: int, end: int) -> int:
        return next((index for index in range(at, end) if self.tokens[index] != "("), end - 1)

    def _begins_transaction(self, at: int, end: int) -> bool:
        rest = self.tokens[at + 1 : min(at + 3, end)]
        return not rest or (rest[0] in ("WORK", "TRANSACTION", "NAME") and ":=" not in rest)

    def _control(self, word: str, at: int, end: int) -> int:
        if word in _OPENS:
            self.open.append(word)
        if self.stored_from is None:
            self.current.block = self.current.branches = True
        if not _CONTROL[word]:
            return at
        stop = self._condition_end(_CONTROL[word], at, end)
        self._add(Step(self.text, at, stop, expression=True))
        return stop if word in ("CASE", "UNTIL") else stop + 1

    def _condition_end(self, closers: tuple[str, ...], at: int, end: int) -> int:
        depth = cases = 0
        for index in range(at, end):
            token, before = self.tokens[index], self.tokens[index - 1]
            depth += (token == "(") - (token == ")")
            if depth > 0 or before in (".", ":") or (token in ("DO", "LOOP") and before in _BEFORE_A_VALUE):
                continue
            if token in closers and not cases:
                return index
            cases += (token == "CASE") - (token == "END" and cases > 0)
        return end

    def _expression(self, at: int, end: int) -> int:
        """An assignment or a declaration, which may hold a statement: ``rows := (call p())``."""
        tokens = self.tokens
        for i in range(at, end - 2):
            if tokens[i] not in _HOLDS_A_STATEMENT or tokens[i + 1] != "(":
                continue
            if tokens[held := self._past_parentheses(i + 1, end)] in _HELD:
                self._add(Step(self.text, at, i + 1, expression=True))
                if tokens[held] in ("BEGIN", "DECLARE"):
                    return held
                return self._plain(self._rest(held, end)) or end
        self._add(Step(self.text, at, end, expression=True))
        return end

    def _plain(self, step: Step) -> int | None:
        """Add a statement. If it has a block for a body, return where that starts."""
        body = None
        if "BEGIN" in step.words or "DECLARE" in step.words:
            stores = step.verb in ("CREATE", "ALTER") and ddl.head(step).kind in ddl.STORES_A_BODY
            body = self._body(step) if stores or step.verb == "WITH PROCEDURE" else None
        self._add(step if body is None else Step(self.text, step.start, body))
        if body is not None and step.verb != "WITH PROCEDURE" and self.stored_from is None:
            self.stored_from = len(self.open)
        return body

    def _body(self, step: Step) -> int | None:
        end = step.start + len(step.tokens)
        for index, token in step.outer():
            if (
                token not in ("AS", "THEN")
                or step[index - 1] == "EXECUTE"
                or step[index + 1] in ("PROCEDURE", "(")
            ):
                continue
            at = step.start + index + 1
            opens = step[index + 1] == "BEGIN" and not self._begins_transaction(at, end)
            return at if opens or step[index + 1] == "DECLARE" else None
        return None

    def _add(self, step: Step) -> None:
        if self.stored_from is None and step.tokens:
            self.current.steps.append(step)
