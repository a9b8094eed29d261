"""Chooses work by its DAG and its labels. Overrides, budgets, set-asides, teams and alerts all choose this way.

A charge keeps its labels as a stamp, so a budget that is added or changed counts what has been spent already.

>>> stamp = stamp_of({"tags": ["critical"], "run_types": ["manual"]})
>>> Selection((("dags", ("sales_*",)), ("tags", ("crit*",)))).selects("sales_eu", stamp)
True
"""

from __future__ import annotations

import json
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from fnmatch import translate
from functools import lru_cache

Patterns = tuple[tuple[str, tuple[str, ...]], ...]
"""Keys of a selector, such as "tags", each with its patterns."""


@dataclass(frozen=True)
class Selection:
    patterns: Patterns = ()
    """Each key must match."""
    teams: tuple[tuple[bool, Patterns], ...] = ()
    """The policy's teams in their order, each with whether it is chosen. Work belongs to the first that matches."""

    def selects(self, dag_id: str, stamp: str) -> bool:
        if not _all_match(self.patterns, dag_id, stamp):
            return False
        own = (is_chosen for is_chosen, patterns in self.teams if _all_match(patterns, dag_id, stamp))
        return not self.teams or next(own, False)

    def may_select(self, dag_id: str) -> bool:
        """Whether some work of this DAG is selected, given the right labels."""

        def allows(patterns: Patterns) -> bool:
            return matches(dag_id, dict(patterns).get("dags", "*"))

        return allows(self.patterns) and (not self.teams or any(on and allows(its) for on, its in self.teams))

    def names(self, key: str) -> list[str]:
        """List every pattern for this key, the teams' patterns included."""
        every = (self.patterns, *(patterns for _, patterns in self.teams))
        return [pattern for patterns in every for pattern in dict(patterns).get(key, ())]


def stamp_of(labels: Mapping[str, Sequence[str]]) -> str:
    """Write labels as the ledger stores them. A slash would be taken for the end of a deployment's name."""
    known = {key: names for key, names in labels.items() if any(names)}
    return json.dumps(known, separators=(",", ":")).replace("/", "\\u002f") if known else ""


def labels_in(stamp: str) -> dict[str, list[str]]:
    return dict(json.loads(stamp or "{}"))


def matches(name: str, patterns: Sequence[str]) -> bool:
    return "*" in patterns or bool(patterns and _any_of(*patterns).match(name))


@lru_cache(maxsize=256)
def _any_of(*patterns: str) -> re.Pattern[str]:
    return re.compile("|".join(map(translate, patterns)))


def _all_match(patterns: Patterns, dag_id: str, stamp: str) -> bool:
    dags = _dags_if_labels_match(patterns, stamp)
    return matches(dag_id, dags)


@lru_cache(maxsize=4096)  # Many DAGs have the same stamp.
def _dags_if_labels_match(patterns: Patterns, stamp: str) -> tuple[str, ...]:
    labels, wanted = labels_in(stamp), dict(patterns)
    dags = wanted.pop("dags", ("*",))
    is_match = all(any(matches(name, its) for name in labels.get(key, ())) for key, its in wanted.items())
    return dags if is_match else ()
