"""One suite for every form of a task's own login: under `dag.test()`, and under Celery."""

import json
import random

import pytest

from tests.dbt_tools.support import IS_FULL
from tests.gate_all import forms
from tests.support.cluster import Cluster
from tests.support.deployment import XS

SCENARIOS = {
    "observed": (0.1, "success", None),
    "enforced": (0.1, "success", None),
    "refused": (0.2, "failed", "budget_too_small"),
    "stopped": (120, "failed", "killed_at_budget"),
}
"""How long the statement would run, the task's state and its code."""


@pytest.fixture
def names(dex, stock):
    overrides = [
        {"dags": "observed", "budget": {"mode": "observe", "ceiling": 0.01}},
        {"dags": "refused", "budget": {"run_ceiling": 1}},
        {"dags": "stopped", "budget": {"ceiling": 2}},
    ]
    dex.policy({"refuse_ungated": True}, overrides=overrides)
    return forms.set_up(dex)


def check(dex, ran):
    """`ran` has each task's state, tries and `dex_ledger`, by scenario and form."""
    assert {key: (state, tries, report["code"]) for key, (state, tries, report) in ran.items()} == {
        key: (SCENARIOS[key[0]][1], 1, SCENARIOS[key[0]][2]) for key in ran
    }
    built = {row[1].lower() for row in dex.admin("show tables in schema analytics.public")}
    assert built == {"_".join(key) for key, (state, *_) in ran.items() if state == "success"}
    assert dex.sent("wait(0.2)") == []
    assert all(each.ended - each.started < 30 and each.error_code for each in dex.sent("wait(120)"))
    assert all(
        (report["statement_seconds"] > 0) == (key[0] != "refused") for key, (*_, report) in ran.items()
    )
    assert {each.warehouse for each in dex.sent("system$wait")} <= {XS}
    dex.assert_ledger_equals_meter()
    assert all(
        dex.peek(f"select * from analytics.public.{name}") == [("OWN", "waited 0.1 seconds")]
        for name in built
    )
    assert forms.PLANTED not in json.dumps([list(ran.values()), dex.entries()], default=str)
    assert forms.files_with(forms.PLANTED, dex.folder, but=("logins.json", "profiles.yml")) == []


def chosen():
    """Every form is stopped. Starting a process takes seconds, so without DEX_FULL those forms get one more scenario."""
    for form in forms.FORMS:
        is_quick = forms.FORMS.index(form) < forms.FORMS.index("subprocess")
        other = random.Random(form).choice(list(SCENARIOS)[:3])
        yield pytest.param(form, list(SCENARIOS) if IS_FULL or is_quick else [other, "stopped"], id=form)


@pytest.mark.parametrize(("form", "scenarios"), list(chosen()))
def test_each_form_is_gated(dex, names, caplog, form, scenarios):
    ran = {}
    for name in scenarios:
        task = dex.run_file(forms.source(names, name, [form], SCENARIOS[name][0]), name)["tasks"][form]
        ran[name, form] = (task["state"], task["tries"], task.get("dex_ledger", {"code": "no report"}))
    check(dex, ran)
    assert (forms.PLANTED in caplog.text, "cannot reach" in caplog.text) == (False, False)


@pytest.mark.skipif(not IS_FULL, reason="It runs each form once more. Set DEX_FULL=1.")
def test_stock_gives_the_same_tables(dex, names):
    dex.setenv(AIRFLOW__DEX__GATE_ALL="False")
    dex.run_file(forms.source(names, "stock", forms.FORMS, 0.1), "stock")
    assert dex.entries() == []
    for form in forms.FORMS:
        assert dex.peek(f"select * from analytics.public.stock_{form}") == [("OWN", "waited 0.1 seconds")], (
            form
        )


@pytest.mark.skipif(not IS_FULL, reason="It runs 72 tasks under Celery. Set DEX_FULL=1.")
@pytest.mark.timeout(2400)
def test_every_form_under_celery(dex, postgres, names):
    dex.use_ledger(postgres.new_database())
    dags = {f"{name}.py": forms.source(names, name, forms.FORMS, each[0]) for name, each in SCENARIOS.items()}
    ran = {}
    with Cluster(dex.folder, postgres.new_database(), dags, dex.env) as cluster:
        for name in SCENARIOS:
            (run := cluster.trigger(name)).ended(900)
            for form in forms.FORMS:
                task = run.task(form)
                ran[name, form] = (task["state"], task["try_number"], run.xcom(form))
    check(dex, ran)
