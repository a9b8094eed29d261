"""Chooses every timeout that the gate sets.

A billed request gets the least of the task's own budget, its execution_timeout, the user's own timeout, and the
deadline of its windows. A free request is not held to any budget.
"""

from __future__ import annotations

import math
import re

from airflow_dex.core.gate.life_cycle import Cause, Prepaid
from airflow_dex.core.gate.session import MAX_TIMEOUT, Session
from airflow_dex.guard import Verdict

LAG = 0.5
"""Allowed for a request to reach the server, where its timeout starts."""

MARGIN = 2.0
"""A window is this much longer than its timeout, so that the statements after the first fit in it too."""

_ROUNDING = 0.25
"""Timeouts are whole seconds. A budget that is this close to the next one is rounded up to it."""

_SNOWFLAKES_DEFAULT = 172_800
_ALTER_WAREHOUSE_TAKES = 60
_FREE_TAKES = 30
_MAY_BE_SLOW = re.compile(r"\bCLONE\b|\bON\s+ALL\b|\b(UN)?DROP\s+(DATABASE|SCHEMA)\b", re.IGNORECASE)

Limits = dict[Cause, float]
"""The seconds that each limit leaves."""


def of_task(session: Session, verdict: Verdict, own_budget: float, time_left: float) -> Limits:
    # The user's timeout may apply to each step, so it does not bound a request that has several.
    users = None if verdict.has_steps else session.users_timeout
    return {
        "own_budget": own_budget + _ROUNDING,
        "execution_timeout": time_left - LAG,
        "user": min(users or MAX_TIMEOUT, MAX_TIMEOUT if verdict.cost else _ALTER_WAREHOUSE_TAKES),
    }


def window_seconds(limits: Limits, prepaid: Prepaid | None) -> float:
    """How long a window to ask for."""
    if prepaid:
        return prepaid.seconds or min(
            {**limits, "own_budget": limits["own_budget"] + prepaid.start_up}.values()
        )
    return min(limits.values())


def at_login(session: Session, own_budget: float, time_left: float) -> int:
    """The one that the first billed request will probably need, which spares it an ALTER SESSION."""
    return max(1, int(min(own_budget + _ROUNDING, unbudgeted(session, time_left))))


def unbudgeted(session: Session, time_left: float) -> int:
    return max(1, int(min(time_left - MARGIN, session.users_timeout or _SNOWFLAKES_DEFAULT)))


def for_free_request(session: Session, sql: str, verdict: Verdict, time_left: float) -> int | None:
    """The session keeps its timeout where that is surely long enough, since changing it takes a round trip."""
    only_changes_session = not (verdict.creates or verdict.transaction == "end") or (
        session.is_plumbing(sql) and not session.uncommitted
    )
    short = not only_changes_session and (session.timeout or _FREE_TAKES) < _FREE_TAKES
    longer = unbudgeted(session, time_left)
    if (short or _MAY_BE_SLOW.search(sql)) and longer > (session.timeout or 0):
        return longer
    return session.timeout


def for_billed_request(session: Session, limits: Limits, deadline: float, now: float) -> tuple[int, Cause]:
    """The session's present timeout is kept where it can be."""
    limits = {**limits, "shared_budget": deadline - now - LAG}
    cause = min(limits, key=lambda each: math.floor(min(limits[each], MAX_TIMEOUT + 1)))
    most = min(limits[cause], MAX_TIMEOUT)
    # A session that sends many statements gives up 1% of its time, and is spared a SET each second.
    slack = min(10, int(most) // 100)
    if session.timeout and most - slack - 2 - 2 * session.set_up_took < session.timeout <= most + 1e-6:
        return session.timeout, cause
    ticking = cause in ("shared_budget", "execution_timeout")
    timeout = int(most - (2 * session.set_up_took + 0.05 if ticking else 0))
    return max(1, timeout - (slack if now - session.set_up_at < 2 else 0)), cause


def for_prepaid_work(prepaid: Prepaid, deadline: float, time_left: float, now: float) -> tuple[int, Cause]:
    seconds = (prepaid.seconds or deadline - now) - prepaid.last_step
    cause: Cause = "execution_timeout" if time_left - LAG < seconds else "prepaid"
    return max(1, int(min(seconds, time_left - LAG, MAX_TIMEOUT))), cause


def to_send(session: Session, timeout: int) -> int:
    """A request with steps may outlast the user's timeout, but none of its steps may."""
    return min(timeout, session.users_timeout or timeout)
