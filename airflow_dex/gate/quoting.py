"""Prices a script without running it."""

from __future__ import annotations

import math
from collections.abc import Iterable
from typing import Any

from airflow_dex.estimator.estimate import Estimate
from airflow_dex.gate import refusals
from airflow_dex.gate.estimating import Estimator
from airflow_dex.gate.gate import Gate
from airflow_dex.gate.session import Reply, Rules
from airflow_dex.guard import Cost
from airflow_dex.guard.lexer import tokenize


def quote_script(
    gate: Gate, rules: Rules, statements: Iterable[str], warehouse: str | None = None
) -> dict[str, Any]:
    """Each statement's estimate, and as lines of their own, what each warehouse's minimum and tail add."""
    link, policy = rules.link, rules.link.policy
    session = gate.login(rules, warehouse, {})
    control = link.control.open()
    session.database, session.schema = control.database, control.schema
    estimator = Estimator(gate.desk.ledger, rationed=False)
    lines: list[dict[str, Any]] = []
    busy: dict[str, float] = {}
    for number, sql in enumerate(statements, 1):
        verdict = gate.guard.check(session, sql)
        line: dict[str, Any] = {"statement": number, "warehouse": None, "bytes": None}
        estimate, quality = Estimate(0, 0, 0), "free"
        if verdict.cost is Cost.BILLED:
            name = refusals.must_be_listed(policy, verdict.warehouses[0] or session.warehouse)
            size = link.sight(name, fresher_than=math.inf).size
            statement, estimate = estimator.estimate(session, sql, verdict, size, "", gate.clock.now())
            busy[name] = busy.get(name, 0) + (estimate.seconds or 0)
            line |= {"warehouse": name, "bytes": statement.bytes}
            quality = estimate.quality
        elif verdict.cost is Cost.FREE and not verdict.leaves_warehouse and tokenize(sql)[:1] == ["USE"]:
            link.control.rows(sql)
            session.database, session.schema = control.database, control.schema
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
        gate.guard.created.update(verdict.creates)

    sightings = {name: link.sight(name, fresher_than=math.inf) for name in busy}
    uptimes = {name: sightings[name].uptime(seconds) for name, seconds in busy.items()}
    billed = {name: (busy[name] + uptimes[name]) * sightings[name].clusters for name in busy}
    credits = sum(seconds * sightings[name].terms.rate / 3600 for name, seconds in billed.items())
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
