"""What the pages say, without a server around them; and `airflow-dex ui`."""

import json
import re
import subprocess
import sys
import time

import httpx
import psutil
import pytest

from airflow_dex.core.billing.budgets import TaskKey
from airflow_dex.core.ledger import top_ups
from airflow_dex.core.policy.in_force import InForce
from airflow_dex.exceptions import DexRefusal
from airflow_dex.integration.task import settings
from airflow_dex.tools.demo import history
from airflow_dex.ui import policy_page
from tests.support.deployment import XL, XS
from tests.support.programs import until
from tests.ui.support import User, csv_rows, markup, page, words

TODAY = time.time() // 86400 * 86400


def test_a_page_names_the_budget_behind_each_refusal_in_plain_words(dex):
    assert "The ledger has nothing here" in words(page())
    dex.policy({"default_access": "write"}, {"session_ceiling": 100, "run_ceiling": "1 credit"})
    run = dex.run(
        """
        own = Sql(task_id="own", sql="select system$wait(9)", budget=1)
        own >> Sql(task_id="day", sql="select system$wait(1)", hook_params={"warehouse": "transforming_xl"}, trigger_rule="all_done")
        Sql(task_id="guard", sql="select 1", hook_params={"warehouse": '"<b>x</b>"'})
        """,
        dag_id="d",
    )
    user = User(tasks=dict.fromkeys(run["tasks"], "failed"))

    def of(task_id, **more):
        return page(user, dag_id="d", run_id=run["run_id"], task_id=task_id, **more)

    assert "own was stopped by its own budget" in words(of("own", map_index="{MAP_INDEX}"))
    assert "&lt;b&gt;x&lt;/b&gt;" in markup(of("guard"))
    assert "Fix that first" in words(of("guard"))
    assert "day was refused by the daily budget" in words(of("day"))
    assert "was refused" not in words(of("day", map_index=3))
    assert re.search(r"Run budget, 2% used of 1 credit .* Daily budget, 6\d% used", words(of("own")))
    assert "{TASK_ID}" not in words(of("{TASK_ID}"))

    dex.cursor().execute("select system$wait(0.1)")
    assert "Held 0 s" not in words(page())


def test_a_try_is_listed_on_the_warehouses_that_it_spent_on_and_a_group_has_its_own_tasks(dex):
    ledger = settings.ledger()
    history.run(ledger, [history.Task(TODAY, 9, TaskKey("d", "r", "dbt.model"))], XL, size=16)
    history.run(
        ledger,
        [history.Task(TODAY + n, 1, TaskKey("d", "r", t)) for n, t in enumerate(["dbt.model", "dbt_x"])],
        XS,
    )
    user = User(groups={"dbt": ["dbt.model"], "unprefixed": ["dbt_x"]})
    tries = page(user, dag_id="d", run_id="r", group="dbt").rows("tries")
    assert [(row["task_id"], row["warehouse"]) for row in tries] == [("dbt.model", f"{XL}, {XS}")]
    for group, name in (("dbt", "d.dbt.model"), ("unprefixed", "d.dbt_x")):
        assert [row["name"] for row in page(user, dag_id="d", group=group).rows("models")] == [name]


def test_a_list_that_is_cut_says_so_and_its_file_is_whole_and_safe(dex):
    march = 1772323200
    history.run(
        settings.ledger(),
        [history.Task(march + n * 999, n + 1, TaskKey(f"=d{n}", "r", "t")) for n in range(25)],
    )
    assert [page(period=period).total for period in ("30d", "2026-02", "2026-04")] == [None] * 3
    assert (
        "=d24" in (cut := words(page(period="2026-03")))
        and "The first 10. Show all" in cut
        and "=d3 " not in cut
    )
    assert "=d3 " in words(page(period="2026-03", only="dags"))
    names = [row["dag"] for row in csv_rows(page(period="2026-03"), "dags")]
    assert names == [*(f"'=d{n}" for n in range(24, -1, -1)), "Total"]


@pytest.mark.parametrize(("typed_on", "readers"), [("secret", {"secret", None}), ("", {None})])
def test_a_reason_is_shown_only_where_its_dag_may_be_read(dex, typed_on, readers):
    for dag_id in ("secret", "open"):
        dex.run('Sql(task_id="t", sql="select system$wait(0.1)", access="write")', dag_id=dag_id)
    [budget] = page().shared
    by = top_ups.Signature("ann", "the merger", time.time(), TaskKey(typed_on))
    top_ups.top_up(settings.ledger(), [top_ups.Raise.of(budget, "1h", None)], by)
    for dag_id in ("secret", "open", None):
        user = User(dag_id and (dag_id,))
        for shown in (page(user), page(user, dag_id=dag_id or "open")):
            text = words(shown) + str(csv_rows(shown, "raises"))
            assert ("ann added 1 h" in text, "the merger" in text) == (True, dag_id in readers)
            assert dag_id != "open" or "secret" not in text


def test_a_pasted_policy_gets_no_environment_variable(dex, monkeypatch):
    monkeypatch.setenv("TOKEN", "hunter2")
    for work in (policy_page.replayed, policy_page.written):
        with pytest.raises(DexRefusal, match="unset or empty") as refused:
            work(settings.ledger().database, InForce(), "budget: {ceiling: '${TOKEN}'}", time.time())
        assert "hunter2" not in refused.value.message


def test_the_plugin_loads_neither_the_pages_nor_the_gate():
    script = "import sys, airflow_dex.ui.plugin; print([m for m in sys.modules if m.startswith(('airflow_dex.core.gate.', 'airflow_dex.core.ledger', 'airflow_dex.ui.app', 'snowflake.connector'))])"
    assert subprocess.check_output([sys.executable, "-c", script], text=True).splitlines()[-1] == "[]"


@pytest.mark.timeout(600)
def test_the_ui_command_has_sample_history_and_runs_and_keeps_them_if_asked(tmp_path):
    command = ["airflow-dex", "ui", "--json", "--data"]
    for _ in range(2):
        with psutil.Popen([*command, tmp_path / "kept"], stdout=subprocess.PIPE, text=True) as ui:
            try:
                url = json.loads(ui.stdout.readline())["url"].removesuffix("/plugin/dex")
                with httpx.Client(base_url=url, trust_env=False, timeout=120) as client:
                    until(lambda: "too_expensive" in client.get("/dex/").text, 400, every=1)
                    shown, runs = client.get("/dex/").text, client.get("/api/v2/dags/~/dagRuns").json()
                started = ui.children(recursive=True)
            finally:
                ui.terminate()
            assert ui.wait(120) == 0
        assert ("made-up history" in shown, "sample_finance" in shown, runs["total_entries"]) == (
            True,
            True,
            3,
        )
        until(lambda: not any(p.is_running() and p.status() != psutil.STATUS_ZOMBIE for p in started))  # noqa: B023
    assert (
        "holds other files"
        in subprocess.run([*command, tmp_path], capture_output=True, text=True, check=False).stderr
    )
