"""Finds the handler for a statement by its first words."""

from __future__ import annotations

import re
from collections.abc import Callable
from typing import NamedTuple

from airflow_dex.sandbox import errors
from airflow_dex.sandbox.execution import Execution
from airflow_dex.sandbox.results import Result
from airflow_dex.sandbox.sql.reader import Reader

Handler = Callable[[Execution, Reader], Result]


class _Kind(NamedTuple):
    pattern: re.Pattern[str]
    handler: Handler
    ddl: bool
    describable: bool


_KINDS: list[_Kind] = []


def handles(pattern: str, *, ddl: bool = False, describable: bool = False) -> Callable[[Handler], Handler]:
    """Register a handler for statements whose upper-case words, joined by spaces, begin with ``pattern``.

    Patterns must not overlap. ``ddl`` commits the open transaction first. A ``describable`` handler
    honours ``run.describe_only``.
    """

    def register(handler: Handler) -> Handler:
        _KINDS.append(_Kind(re.compile(f"(?:{pattern})(?: |$)"), handler, ddl, describable))
        return handler

    return register


def dispatch(run: Execution, sql: str) -> Result:
    reader = Reader(sql)
    if any(token.text == "->>" for token in reader.tokens):
        raise errors.not_modelled("the ->> operator")
    words = [token.key for token in reader.tokens[:8]]
    for kind in _KINDS:
        if kind.pattern.match(" ".join(words)):
            if run.describe_only and not kind.describable:
                raise errors.not_modelled(f"describing {words[0]} without running it")
            if kind.ddl:
                run.query.check()
                run.session.commit()
            return kind.handler(run, reader)
    raise errors.not_modelled(f"statements that begin {' '.join(words[:4])}")
