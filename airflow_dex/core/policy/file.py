"""Reads the policy file, and applies its overrides."""

from __future__ import annotations

import logging
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from difflib import get_close_matches
from functools import lru_cache
from pathlib import Path
from typing import Any, TypeVar

from pydantic import BaseModel, ValidationError

from airflow_dex.core.policy import loading
from airflow_dex.core.policy.model import (
    Alerts,
    Approvals,
    BudgetSection,
    Labels,
    NamedBudget,
    Notifier,
    Policy,
    Selector,
    SnowflakeSection,
)
from airflow_dex.exceptions import DexRefusal

log = logging.getLogger(__name__)

NO_LABELS = Labels()
_NOT_IN_THE_FILE = ("source", "origins", "labels")

_DEX_ONLY = {
    "": "connector duckdb bigquery databricks postgres redshift clickhouse trino dbt_target project "
    "dbt_project_dir semantic cache ranking_hints entity_affixes conventions query guards cluster maintain "
    "profile_top_n profile_freshness_hours profile_value_domain_cap profile_high_null_fraction "
    "pii_overrides blob_overrides",
    "snowflake": "account",
    "budget": "session_ceiling_declined",
}
"""By section, the keys of dex's own .dex/config.yml that mean nothing here."""

_KEYS = {
    "": [*(key for key in Policy.model_fields if key not in _NOT_IN_THE_FILE), "overrides"],
    "snowflake": list(SnowflakeSection.model_fields),
    "budget": list(BudgetSection.model_fields),
    "budgets": list(NamedBudget.model_fields),
    "approvals": list(Approvals.model_fields),
    "alerts": [*Alerts.model_fields, *Notifier.model_fields],
}

Model = TypeVar("Model", bound=BaseModel)
Keys = dict[str, Any]


@dataclass(frozen=True)
class PolicyFile:
    path: Path
    base: Keys
    overrides: tuple[tuple[Selector, Keys], ...]
    _policies: dict[tuple[int, ...], Policy] = field(default_factory=dict, init=False, compare=False)

    def policy(self, dag_id: str = "", conn_id: str = "", labels: Labels = NO_LABELS) -> Policy:
        """The base with each matching override laid over it, in the file's order."""
        chosen = tuple(
            i for i, (each, _) in enumerate(self.overrides) if each.selects(dag_id, conn_id, labels)
        )
        return self._with(chosen).model_copy(update={"labels": labels})

    def each_policy(self) -> list[Policy]:
        """The base, and the base with each override."""
        return [self._with(()), *(self._with((index,)) for index in range(len(self.overrides)))]

    def _with(self, chosen: tuple[int, ...]) -> Policy:
        if chosen not in self._policies:
            keys, origins = self.base, dict[str, int]()
            for index in chosen:
                keys = merged(keys, self.overrides[index][1])
                origins |= dict.fromkeys(_dotted(self.overrides[index][1]), index)
            self._policies[chosen] = _policy(keys, self.path, "").model_copy(update={"origins": origins})
        return self._policies[chosen]


def read(path: Path) -> PolicyFile:
    return parse(content_of(path), path)


def content_of(path: Path) -> bytes:
    try:
        with path.open("rb") as file:
            return file.read(loading.MAX_BYTES + 1)
    except OSError as error:
        raise DexRefusal(
            "no_budget" if isinstance(error, FileNotFoundError) else "policy_invalid",
            f"The policy file {path} cannot be read ({error.strerror}). Create it with snowflake.warehouse "
            "and budget.ceiling, or point [dex] config_file at it.",
        ) from None


def parse(content: bytes, path: Path, *, is_trusted: bool = True) -> PolicyFile:
    """A text that is not trusted gets no environment variable, since an error could show its value."""
    return _parse(content, path, loading.variables_in(content) if is_trusted else ())


@lru_cache(maxsize=8)
def _parse(content: bytes, path: Path, variables: tuple[tuple[str, str | None], ...]) -> PolicyFile:
    try:
        keys = loading.expanded(loading.load(content), dict(variables))
    except loading.Unreadable as problem:
        raise _invalid(path, str(problem)) from None
    if ignored := _drop_dex_keys(keys):
        log.info("%s: these keys are dex's and mean nothing here: %s", path, ", ".join(ignored))
    listed = keys.pop("overrides", None) or []
    if not isinstance(listed, list):
        raise _invalid(path, "overrides: must be a list. Start each override with `- dags:`.")
    _policy(keys, path, "")
    overrides = []
    for index, override in enumerate(listed):
        selector = _validated(Selector, override, path, f"overrides[{index}].")
        changes = {key: value for key, value in override.items() if key not in Selector.model_fields}
        _policy(merged(keys, changes), path, f"overrides[{index}].")
        overrides.append((selector, changes))
    return PolicyFile(path, keys, tuple(overrides))


def _dotted(keys: Keys, prefix: str = "") -> Iterator[str]:
    for key, value in keys.items():
        if isinstance(value, dict):
            yield from _dotted(value, f"{prefix}{key}.")
        elif prefix:
            yield f"{prefix}{key}"


def _drop_dex_keys(keys: Keys) -> list[str]:
    dropped = []
    for section, names in _DEX_ONLY.items():
        if isinstance(within := keys.get(section) if section else keys, dict):
            for name in sorted(within.keys() & names.split()):
                del within[name]
                dropped.append(f"{section}.{name}".lstrip("."))
    return dropped


def merged(base: Keys, changes: Keys, depth: int = 0) -> Keys:
    both = dict(base)
    for key, value in changes.items():
        if isinstance(value, dict) and isinstance(base.get(key), dict):
            both[key] = merged(base[key], value, depth + 1)
        elif value is not None or depth:  # An empty section changes nothing; a null value unsets its key.
            both[key] = value
    return both


def _policy(keys: Keys, path: Path, prefix: str) -> Policy:
    for key in keys.keys() & _NOT_IN_THE_FILE:
        raise _invalid(path, f"{prefix}{key}: {_unknown([key])}")
    policy = _validated(Policy, {**keys, "source": str(path)}, path, prefix)
    for key, limit in policy.limits().items():
        try:
            policy.priced(limit)
        except ValueError as error:
            raise _invalid(path, f"{prefix}{key}: {error}") from None
    return policy


def _validated(model: type[Model], keys: Any, path: Path, prefix: str) -> Model:
    try:
        return model.model_validate(keys)
    except ValidationError as failure:
        problems = []
        for error in failure.errors()[:10]:
            where = [str(part) for part in error["loc"] if part != "[key]"]
            fix = {
                "extra_forbidden": _unknown(where),
                "invalid_key": _unknown(where),
                "float_parsing": "must be a plain number, such as 2.50, with no sign or unit.",
                "missing": "is required. Add it.",
                "model_type": "must hold keys with values, indented below it, with a space after each colon.",
                "tuple_type": "must be a list, such as [first, second].",
            }.get(error["type"], error["msg"].removeprefix("Value error, ").rstrip(".") + ".")
            if error["type"] in ("extra_forbidden", "invalid_key"):
                where[-1] = loading.as_far_as_a_key(where[-1])
            problems.append(f"{prefix + '.'.join(where) if where else prefix.rstrip('.')}: {fix}")
        raise _invalid(path, " ".join(problems)) from None


def _unknown(where: list[str]) -> str:
    section, key = where[0] if len(where) > 1 else "", where[-1] if where else ""
    known = _KEYS.get(section, [])
    if re.match(r"\d{3}\b|0+\b", key):
        return "is not a key, but what follows a comma in a number. Write it with no thousands separator."
    if home := next((name for name, keys in _KEYS.items() if key in keys and name != section), None):
        return f"is not a key here. Indent it under `{home}:`."
    if close := get_close_matches(key.lower(), known, n=1):
        return f"is not a key. Did you mean `{close[0]}`?"
    return f"is not a key. The keys here are: {', '.join(known)}."


def _invalid(path: Path, problem: str) -> DexRefusal:
    return DexRefusal("policy_invalid", f"In the policy file {path}, {problem}")
