"""Reads the policy file, and applies its overrides."""

from __future__ import annotations

import logging
import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from difflib import get_close_matches
from functools import cached_property, lru_cache
from itertools import zip_longest
from pathlib import Path
from typing import Any, TypeVar

from pydantic import BaseModel, ValidationError

from airflow_dex.core.billing.budgets import Budget
from airflow_dex.core.billing.selection import Selection
from airflow_dex.core.policy import loading, typos
from airflow_dex.core.policy.model import (
    Alerts,
    Approvals,
    BudgetSection,
    Labels,
    NamedBudget,
    Notifier,
    Policy,
    Selector,
    SetAsideKeys,
    SnowflakeSection,
    SwitchSection,
    Team,
    Waiting,
    Whom,
)
from airflow_dex.core.policy.shared import ceiling_over, mistakes_in_set_asides, only_for, stamped, written_in
from airflow_dex.exceptions import DexRefusal

log = logging.getLogger(__name__)

NO_LABELS = Labels()
_NOT_IN_THE_FILE = ("source", "origins", "labels", "stamp", "shared", "is_lifted")

_SHARED = ("budget.session_ceiling", "budgets.")

MAX_OVERRIDDEN = 500_000
LIMITS: dict[str, tuple[str, ...] | None] = {
    "budget": ("ceiling", "run_ceiling", "session_ceiling"),
    "budgets": None,
    "approvals": ("limit",),
    "snowflake": ("databases", "max_full_profile_bytes"),
}
"""By section, the keys that set a limit. None stands for every key."""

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
    "waiting": list(Waiting.model_fields),
    "approvals": list(Approvals.model_fields),
    "alerts": [*Alerts.model_fields, *Notifier.model_fields],
    "switch": list(SwitchSection.model_fields),
}

Model = TypeVar("Model", bound=BaseModel)
Keys = dict[str, Any]


@dataclass(frozen=True)
class PolicyFile:
    path: Path | str
    """The file's name, for messages."""
    base: Keys
    overrides: tuple[tuple[Selector, Keys], ...]
    _policies: dict[tuple[int, ...], Policy] = field(default_factory=dict, init=False, compare=False)

    def policy(self, dag_id: str = "", conn_id: str = "", labels: Labels = NO_LABELS) -> Policy:
        """The base with each matching override laid over it, in the file's order."""
        stamp = labels.stamp(conn_id)
        chosen = tuple(index for index, each in enumerate(self.selections) if each.selects(dag_id, stamp))
        last = {key: budget for index in chosen for key, budget in self._overriding.get(index, {}).items()}
        shared = (*self.budgets_at_top, *filter(self._stops_sooner, filter(None, last.values())))
        return stamped(self._with(chosen), conn_id, labels, shared)

    @cached_property
    def selections(self) -> list[Selection]:
        """Each override's selection. Teams are those defined at the top of the file."""
        return [whom.selection(self._with(()).teams) for whom, _ in self.overrides]

    def names(self, key: str) -> list[str]:
        """The patterns that any selector has under a key, such as `run_types`."""
        return list(dict.fromkeys(name for whom in self._selectors for name in whom.written.get(key, ())))

    @cached_property
    def _selectors(self) -> list[Team]:
        within = (whom for policy in self.each_policy() for _, whom in policy.selectors())
        return [*(whom for whom, _ in self.overrides), *within, *self._with(()).teams.values()]

    @cached_property
    def budgets_at_top(self) -> list[Budget]:
        return written_in(self._with(()))

    @cached_property
    def budgets(self) -> list[Budget]:
        """Every day or named budget that can stop a task."""
        overriding = (each for found in self._overriding.values() for each in found.values() if each)
        named = {budget.name: budget for budget in filter(self._stops_sooner, overriding)}
        return [*self.budgets_at_top, *named.values()]

    def without_effect(self) -> Iterator[str]:
        """Say where an override tries to lift or leave a budget that has one limit."""
        at_top = {budget.name: budget for budget in self.budgets_at_top}
        for index, found in self._overriding.items():
            for key, budget in found.items():
                if key in at_top and not (
                    budget and (budget.limit == at_top[key].limit or self._stops_sooner(budget))
                ):
                    yield (
                        f"In {self.path}, overrides[{index}] cannot raise or remove {key}, which stays "
                        f"{at_top[key].limit}. Raise it at the top of the file, and give these tasks a `set_aside`."
                    )

    def keys(self) -> Keys:
        """The file with its variables filled in, and without the notifiers' arguments, which may hold a token."""

        def without_arguments(keys: Keys) -> Keys:
            if not (notify := (keys.get("alerts") or {}).get("notify")):
                return keys
            bare = [{key: value for key, value in each.items() if key != "arguments"} for each in notify]
            return {**keys, "alerts": {**keys["alerts"], "notify": bare}}

        overrides = [{**whom.written, **without_arguments(changes)} for whom, changes in self.overrides]
        return {**without_arguments(self.base), "overrides": overrides}

    @cached_property
    def _overriding(self) -> dict[int, dict[str, Budget | None]]:
        """By override, the day or named budgets that it sets. None is for one that it removes."""
        found: dict[int, dict[str, Budget | None]] = {}
        taken = {budget.name for budget in self.budgets_at_top}
        for index, (whom, changes) in enumerate(self.overrides):
            keys = [f"budgets.{name}" for name in changes.get("budgets") or ()]
            keys += ["budget.session_ceiling"] if "session_ceiling" in (changes.get("budget") or ()) else []
            written = {budget.name: budget for budget in written_in(self._with((index,)))} if keys else {}
            for key in keys:
                if budget := written.get(key):
                    if key in taken:
                        budget = replace(only_for(budget, str(whom)), set_asides=())
                    budget = replace(budget, override=index)
                    taken.add(key)
                found.setdefault(index, {})[key] = budget
        return found

    def _stops_sooner(self, budget: Budget) -> bool:
        return not ceiling_over(budget, self.budgets_at_top)

    def each_policy(self) -> list[Policy]:
        """The base, and the base with each override."""
        return [self._with(()), *(self._with((index,)) for index in range(len(self.overrides)))]

    def _with(self, chosen: tuple[int, ...]) -> Policy:
        if chosen not in self._policies:
            keys, origins = self.base, dict[str, int]()
            for index in chosen:
                keys = merged(keys, self.overrides[index][1])
                origins |= dict.fromkeys(_dotted(self.overrides[index][1]), index)
            policy = self._changed(keys, "") if chosen else _policy(keys, self.path, "")
            # A message about a shared budget names the budget's own place.
            own = {key: at for key, at in origins.items() if not key.startswith(_SHARED)}
            self._policies[chosen] = policy.model_copy(update={"origins": own})
        return self._policies[chosen]

    def _changed(self, keys: Keys, prefix: str) -> Policy:
        """The policy for the base's keys with some overridden. Only the changed sections are validated again."""
        changed = {
            name: value
            for name, value in keys.items()
            if name not in self.base or value is not self.base[name]
        }
        return _policy(changed, self.path, prefix, self._with(()))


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


def parse(content: bytes, path: Path | str, *, is_trusted: bool = True) -> PolicyFile:
    """Parse a policy. An untrusted text gets no environment variable, since an error could show its value."""
    return _parse(content, path, loading.variables_in(content) if is_trusted else ())


@lru_cache(maxsize=64)  # A page reads the file of every bundle.
def _parse(content: bytes, path: Path | str, variables: tuple[tuple[str, str | None], ...]) -> PolicyFile:
    try:
        written = loading.load(content, dict(variables))
        keys = loading.expanded(written, dict(variables))
    except loading.Unreadable as problem:
        raise _invalid(path, str(problem)) from None
    if ignored := _drop_dex_keys(keys):
        log.info("%s: these keys are dex's and mean nothing here: %s", path, ", ".join(ignored))
    try:
        return of_keys(keys, path, written)
    except DexRefusal as refusal:
        if typo := typos.of_keys(content, {key for names in _KEYS.values() for key in names}):
            effect = refusal.message.removeprefix(_invalid(path, "").message)
            raise _invalid(path, f"{typo} As it stands, {effect}") from None
        raise


def of_keys(keys: Keys, path: Path | str, written: Keys | None = None) -> PolicyFile:
    """Check a file's keys. `written` has the same keys before their variables were filled in."""
    written, keys = written or keys, dict(keys)
    listed = keys.pop("overrides", None) or []
    if not isinstance(listed, list):
        raise _invalid(path, "overrides: must be a list. Start each override with `- dags:`.")
    _refuse_blank_limits(written, path, "")
    _refuse_costly_overrides(keys, listed, path)
    for name, section in written.items():
        _refuse_blank_selectors(section, path, str(name))
    base, overrides = PolicyFile(path, keys, ()), []
    _check_set_asides(base._with(()), None, path, "")
    for index, override in enumerate(listed):
        prefix = f"overrides[{index}]."
        if isinstance(override, dict) and isinstance(override.get("teams"), dict):
            raise _invalid(
                path, f"{prefix}teams: chooses teams by name here. Define them at the top of the file."
            )
        selector = _validated(Selector, override, path, prefix)
        _refuse_blank_limits(written["overrides"][index], path, prefix)
        changes = {key: value for key, value in override.items() if key not in Selector.model_fields}
        _refuse_unknown_teams({prefix.rstrip("."): selector}, base.policy(), path)
        _check_override(base._changed(merged(keys, changes), prefix), changes, base, prefix)
        overrides.append((selector, changes))
    return PolicyFile(path, keys, tuple(overrides))


def _check_override(policy: Policy, changes: Keys, base: PolicyFile, prefix: str) -> None:
    """Refuse keys that an override may not set. Only a budget that the override adds can have set-asides there."""
    sections = {"budget": changes.get("budget")}
    sections |= {f"budgets.{name}": keys for name, keys in (changes.get("budgets") or {}).items()}
    at_top = {"budget", *(budget.name for budget in base.budgets_at_top)}
    for place in (place for place in at_top if "set_aside" in (sections.get(place) or ())):
        raise _invalid(
            base.path,
            f"{prefix}{place}.set_aside: cannot be in an override, since it binds every task. Move it to the top of "
            "the file, where its own keys choose its tasks.",
        )
    for place in (place for place in at_top - {"budget"} if "on_refusal" in (sections.get(place) or ())):
        raise _invalid(
            base.path, f"{prefix}{place}.on_refusal: cannot be in an override. Move it under `budget:`."
        )
    _check_set_asides(policy, sections.keys() - at_top, base.path, prefix)


def _check_set_asides(policy: Policy, places: Collection[str] | None, path: Path | str, prefix: str) -> None:
    for mistake in mistakes_in_set_asides(policy, places):
        raise _invalid(path, prefix + mistake)


def _refuse_unknown_teams(selectors: Mapping[str, Whom], policy: Policy, path: Path | str) -> None:
    for place, whom in selectors.items():
        for team in (team for team in whom.teams or () if team not in policy.teams):
            raise _invalid(
                path,
                f"{place}.teams: {team!r:.100} is no team. Add it under `teams:` at the top of the file, or use "
                "`airflow_teams` for one of Airflow's own.",
            )


def _refuse_blank_limits(written: Keys, path: Path | str, prefix: str) -> None:
    """Refuse a blank limit, which would be no limit. Only an override, which has a `prefix`, may write `null`."""
    for name, limits in LIMITS.items():
        if not isinstance(section := written.get(name), dict):
            continue
        blanks = getattr(section, "blank_keys", ())
        for key, value in section.items():
            if value is None and (limits is None or key in limits) and (not prefix or str(key) in blanks):
                fix = "write `null` to remove the limit" if prefix else "delete the key to have no such limit"
                raise _invalid(path, f"{prefix}{name}.{key!s:.60}: has no value. Give it one, or {fix}.")


def _refuse_blank_selectors(written: Any, path: Path | str, place: str) -> None:
    """Refuse a blank selector key, which would choose every task."""
    if isinstance(written, list):
        for index, each in enumerate(written):
            _refuse_blank_selectors(each, path, f"{place}[{index}]")
    elif isinstance(written, loading.Written) and not place.endswith(".arguments"):
        for key, value in written.items():
            if value is None and key in Whom.model_fields and key in written.blank_keys:
                raise _invalid(
                    path, f"{place}.{key}: has no value. Give it one, or delete the key to choose all."
                )
            _refuse_blank_selectors(value, path, f"{place}.{key!s:.60}")


def _refuse_costly_overrides(keys: Keys, overrides: list[Any], path: Path | str) -> None:
    """Refuse overrides that would take too long to check.

    Each override is checked with the named budgets, and with the whole of each section that it changes.
    """
    sizes = {name: _size(section) for name, section in keys.items()}
    changed = (name for each in overrides if isinstance(each, dict) for name in {*each, "budgets"})
    if sum(sizes.get(name, 0) for name in changed) > MAX_OVERRIDDEN:
        raise _invalid(
            path,
            f"overrides: together they are laid over more than {MAX_OVERRIDDEN:,} values. "
            "Join overrides that make the same change, or use patterns in place of long lists.",
        )


def _size(value: Any) -> int:
    """The number of values. A long text counts once for each 100 characters."""
    if isinstance(value, dict | list):
        return 1 + sum(map(_size, value.values() if isinstance(value, dict) else value))
    return 1 + len(str(value)) // 100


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


def _policy(keys: Keys, path: Path | str, prefix: str, base: Policy | None = None) -> Policy:
    """The policy with these sections, and with the other sections of `base`."""
    for key in keys.keys() & _NOT_IN_THE_FILE:
        raise _invalid(path, f"{prefix}{key}: {_unknown([key])}")
    policy = _validated(Policy, {**keys, "source": str(path)}, path, prefix)
    if base:
        policy = base.model_copy(update={name: getattr(policy, name) for name in keys})
    for key, limit in policy.limits().items():
        try:
            policy.priced(limit)
        except ValueError as error:
            raise _invalid(path, f"{prefix}{key}: {error}") from None
    _refuse_unknown_teams({prefix + place: whom for place, whom in policy.selectors()}, policy, path)
    return policy


def _validated(model: type[Model], keys: Any, path: Path | str, prefix: str) -> Model:
    try:
        return model.model_validate(keys)
    except ValidationError as failure:
        problems = []
        for error in failure.errors()[:10]:
            where = _place(error["loc"], ends_in_a_key=error["type"] == "invalid_key")
            fix = {
                "extra_forbidden": _unknown(where),
                "invalid_key": _unknown(where),
                "float_parsing": "must be a plain number, such as 2.50, with no sign or unit.",
                "missing": "is required. Add it.",
                "too_short": "is empty. List at least one, or remove it.",
                "model_type": "must hold keys with values, indented below it, with a space after each colon.",
                "tuple_type": "must be a list, such as [first, second].",
            }.get(error["type"], error["msg"].removeprefix("Value error, ").rstrip(".") + ".")
            if error["type"] in ("extra_forbidden", "invalid_key"):
                where[-1] = loading.as_far_as_a_key(where[-1])
            problems.append(f"{prefix + '.'.join(where) if where else prefix.rstrip('.')}: {fix}")
        raise _invalid(path, " ".join(problems)) from None


def _place(parts: Sequence[int | str], *, ends_in_a_key: bool) -> list[str]:
    """The keys of an error's place, each with its index in a list.

    >>> _place(("budget", "set_aside", 0, "amount"), ends_in_a_key=False)
    ['budget', 'set_aside[0]', 'amount']
    """
    where: list[str] = []
    for part, following in zip_longest(parts, parts[1:]):
        is_key = following == "[key]" or (following is None and ends_in_a_key)
        if isinstance(part, int) and where and not is_key:
            where[-1] += f"[{part}]"
        elif part != "[key]":
            where.append(str(part)[:100])
    return where


def _unknown(where: list[str]) -> str:
    section, key = where[0] if len(where) > 1 else "", where[-1] if where else ""
    known = _KEYS.get(section, [])
    if any(part.startswith("set_aside[") for part in where[:-1]) or section == "teams":
        known = list((Team if section == "teams" else SetAsideKeys).model_fields)
    if re.match(r"\d{3}\b|0+\b", key):
        return "is not a key, but what follows a comma in a number. Write it with no thousands separator."
    homes = (name for name, keys in _KEYS.items() if key in keys and name != section)
    if key not in Whom.model_fields and (home := next(homes, None)):
        return f"is not a key here. Indent it under `{home}:`."
    if close := get_close_matches(key.lower(), known, n=1):
        return f"is not a key. Did you mean `{close[0]}`?"
    return f"is not a key. The keys here are: {', '.join(known)}."


def _invalid(path: Path | str, problem: str) -> DexRefusal:
    return DexRefusal("policy_invalid", f"In the policy file {path}, {problem}")
