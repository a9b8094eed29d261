"""Whether a policy file that has a mistake in it still says `observe` for a task."""

from __future__ import annotations

import re
from contextlib import suppress

from pydantic import ValidationError

from airflow_dex.core.billing.selection import Selection
from airflow_dex.core.policy import file, loading
from airflow_dex.core.policy.labels import Labels
from airflow_dex.core.policy.model import Policy, Selector

_BUDGET_SECTION = re.compile(r"^budget:.*(?:\n(?:[ \t#].*)?$)*", re.MULTILINE)
_UNQUOTED_PATTERN = re.compile(rb"([\[,:-] ?)(\*[\w.*?-]*)")
_PATTERN = re.compile(r"[\w.*?-]+")


def says_observe(content: bytes, dag_id: str, conn_id: str, labels: Labels = file.NO_LABELS) -> bool:
    """True if the file says `observe` for the task. An enforcing override that cannot be read counts for every task."""
    try:
        keys = _load(content, variables := dict(loading.variables_in(content)))
        for override in reversed(keys.get("overrides") or ()):
            if mode := _mode(override, variables):
                whom = _selection(override, keys, variables)
                if whom.selects(dag_id, labels.stamp(conn_id)) if whom else mode != "observe":
                    return mode == "observe"
        return _mode(keys, variables) == "observe"
    except (loading.Unreadable, AttributeError, TypeError, LookupError):
        text = re.sub(r"#.*", "", content.decode("utf-8-sig", errors="replace")).lower()
        section = _BUDGET_SECTION.search(text.replace("\r", ""))
        return bool(section and re.search(r"\bmode:\s*['\"]?observe\b", section[0])) and "enforce" not in text


def _load(content: bytes, variables: loading.Variables) -> file.Keys:
    try:
        return loading.load(content, variables)
    except loading.Unreadable:
        return loading.load(_UNQUOTED_PATTERN.sub(rb'\1"\2"', content), variables)


def _mode(keys: file.Keys, variables: loading.Variables) -> str:
    return str(loading.expanded((keys.get("budget") or {}).get("mode") or "", variables)).lower()


def _selection(override: file.Keys, top: file.Keys, variables: loading.Variables) -> Selection | None:
    """Read an override's selector leniently: ids written as one text, or in the wrong quotes, are taken as meant."""
    whom = loading.expanded({key: override.get(key) for key in Selector.model_fields}, variables)
    meant = {key: _PATTERN.findall(str(whom[key])) for key in ("dags", "tasks", "connections") if whom[key]}
    for keys in (whom, whom | meant):
        with suppress(ValidationError):
            selector = Selector.model_validate(keys)
            named = {"teams": top.get("teams")} if selector.teams else {}
            teams = Policy.model_validate(loading.expanded(named, variables)).teams
            if teams.keys() >= {*(selector.teams or ())}:
                return selector.selection(teams)
    return None
