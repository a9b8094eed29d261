"""`init`: writes a policy that admits all that the ledger has seen, with room to spare."""

from __future__ import annotations

import math
import re
from collections import defaultdict
from collections.abc import Sequence
from glob import escape
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML
from ruamel.yaml.comments import CommentedMap

from airflow_dex.core.billing.amounts import Amount
from airflow_dex.core.billing.windows import LEASE
from airflow_dex.core.ledger.database import Database
from airflow_dex.core.policy import file
from airflow_dex.core.policy.in_force import InForce
from airflow_dex.core.policy.loading import MAX_BYTES
from airflow_dex.exceptions import DexRefusal
from airflow_dex.guard import parse_name
from airflow_dex.tools.replay import lists, moves, run
from airflow_dex.tools.replay.budgets import LATER
from airflow_dex.tools.replay.cause import Cause, block, dumped, lay_over, written
from airflow_dex.tools.replay.peaks import Peaks, busiest_day_alone
from airflow_dex.tools.replay.tasks import Seen

HEADROOM = 2

_MINUTES = (5, 10, 15, 30, 60)
_CREDITS = Amount(0, "credits")
_MAX_ROUNDS = 4
"""The most replays to run. One change can reveal another: a budget in credits makes query acceleration matter."""

_HEADING = f"""\
# Written by `airflow-dex init`. Each ceiling is at least {HEADROOM} times the most that was seen. A run or a day
# also has room to resume each warehouse at its most clusters. DAGs that no override names get the largest.
"""
_OBSERVE_COMMENT = """\
  # Nothing is refused or stopped yet. In a week, `airflow-dex init --output new.yml` writes a policy from the runs.
"""
_OBSERVING = f"budget:\n{_OBSERVE_COMMENT}  mode: observe\n"
_CHANGED = "# Changed, to admit what was seen: "
_OVERRIDES_COMMENT = (
    "# Your own overrides come last, and win. One is raised only if it would refuse or stop what was seen.\n"
)
_OUR_COMMENTS = re.compile(
    f"{re.escape(_OVERRIDES_COMMENT)}|{re.escape(_HEADING)}|{re.escape(_OBSERVE_COMMENT)}|{_CHANGED}.*\n"
)


def first_policy(
    database: Database,
    since: float,
    path: Path,
    present: bytes = b"",
    warehouse: str | None = None,
    *,
    is_trusted: bool = True,
    in_force: InForce | None = None,
    set_aside_for: Sequence[str] = (),
) -> tuple[str, dict[str, Any] | None, list[Cause]]:
    """Return the policy's text, a summary of what was seen, and the causes that leave tasks in observe mode.

    Keys that are not worked out here are kept from the `present` policy. The pinned warehouse is kept too, or else
    taken from `in_force`. If the ledger has seen nothing yet, the present policy stays as it is, and a first policy
    only observes. `set_aside_for` lists DAG tags.
    """
    seen = Seen.read(database, since, in_force)
    set_asides = {tag: _set_aside_credits(database, since, seen, tag) for tag in set_aside_for}
    listed = file.parse(present, path, is_trusted=is_trusted).policy().snowflake
    keys, busiest = YAML().load(present) or CommentedMap(), lists.pin(seen)
    pin = warehouse or listed.warehouse or seen.policy().snowflake.warehouse or busiest
    mode = "" if keys else _OBSERVING
    if pin and pin != listed.warehouse:
        lay_over(keys, {"snowflake": block({"warehouse": written((pin,))})})
    if not (seen.needs and (warehouse or busiest)):
        return (dumped(keys) if keys else "") + mode, None, []
    peaks = Peaks.read(database, since, seen.deployment)
    ceilings = {
        dag_id: _ceilings(dag_id, seen, peaks) for dag_id in sorted({dag_id for dag_id, _ in seen.needs})
    }
    longest, run_credits = (max(each) for each in zip(*ceilings.values(), strict=True))
    day = HEADROOM * peaks.day_credits + _resume_credits(seen, set(seen.pricing), longest)
    budget: file.Keys = {
        "mode": "enforce",
        **_as_keys(longest, run_credits),
        "session_ceiling": _credits(max(day, run_credits) + sum(set_asides.values())),
    }
    if set_asides:
        theirs = (keys.get("budget") or {}).get("set_aside") or ()
        kept = [
            each for each in theirs if each.get("tags") not in (*set_asides, *([tag] for tag in set_asides))
        ]
        ours = [{"tags": escape(tag), "amount": _credits(credits)} for tag, credits in set_asides.items()]
        budget["set_aside"] = [*kept, *ours]
    # What the user's own lists lack is added by the replays below.
    new = {key: value for key, value in _allow_lists(seen, pin).items() if not getattr(listed, key)}
    lay_over(keys, {"snowflake": block(new), "budget": block(budget)})
    theirs = [each for each in keys.pop("overrides", None) or () if not _is_outgrown(each, ceilings)]
    keys["overrides"] = [*_dag_overrides(ceilings, room=MAX_BYTES // 2 - len(present)), *theirs]

    observed: list[Cause] = []
    has_own_limits = any({"ceiling", "run_ceiling"} & set(each.get("budget") or ()) for each in theirs)
    heading = _HEADING + (_OVERRIDES_COMMENT if has_own_limits else "")
    for _ in range(_MAX_ROUNDS):
        policies = file.parse(dumped(keys).encode(), path, is_trusted=is_trusted)
        found, notes, _ = run.findings(database, policies, seen, since)
        if not found:
            break
        for cause in found:
            cause.apply(keys)
            if cause.keys or cause.code == moves.CODE:
                words = cause.message.removesuffix(LATER).replace(
                    moves.FIX, " Overrides keep them where they ran."
                )
                heading += f"{_CHANGED}{' '.join(words.split())}\n"
        observed += [
            cause for cause in found if {"mode": "observe"} in (o.get("budget") for o in cause.overrides)
        ]
    most = {
        "warehouses": [name for name, _ in seen.busy.most_common()],
        "task_seconds": max(peaks.task_seconds.values(), default=0.0),
        "run_credits": max(peaks.run_credits.values(), default=0.0),
        "day_credits": peaks.day_credits,
        "accelerated": sorted(seen.accelerated),
        "notes": notes,
    }
    return heading + _OUR_COMMENTS.sub("", dumped(keys)), most, observed


def _set_aside_credits(database: Database, since: float, seen: Seen, tag: str) -> float:
    """Return the credits to set aside for a tag's DAGs: their busiest day, with no other work sharing the uptime."""
    tags = {
        dag_id: each.labels[0]
        for (dag_id, _), by_connection in seen.needs.items()
        for each in by_connection.values()
        if each.labels
    }
    if not (dags := [dag_id for dag_id, dag_tags in tags.items() if tag in dag_tags]):
        known = ", ".join(sorted({name for dag_tags in tags.values() for name in dag_tags})[:50]) or "none"
        raise DexRefusal(
            "bad_argument",
            f"No DAG with the tag {tag!r:.100} has used Snowflake in this span, so nothing says what it needs. "
            f"Run one in observe mode first, or correct the tag. The tags that were seen: {known}.",
        )
    warehouses = {name for dag_id in dags for name in _needed(seen, "warehouse", dag_id)}
    credits = HEADROOM * busiest_day_alone(database, since, seen, dags) + _resume_credits(
        seen, warehouses, LEASE
    )
    return Amount.parse(_credits(credits)).value


def _allow_lists(seen: Seen, pin: str) -> file.Keys:
    """Build the policy's lists from what tasks needed. Sources go by database, as schemas and tables come and go."""
    databases = {written(parse_name(text)[:1]) for text in _needed(seen, "source") if text}
    found = {
        "other_warehouses": [written((name,)) for name in sorted(_needed(seen, "warehouse") - {pin})],
        # What a task read before the ledger kept needs is unknown.
        "databases": sorted(databases) if seen.is_complete else [],
        "allow_outside_spend": sorted(_needed(seen, "outside_spend")),
    }
    return {key: value for key, value in found.items() if value}


def _needed(seen: Seen, kind: str, dag_id: str | None = None) -> set[str]:
    tasks = seen.needs.values() if dag_id is None else seen.of_dag[dag_id]
    return {
        value for by_connection in tasks for each in by_connection.values() for value in each.values[kind]
    }


def _ceilings(dag_id: str, seen: Seen, peaks: Peaks) -> tuple[float, float]:
    """Return a DAG's seconds for a task and credits for a run, rounded up coarsely so that DAGs share overrides."""
    minutes = HEADROOM * peaks.task_seconds.get(dag_id, 0) / 60
    steps = (step for step in _MINUTES if step >= minutes)
    seconds = 60.0 * (next(steps, 0) or 60 * 2 ** math.ceil(math.log2(minutes / 60)))
    credits = HEADROOM * peaks.run_credits.get(dag_id, 0) + _resume_credits(
        seen, _needed(seen, "warehouse", dag_id), seconds
    )
    tens = 10.0 ** math.floor(math.log10(max(credits, 0.1)))
    return seconds, next(step * tens for step in (1, 1.5, 2, 3, 5, 7, 10) if step * tens >= credits)


def _resume_credits(seen: Seen, warehouses: set[str], seconds: float) -> float:
    """Return the credits to resume each warehouse at its most clusters and run for `seconds`."""
    pricings = (seen.pricing[name] for name in warehouses if name in seen.pricing)
    return sum(each.resume_cost(seconds).credits * each.clusters / each.min_clusters for each in pricings)


def _dag_overrides(ceilings: dict[str, tuple[float, float]], room: int) -> list[file.Keys]:
    """Build overrides for the DAGs' ceilings, cheapest first, for as many DAGs as the file has `room` to name."""
    groups: dict[tuple[float, float], list[str]] = defaultdict(list)
    for dag_id, both in sorted(ceilings.items(), key=lambda each: each[1][::-1]):
        if (room := room - len(dag_id) - 4) > 0:
            groups[both].append(escape(dag_id))
    return [{"dags": dag_ids, "budget": _as_keys(*both)} for both, dag_ids in groups.items()]


def _as_keys(seconds: float, credits: float) -> file.Keys:
    return {"ceiling": Amount(0).written(seconds), "run_ceiling": _credits(credits)}


def _credits(value: float) -> str:
    return _CREDITS.written(value)


def _is_outgrown(override: file.Keys, ceilings: dict[str, tuple[float, float]]) -> bool:
    """True if an override has only ceilings, as an earlier `init` wrote them, and its DAGs now get at least as much."""
    budget, dags = override.get("budget") or {}, override.get("dags") or ()
    if set(override) != {"dags", "budget"} or set(budget) != {"ceiling", "run_ceiling"}:
        return False
    try:
        own, run = Amount.parse(budget["ceiling"]), Amount.parse(budget["run_ceiling"])
    except ValueError:
        return False
    new = [ceilings.get(dag_id, (-1, -1)) for dag_id in ([dags] if isinstance(dags, str) else dags)]
    is_comparable = (own.unit, run.unit) == ("seconds", "credits")
    return is_comparable and all(
        seconds >= own.value and credits >= run.value - 1e-9 for seconds, credits in new
    )
