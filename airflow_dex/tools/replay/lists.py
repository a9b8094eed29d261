"""Finds what a policy would refuse regardless of budgets: warehouses, sources, kinds of spend and access."""

from __future__ import annotations

from collections.abc import Iterable, Iterator

from airflow_dex.core.billing.budgets import TaskKey
from airflow_dex.core.gate.admitting import ACCELERATION, refuses_acceleration
from airflow_dex.guard import Name, Sources, is_among, is_under, parse_name
from airflow_dex.guard.sources import Reader
from airflow_dex.tools.replay.cause import Cause, written
from airflow_dex.tools.replay.tasks import Seen, Task
from airflow_dex.tools.words import some

_LISTS = {
    "snowflake.other_warehouses": ("warehouse_not_listed", "These warehouses are not listed"),
    "snowflake.databases": ("source_not_allowed", "These sources may not be read"),
    "snowflake.allow_outside_spend": ("outside_spend", "These kinds of spend are not allowed"),
}


def causes(tasks: Iterable[Task], seen: Seen) -> list[Cause]:
    found: dict[tuple[object, ...], Cause] = {}
    lacking: dict[tuple[object, ...], set[str]] = {}
    busiest = pin(seen)

    def cause(task: Task, code: str, message: str, key: str = "") -> Cause:
        one = found.setdefault((code, message, task.policy.origins.get(key)), Cause(code, message))
        one.hit(task)
        return one

    for task in (task for task in tasks if task.policy.enforced):
        listed, needed = task.policy.snowflake, task.needs.values
        for key, present, missing in _lists(task, busiest):
            if missing:
                (code, words), where = _LISTS[key], (key, task.policy.origins.get(key))
                one, all_missing = cause(task, code, words, key), lacking.setdefault(where, set())
                all_missing |= missing
                one.message = f"{words}: {some(sorted(all_missing))}."
                one.set(key, [*present, *sorted(all_missing)], task)
        if needed["warehouse"] and not listed.warehouse:
            key = "snowflake.warehouse"
            cause(task, "no_warehouse", "No warehouse is pinned.", key).set(key, written((busiest,)), task)
        if "" in needed["source"] and listed.readable:
            message = "They read what is named only at run time, which no list of sources admits."
            cause(task, "source_not_allowed", message).override(task, "snowflake.databases", None)
        if needed["write"] and listed.default_access == "read":
            message = 'They write, and pass no access="write".'
            cause(task, "not_read_only", message).override(task, "snowflake.default_access", "write")
        for code, message in task.needs.objections.items():
            has_its_price = listed.credit_price_usd and "no price is set" in message
            if has_its_price or message.startswith("In the policy file"):
                continue  # The policy of that time caused this refusal, not the task.
            words = f"{message} Until that is mended, the task can only be observed."
            cause(task, code, words).override(task, "budget.mode", "observe")
    return list(found.values())


def pin(seen: Seen) -> str:
    """Choose the warehouse to pin: the busiest that tasks used without naming it, or else the busiest of all.

    The tasks that name no warehouse are the ones that move to the pin.
    """
    needs = [each.values for by_connection in seen.needs.values() for each in by_connection.values()]
    usual, every = (
        set[str]().union(*(each[kind] for each in needs)) for kind in ("usual_warehouse", "warehouse")
    )
    return max(sorted(usual & every or every), key=lambda name: seen.busy[name], default="")


def _lists(task: Task, busiest: str) -> Iterator[tuple[str, list[str], set[str]]]:
    """Yield each list's key, its present entries, and the entries that the task needs but the list lacks."""
    listed, needed = task.policy.snowflake, task.needs.values
    named = needed["warehouse"] - needed["usual_warehouse"] - {listed.warehouse or busiest}
    others = [written((name,)) for name in listed.other_warehouses]
    unlisted = {name for name in named if not is_among(name, listed.other_warehouses)}
    yield "snowflake.other_warehouses", others, {written((name,)) for name in unlisted}

    reader = Reader(Sources(listed.readable))
    read = (parse_name(text) for text in needed["source"] if text and listed.readable)
    unreadable = {
        written(name[:2]) for name in read if not (reader.covers(name) or _overlaps(name, listed.readable))
    }
    yield "snowflake.databases", list(map(written, listed.databases)), unreadable

    kinds = needed["outside_spend"].difference(listed.allow_outside_spend)
    if ACCELERATION in kinds and not refuses_acceleration(
        task.policy, TaskKey(task.dag_id, "any"), [task.own()]
    ):
        kinds.remove(ACCELERATION)
    yield "snowflake.allow_outside_spend", list(listed.allow_outside_spend), kinds


def _overlaps(name: Name, entries: Iterable[Name]) -> bool:
    """True if a database or schema holds something readable, which is all that a scope needs."""
    return len(name) < 3 and any(is_under(name, entry[: len(name)]) for entry in entries)
