import json
import logging
import re
import subprocess
import sys

import pytest

from airflow_dex.guard import quote
from airflow_dex.operators.explore import DexProfileOperator
from tests.explore.support import numbers, slow_view

IMPORTS = """
from airflow_dex.operators.drift import *
from airflow_dex.operators.explore import *
"""
EMAIL = "planted@example.com"


def test_a_planted_email_address_appears_in_no_output_but_that_of_query(cli, dex, caplog, capsys):
    caplog.set_level(logging.INFO)
    cli.shop(
        f"""create table users as select n as id, '{EMAIL}' as email, n || '{EMAIL}' as login_key, parse_json('"{EMAIL}"') as doc,
            n % 7 as score from {numbers(60)}""",
        "create table visits as select login_key from users union all select login_key from users",
        "create view bad_cast as select email::int as number from users",
    )
    tasks = dex.run(f"""{IMPORTS}
(
    DexInventoryOperator(task_id="inventory", scope="{{{{ 'shop' }}}}")
    >> DexProfileOperator(task_id="profile", tables=["users", "visits", "bad_cast"], budget="{{{{ 2 * 20 }}}}")
    >> DexRelationshipsOperator(task_id="relationships", verify=True)
    >> DexClusterOperator(task_id="cluster", table="users", k=2)
    >> DexSnapshotOperator(task_id="snapshot")
    >> DexDriftCheckOperator(task_id="check")
    >> DexQueryOperator(task_id="query", sql="select email from raw.shop.users", max_rows=1)
    >> DexClusterOperator(task_id="failing", table="bad_cast", columns="number")
    >> DexQueryOperator(task_id="bad_value", sql="select * from raw.shop.bad_cast", trigger_rule="all_done")
    >> DexQueryOperator(task_id="bad_name", sql="select * from raw.shop.nope", trigger_rule="all_done")
)
""")["tasks"]
    logged = caplog.text + "".join(capsys.readouterr())
    assert [task["state"] for task in tasks.values()] == ["success"] * 7 + ["failed"] * 3
    assert EMAIL not in logged
    assert "Its error can quote a value" in logged and "NOPE' does not exist" in logged
    assert tasks["relationships"]["return_value"]["joins"][0]["verdict"] == "verified"
    assert list(tasks["profile"]["return_value"]["left_undone"]) == ["RAW.SHOP.BAD_CAST"]
    assert tasks["query"].pop("return_value")["rows"] == [[EMAIL]]
    assert tasks["inventory"]["dex_ledger"]["billed_seconds"] == 0
    assert sum(task["dex_ledger"]["billed_seconds"] for task in tasks.values()) == pytest.approx(
        dex.billed(), abs=0.1
    )
    dex.assert_ledger_equals_meter()

    paid = ("--confirm", "--budget", 300)
    commands = [
        ("inventory",),
        ("profile", "users", "bad_cast", "--refresh", *paid),
        ("relationships", "--verify", *paid),
        ("cluster", "users", "-k", 2, *paid),
        ("snapshot",),
        ("check",),
    ]
    printed = [cli(*command, *form) for command in commands for form in ((), ("--json",))]
    assert all(ran.out for ran in printed)
    assert EMAIL not in json.dumps(tasks) + repr(printed)
    ledger = b"".join(path.read_bytes() for path in dex.folder.rglob("*.db*"))
    assert b"LOGIN_KEY" in ledger and EMAIL.encode() not in ledger
    assert EMAIL not in caplog.text
    assert EMAIL in cli("query", "select email from raw.shop.users", *paid).out


def test_a_task_whose_budget_ends_midway_succeeds_as_partial_and_one_with_none_is_refused(cli, dex):
    cli.shop("create table t as select 1 as id", slow_view("slow"))
    tasks = dex.run(f"""{IMPORTS}
DexProfileOperator(task_id="midway", tables=["t", "slow"], budget=4)
DexProfileOperator(task_id="none", tables="slow", budget=0.5, on_refusal="skip")
""")["tasks"]
    midway = tasks["midway"]
    assert (midway["state"], midway["return_value"]["partial"], midway["dex_ledger"]["incomplete"]) == (
        "success",
        True,
        ["partial"],
    )
    assert [table["status"] for table in midway["return_value"]["tables"]] == ["partial", "not_profiled"]
    assert (tasks["none"]["state"], tasks["none"]["dex_ledger"]["code"]) == ("skipped", "budget_too_small")
    dex.assert_ledger_equals_meter()


def test_odd_identifiers_work_in_every_command(cli, dex):
    schema, table = "my.schema", 'it\'s "odd"; -- 100% <b>表\\'
    key, amount = 'a "b".c\n%s id', "select {0} :x ?"
    parent, child = quote("RAW", schema, table), quote("RAW", schema, "order")
    cli.shop(
        f"create schema {quote(schema)}",
        f"create table {parent} as select n as {quote(key)}, n % 9 as {quote(amount)} from {numbers(40)}",
        f"create table {child} as select n % 5 + 1 as {quote(key)}, 1 as v from {numbers(20)}",
    )
    scope = ("--scope", quote(schema))
    names = [relation["name"] for relation in cli.json("inventory", *scope)["relations"]]
    profiled = cli.paid("profile", *names)["tables"]
    assert (profiled[0]["keys"][0]["columns"], profiled[0]["columns"][1]["max"]) == ([key], 10)
    result = cli.paid("relationships", "--verify", *scope)
    assert [(j["parent"], j["key"], j["verdict"]) for j in result["joins"]] == [
        (names[0], key, "inconclusive")
    ]
    labels = re.findall(r'"([^"]*)"', result["mermaid"])
    assert len(labels) == 3 and all(re.fullmatch(r"([A-Za-z0-9_.]|#\d+;)+", label) for label in labels)
    assert cli.paid("query", f"select max({quote(amount)}) from {parent}")["rows"] == [[8]]
    assert cli.paid("cluster", quote(table), "--column", quote(amount), "-k", 2)["sampled_rows"] == 40
    cli.json("snapshot", *scope)
    cli.shop(f"alter table {parent} drop column {quote(amount)}")
    assert [(f["table"], f["column"]) for f in cli.json("check", *scope, status=1)["findings"]] == [
        (names[0], amount)
    ]


def test_a_bad_budget_fails_the_import():
    with pytest.raises(ValueError, match="budget"):
        DexProfileOperator(task_id="t", budget="lots")


def test_parsing_a_dag_loads_neither_the_gate_nor_scikit_learn():
    heavy = "{'airflow_dex.core.gate', 'airflow_dex.core.ledger', 'airflow_dex.tools.explore', 'sklearn'}"
    source = f"import sys{IMPORTS}DexClusterOperator(task_id='c', table='t')\nassert not {heavy} & sys.modules.keys()"
    subprocess.run([sys.executable, "-c", source], check=True)
