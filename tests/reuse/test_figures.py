"""What `report`, the pages, `plan` and `advise` say of reuse."""

import random
import time

import pytest

from airflow_dex.core.billing.budgets import TaskKey
from airflow_dex.core.figures import reused
from airflow_dex.core.ledger import reuses
from airflow_dex.core.ledger.ledger import Ledger
from tests.cli.test_commands import command  # noqa: F401
from tests.reuse.support import of_run, suspend, switch_on
from tests.reuse.test_dbt import ORDERS, PEOPLE, SOURCES, build, sources  # noqa: F401
from tests.support.dbt_project import model, write_manifest, write_project
from tests.support.deployment import XS
from tests.ui.support import User, csv_rows, page, words

TASK = """Sql(task_id="t", access="write", sql="create or replace table t as select * from orders")"""


def test_the_task_the_report_and_the_pages_agree(dex, command):  # noqa: F811
    switch_on(dex, {"credit_price_usd": 3})
    runs = [dex.run(TASK, dag_id="d") for _ in range(3)]
    saved = runs[-1]["tasks"]["t"]["dex_ledger"]["reuse"]["saved_seconds"]

    report = command("report", "--json")[1]["reuse"]
    assert report == pytest.approx(
        {"builds": 2, "seconds": 2 * saved, "credits": saved / 1800, "dollars": saved / 600}, abs=2e-3
    )
    assert "Reuse left 2 build(s) unsent" in command("report")[1]
    assert "Reused 2 unsent" in words(page())
    assert "Reused" not in words(page(User(dags=("other",))))
    of_last_run = words(page(dag_id="d", run_id=runs[-1]["run_id"]))
    assert ("Reused 1 unsent" in of_last_run, "nothing here" in of_last_run) == (True, False)
    assert [(row["task_id"], float(row["builds"])) for row in csv_rows(page(), "reused")] == [("t", 2)]


def test_any_span_has_the_builds_within_it(ledger_url):
    rnd, database = random.Random(0), Ledger(ledger_url).database
    times = [rnd.uniform(0, 5 * 86400) for _ in range(200)]
    with database.transaction() as batch:
        reuses.add(batch, [reuses.Saved(TaskKey("d"), at, "m", XS, 1, 2, 3) for at in times])
    for since in (0, 86400, *(rnd.uniform(0, 5 * 86400) for _ in range(10))):
        for until in (None, 3 * 86400, since + 3600, since + 200_000):
            expected = sum(since <= at < (until or 1e9) for at in times)
            assert reused.total(reused.in_span(database, since, until))["builds"] == expected


def test_a_plan_prices_only_what_would_be_built(dex, command):  # noqa: F811
    files = {
        "models/schema.yml": SOURCES + "models: [{name: b, columns: [{name: id, data_tests: [unique]}]}]",
        "seeds/rates.csv": "id\n1\n",
        "models/v.sql": model(f"select * from {ORDERS}", materialized="view"),
        "models/a.sql": model("select * from {{ ref('v') }}"),
        "models/b.sql": model("select * from {{ ref('a') }}"),
        "models/c.sql": model(f"select * from {PEOPLE}"),
    }

    def planned():
        manifest = write_manifest(project := write_project(dex.folder, files), dex.folder)
        before = suspend(dex)
        plan = command("plan", "--json", "--manifest", manifest, "--project-dir", project)[1]
        assert dex.sandbox.billed_seconds(XS) == before
        return {node["name"] for node in plan["nodes"] if node["reused"]}, plan["billed_seconds"] > 0

    assert planned() == (set(), True)
    build(dex, files)
    assert planned() == ({"rates", "a", "b", "c", "unique_b_id"}, False)
    dex.peek("update people set name = 'y'")
    files["models/v.sql"] += " where id > 0"
    assert planned() == ({"rates"}, True)
    assert of_run(build(dex, files))[0] == {"rates"}
    dex.policy()
    assert planned() == (set(), True)


@pytest.mark.parametrize("mode", ["enforce", "observe"])
def test_advice_prices_it_without_reading_a_token(dex, command, mode):  # noqa: F811
    dex.sandbox.reset(auto_suspend=1, suspend_check=0)
    dex.peek("create table orders as select 1 as id")
    dex.policy(budget={"mode": mode})

    def run(sql):
        dex.hook().run(sql)
        suspend(dex)
        time.sleep(1.2)  # Longer than the tail, so that a replay has a cycle for each.

    for sql in 3 * ["create or replace table t as select * from orders"] + 2 * [
        "create or replace table r as select random() as r"
    ]:
        run(sql)
    dex.peek("insert into orders values (2)")
    run("create or replace table t as select * from orders")

    assert ["without_repeats" in entry["detail"] for entry in dex.entries(kind="settlement")] == [
        False,
        True,
        True,
        False,
        False,
        False,
    ]
    assert (dex.sent("get_ddl"), dex.billed()) == ([], pytest.approx(360, abs=1))
    [advice] = [each for each in command("advise", "--json")[1] if each["change"] == "reuse_unchanged"]
    assert advice["credits_saved"] > 0
