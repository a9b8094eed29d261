"""Operates the switch that turns the budgets off, and announces and records each use.

Operating the switch needs only Airflow's database. The notifiers and the ledger catch up when they can.
"""

from __future__ import annotations

import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import nullcontext, suppress
from datetime import UTC, datetime

from sqlalchemy import select
from sqlalchemy.exc import SQLAlchemyError

from airflow_dex.core.billing.amounts import show_seconds
from airflow_dex.core.ledger.ledger import Ledger
from airflow_dex.core.ledger.records import Entry
from airflow_dex.core.ledger.schema import claims
from airflow_dex.core.policy import switch
from airflow_dex.core.policy.in_force import Announcement, InForce
from airflow_dex.core.policy.model import SwitchSection
from airflow_dex.core.policy.switch import BEGUN, ENDED, Switch
from airflow_dex.exceptions import DexRefusal
from airflow_dex.integration.task import notifiers, settings, variables

_DESCRIPTION = (
    "Switches the Snowflake budgets off for a time. `airflow-dex mode enforce` switches them on again."
)
_MOST = 50


def present(in_force: InForce) -> list[Switch]:
    """The switches that are on now."""
    now, allowed = time.time(), _allowed(in_force)
    return [each for each in switch.read(variables.read(switch.VARIABLE)) if each.is_on(now, allowed)]


def described(in_force: InForce) -> list[str]:
    """Say which switches are on, and why one that was typed by hand is not."""
    now, allowed, found = time.time(), _allowed(in_force), []
    for each in switch.read(variables.read(switch.VARIABLE)):
        if each.is_on(now, allowed):
            found.append(_in_words(each, in_force))
        elif allowed.allowed and not each.since and not (each.until and each.until.timestamp() <= now):
            found.append(
                f"The switch in the Variable {switch.VARIABLE} is not on until a DAG processor dates it, or its "
                f"`until` is within {show_seconds(allowed.longest)}. If no DAG processor runs, write such an `until`."
            )
    return found


def _in_words(one: Switch, in_force: InForce) -> str:
    """Describe a switch, and the tasks for which an override limits it."""
    if not (in_force.sources and one.until):
        return str(one)
    limited, lasts = [], one.until.timestamp() - (one.since.timestamp() if one.since else time.time())
    with suppress(DexRefusal):
        policies = in_force.main.read()
        for (whom, _), policy in zip(policies.overrides, policies.each_policy()[1:], strict=True):
            if not policy.switch.allowed:
                limited.append(f" The policy keeps the budgets on for [{whom}].")
            elif policy.switch.longest < lasts:
                limited.append(
                    f" For [{whom}], the policy ends it after {show_seconds(policy.switch.longest)}."
                )
    return f"{one}{''.join(limited[:_MOST])}"


def turn_off(in_force: InForce, lasts: object, why: str, who: str, dags: Sequence[str]) -> Switch:
    """Switch the budgets off for the given DAGs, or for all if none is given. Replaces a switch for the same DAGs."""
    keys = {"for": lasts, "why": why, "who": who, "dags": list(dags) or ["*"]}
    asked, allowed, now = switch.checked(keys, "Nothing was switched off."), _allowed(in_force), time.time()
    where = in_force.main.name if in_force.sources else "the policy"
    if not allowed.allowed:
        raise DexRefusal(
            "not_allowed", f"The policy forbids the switch. Set switch.allowed in {where}, or top up."
        )
    if not 60 <= (asked.lasts or 0) <= allowed.longest:
        raise DexRefusal(
            "bad_argument",
            f"The switch lasts from a minute to {show_seconds(allowed.longest)}. Give such a time with its unit, "
            f"as in 2h, or raise switch.longest in {where}.",
        )
    new = asked.dated(now, allowed)

    def add(listed: list[Switch]) -> list[Switch]:
        # The new switch's alert makes one for the end of the earlier switch needless.
        earlier = [
            _ended(each, now, who).model_copy(update={"announced": ENDED}) if each.dags == new.dags else each
            for each in listed
        ]
        return [*earlier, new][-_MOST:]

    _change(add, repairs=True)
    return new


def turn_on(dags: Sequence[str], who: str) -> list[Switch]:
    """End the switches for exactly the given DAGs, or all switches if none is given. Return the ended ones."""
    now, ended = time.time(), list[Switch]()

    def end(listed: list[Switch]) -> list[Switch]:
        ended[:] = [
            each for each in listed if each.stage(now) != ENDED and (not dags or {*each.dags} == {*dags})
        ]
        return [_ended(each, now, who) if each in ended else each for each in listed]

    _change(end, repairs=True)
    return ended


def catch_up_alone(in_force: InForce) -> None:
    """Announce and record the switch now, unless a publisher will."""
    if not in_force.version or in_force.stopped(time.time()):
        for each in news(in_force):
            notifiers.announce(in_force, each)
        with suppress(DexRefusal):
            record(in_force, settings.ledger())


def date(in_force: InForce) -> object:
    """Give a start and an end to a switch typed by hand. Return a value that changes whenever an alert is due."""
    now = time.time()
    try:
        listed = switch.read(variables.read(switch.VARIABLE))
        if any(each.stage(now) == switch.NEW for each in listed):
            _change(lambda stored: [each.dated(now, _allowed(in_force)) for each in stored])
    except DexRefusal as refusal:
        return refusal.message
    return [(each.since, each.stage(now)) for each in listed]


def news(in_force: InForce) -> Iterator[Announcement]:
    """Yield the announcements that are due, and mark each as announced. The caller must send them."""
    for each in _due("announced"):
        stage = each.stage(time.time())
        if not _allowed(in_force).allowed:
            message = (
                f"{each.who} tried to switch the budgets off, which the policy forbids. Nothing has changed."
            )
            stage = ENDED
        elif stage == BEGUN:
            message = f"{_in_words(each, in_force)} Spend under the switch has no cap. To end it sooner:"
        else:
            lead = "" if each.announced == BEGUN else f"{each} "
            why = f"{each.ended_by} ended the switch" if each.ended_by else "the switch's time is up"
            message = f"{lead}The budgets are on again for {each.whom}, since {why}."
            message += " Tasks that started meanwhile finish without."
            if others := present(in_force):
                message = f"{lead}The switch for {each.whom} is over, since {why}, but not every one is."
                message += "".join(f" {other}" for other in others)
        if _mark(each, "announced", stage):
            yield Announcement("switch", message)


def record(in_force: InForce, ledger: Ledger) -> None:
    """Write the start and the end of each switch to the ledger, once."""
    due = []
    with suppress(DexRefusal):  # `news` tells of a value that cannot be read.
        due = _due("recorded")
    for each in due:
        assert each.since and each.until, "a switch with no dates is not due"
        stage, until = each.stage(now := time.time()), each.until.timestamp()
        detail = {"why": each.why, "dags": each.dags, "until": until}
        steps = [("off", each.since.timestamp(), each.who), ("on", until, each.ended_by)]
        steps = steps[:stage] if _allowed(in_force).allowed else []
        with ledger.transaction(now) as transaction:
            for code, at, who in steps:
                key = f"switch:{in_force.deployment}:{each.since.isoformat()}:{','.join(each.dags)[:500]}:{code}"
                if not transaction.batch.connection.scalar(select(claims.c.key).filter_by(key=key)):
                    transaction.batch.insert(claims, {"key": key, "at": now})
                    transaction.append(
                        Entry(
                            "switch",
                            "success",
                            in_force.key(),
                            at,
                            now,
                            code=code,
                            detail={"who": who, **detail},
                        )
                    )
        _mark(each, "recorded", stage if steps else ENDED)


def _allowed(in_force: InForce) -> SwitchSection:
    with suppress(DexRefusal):
        return in_force.policy().switch if in_force.sources else SwitchSection()
    return SwitchSection()


def _ended(each: Switch, now: float, who: str) -> Switch:
    if each.stage(now) == ENDED:
        return each
    at = datetime.fromtimestamp(now, UTC)
    return each.model_copy(
        update={"since": each.since or at, "until": min(each.until or at, at), "lasts": None, "ended_by": who}
    )


def _due(step: str) -> list[Switch]:
    now = time.time()
    return [
        each for each in switch.read(variables.read(switch.VARIABLE)) if getattr(each, step) < each.stage(now)
    ]


def _mark(one: Switch, step: str, stage: int) -> bool:
    """Advance a switch's `step` to `stage`, and remove finished switches. False if another process did so first."""
    marked = []

    def mark(listed: list[Switch]) -> list[Switch]:
        for index, each in enumerate(listed):
            if (each.since, each.dags, getattr(each, step)) == (one.since, one.dags, getattr(one, step)):
                listed[index] = each.model_copy(update={step: stage})
                marked.append(each)
        return [each for each in listed if min(each.announced, each.recorded) < ENDED]

    _change(mark)
    return bool(marked)


def _change(revise: Callable[[list[Switch]], list[Switch]], *, repairs: bool = False) -> None:
    """Revise the stored switches. With `repairs`, an unreadable value is replaced."""

    def revised(text: str | None) -> str | None:
        listed = []
        with suppress(DexRefusal) if repairs else nullcontext():
            listed = switch.read(text)
        return switch.written(listed) if (listed := revise(listed)) else None

    if not (variables.supervisor() or variables.has_database()):
        raise _no_airflow()
    try:
        variables.change(switch.VARIABLE, _DESCRIPTION, revised)
    except SQLAlchemyError:
        raise _no_airflow() from None


def _no_airflow() -> DexRefusal:
    return DexRefusal(
        "policy_unreachable",
        "The switch is a Variable in Airflow's database, which this host cannot reach. Run this where `airflow "
        f"variables` works, or add the Variable {switch.VARIABLE} in Airflow's UI.",
    )
