"""Alerts, metrics, and the refusals for which no approval is asked."""

import re

import pytest
from airflow.sdk import BaseNotifier
from airflow.sdk._shared.observability.metrics import stats
from airflow.sdk._shared.observability.metrics.base_stats_logger import NoStatsLogger
from ruamel.yaml import YAML

from airflow_dex.core.policy import file
from airflow_dex.exceptions import DexRefusal

WRITE = {"default_access": "write"}


class Diary(BaseNotifier):
    template_fields = ("text",)

    def __init__(self, path, text):
        super().__init__()
        self.path, self.text = path, text

    def notify(self, context):
        with open(self.path, "a") as diary:  # noqa: PTH123
            print(self.text, file=diary)


class Recorder(NoStatsLogger):
    def __init__(self):
        self.counts, self.gauges = {}, {}

    def incr(self, stat, count=1, **_):
        self.counts[stat] = self.counts.get(stat, 0) + count

    def gauge(self, stat, value, **_):
        self.gauges[stat] = value


def test_each_threshold_is_told_once_and_a_failed_alert_is_sent_by_the_next_task(dex, monkeypatch):
    monkeypatch.setattr(stats, "_get_backend", lambda recorder=Recorder(): recorder)  # noqa: B008
    diary = dex.folder / "later" / "diary"
    arguments = {
        "path": str(diary),
        "text": "{{ dex_alert.threshold }} {{ ti.task_id }} {{ dex_alert.message }}",
    }
    notify = [{"notifier": "os.system"}, {"notifier": f"{__name__}.Diary", "arguments": arguments}]
    dex.policy(WRITE, budget={"session_ceiling": 200}, alerts={"at": [10, 25, 90, 100], "notify": notify})
    tasks = dex.run(f"""
        import os

        @task
        def mend():
            os.mkdir({str(diary.parent)!r})

        @task
        def twice():
            for _ in range(2):
                DexSnowflakeHook().run("select system$wait(0.1)")

        a, b = (Sql(task_id=name, sql="select system$wait(0.1)") for name in "ab")
        a >> mend() >> b >> twice()
    """)["tasks"]
    assert {task["state"] for task in tasks.values()} == {"success"}
    [line] = diary.read_text().splitlines()
    assert re.match(
        r"25 b Snowflake budget budget.session_ceiling has reached 25%: [\d.]+ s of 3 min 20 s", line
    )
    recorder = stats._get_backend()
    assert recorder.counts["dex.billed_milliseconds"] == pytest.approx(1000 * dex.billed(), abs=5)
    assert recorder.gauges["dex.budget_used_percent.session_ceiling"] == pytest.approx(
        dex.billed() / 2, abs=0.01
    )

    dex.policy(WRITE, budget={"session_ceiling": 100}, alerts={"at": [10, 25, 90, 100], "notify": notify})
    dex.run(
        """[Sql(task_id=n, sql="select system$wait(1)", hook_params={"warehouse": "transforming_xl"}) for n in "cd"]"""
    )
    _, second = diary.read_text().splitlines()
    assert re.match(
        r"100 [cd] \S+ was refused in run .* raise budget.session_ceiling to .*/dex/\?dag_id", second
    )
    assert recorder.counts["dex.refusals.budget_spent"] == 2


def test_a_refusal_says_why_no_approval_was_asked_for(dex):
    overrides = [
        {"connections": "stingy", "approvals": {"limit": 5}},
        {"connections": "generous", "approvals": {"limit": "1h"}},
    ]
    dex.policy(WRITE, budget={"session_ceiling": 115}, overrides=overrides)
    dex.setenv(
        **{
            f"AIRFLOW_CONN_{name}": dex.env["AIRFLOW_CONN_SNOWFLAKE_DEFAULT"]
            for name in ("STINGY", "GENEROUS")
        }
    )
    tasks = dex.run("""
        script = ["select system$wait(0.1)", "use warehouse transforming_xl", "select system$wait(0.1)"]
        midway = Sql(task_id="midway", conn_id="generous", sql=script, access="write", on_refusal="ask")
        for name in ("snowflake_default", "stingy"):
            midway >> Sql(task_id=name, conn_id=name, sql=script[0], hook_params={"warehouse": "transforming_xl"},
                          on_refusal="ask", trigger_rule="all_done")
        Sql(task_id="guarded", conn_id="generous", sql="drop table t", access="read", on_refusal="ask")
    """)["tasks"]
    assert {task["state"] for task in tasks.values()} == {"failed"}
    assert {name: task["dex_summary"].partition("asked for: ")[2][:30] for name, task in tasks.items()} == {
        "midway": "starting again would repeat th",
        "snowflake_default": "the policy allows none. Set ap",
        "stingy": "what approvals.limit (5 s) lea",
        "guarded": "",
    }


@pytest.mark.parametrize(
    ("keys", "words"),
    [
        ({"alerts": {"at": [120]}}, "less than or equal to 100"),
        ({"alerts": {"notify": [{"notifier": "Slack"}]}}, "not the import path"),
        ({"approvals": {"limt": 5}}, "Did you mean `limit`"),
        ({"approvals": {"limit": "$5"}}, "approvals.limit: $5.00 is in dollars"),
    ],
)
def test_mistakes_in_these_keys_are_named(tmp_path, keys, words):
    YAML(typ="safe", pure=True).dump(keys, tmp_path / "dex.yml")
    with pytest.raises(DexRefusal, match=re.escape(words)):
        file.read(tmp_path / "dex.yml")


def test_a_notifiers_error_shows_none_of_its_arguments(dex, capfd, caplog):
    notify = [{"notifier": f"{__name__}.Diary", "arguments": {"path": "p", "text": "t", "token:Tok3n": None}}]
    dex.policy(WRITE, budget={"session_ceiling": 200}, alerts={"at": [10], "notify": notify})
    dex.run('Sql(task_id="t", sql="select system$wait(0.1)")')
    shown = "".join(capfd.readouterr()) + caplog.text
    assert "could not send this alert" in shown and "Tok3n" not in shown
