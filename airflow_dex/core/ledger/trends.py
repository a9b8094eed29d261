"""Each task's usual statement time, kept up as entries arrive."""

from __future__ import annotations

from typing import Any

from sqlalchemy import ColumnElement, and_, case

from airflow_dex.core.ledger.batch import Batch
from airflow_dex.core.ledger.records import Entry
from airflow_dex.core.ledger.schema import trends

JUMP, MIN_JUMP, MIN_TRIES = 2, 10 / 3600, 4
"""A try has jumped if it cost twice the usual of three earlier ones, and 10 s of an X-Small more."""

NEW_USUAL_AFTER = 30 * 86400

OF_A_JUMP = ("run_id", "at", "seconds", "credits", "usual_seconds", "usual_credits", "usual_at")

_SPIKE_STANDS = 7 * 86400
"""For this many seconds, a smaller spike does not replace a larger one."""


def has_jumped(trend: Any) -> ColumnElement[bool]:
    """Whether a trend's latest try has jumped, given its columns."""
    return and_(
        trend.tries >= MIN_TRIES,
        trend.usual_credits > 0,
        trend.credits >= JUMP * trend.usual_credits,
        trend.credits - trend.usual_credits >= MIN_JUMP,
    )


def _follow(stored: Any, new: Any) -> dict[str, Any]:
    """Fold a try into its trend. "Usual" is the mean of the earlier tries, and leans to the recent ones.

    A try that has jumped is left out of it, until the jump has lasted so long that it is the usual.
    """
    same_try = (stored.run_id == new.run_id) & (stored.try_number == new.try_number)
    jumped = has_jumped(stored)
    usual_stays = same_try | (jumped & (new.at - stored.usual_at < NEW_USUAL_AFTER))
    weight = case((jumped, 1), (stored.tries < 5, stored.tries), else_=5)
    changes = {name: new[name] for name in ("run_id", "try_number", "at", "shown_by")}
    is_larger = (stored.credits > stored.spike_credits) | (stored.at - stored.spike_at > _SPIKE_STANDS)
    for name in OF_A_JUMP:
        is_kept = jumped & ~same_try & is_larger
        changes[f"spike_{name}"] = case((is_kept, stored[name]), else_=stored[f"spike_{name}"])
    changes["tries"] = stored.tries + case((same_try, 0), else_=1)
    changes["usual_at"] = case((usual_stays, stored.usual_at), else_=new.at)
    for name in ("seconds", "credits"):
        latest, usual = stored[name], stored[f"usual_{name}"]
        changes[name] = new[name] + case((same_try, latest), else_=0)
        changes[f"usual_{name}"] = usual + case((usual_stays, 0), else_=(latest - usual) / weight)
    return changes


def add(batch: Batch, entry: Entry) -> None:
    """Fold an entry into its task's trend. A failed try is left out, since it says little about the task's cost."""
    if entry.task_key.run_id and entry.statement_seconds and entry.status in ("success", "killed"):
        batch.insert(trends, _first_try(entry), on_conflict=_follow)


def _first_try(entry: Entry) -> dict[str, object]:
    seconds = entry.statement_seconds
    names = ("task_id", "node", "map_index", "run_id", "try_number")
    return {
        **{name: getattr(entry.task_key, name) for name in names},
        "dag_id": entry.task_key.dag_key,
        "at": entry.opened_at,
        "shown_by": entry.detail.get("shown_by", ""),
        "tries": 1,
        "seconds": seconds,
        "credits": seconds * entry.detail.get("rate", 1) / 3600,
        "usual_seconds": 0,
        "usual_credits": 0,
        "usual_at": entry.opened_at,
    }
