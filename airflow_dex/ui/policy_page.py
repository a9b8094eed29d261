"""`init` and `replay` for users who have no shell, and the text from which their editor starts."""

from __future__ import annotations

from contextlib import suppress
from pathlib import Path
from typing import Any

from airflow_dex.core.ledger.database import Database
from airflow_dex.core.policy import file, loading, versions
from airflow_dex.core.policy.file import PolicyFile
from airflow_dex.core.policy.in_force import InForce
from airflow_dex.exceptions import DexRefusal
from airflow_dex.tools.replay.cause import block, dumped
from airflow_dex.tools.replay.first_policy import first_policy
from airflow_dex.tools.replay.run import replay

DAYS = 30

_PATH = Path("dex.yml")


def editor(in_force: InForce) -> dict[str, Any]:
    """The deployment's policy as YAML, and the other bundles that have a file of their own.

    The file's own text is never shown, since a comment or a notifier's argument may hold a secret.
    """
    keys = {name: section for name, section in _keys_in_force(in_force).items() if section != []}
    return {
        "text": dumped(_editable(keys)) if keys else "",
        "bundles": list(in_force.sources)[1:],
        "days": DAYS,
    }


def replayed(database: Database, in_force: InForce, text: str, now: float) -> dict[str, Any]:
    policies = _parsed(text)
    return replay(database, policies, now - DAYS * 86400, in_force) | _compared(in_force, policies)


def written(database: Database, in_force: InForce, text: str, now: float) -> dict[str, Any]:
    """Run `init`. `text` is the present policy, whose other keys are kept."""
    had_keys = bool((present := _parsed(text)).base or present.overrides)
    policy, seen, observed = first_policy(
        database, now - DAYS * 86400, _PATH, _bytes(text), is_trusted=False, in_force=in_force
    )
    policies = _parsed(policy)
    notifiers = (notifier for each in policies.each_policy() for notifier in each.alerts.notify)
    return {
        "policy": policy if seen or not had_keys else None,
        "seen": seen,
        "observed": observed,
        "notes": seen["notes"] if seen else [],
        "lacks_arguments": any(not notifier.arguments for notifier in notifiers),
        **_compared(in_force, policies),
    }


def _compared(in_force: InForce, policies: PolicyFile) -> dict[str, list[str]]:
    return {"changes": versions.changed_keys(_keys_in_force(in_force), policies.keys())}


def _keys_in_force(in_force: InForce) -> file.Keys:
    with suppress(DexRefusal):  # The page's notices say what is wrong with the file.
        return in_force.main.read().keys() if in_force.sources else {}
    return {}


def _editable(value: Any) -> Any:
    """Prepare a value for the editor: each key on its own line, and no text that would be read back as a variable."""
    if isinstance(value, dict):
        return block({key: _editable(each) for key, each in value.items()})
    if isinstance(value, list | tuple):
        return [_editable(each) for each in value]
    return loading.escaped(value) if isinstance(value, str) else value


def _parsed(text: str) -> PolicyFile:
    return file.parse(_bytes(text), _PATH, is_trusted=False)


def _bytes(text: str) -> bytes:
    return text.encode(errors="replace")
