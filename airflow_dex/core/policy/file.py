"""Reads the policy file, and applies its overrides."""

from __future__ import annotations

import logging
import re
from dataclasses import dataclass
from difflib import get_close_matches
from functools import lru_cache
from pathlib import Path
from typing import Any, TypeVar

from pydantic import BaseModel, ValidationError
from ruamel.yaml import YAML
from ruamel.yaml.error import MarkedYAMLError

from airflow_dex.core.billing.budgets import matches
from airflow_dex.core.policy.model import (
    Alerts,
    Approvals,
    BudgetSection,
    NamedBudget,
    Notifier,
    Policy,
    Selector,
    SnowflakeSection,
)
from airflow_dex.exceptions import DexRefusal

log = logging.getLogger(__name__)

MAX_BYTES, MAX_VALUES, MAX_DEPTH = 256_000, 50_000, 20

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
    "": [*(key for key in Policy.model_fields if key != "source"), "overrides"],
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

    def policy(self, dag_id: str = "", conn_id: str = "") -> Policy:
        """The base with each matching override laid over it, in the file's order."""
        keys = self.base
        for selector, changes in self.overrides:
            if matches(dag_id, selector.dags or "*") and matches(conn_id, selector.connections or "*"):
                keys = _merged(keys, changes)
        return _policy(keys, self.path, "")


def read(path: Path) -> PolicyFile:
    try:
        with path.open("rb") as file:
            content = file.read(MAX_BYTES + 1)
    except OSError as error:
        raise DexRefusal(
            "no_budget" if isinstance(error, FileNotFoundError) else "policy_invalid",
            f"The policy file {path} cannot be read ({error.strerror}). Create it with snowflake.warehouse "
            "and budget.ceiling, or point [dex] config_file at it.",
        ) from None
    return _parse(content, path)


@lru_cache(maxsize=8)
def _parse(content: bytes, path: Path) -> PolicyFile:
    if len(content) > MAX_BYTES:
        raise _invalid(path, f"it is larger than {MAX_BYTES:,} bytes. Cover many DAGs with one pattern.")
    try:
        keys = YAML(typ="safe", pure=True).load(content)
    except RecursionError:
        raise _invalid(path, f"it nests deeper than {MAX_DEPTH} levels. Flatten it.") from None
    except Exception as error:  # A tag's constructor can raise anything, and would quote the value.
        raise _invalid(
            path, f"it is not YAML: {_cause(error)}. Save it as UTF-8, indented with spaces."
        ) from None
    _check_size(keys, path)
    if not isinstance(keys := {} if keys is None else keys, dict):
        raise _invalid(path, "it must be keys with values, such as `budget: {ceiling: 15m}`.")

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
        _policy(_merged(keys, changes), path, f"overrides[{index}].")
        overrides.append((selector, changes))
    return PolicyFile(path, keys, tuple(overrides))


def _cause(error: Exception) -> str:
    """What is wrong and where. The parser's own message quotes the file, which may hold a notifier's token."""
    if not isinstance(error, MarkedYAMLError):
        return "a character, a date or a number in it cannot be read"
    # A problem quotes any text of the file's from its first quotation mark on, and punctuation is no secret.
    words = re.match(r"""(?:[^'"]|'(?:[^\w']|\\t|<[a-z ]+>)')*""", error.problem or error.context or "")
    mark = error.problem_mark or error.context_mark
    where = f" at line {mark.line + 1}, column {mark.column + 1}" if mark else ""
    return f"{words[0].strip() if words else 'an error'}{where}"


def _check_size(keys: Any, path: Path) -> None:
    """Aliases can make a small file stand for a huge or endless one."""
    pending = [(keys, 0)]
    for value, depth in pending:
        if depth > MAX_DEPTH or len(pending) > MAX_VALUES:
            raise _invalid(path, f"it has over {MAX_VALUES:,} values or {MAX_DEPTH} levels. Simplify it.")
        if isinstance(value, (dict, list)):
            pending.extend((v, depth + 1) for v in (value.values() if isinstance(value, dict) else value))


def _drop_dex_keys(keys: Keys) -> list[str]:
    dropped = []
    for section, names in _DEX_ONLY.items():
        if isinstance(within := keys.get(section) if section else keys, dict):
            for name in sorted(within.keys() & names.split()):
                del within[name]
                dropped.append(f"{section}.{name}".lstrip("."))
    return dropped


def _merged(base: Keys, changes: Keys, depth: int = 0) -> Keys:
    merged = dict(base)
    for key, value in changes.items():
        if isinstance(value, dict) and isinstance(base.get(key), dict):
            merged[key] = _merged(base[key], value, depth + 1)
        elif value is not None or depth:  # An empty section changes nothing; a null value unsets its key.
            merged[key] = value
    return merged


def _policy(keys: Keys, path: Path, prefix: str) -> Policy:
    if "source" in keys:
        raise _invalid(path, f"{prefix}source: {_unknown(['source'])}")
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
                "missing": "is required. Add it.",
                "model_type": "must hold keys with values, indented below it.",
                "tuple_type": "must be a list, such as [first, second].",
            }.get(error["type"], error["msg"].removeprefix("Value error, ").rstrip(".") + ".")
            if error["type"] in ("extra_forbidden", "invalid_key"):
                where[-1] = _as_far_as_a_key(where[-1])
            problems.append(f"{prefix + '.'.join(where) if where else prefix.rstrip('.')}: {fix}")
        raise _invalid(path, " ".join(problems)) from None


def _as_far_as_a_key(text: str) -> str:
    """Without a space after its colon, a key takes in its value, which may be a secret.

    >>> _as_far_as_a_key("token:xoxb-1"), _as_far_as_a_key("xoxb-12-Ab"), _as_far_as_a_key("run-ceiling")
    ('token:...', 'xoxb-...', 'run-ceiling')
    """
    if re.fullmatch(r"[A-Za-z_ .-]{1,30}", text):
        return text
    return re.split(r"(?<=[^a-z_])|(?<=.{16})", text, maxsplit=1)[0] + "..."


def _unknown(where: list[str]) -> str:
    section, key = where[0] if len(where) > 1 else "", where[-1] if where else ""
    known = _KEYS.get(section, [])
    if home := next((name for name, keys in _KEYS.items() if key in keys and name != section), None):
        return f"is not a key here. Indent it under `{home}:`."
    if close := get_close_matches(key.lower(), known, n=1):
        return f"is not a key. Did you mean `{close[0]}`?"
    return f"is not a key. The keys here are: {', '.join(known)}."


def _invalid(path: Path, problem: str) -> DexRefusal:
    return DexRefusal("policy_invalid", f"In the policy file {path}, {problem}")
