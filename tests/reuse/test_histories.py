"""No wrong reuse in seeded histories, and the histories would notice one. `histories.py` runs any number."""

import time
from functools import partial

import pytest

from airflow_dex.core.ledger import builds
from airflow_dex.core.reuse import age, grants, reading, revisions
from airflow_dex.core.reuse.attempt import Attempt
from airflow_dex.core.reuse.records import digest
from airflow_dex.core.reuse.relations import Relation
from airflow_dex.executions.dbt.keepers import Keepers
from tests.reuse.ageing import EVENTS, Ageing
from tests.reuse.histories import WrongReuse, play
from tests.reuse.runs import Node, Run, Stage, build

RARE = [1477, 137, 1386]
"""Histories with an overlap that matters, with a stream, and with a skip between two other runs' writes."""


def test_no_reuse_is_wrong():
    seen = play([*RARE, *range(150)])
    changes = (
        "update",
        "swap",
        "clone",
        "undrop",
        "column",
        "view",
        "grant",
        "revoke",
        "unreadable",
        "hidden mask",
        "column again",
        "future grant",
    )
    kinds = ("table", "sql", "seed", "test", "merge", "snapshot")
    wanted = {"crash", "concurrent runs", *changes, *(f"in mid-run: {each}" for each in changes)}
    assert (wanted | {f"reused: {kind}" for kind in kinds}) - seen.keys() == set()


def test_no_skip_for_age_is_wrong():
    seen = play(range(25), Ageing)
    assert {*EVENTS, "skipped for its age"} - seen.keys() == set()


def test_a_seed_whose_file_is_replaced_in_mid_run_is_loaded_again(tmp_path):
    stage = Stage(0, tmp_path)

    def load(rows, deployed=None):
        nodes = [Node("N", "seed", rows=rows)]
        run = Run(stage, nodes)
        if deployed:
            time.sleep(0.05)  # A file's time is coarser than the clock.
            (tmp_path / "run0/N.csv").write_text(str(deployed))
        build(run.client(), nodes)
        run.close()

    old, new = ((1, 5),), ((1, 6),)
    for arguments in [(old, new), (new,)]:
        stage.world.spawn(partial(load, *arguments))
        stage.world.run()
    assert stage.data.tables["N"].rows == new


def trusts_the_token_alone(patch):
    def stamp(relation):
        return digest(relation.token, relation.rows, relation.definition.digest)

    patch(Relation, "stamp", property(stamp))


def records_the_inputs_as_they_are_afterwards(patch):
    as_built = Attempt._as_built

    def from_after(attempt, new):
        attempt._inputs = attempt.reader.read(attempt._inputs).inputs(attempt._inputs)
        new.inputs.update(attempt._as_seen(attempt._inputs))
        return as_built(attempt, new)

    patch(Attempt, "_as_built", from_after)


def overlooks_an_overlap(patch):
    finish = builds.finish
    patch(builds, "finish", lambda *given: finish(*given[:-1], given[-2]))


def overlooks_a_grant(patch):
    patch(grants, "change_in", lambda *_: "")


def overlooks_an_added_column(patch):
    patch(reading, "with_filling", lambda ask, tables: tables)


def overlooks_a_stream(patch):
    patch(reading.Reader, "tracks_changes", lambda *_: False)


@pytest.mark.parametrize(
    "bug",
    [
        trusts_the_token_alone,
        records_the_inputs_as_they_are_afterwards,
        overlooks_an_overlap,
        overlooks_a_grant,
        overlooks_an_added_column,
        overlooks_a_stream,
    ],
)
def test_a_planted_bug_is_caught(monkeypatch, bug):
    bug(monkeypatch.setattr)
    with pytest.raises(WrongReuse):
        play([*RARE, *range(2000)])


@pytest.mark.parametrize(
    ("owner", "name", "bug"),
    [
        (Keepers, "_by_node", {}),
        (revisions, "read", lambda *_: {}),
        (reading.Reader, "created", lambda *_: {}),
        (age, "_EARLY", -600),
    ],
)
def test_a_planted_bug_in_the_age_is_caught(monkeypatch, owner, name, bug):
    monkeypatch.setattr(owner, name, bug)
    with pytest.raises(WrongReuse):
        play(range(300), Ageing)
