"""`init` and `replay` for those who have no shell."""

from __future__ import annotations

from pathlib import Path
from typing import Any

from airflow_dex.core.ledger.database import Database
from airflow_dex.core.policy import file
from airflow_dex.core.policy.in_force import InForce
from airflow_dex.tools.replay.first_policy import first_policy
from airflow_dex.tools.replay.run import replay

DAYS = 30

_PATH = Path("dex.yml")


def replayed(database: Database, in_force: InForce, text: str, now: float) -> dict[str, Any]:
    return replay(database, file.parse(_bytes(text), _PATH, is_trusted=False), now - DAYS * 86400, in_force)


def written(database: Database, in_force: InForce, text: str, now: float) -> dict[str, Any]:
    """`text` is the present policy, whose other keys are kept."""
    file.parse(_bytes(text), _PATH, is_trusted=False)
    policy, seen, observed = first_policy(
        database, now - DAYS * 86400, _PATH, _bytes(text), is_trusted=False, in_force=in_force
    )
    return {"policy": policy, "seen": seen, "observed": observed}


def _bytes(text: str) -> bytes:
    return text.encode(errors="replace")
