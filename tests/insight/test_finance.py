"""Dollars that no later edit changes, and files that a spreadsheet opens right."""

import csv
import io
import time

import pytest

from airflow_dex.core.billing.amounts import Spend
from airflow_dex.core.billing.budgets import TaskKey
from airflow_dex.tools.demo.history import Task, run
from airflow_dex.ui import download
from tests.ui.support import markup, page, words

MARCH = 1772323200


def test_a_charge_keeps_its_price_through_corrections_and_edits(dex, ledger, command):
    overrides = [{"dags": "own", "snowflake": {"credit_price_usd": 7200}}]
    dex.policy({"default_access": "write", "credit_price_usd": 3600}, overrides=overrides)
    for dag_id in ("usual", "own"):
        run_id = dex.run('Sql(task_id="t", sql="select system$wait(0.1)")', dag_id=dag_id)["run_id"]
    with ledger.transaction(time.time()) as transaction:
        transaction.correct({dex.entries(dag_id="own")[-1]["window_id"]: Spend.of(20, 1)}, "late_suspend")
    dex.policy({"credit_price_usd": 1})

    report = command("report", "--json")[1]
    seconds = {
        dag_id: sum(e["billed_seconds"] for e in dex.entries(dag_id=dag_id)) for dag_id in ("usual", "own")
    }
    assert report["total"]["dollars"] == pytest.approx(seconds["usual"] + 2 * seconds["own"])
    assert page().dollars(page().total) == pytest.approx(report["total"]["dollars"])
    of_run = page(dag_id="own", run_id=run_id)
    charged = f"${2 * of_run.run.total.seconds:,.2f}"
    assert f"= Total {charged}" in words(of_run)
    assert charged in words(page(dag_id="own")).partition("Runs newest first")[2]
    assert "No price was stored" not in words(page())


def test_a_charge_with_no_price_counts_at_the_present_one_and_says_so(dex, ledger):
    run(ledger, [Task(MARCH, 3540), Task(MARCH + 9000, 3540, TaskKey("d", "r", "t", price=2))])
    dex.policy({"credit_price_usd": 5})
    assert "$7.00 " in (shown := words(page(period="2026-03")))
    assert "No price was stored with 1 credit. They count at the policy's present $5." in shown


def test_the_file_for_finance(dex, ledger, command):
    dex.policy(teams={"Trésorerie": "pay*", "=ops": "ops"})
    for n, (dag_id, account) in enumerate(
        (("pay_in", "EU"), ("pay_out", "EU"), ("ops", "US"), ("stray", "US"))
    ):
        run(ledger, [Task(MARCH + 9000 * n, 44, TaskKey(dag_id, "r", "t", price=3))], account=account)

    written = command("report", "--by", "team", "--period", "2026-03", "--csv")[1]
    assert written.encode().startswith(b"\xef\xbb\xbfteam,from,to,dollars_per_credit,dollars,credits,")
    assert [row[:6] for row in csv.reader(io.StringIO(written))][1:] == [
        ["Trésorerie", "2026-03-01", "2026-03-31", "3.0", "0.17", "0.0578"],
        ["(no team)", "2026-03-01", "2026-03-31", "3.0", "0.09", "0.0289"],
        ["'=ops", "2026-03-01", "2026-03-31", "3.0", "0.09", "0.0289"],
        ["Total", "2026-03-01", "2026-03-31", "3.0", "0.35", "0.1156"],
    ]
    by_account = command("report", "--by", "account", "--period", "2026-03", "--json")[1]["rows"]
    assert {row["name"]: row["billed_seconds"] for row in by_account} == pytest.approx({"EU": 208, "US": 208})

    assert "?team=Tr%C3%A9sorerie&amp;only=dags&amp;period=2026-03" in markup(page(period="2026-03"))
    team = page(period="2026-03", team="Trésorerie", only="dags")
    assert [row["name"] for row in team.rows("dags")] == ["pay_in", "pay_out"]
    assert download.file_name(team, "dags") == "snowflake-Trésorerie-dags-2026-03-01-to-2026-03-31.csv"
    assert download.file_name(page(dag_id="d", run_id="a/b:1"), "tries") == "snowflake-d-a_b_1-tries.csv"
