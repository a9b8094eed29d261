"""The switch that turns the budgets off for a time, as its Airflow Variable has it. A person may type that by hand."""

from __future__ import annotations

import json
from collections.abc import Sequence
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from typing import Annotated, Any

from pydantic import AfterValidator, Field, StringConstraints, ValidationError, model_validator

from airflow_dex.core.billing.selection import matches
from airflow_dex.core.policy import loading
from airflow_dex.core.policy.model import Duration, Patterns, Section, SwitchSection
from airflow_dex.exceptions import DexRefusal

VARIABLE = "dex_switch"

Time = Annotated[
    datetime, AfterValidator(lambda at: at.astimezone(UTC) if at.tzinfo else at.replace(tzinfo=UTC))
]

NEW, BEGUN, ENDED = range(3)


class Switch(Section):
    why: Annotated[
        str, StringConstraints(strip_whitespace=True, min_length=1, max_length=500, pattern=r"^[^\x00]*$")
    ]
    who: str = "somebody in Airflow's Variables"
    dags: Patterns = ("*",)
    lasts: Duration | None = Field(None, alias="for")
    """How long the switch lasts. Stands in for `until` until the publisher has seen the switch."""
    since: Time | None = None
    until: Time | None = None
    ended_by: str = ""
    """Who ended the switch early."""
    announced: int = NEW
    recorded: int = NEW
    """The latest stage of which the notifiers have been told, and which the ledger has."""

    @model_validator(mode="after")
    def _ends(self) -> Switch:
        if self.until is None and self.lasts is None:
            raise ValueError("It needs `for`, such as 2h, or `until`.")
        return self

    def dated(self, now: float, allowed: SwitchSection) -> Switch:
        """Return the switch with its start and its end filled in."""
        since = self.since or datetime.fromtimestamp(int(now), UTC)
        until = min(
            self.until or since + timedelta(seconds=self.lasts or 0),
            since + timedelta(seconds=allowed.longest),
        )
        return self.model_copy(update={"since": since, "until": until, "lasts": None})

    def stage(self, now: float) -> int:
        return NEW if not (self.since and self.until) else ENDED if self.until.timestamp() <= now else BEGUN

    def is_on(self, now: float, allowed: SwitchSection) -> bool:
        """Whether the switch holds now. With no start, it holds only if `until` is within the longest allowed time."""
        if not (allowed.allowed and self.until):
            return False
        until = self.until.timestamp()
        return (
            now < min(until, self.since.timestamp() + allowed.longest)
            if self.since
            else now < until <= now + allowed.longest
        )

    def covers(self, dag_id: str) -> bool:
        return matches(dag_id, self.dags)

    @property
    def whom(self) -> str:
        return "every DAG" if "*" in self.dags else f"the DAGs {', '.join(self.dags)}"

    def __str__(self) -> str:
        return (
            f"{self.who} switched the budgets off for {self.whom} until {self.until:%Y-%m-%d %H:%M} UTC: "
            f"{self.why.rstrip('.')}."
        )


def checked(keys: Any, where: str) -> Switch:
    try:
        return Switch.model_validate(keys)
    except ValidationError as failure:
        error = failure.errors()[0]
        key = "".join(f"{loading.as_far_as_a_key(str(part))}: " for part in error["loc"][:1])
        problem = f"{key}{error['msg'].removeprefix('Value error, ').rstrip('.')}."
        raise DexRefusal("bad_argument", f"{where} {problem}") from None


def read(text: str | None) -> list[Switch]:
    """Read a JSON list of switches, or the keys of one in JSON or YAML."""
    where = (
        f'The Variable {VARIABLE} switches nothing off. Write it as {{"for": "2h", "why": "..."}}, with straight '
        "quotes, or delete it."
    )
    listed = None
    with suppress(ValueError, RecursionError):
        listed = json.loads(text or "[]")
    try:
        if not isinstance(listed, list):
            listed = [listed or loading.load((text or "").encode(errors="replace"))]
    except loading.Unreadable:
        raise DexRefusal("bad_argument", where) from None
    return [checked(keys, where) for keys in listed if keys]


def written(switches: Sequence[Switch]) -> str:
    return json.dumps(
        [each.model_dump(mode="json", by_alias=True, exclude_defaults=True) for each in switches]
    )
