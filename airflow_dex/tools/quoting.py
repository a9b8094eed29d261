"""Prices a script without running it."""

from __future__ import annotations

import math
from collections import deque
from collections.abc import Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

from airflow_dex.core.billing.amounts import Spend
from airflow_dex.core.estimator import Estimate
from airflow_dex.core.gate import refusals
from airflow_dex.core.gate.gate import Gate
from airflow_dex.core.gate.reading import Estimator
from airflow_dex.core.gate.session import Reply, Rules
from airflow_dex.guard import Cost, Verdict
from airflow_dex.guard.lexer import tokenize

Line = dict[str, Any]
"""One statement's estimate."""

_AT_ONCE = 8


def quote_script(
    gate: Gate, rules: Rules, statements: Iterable[str], warehouse: str | None = None
) -> dict[str, Any]:
    """Estimate each statement, and list separately what each warehouse's minimum and idle tail add."""
    account, policy = rules.account, rules.account.policy
    lines = list(_lines(gate, rules, statements, warehouse))
    busy: dict[str, float] = {}
    for line in lines:
        if name := line["warehouse"]:
            busy[name] = busy.get(name, 0) + (line["estimated_seconds"] or 0)
    snapshots = {name: account.snapshot(name, fresher_than=math.inf) for name in busy}
    uptimes = {name: snapshots[name].uptime(seconds) for name, seconds in busy.items()}
    billed = {name: (busy[name] + uptimes[name]) * snapshots[name].clusters for name in busy}
    credits = sum(Spend.of(seconds, snapshots[name].pricing.rate).credits for name, seconds in billed.items())
    price = policy.snowflake.credit_price_usd
    return {
        "statements": lines,
        "unknown": sum(line["estimated_seconds"] is None for line in lines),
        "uptime": uptimes,
        "estimated_seconds": sum(busy.values()),
        "billed_seconds": sum(billed.values()),
        "credits": credits,
        "dollars": None if price is None else credits * price,
    }


def _lines(gate: Gate, rules: Rules, statements: Iterable[str], warehouse: str | None) -> Iterator[Line]:
    """Estimate the statements in order. Each EXPLAIN is a round trip, so several are under way at once."""
    account = rules.account
    session = gate.login(rules, warehouse, {})
    metadata = account.metadata.open()
    session.move_to(metadata.database, metadata.schema)
    estimator = Estimator(gate.ledger, rationed=False)

    def billed(number: int, sql: str, verdict: Verdict, name: str, size: int) -> Line:
        statement, estimate = estimator.estimate(session, sql, verdict, size, "", gate.clock.now())
        return _line(number, estimate) | {"warehouse": name, "bytes": statement.bytes}

    pending: deque[Future[Line]] = deque()
    with ThreadPoolExecutor(_AT_ONCE) as pool:
        for number, sql in enumerate(statements, 1):
            verdict = gate.guard.check(session, sql)
            if verdict.cost is Cost.BILLED:
                name = refusals.must_be_listed(account.policy, verdict.warehouses[0] or session.warehouse)
                size = account.snapshot(name, fresher_than=math.inf).size
                pending.append(pool.submit(billed, number, sql, verdict, name, size))
            # Any other statement may change the schema or the role that the pending ones are explained in.
            keeps_session = verdict.cost is Cost.BILLED and verdict.explainable
            while len(pending) > (_AT_ONCE if keeps_session else 0):
                yield pending.popleft().result()
            if verdict.cost is not Cost.BILLED:
                yield _line(number, Estimate(0, 0, 0)) | {"estimate_quality": "free"}
            if verdict.cost is Cost.FREE and not verdict.leaves_warehouse and tokenize(sql)[:1] == ["USE"]:
                account.metadata.rows(sql)
                session.move_to(metadata.database, metadata.schema)
            session.note(sql, verdict, Reply(True))
            gate.guard.allow_created(verdict.creates)
        yield from (each.result() for each in pending)


def _line(number: int, estimate: Estimate) -> Line:
    return {
        "statement": number,
        "warehouse": None,
        "bytes": None,
        "estimated_seconds": estimate.seconds,
        "low": None if estimate.seconds is None else estimate.low,
        "high": estimate.high,
        "estimate_quality": estimate.quality,
    }
