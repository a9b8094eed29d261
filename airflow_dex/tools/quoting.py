"""Prices a script without running it."""

from __future__ import annotations

import math
from collections.abc import Iterable
from typing import Any

from airflow_dex.core.billing.amounts import Spend
from airflow_dex.core.estimator import Estimate
from airflow_dex.core.gate import refusals
from airflow_dex.core.gate.gate import Gate
from airflow_dex.core.gate.reading import Estimator
from airflow_dex.core.gate.session import Reply, Rules
from airflow_dex.guard import Cost
from airflow_dex.guard.lexer import tokenize


def quote_script(
    gate: Gate, rules: Rules, statements: Iterable[str], warehouse: str | None = None
) -> dict[str, Any]:
    """Estimate each statement, and list separately what each warehouse's minimum and idle tail add."""
    account, policy = rules.account, rules.account.policy
    session = gate.login(rules, warehouse, {})
    metadata = account.metadata.open()
    session.move_to(metadata.database, metadata.schema)
    estimator = Estimator(gate.ledger, rationed=False)
    lines: list[dict[str, Any]] = []
    busy: dict[str, float] = {}
    for number, sql in enumerate(statements, 1):
        verdict = gate.guard.check(session, sql)
        line: dict[str, Any] = {"statement": number, "warehouse": None, "bytes": None}
        estimate, quality = Estimate(0, 0, 0), "free"
        if verdict.cost is Cost.BILLED:
            name = refusals.must_be_listed(policy, verdict.warehouses[0] or session.warehouse)
            size = account.snapshot(name, fresher_than=math.inf).size
            statement, estimate = estimator.estimate(session, sql, verdict, size, "", gate.clock.now())
            busy[name] = busy.get(name, 0) + (estimate.seconds or 0)
            line |= {"warehouse": name, "bytes": statement.bytes}
            quality = estimate.quality
        elif verdict.cost is Cost.FREE and not verdict.leaves_warehouse and tokenize(sql)[:1] == ["USE"]:
            account.metadata.rows(sql)
            session.move_to(metadata.database, metadata.schema)
        low = None if estimate.seconds is None else estimate.low
        lines.append(
            {
                **line,
                "estimated_seconds": estimate.seconds,
                "low": low,
                "high": estimate.high,
                "estimate_quality": quality,
            }
        )
        session.note(sql, verdict, Reply(True))
        gate.guard.allow_created(verdict.creates)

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
