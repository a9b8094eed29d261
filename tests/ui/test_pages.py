"""What the pages say, without a server around them; and `airflow-dex ui`."""

import json
import re
import subprocess
import sys
import time

import httpx
import psutil
import pytest

from airflow_dex.integration.task import settings
from airflow_dex.ui import html, page
from airflow_dex.ui.place import Place
from tests.support.programs import until


class Editor:
    dags = ("d",)

    def may_edit(self, dag_id):
        return True

    def may_top_up(self, budget, dag_id):
        return True


def words(now=None, **ids):
    content = page.content(settings.ledger(), Place(**ids), Editor(), now or time.time())
    return " ".join(re.sub("<[^>]*>", "", html.render("page.html", content)).split())


def test_a_page_names_the_budget_behind_each_refusal_and_the_way_out(dex):
    assert "The ledger has nothing here" in words()
    dex.policy({"default_access": "write"}, {"session_ceiling": 100})
    run = dex.run(
        """
        own = Sql(task_id="own", sql="select system$wait(9)", budget=1)
        own >> Sql(task_id="day", sql="select system$wait(1)", hook_params={"warehouse": "transforming_xl"}, trigger_rule="all_done")
        Sql(task_id="guard", sql="select 1", hook_params={"warehouse": '"<b>x</b>"'})
        """,
        dag_id="d",
    )
    ids = {"dag_id": "d", "run_id": run["run_id"]}
    assert "own was stopped by its own budget" in words(**ids, task_id="own", map_index="{MAP_INDEX}")
    assert "&lt;b&gt;x&lt;/b&gt;" in words(**ids, task_id="guard")
    assert "top up budget.session_ceiling below" in words(**ids, task_id="day")
    assert "budget.session_ceiling has reset since" in words(time.time() + 86_400, **ids, task_id="day")
    assert "was refused" not in words(**ids, task_id="day", map_index=3)

    holder = dex.cursor()
    holder.execute("select system$wait(0.1)")
    assert not re.search("Held0 s", words())
    assert re.search(r"Used by d 6\d", words())


def test_the_plugin_loads_neither_the_pages_nor_the_gate():
    script = "import sys, airflow_dex.ui.plugin; print([m for m in sys.modules if m.startswith(('airflow_dex.core.gate.', 'airflow_dex.core.ledger', 'airflow_dex.ui.app', 'snowflake.connector'))])"
    assert subprocess.check_output([sys.executable, "-c", script], text=True).splitlines()[-1] == "[]"


@pytest.mark.timeout(600)
def test_the_ui_command_serves_runs_and_leaves_nothing_behind():
    with psutil.Popen(["airflow-dex", "ui", "--json"], stdout=subprocess.PIPE, text=True) as ui:
        try:
            url = json.loads(ui.stdout.readline())["url"].removesuffix("/plugin/dex")
            with httpx.Client(base_url=url, trust_env=False, timeout=120) as client:
                until(lambda: "too_dear" in client.get("/dex/").text, 400, every=1)
            started = ui.children(recursive=True)
        finally:
            ui.terminate()
        assert ui.wait(120) == 0
    until(lambda: not any(p.is_running() and p.status() != psutil.STATUS_ZOMBIE for p in started))
