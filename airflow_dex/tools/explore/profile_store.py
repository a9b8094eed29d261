"""Stores profiles in the ledger's database, where every worker finds them."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import astuple

from sqlalchemy import delete, insert, select

from airflow_dex.core.ledger.schema import profiles
from airflow_dex.guard import Name
from airflow_dex.tools.context import ToolContext
from airflow_dex.tools.explore import stored
from airflow_dex.tools.explore.relation import Relation
from airflow_dex.tools.explore.statistics import Count, Profile, Statistics


class ProfileStore:
    """The stored profiles of one role. Masking and row access policies show each role different data."""

    def __init__(self, context: ToolContext) -> None:
        self._database, self._account = context.database, context.account.name
        self._role = context.account.metadata.open().role or ""

    def load(self, relations: Sequence[Relation]) -> dict[Name, Profile]:
        """Load the relations' profiles. Each holds its relation as it was when profiled."""
        keys, found = [self._key(relation) for relation in relations], {}
        with self._database.looking_up() as batch:
            for some in batch.slices(keys):
                wanted = profiles.c.relation.in_(some)
                for row in batch.connection.execute(
                    select(profiles).where(profiles.c.account == self._account, wanted)
                ):
                    body = stored.load(row.body, f"The profile of {row.relation}")
                    profile = Profile(stored.unpacked(body["relation"]), row.taken_at, body["sample_percent"])
                    profile.columns = {
                        name: Statistics(*figures) for name, figures in body["columns"].items()
                    }
                    profile.counts = {tuple(key): Count(*figures) for key, figures in body["counts"]}
                    profile.stamp = body.get("stamp")
                    found[profile.relation.name] = profile
        return found

    def save(self, profile: Profile) -> None:
        body = stored.dump(
            relation=stored.packed(profile.relation),
            sample_percent=profile.sample_percent,
            stamp=profile.stamp,
            columns={name: astuple(figures) for name, figures in profile.columns.items()},
            counts=[(key, astuple(count)) for key, count in profile.counts.items()],
        )
        key = {"account": self._account, "relation": self._key(profile.relation)}
        with self._database.writing() as connection:
            connection.execute(delete(profiles).filter_by(**key))
            connection.execute(insert(profiles).values(**key, taken_at=profile.taken_at, body=body))

    def _key(self, relation: Relation) -> str:
        return f"{relation} as {self._role}"
