"""The keys of the policy file. `python -m docgen` makes their reference and JSON Schema from the docstrings."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import replace
from typing import Annotated, Any, Literal, TypeVar
from zoneinfo import ZoneInfo

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    PlainValidator,
    model_validator,
)

from airflow_dex.core.billing.amounts import Amount
from airflow_dex.core.billing.budgets import Budget, Period
from airflow_dex.core.billing.rates import FACTORS
from airflow_dex.core.billing.selection import Selection
from airflow_dex.core.billing.warehouse import MINIMUM
from airflow_dex.core.policy.labels import Labels, RunType
from airflow_dex.exceptions import DexRefusal
from airflow_dex.guard import OUTSIDE_SPEND, has_pattern, is_among, parse_name
from airflow_dex.guard.verdict import Access


def _name(text: object, most_parts: int, what: str, *, patterns: bool = False) -> tuple[str, ...]:
    parts = parse_name(text.strip(), patterns=patterns) if isinstance(text, str) else ()
    if not 1 <= len(parts) <= most_parts:
        raise ValueError(f"{text!r:.100} is not {what}.")
    return parts


def _source(text: object) -> tuple[str, ...]:
    parts = _name(text, 3, "a DATABASE, or a DATABASE.SCHEMA", patterns=True)
    if has_pattern(parts[2:]):
        raise ValueError(
            f"{text!r:.100} has a pattern for a table. Use patterns for databases and schemas only."
        )
    return parts


def _column(text: object) -> tuple[str, ...]:
    what = "a TABLE.COLUMN, with or without its schema and database"
    if len(parts := _name(text, 4, what, patterns=True)) < 2:
        raise ValueError(
            f"{text!r:.100} is not {what}. For that column in every table, write *.{text!s:.100}, in quotes."
        )
    return parts


def _duration(written: object) -> float:
    amount = None
    with suppress(ValueError):
        amount = Amount.parse(written)
    if amount is None or amount.unit != "seconds":
        raise ValueError(
            f"{str(written)[:40]!r} is not a time. Write one number and its unit, as in 30s, 90m or 24h."
        )
    if amount.value > 100 * 365 * 86400:
        raise ValueError("is over 100 years. Write a shorter time.")
    return amount.value


def _age(written: object) -> float:
    """It needs a unit: whoever writes 7 is unlikely to mean seconds."""
    text = str(written).strip().lower()
    if days := re.fullmatch(r"([0-9]{1,5}(?:\.[0-9]+)?) *(d|days?)", text):
        return float(days[1]) * 86400
    with suppress(ValueError):
        if text[-1:].isalpha():
            return _duration(written)
    raise ValueError(
        f'{str(written)[:40]!r} is not an age. Write one number with s, m, h or d, as in "7d" or "90m".'
    )


def age_or_off(written: object) -> float:
    """0 switches off what was set further up, and so does `off`, which YAML reads as false."""
    return 0.0 if str(written).strip().lower() in ("0", "0.0", "false", "off") else _age(written)


def _share(written: object) -> Amount | float:
    """A plain number is a fraction of the limit."""
    if found := re.fullmatch(r"([0-9]{1,9}(?:\.[0-9]+)?) *(%|per ?cent)", str(written).strip().lower()):
        return float(found[1]) / 100
    try:
        return Amount.parse(written)
    except ValueError as error:
        raise ValueError(f'{error} Or write a share of the limit ("25%").') from None


def _time_of_day(written: object) -> str:
    if not (found := re.fullmatch(r"([01]?[0-9]|2[0-3]):([0-5][0-9])(:00)?", str(written).strip())):
        raise ValueError(f'{str(written)[:40]!r} is not a time of day. Write it from "00:00" to "23:59".')
    return f"{found[1]:0>2}:{found[2]}"


def _class_path(text: str) -> str:
    if not re.fullmatch(r"\w+(\.\w+)+", text):
        raise ValueError("is not the import path of a class, such as package.module.SomeNotifier.")
    return text


def _not_a_flag(value: object) -> object:
    if isinstance(value, bool):
        raise ValueError(f"is {str(value).lower()}, where a number is due. Write one, or remove the key.")
    return value


def _zone(name: str) -> str:
    """Empty for UTC."""
    if (name := name.strip()).upper() in ("", "UTC", "ETC/UTC"):
        return ""
    try:
        return ZoneInfo(name).key
    except (KeyError, ValueError, OSError):
        raise ValueError(
            f"{name[:40]!r} is not a time zone. Use an IANA name, such as Europe/Berlin."
        ) from None


def _one_of(names: Any) -> AfterValidator:
    def check(name: str) -> str:
        if name not in names:
            raise ValueError(f"{name!r:.100} is not one of: {', '.join(names)}.")
        return name

    return AfterValidator(check)


Listed = BeforeValidator(lambda value: [value] if isinstance(value, (str, int, float)) else value)
Limit = Annotated[Amount, PlainValidator(Amount.parse)]
Name = Annotated[str, PlainValidator(lambda text: _name(text, 1, "a single name")[0])]
NameOrPattern = Annotated[str, PlainValidator(lambda text: _name(text, 1, "a single name", patterns=True)[0])]
Source = Annotated[tuple[str, ...], PlainValidator(_source)]
ColumnName = Annotated[tuple[str, ...], PlainValidator(_column)]
Number = BeforeValidator(_not_a_flag)
Positive = Annotated[float, Number, Field(ge=1e-6, le=1e6, allow_inf_nan=False)]
Zone = Annotated[str, AfterValidator(_zone)]
Duration = Annotated[float, PlainValidator(_duration)]
Age = Annotated[float, PlainValidator(_age)]
AgeOrOff = Annotated[float, PlainValidator(age_or_off)]
Share = Annotated[Amount | float, PlainValidator(_share)]
TimeOfDay = Annotated[str, PlainValidator(_time_of_day)]
ClassPath = Annotated[str, AfterValidator(_class_path)]
OutsideSpend = Annotated[str, _one_of(OUTSIDE_SPEND)]
Compute = Annotated[str, _one_of(FACTORS)]
Event = Literal["threshold", "forecast", "refusal", "stop", "policy", "ledger", "switch"]


def _pattern(text: str) -> str:
    if not re.fullmatch(r"[\w.*?\[\]!#()/\\:-]+", text.strip()):
        raise ValueError(
            f"{text!r:.100} can match no id. Use straight quotes, and write several as a list: [a, b]."
        )
    return text.strip()


IdPattern = Annotated[str, AfterValidator(_pattern)]
Patterns = Annotated[tuple[IdPattern, ...], Listed, Field(min_length=1)]
FreePatterns = Annotated[tuple[str, ...], Listed, Field(min_length=1)]


class Section(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, coerce_numbers_to_str=True, defer_build=True)

    @model_validator(mode="before")
    @classmethod
    def _null_is_unset(cls, keys: Any) -> Any:
        if not isinstance(keys, dict):
            return keys
        return {key: value for key, value in keys.items() if value is not None or key not in cls.model_fields}


class SnowflakeSection(Section):
    warehouse: Name | None = None
    """The pinned warehouse, on which tasks run unless they name another. Without it, nothing billed runs."""
    other_warehouses: Annotated[tuple[NameOrPattern, ...], Listed] = ()
    """Warehouses that a task or a dbt model may name in place of the pinned one."""
    databases: Annotated[tuple[Source, ...], Listed] = ()
    """The databases, schemas or relations that tasks may read. By default, all. A database or a schema
    can be a pattern."""
    dev_database: Name | None = None
    """The database in which dbt builds, unless the profile names another. Tasks may read it too."""
    dev_schema: Name | None = None
    """The schema in which dbt builds, unless the profile names another. Tasks may read it too."""
    default_access: Access = "read"
    """The access of a task that has no `access` argument."""
    max_full_profile_bytes: Annotated[int, Number, Field(gt=0)] | None = None
    """A table larger than this is profiled from a sample."""
    exact_ranges: Annotated[tuple[ColumnName, ...], Listed] = ()
    """The columns whose exact least and greatest values a profile may show and store. Each is written
    `[[DATABASE.]SCHEMA.]TABLE.COLUMN`, and each part can be a pattern."""
    credit_price_usd: Positive | None = None
    """The price of a credit. Any amount or figure in dollars needs it."""
    suspend_when_done: bool = False
    """Suspend a warehouse when a DAG run has no more work for it."""
    reuse_unchanged: bool = False
    """Do not send a build if nothing that it depends on has changed."""
    reuse_max_age: Age = 7 * 86400.0
    """A build that is older than this is never reused. It needs a unit, as in `7d` or `12h`."""
    fresh_for: AgeOrOff = 0.0
    """In a scheduled run, skip a dbt table model whose last build is younger than this. It needs a unit, as in `6h`.
    `0` skips none."""
    refuse_ungated: bool = False
    """Under `gate_all`, refuse the tasks that the gate knows it cannot reach."""
    connection_name: str | None = None
    """The entry of `connections.toml` that commands use when there is no Airflow connection."""
    allow_outside_spend: Annotated[tuple[OutsideSpend, ...], Listed] = ()
    """The kinds of spend that may run although no budget can cap them."""
    rates: dict[Compute, Positive] = {}
    """Your own price factors by kind of compute, such as `{gen2: 1.25}`."""

    @property
    def warehouses(self) -> tuple[str, ...]:
        """Every warehouse that may be spent on, by name or by pattern."""
        return (self.warehouse, *self.other_warehouses) if self.warehouse else ()

    def lists(self, warehouse: str | None) -> bool:
        return is_among(warehouse, self.warehouses)

    def named_warehouses(self, existing: Iterable[str] = ()) -> list[str]:
        """Those that are listed by name, and those of the `existing` that a pattern lists."""
        named = (name for name in self.warehouses if not has_pattern((name,)))
        return list(dict.fromkeys([*named, *filter(self.lists, existing)]))

    @property
    def readable(self) -> tuple[tuple[str, ...], ...]:
        """What may be read; empty for everything."""
        if not (self.databases and self.dev_database):
            return self.databases
        return (*self.databases, tuple(filter(None, (self.dev_database, self.dev_schema))))


class Team(Section):
    """The keys that say whose a task is."""

    dags: Patterns | None = None
    """DAG ids."""
    tasks: Patterns | None = None
    """Task ids, with their group's prefix."""
    tags: FreePatterns | None = None
    """The DAG's tags."""
    owners: FreePatterns | None = None
    """The task's owners."""
    bundles: FreePatterns | None = None
    """The names of DAG bundles."""
    airflow_teams: FreePatterns | None = None
    """Airflow's own teams, where it has `[core] multi_team`. Airflow 3.2 does not tell a task its team."""
    connections: Patterns | None = None
    """The ids of Airflow connections."""

    @property
    def written(self) -> dict[str, tuple[str, ...]]:
        return {key: patterns for key in Whom.model_fields if (patterns := getattr(self, key, None))}

    @property
    def words(self) -> str:
        return "; ".join(f"{name}: {', '.join(values)}" for name, values in self.written.items())


class Whom(Team):
    """The keys that choose tasks. Each that is given must match."""

    teams: FreePatterns | None = None
    """Names under `teams`."""
    run_types: Annotated[tuple[RunType, ...], Listed, Field(min_length=1)] | None = None
    """The type of the DAG run."""

    def selection(self, teams: Mapping[str, Team], *, but: str = "") -> Selection:
        """`teams` are the policy's."""
        chosen = [(name in (self.teams or ()), tuple(team.written.items())) for name, team in teams.items()]
        while chosen and not chosen[-1][0]:
            chosen.pop()
        patterns = tuple(each for each in self.written.items() if each[0] not in ("teams", but))
        return Selection(patterns, tuple(chosen))


class Selector(Whom):
    """The part of an override that says whom it is for."""

    model_config = ConfigDict(extra="ignore")

    def __str__(self) -> str:
        return self.words

    @model_validator(mode="after")
    def _selects(self) -> Selector:
        return _with_a_key(self, "An override")


class SetAsideKeys(Whom):
    amount: Share
    """How much is kept: an amount, or a share of the limit such as `25%`."""
    until: TimeOfDay | None = None
    """For a daily budget: the time in its zone, such as `"10:00"`, from which what is left is freed."""

    @model_validator(mode="after")
    def _selects(self) -> SetAsideKeys:
        if self.until == "00:00":
            raise ValueError("`until` is the start of the day. Remove it, to keep the set-aside all day.")
        if isinstance(self.amount, Amount) and self.amount.unit == "seconds" and self.amount.value < MINIMUM:
            raise ValueError(
                f"`amount` is {self.amount}, and a resume bills a minute. Give it a unit, as in 25% or 10m."
            )
        return _with_a_key(self, "A set-aside")


Chooser = TypeVar("Chooser", bound=Team)


def _with_a_key(keys: Chooser, what: str = "A team") -> Chooser:
    if not keys.written:
        known = ", ".join(f"`{key}`" for key in Whom.model_fields if key in type(keys).model_fields)
        raise ValueError(f"{what} needs one of {known}, to say whom it is for.")
    return keys


OrDags = BeforeValidator(lambda keys: keys if isinstance(keys, dict) else {"dags": keys})
HasAKey = AfterValidator(lambda team: _with_a_key(team))


class BudgetSection(Section):
    mode: Literal["enforce", "observe"] = "enforce"
    """`observe` refuses and stops nothing, and records what `enforce` would have refused."""
    ceiling: Limit | None = None
    """The most statement time for one try of a task that has no `budget` argument."""
    run_ceiling: Limit | None = None
    """The most that one DAG run may be billed, with its retries and clears."""
    session_ceiling: Limit | None = None
    """The most that the whole deployment may be billed in one day."""
    set_aside: tuple[SetAsideKeys, ...] = ()
    """Parts of `session_ceiling` that are kept for some tasks."""
    on_refusal: Literal["fail", "wait"] = "fail"
    """What a task with no `on_refusal` argument does if it does not fit a day or named budget."""
    max_wait: Duration = 600.0
    """How long a task waits while other tasks hold the budget that it needs."""
    timezone: Zone = ""
    """The time zone in which days, weeks and months begin, such as `Europe/Berlin`. By default, UTC."""


class NamedBudget(Whom):
    limit: Limit
    """The most that its tasks may be billed in one period."""
    per: Period
    """The period. A week begins on Monday."""
    timezone: Zone | None = None
    """The time zone in which the period begins. By default, `budget.timezone`."""
    set_aside: tuple[SetAsideKeys, ...] = ()
    """Parts of this budget that are kept for some tasks."""
    on_refusal: Literal["fail", "wait"] = "fail"
    """With `wait`, its tasks wait for room in all their day and named budgets."""


class Waiting(Section):
    every: Age = 300.0
    """How often a waiting task looks at its budgets again. It needs a unit, as in `5m`."""
    timeout: Age = 7 * 86400.0
    """How long a task waits before it fails. It needs a unit, as in `7d` or `12h`."""


class Approvals(Section):
    limit: Limit | None = None
    """The most that approvals may add to one budget in one period or run. Without it, no task asks."""
    timeout: Duration = 86400.0
    """How long a task waits for an answer before it fails."""
    approvers: Annotated[tuple[str, ...], Listed] = ()
    """The Airflow users who may approve, by name or id. By default, whoever may top up those budgets."""


class Notifier(Whom):
    notifier: ClassPath
    """The import path of an Airflow notifier class."""
    arguments: dict[str, Any] = {}
    """The notifier's arguments. Keep tokens in its connection, not here."""
    events: Annotated[tuple[Event, ...], Listed] = ()
    """What it is told of. By default, everything that concerns its tasks."""


class Alerts(Section):
    at: Annotated[tuple[Annotated[int, Number, Field(gt=0, le=100)], ...], Field(min_length=1)] = (80, 100)
    """The thresholds, in per cent of a shared budget that has been charged."""
    notify: tuple[Notifier, ...] = ()
    """The notifiers to call."""


class SwitchSection(Section):
    allowed: bool = True
    """Whether the switch can turn the budgets off."""
    longest: Duration = 86400.0
    """The longest time for which it can."""


class Policy(Section):
    """The policy as it applies to one task and connection."""

    snowflake: SnowflakeSection = Field(default_factory=SnowflakeSection)
    """Where tasks may spend, and what they may read."""
    budget: BudgetSection = Field(default_factory=BudgetSection)
    """The mode, and the limits for each task, run and day."""
    budgets: dict[str, NamedBudget | None] = {}
    """More shared budgets, by name. A new one counts what its tasks have already spent in the period."""
    waiting: Waiting = Field(default_factory=Waiting)
    """How a task with `on_refusal: wait` waits."""
    approvals: Approvals = Field(default_factory=Approvals)
    """Lets a task with `on_refusal="ask"` ask a person for more budget."""
    alerts: Alerts = Field(default_factory=Alerts)
    """Calls Airflow notifiers when a budget, a task, the policy or the ledger needs attention."""
    switch: SwitchSection = Field(default_factory=SwitchSection)
    """Limits the switch that turns the budgets off in an emergency. Only the deployment's file can set it."""
    teams: dict[str, Annotated[Team, OrDags, HasAKey]] = {}
    """Each team's tasks, as keys or as a list of DAG ids. A task belongs to the first team that matches it."""
    auto_profile: bool = True
    """Whether `query` and `cluster` may profile a table that has no profile yet."""
    source: str = ""
    """The file that it came from, for messages."""
    origins: dict[str, int] = {}
    """By dotted key, the index of the override that set it."""
    labels: Labels = Labels()
    """Of the task that it was chosen for."""
    stamp: str = ""
    """The labels that the task's charges keep."""
    shared: tuple[Budget, ...] | None = None
    """The day's and the named budgets that stop that task. None leaves them to the sections above."""
    is_lifted: bool = False
    """True where the task that sent it to a trigger or a container had its budgets switched off."""

    @property
    def enforced(self) -> bool:
        return self.budget.mode == "enforce"

    def located(self, message: str) -> str:
        """Where an override sets a key that the message names, changing the key at the top would do nothing."""
        for key, index in self.origins.items():
            message = re.sub(rf"(?<![\w.]){re.escape(key)}(?!\w)", f"overrides[{index}].\\g<0>", message)
        return message

    def priced(self, amount: Amount) -> Amount:
        return amount.at_price(self.snowflake.credit_price_usd)

    def budget_of(self, written: object, key: str) -> Amount | None:
        """A budget as a task, a node or a command wrote it under this key."""
        try:
            return None if written is None else replace(self.priced(Amount.parse(written)), key=key)
        except ValueError as error:
            raise DexRefusal("policy_invalid", f"{key.removesuffix('=')}: {error}") from None

    def selectors(self) -> Iterator[tuple[str, Whom]]:
        """Each selector in it, with its place."""
        sections = {"budget": self.budget, **{f"budgets.{name}": each for name, each in self.budgets.items()}}
        for place, section in sections.items():
            if isinstance(section, Whom):
                yield place, section
            for index, each in enumerate(section.set_aside if section else ()):
                yield f"{place}.set_aside[{index}]", each
        for index, notifier in enumerate(self.alerts.notify):
            yield f"alerts.notify[{index}]", notifier

    def limits(self) -> dict[str, Amount]:
        """Each limit that is set, by its key."""
        ceilings = {f"budget.{key}": getattr(self.budget, key) for key in BudgetSection.model_fields}
        named = {f"budgets.{name}.limit": budget.limit for name, budget in self.budgets.items() if budget}
        set_asides = {f"{place}.amount": getattr(each, "amount", None) for place, each in self.selectors()}
        every = {**ceilings, **named, **set_asides, "approvals.limit": self.approvals.limit}
        return {key: limit for key, limit in every.items() if isinstance(limit, Amount)}
