"""In observe mode, nothing that goes wrong with the gate may change a stock task's outcome."""

from __future__ import annotations

import logging
import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

from ruamel.yaml import YAML, YAMLError

from airflow_dex.core.billing.budgets import matches
from airflow_dex.core.policy.file import MAX_BYTES
from airflow_dex.integration.task.gate_context import GateContext

log = logging.getLogger(__name__)

_BUDGET_SECTION = re.compile(r"^budget:.*(?:\n(?:[ \t#].*)?$)*", re.MULTILINE)


@contextmanager
def sparing(gate_context: GateContext, conn_id: str, but: type[Exception] | tuple[()] = ()) -> Iterator[None]:
    """In observe mode an error only ends the block, and the caller goes on without the gate."""
    try:
        yield
    except but:
        raise
    except Exception as error:
        if not observes(gate_context, conn_id):
            raise
        log.warning("Observe mode cannot record this task, which runs without the gate: %s", error)
        gate_context.gate.usage.incomplete.add("not_recorded")


def observes(gate_context: GateContext, conn_id: str) -> bool:
    """A file with a mistake in it still counts as saying observe, if that much can be read."""
    with suppress(Exception):
        return not gate_context.policy(conn_id).enforced
    with suppress(Exception):
        text = gate_context.policy_path.read_text(errors="replace")[:MAX_BYTES]
        return says_observe(text, gate_context.gate.task_key.dag_id, conn_id)
    return False


def says_observe(text: str, dag_id: str, conn_id: str) -> bool:
    try:
        keys = YAML(typ="safe", pure=True).load(text)
        applying = [
            override
            for override in keys.get("overrides") or ()
            if _selects(override.get("dags"), dag_id) and _selects(override.get("connections"), conn_id)
        ]
        modes = [(layer.get("budget") or {}).get("mode") for layer in (keys, *applying)]
        return [mode for mode in modes if mode][-1:] == ["observe"]
    except (YAMLError, AttributeError, TypeError):
        text = re.sub(r"#.*", "", text)
        section = _BUDGET_SECTION.search(text)
        return bool(section and re.search(r"\bmode:\s*['\"]?observe\b", section[0])) and "enforce" not in text


def _selects(patterns: Any, name: str) -> bool:
    return not patterns or matches(
        name, [patterns] if isinstance(patterns, str) else list(map(str, patterns))
    )
