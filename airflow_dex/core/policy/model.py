"""The keys of the policy file."""

from __future__ import annotations

import re
from typing import Annotated, Any, Literal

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
from airflow_dex.core.billing.budgets import Period
from airflow_dex.core.billing.rates import FACTORS
from airflow_dex.exceptions import DexRefusal
from airflow_dex.guard import OUTSIDE_SPEND, parse_name, quote
from airflow_dex.guard.verdict import Access


def _name(text: object, most_parts: int, what: str) -> tuple[str, ...]:
    parts = parse_name(text.strip()) if isinstance(text, str) else ()
    if not 1 <= len(parts) <= most_parts:
        raise ValueError(f"{text!r} is not {what}.")
    return parts


def _duration(written: object) -> float:
    amount = Amount.parse(written)
    if amount.unit != "seconds":
        raise ValueError(f'{amount} is not a time. Write seconds (600) or a time ("10m").')
    return amount.value


def _class_path(text: str) -> str:
    if not re.fullmatch(r"\w+(\.\w+)+", text):
        raise ValueError("is not the import path of a class, such as package.module.SomeNotifier.")
    return text


def _one_of(names: Any) -> AfterValidator:
    def check(name: str) -> str:
        if name not in names:
            raise ValueError(f"{name!r} is not one of: {', '.join(names)}.")
        return name

    return AfterValidator(check)


Listed = BeforeValidator(lambda value: [value] if isinstance(value, str) else value)
Limit = Annotated[Amount, PlainValidator(Amount.parse)]
Name = Annotated[str, PlainValidator(lambda text: _name(text, 1, "a single name")[0])]
Source = Annotated[
    tuple[str, ...], PlainValidator(lambda text: _name(text, 3, "a DATABASE, or a DATABASE.SCHEMA"))
]
Positive = Annotated[float, Field(gt=0, allow_inf_nan=False)]


def _pattern(text: str) -> str:
    if not re.fullmatch(r"[\w.*?\[\]!#()/\\:-]+", text.strip()):
        raise ValueError(
            f"{text!r} can match no id. Use straight quotes, and write several as a list: [a, b]."
        )
    return text.strip()


Patterns = Annotated[tuple[Annotated[str, AfterValidator(_pattern)], ...], Listed, Field(min_length=1)]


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
    other_warehouses: Annotated[tuple[Name, ...], Listed] = ()
    databases: Annotated[tuple[Source, ...], Listed] = ()
    dev_database: Name | None = None
    dev_schema: Name | None = None
    default_access: Access = "read"
    max_full_profile_bytes: Annotated[int, Field(gt=0)] | None = None
    credit_price_usd: Positive | None = None
    suspend_when_done: bool = False
    refuse_ungated: bool = False
    connection_name: str | None = None
    allow_outside_spend: Annotated[tuple[Annotated[str, _one_of(OUTSIDE_SPEND)], ...], Listed] = ()
    rates: dict[Annotated[str, _one_of(FACTORS)], Positive] = {}

    @property
    def warehouses(self) -> tuple[str, ...]:
        """Every warehouse that may be spent on."""
        return (self.warehouse, *self.other_warehouses) if self.warehouse else ()

    @property
    def readable(self) -> tuple[tuple[str, ...], ...]:
        """What may be read; empty for everything."""
        if not (self.databases and self.dev_database):
            return self.databases
        return (*self.databases, tuple(filter(None, (self.dev_database, self.dev_schema))))


class BudgetSection(Section):
    mode: Literal["enforce", "observe"] = "enforce"
    ceiling: Limit | None = None
    run_ceiling: Limit | None = None
    session_ceiling: Limit | None = None
    max_wait: Annotated[float, PlainValidator(_duration)] = 600.0


class NamedBudget(Section):
    limit: Limit
    per: Period
    dags: Patterns = ("*",)


class Approvals(Section):
    limit: Limit | None = None
    """The most that approvals may add to one budget in one period or run. Without it, none is asked for."""
    timeout: Annotated[float, PlainValidator(_duration)] = 86400.0


class Notifier(Section):
    notifier: Annotated[str, AfterValidator(_class_path)]
    arguments: dict[str, Any] = {}


class Alerts(Section):
    at: Annotated[tuple[Annotated[int, Field(gt=0, le=100)], ...], Field(min_length=1)] = (80, 100)
    """Per cent of a shared budget."""
    notify: tuple[Notifier, ...] = ()


class Selector(Section):
    """The part of an override that says whom it is for."""

    model_config = ConfigDict(extra="ignore")

    dags: Patterns | None = None
    connections: Patterns | None = None

    @model_validator(mode="after")
    def _selects(self) -> Selector:
        if self.dags is None and self.connections is None:
            raise ValueError("An override needs `dags` or `connections`, to say whom it is for.")
        return self


class Policy(Section):
    """The policy as it applies to one DAG and connection."""

    snowflake: SnowflakeSection = Field(default_factory=SnowflakeSection)
    budget: BudgetSection = Field(default_factory=BudgetSection)
    budgets: dict[str, NamedBudget | None] = {}
    approvals: Approvals = Field(default_factory=Approvals)
    alerts: Alerts = Field(default_factory=Alerts)
    teams: dict[str, Patterns] = {}
    """Each team's DAGs, for reports. A DAG belongs to the first team that matches it."""
    auto_profile: bool = True
    source: str = ""
    """The file that it came from, for messages."""

    @property
    def enforced(self) -> bool:
        return self.budget.mode == "enforce"

    def priced(self, amount: Amount) -> Amount:
        return amount.at_price(self.snowflake.credit_price_usd)

    def budget_of(self, written: object, key: str) -> Amount | None:
        """A budget as a task, a node or a command wrote it under this key."""
        try:
            return None if written is None else self.priced(Amount.parse(written))
        except ValueError as error:
            raise DexRefusal("policy_invalid", f"{key}: {error}") from None

    def portable(self) -> dict[str, Any]:
        """The keys that a gate needs, as plain data for a trigger or a container. The alerts may hold a token."""

        def written(amount: Amount | None) -> str | None:
            return f"{amount.value:.9f} {amount.unit}" if amount else None

        listed, ceilings = self.snowflake, ("ceiling", "run_ceiling", "session_ceiling")
        return {
            "snowflake": {
                "warehouse": listed.warehouse and quote(listed.warehouse),
                "other_warehouses": [quote(name) for name in listed.other_warehouses],
                "credit_price_usd": listed.credit_price_usd,
                "allow_outside_spend": list(listed.allow_outside_spend),
                "rates": listed.rates,
            },
            "budget": {
                "mode": self.budget.mode,
                **{key: written(getattr(self.budget, key)) for key in ceilings},
            },
            "budgets": {
                name: {"limit": written(each.limit), "per": each.per, "dags": list(each.dags)}
                for name, each in self.budgets.items()
                if each
            },
            "source": self.source,
        }

    def limits(self) -> dict[str, Amount]:
        """Each limit that is set, by its key."""
        ceilings = {f"budget.{key}": getattr(self.budget, key) for key in BudgetSection.model_fields}
        named = {f"budgets.{name}.limit": budget.limit for name, budget in self.budgets.items() if budget}
        every = {**ceilings, **named, "approvals.limit": self.approvals.limit}
        return {key: limit for key, limit in every.items() if isinstance(limit, Amount)}
