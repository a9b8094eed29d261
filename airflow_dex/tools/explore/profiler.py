"""Brings profiles up to date: every table's aggregates first, then exact counts with the budget that is left."""

from __future__ import annotations

from collections.abc import Sequence

from airflow_dex.exceptions import DexRefusal
from airflow_dex.tools.context import ToolContext
from airflow_dex.tools.explore import keys, stamps, statistics
from airflow_dex.tools.explore.profile_store import ProfileStore
from airflow_dex.tools.explore.relation import Relation
from airflow_dex.tools.explore.spending import Spending
from airflow_dex.tools.explore.statistics import Count, Profile, Statistics

BATCH = 100
"""The most columns to profile in one statement."""

_UNSTAMPED_FOR = 86_400
"""Seconds for which a profile is reused where Snowflake does not tell when the rows change, as for a view."""


class Profiler:
    def __init__(
        self,
        context: ToolContext,
        relations: Sequence[Relation],
        *,
        refresh: bool = False,
        any_age: bool = False,
    ) -> None:
        """Decide which stored profiles to reuse. With `any_age`, reuse any whose table still has the same columns."""
        self._context, self._store = context, ProfileStore(context)
        self._now = context.gate_context.gate.clock.now()
        self._max_bytes = context.policy.snowflake.max_full_profile_bytes
        earlier = self._store.load(relations)
        for profile in earlier.values():
            self._apply_policy(profile, reread=not any_age)
        earlier = {} if refresh else earlier
        kept = {r.name for r in relations if any_age and r.name in earlier and describes(earlier[r.name], r)}
        self._stamps = stamps.read(context, [relation for relation in relations if relation.name not in kept])
        self.profiles: list[Profile] = []
        for relation in relations:
            old = earlier.get(relation.name)
            serves = old and (relation.name in kept or self._is_current(old, relation))
            self.profiles.append(old if old and serves else self._new(relation))
        self.reused = {
            p.relation.name for p in self.profiles if p is earlier.get(p.relation.name) and not p.missing
        }
        # Smallest first, so that a short budget covers the most tables.
        self._queue = sorted(self.profiles, key=lambda profile: profile.relation.weight)

    def planned(self, *, exact: bool) -> list[str]:
        """Return the SQL to price. The column for an exact count is a guess, since any column gives the same scan."""
        statements = []
        for profile in self._queue:
            missing = profile.missing
            batches = (missing[start : start + BATCH] for start in range(0, len(missing), BATCH))
            statements += [statistics.aggregates_sql(profile, batch) for batch in batches]
            guess = [(column.name,) for column in missing if column.discrete and not profile.sample_percent][
                :1
            ]
            if exact and (counted := guess or keys.to_count(profile)):
                statements.append(statistics.counts_sql(profile.relation, counted))
        return statements

    def run(self, spending: Spending, *, exact: bool) -> None:
        progress = self._context.progress
        for profile in progress.over("Tables profiled", self._queue, len(self._queue)):
            if profile.relation.columns is None:
                spending.problems[str(profile.relation)] = "Snowflake cannot list its columns"
            elif profile.relation.rows == 0 and profile.relation.name not in self.reused:
                self._store.save(profile)
            self._aggregate(spending, profile)
        for profile in progress.over("Keys counted", self._queue if exact else (), len(self._queue)):
            self._count(spending, profile)

    def must_be_allowed(self, auto_profile: bool) -> None:
        """Refuse if a profile is missing and auto_profile is off."""
        lacking = [str(profile.relation) for profile in self.profiles if profile.missing]
        if lacking and not (auto_profile and self._context.policy.auto_profile):
            raise DexRefusal(
                "profile_needed",
                f"There is no profile of {', '.join(lacking)}, and auto_profile is off. "
                "Run `airflow-dex profile` or DexProfileOperator first, or turn auto_profile on.",
            )

    def _apply_policy(self, profile: Profile, *, reread: bool) -> None:
        """Coarsen the ranges that `exact_ranges` no longer names. With `reread`, forget those that it newly names."""
        policy, relation, stored = self._context.policy, profile.relation, dict(profile.columns)
        ranged = [
            c for c in relation.columns or () if c.ranged and c.name in stored and stored[c.name].non_null
        ]
        profile.columns |= {
            c.name: statistics.with_permitted_range(policy, relation, c, stored[c.name]) for c in ranged
        }
        if profile.columns != stored:
            self._store.save(profile)
        for column in ranged if reread else ():
            if not stored[column.name].exact and statistics.may_be_exact(policy, relation, column.name):
                del profile.columns[column.name]

    def _aggregate(self, spending: Spending, profile: Profile) -> None:
        while batch := profile.missing[:BATCH]:
            rows = spending.attempt(str(profile.relation), statistics.aggregates_sql(profile, batch))
            if rows is None:
                return
            if not rows[0][0] and profile.sample_percent and profile.sample_percent < 100:
                profile.sample_percent = min(100, profile.sample_percent * 4)  # The sample hit no block.
                continue
            found, policy = statistics.read_aggregates(batch, rows[0]), self._context.policy
            profile.columns |= {
                c.name: statistics.with_permitted_range(policy, profile.relation, c, found[c.name])
                for c in batch
            }
            self._store.save(profile)

    def _count(self, spending: Spending, profile: Profile) -> None:
        while counted := keys.to_count(profile):
            rows = spending.attempt(str(profile.relation), statistics.counts_sql(profile.relation, counted))
            if rows is None:
                return
            total, *distinct = rows[0]
            profile.counts |= {key: Count(total, count) for key, count in zip(counted, distinct, strict=True)}
            self._store.save(profile)

    def _is_current(self, profile: Profile, relation: Relation) -> bool:
        stamp = self._stamps.get(relation.name)
        is_sure = relation.rows == 0 or (stamp and profile.stamp)
        fresh = is_sure or self._now - profile.taken_at < _UNSTAMPED_FOR
        too_thin = profile.sample_percent and not statistics.sample_percent(relation, self._max_bytes)
        return bool(fresh) and not too_thin and not has_changed(profile, relation, stamp)

    def _new(self, relation: Relation) -> Profile:
        profile = Profile(relation, self._now, statistics.sample_percent(relation, self._max_bytes))
        profile.stamp = self._stamps.get(relation.name)
        if relation.rows == 0:
            profile.columns = {c.name: Statistics(0, 0, 0 if c.scalar else None) for c in profile.missing}
        return profile


def has_changed(profile: Profile, relation: Relation, stamp: str | None) -> bool:
    """Whether the relation is known to differ from the one that was profiled."""
    return profile.relation != relation or bool(stamp and profile.stamp and stamp != profile.stamp)


def describes(profile: Profile, relation: Relation) -> bool:
    """True if a profile covers all of the relation's present columns, and was made from rows if there are any now."""
    same = profile.relation.columns == relation.columns and not profile.missing
    return same and (bool(profile.rows) or relation.rows == 0)
