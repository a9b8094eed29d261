"""What `doctor` says of change tokens and of freshness targets."""

import pytest

from tests.dbt_tools.support import TARGET, node, write_manifest
from tests.reuse.support import note_selftest
from tests.support.dbt_project import dbt_dag, model, write_project
from tests.support.deployment import dag_source


@pytest.fixture
def doctor(command):
    def run(*arguments):
        checks = command("doctor", "--json", *arguments).json["checks"]
        return [(each["level"], each["message"]) for each in checks if each["check"] == "reuse"]

    return run


def fresh(hours):
    return {"meta": {"dex": {"fresh_for": f"{hours}h"}}}


def relationships(name, child, parent):
    extra = {"test_metadata": {"name": "relationships"}, "attached_node": f"model.small.{child}"}
    return node(name, parents=[parent, child], kind="test") | extra


def test_it_says_so_until_the_self_test_has_confirmed_the_tokens(dex, doctor):
    assert doctor() == []
    dex.policy(overrides=[{"dags": "*", "snowflake": {"reuse_unchanged": True}}])
    [(level, message)] = doctor()
    assert (level, "has not confirmed" in message) == ("note", True)
    note_selftest(dex)
    assert doctor() == []
    note_selftest(dex, result="unexpected")
    assert [level for level, _ in doctor()] == ["warning"]


def test_it_adds_up_the_targets_and_names_those_without_effect(dex, doctor):
    dex.policy(TARGET)
    nodes = [
        node("wide", **fresh(6)),
        node("people", parents=["wide"]),
        node("visits", parents=["wide"]),
        node("daily", parents=["people"], **fresh(24)),
        node("orders"),
        node("fed", **fresh(48)),
        node("history", parents=["fed"], materialized="incremental", **fresh(1)),
        node("stamped", "select '{{ run_started_at }}'", **fresh(1)),
        node("typo", meta={"dex": {"fresh_for": 6}}),
        relationships("in_step", "visits", "people"),
        relationships("at_risk", "orders", "people"),
        relationships("older_child", "daily", "orders"),
    ]
    found = doctor("--manifest", write_manifest(dex.folder, *nodes))
    assert sorted((level, message.partition(". ")[0]) for level, message in found) == [
        ("error", "model.small.typo: meta.dex.fresh_for: '6' is not an age"),
        ("note", "2 model(s) may be skipped for their age"),
        ("warning", "at_risk can fail on new keys: people may be older than orders, as wide has fresh_for"),
        (
            "warning",
            "fresh_for has no effect on fed, as model.small.history reads it and is an incremental model.",
        ),
        ("warning", "fresh_for has no effect on history, as it is not a table model."),
        (
            "warning",
            "fresh_for has no effect on stamped, as its SQL has run_started_at, which differs in each run.",
        ),
    ]
    assert any("30 h older" in message and "wide (6 h), then daily (24 h)" in message for _, message in found)


def test_it_reads_a_meta_beside_the_config_as_a_task_does(dex, doctor):
    dex.policy(TARGET)
    [(_, message)] = doctor("--manifest", write_manifest(dex.folder, node("m") | fresh(6)))
    assert "through m (6 h)" in message


@pytest.mark.parametrize(
    ("mode", "schedule", "words"),
    [
        ("LOCAL", "'@hourly'", "through m (6 h)"),
        ("LOCAL", "None", "as marts has no scheduled runs"),
        ("WATCHER", "'@hourly'", "Write the override for dbt.dbt_producer_watcher"),
    ],
)
def test_it_follows_an_override_to_the_task_that_runs_the_model(dex, doctor, mode, schedule, words):
    body = dbt_dag(dex, {"models/m.sql": model()}, f"ExecutionMode.{mode}", manifest=True)
    (dex.folder / "dags").mkdir()
    (dex.folder / "dags/d.py").write_text(
        dag_source("marts", body).replace("default_args", f"schedule={schedule}, default_args")
    )
    dex.policy(TARGET, overrides=[{"tasks": "dbt.m_*", "snowflake": {"fresh_for": "6h"}}])
    [(_, message)] = doctor(
        "--manifest", dex.folder / "parsed/manifest.json", "--dags-folder", dex.folder / "dags"
    )
    assert words in message


def test_it_sees_a_reader_in_on_run_end(dex, doctor):
    dex.policy(TARGET)
    files = {"models/m.sql": model(**fresh(6))}
    files["dbt_project.yml"] = "on-run-end: [\"insert into log select * from {{ ref('m') }}\"]"
    [(_, message)] = doctor("--project-dir", write_project(dex.folder, files))
    assert message.startswith("fresh_for has no effect on m, as operation.on-run-end reads it")
