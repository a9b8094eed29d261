"""`plan` and the plan operator."""

import os
import time
from types import SimpleNamespace

import pytest
from snowflake.connector import DictCursor

from airflow_dex.core.billing.amounts import Amount, Spend
from airflow_dex.core.billing.budgets import Budget, BudgetStatus
from airflow_dex.core.billing.warehouse import Pricing, WarehouseSnapshot
from airflow_dex.tools.dbt.plan import fitting, variables
from airflow_dex.tools.dbt.plan.history import _runs
from airflow_dex.tools.dbt.plan.run import _lowest_spend
from tests.dbt_tools.support import (
    TARGET,
    from_manifest,
    node,
    only_in_full,
    remember,
    source,
    write_manifest,
)
from tests.support.dbt_project import write_project
from tests.support.deployment import TPCH, XL, XS

DIAMOND = (
    node("a"),
    node("b", parents="a"),
    node("c", parents="a", tags=["hot"]),
    node("v", parents="bc", materialized="view"),
    node("d", parents="v"),
)
SECONDS = {"a": 100, "b": 200, "c": 300, "d": 40}


@pytest.fixture
def plan(dex, command):
    def run(*more, nodes=DIAMOND, **keys):
        done = command("plan", "--json", "--manifest", write_manifest(dex.folder, *nodes, **keys), *more)
        assert dex.sandbox.billed_seconds(XS) == dex.sandbox.billed_seconds(XL) == 0
        assert done.code == (not done.json.get("fits"))
        return done.json

    return run


@pytest.mark.parametrize(
    ("flags", "billed", "uptime"),
    [([], 500, 60), (["--threads", 1], 700, 60), (["--startup", 5], 515, 75), (["--startup", 70], 620, 180)],
)
def test_the_bill_follows_the_graph(dex, plan, flags, billed, uptime):
    remember(dex, time.time(), SECONDS)
    found = plan(*flags)
    assert (found["statement_seconds"], found["billed_seconds"], found["uptime_seconds"]) == (
        640,
        billed,
        uptime,
    )
    assert [(n["name"], n["estimate_quality"]) for n in found["nodes"][::4]] == [
        ("c", "history"),
        ("v", "free"),
    ]


def test_each_warehouse_has_its_own_uptime_and_rate(dex, plan, command):
    dex.admin(f"alter warehouse {XS} set auto_suspend = 10")
    remember(dex, time.time(), {"a": 5})
    remember(dex, time.time(), {"b": 30}, size=16)
    found = plan(nodes=[node("a"), node("b", parents="a", snowflake_warehouse=XL.lower())])
    assert {name: line["uptime_seconds"] for name, line in found["warehouses"].items()} == {XS: 55, XL: 60}
    assert found["credits"] == pytest.approx((60 + 90 * 16) / 3600)
    table = command("plan", "--manifest", "manifest.json").out
    assert [line.split()[2:4] for line in table.splitlines() if line.startswith("uptime")] == [
        [XS, "55.00"],
        [XL, "60.00"],
    ]


def test_without_history_sizes_are_followed_through_views(plan):
    nodes = [
        *map(source, ("lineitem", "region", "gone")),
        node("v", parents=["source.small.lineitem"], materialized="view"),
        node("large", parents="v"),
        node("small", parents=["source.small.region"]),
        node("lost", parents=["source.small.gone"]),
    ]
    found = plan(nodes=nodes)
    large, small, *_ = found["nodes"]
    assert (large["name"], large["estimate_quality"], large["low"], found["unknown"]) == (
        "large",
        "heuristic",
        0,
        1,
    )
    assert large["estimated_seconds"] > small["estimated_seconds"] >= 0.5


@pytest.mark.parametrize(("limit", "fits"), [(300, "no"), (400, "unlikely"), (600, "yes")])
def test_only_the_low_end_refuses(dex, plan, limit, fits):
    remember(dex, time.time(), SECONDS)
    dex.policy(TARGET, {"ceiling": 600}, overrides=[{"dags": "nightly", "budget": {"run_ceiling": limit}}])
    found = plan("--dag", "nightly")
    assert (found["low_seconds"], found["budgets"][0]["fits"], found["fits"]) == (335, fits, fits != "no")
    assert plan()["fits"]


def test_what_is_charged_today_and_each_node_s_own_budget_count(dex, plan, command):
    remember(dex, time.time(), SECONDS)
    assert plan(nodes=[node("c", meta={"dex": {"budget": "2m"}})])["reasons"] == [
        "c needs 3 min 8 s at the least, and its own budget is 2 min."
    ]
    dex.policy(TARGET, {"ceiling": 600, "session_ceiling": 200})
    assert plan(nodes=[node("a")])["budgets"][0]["fits"] == "yes"
    dex.hook().run("select system$wait(0.1)")
    assert command("plan", "--json", "--manifest", "manifest.json").json["budgets"][0]["fits"] == "unlikely"


def test_a_model_that_was_killed_is_refused_until_its_sql_may_have_changed(dex, plan):
    remember(dex, time.time(), {"a": 600.001}, runs=2, killed=True)
    sources = ["models/a.sql", "models/v.sql", "macros/m.sql", "dbt_project.yml"]
    project = write_project(dex.folder, dict.fromkeys([*sources, "models/table.sql"], ""))

    def fits(edited="", sql="select 1", macro="", **config):
        for path in project.rglob("*.*"):
            os.utime(path, None if path == project / edited else (0, 0))
        own = {"macro_sql": macro, "package_name": "small", "original_file_path": "macros/m.sql"}
        view = node("v", sql, ["table"], materialized="view", macros=["macro.small.m"])
        nodes = [node("table"), view, node("a", parents="v", **config)]
        return plan("--project-dir", project, nodes=nodes, macros={"macro.small.m": own})["fits"]

    assert not fits() and not fits("models/table.sql")
    assert [name for name in sources if not fits(name)] == []
    assert fits(sql="select {{ var('n') }}") and fits(macro="{{ env_var('N') }}")
    assert fits(materialized="incremental")


def test_a_macro_may_hide_a_filter(dex, plan, monkeypatch):
    monkeypatch.setattr("airflow_dex.core.estimator._READ_RATE", 1)

    def fits(**more):
        return plan(nodes=[source("lineitem"), node("a", parents=["source.small.lineitem"], **more)])["fits"]

    assert (fits(), fits(macros=["macro.small.recent"])) == (False, True)


@pytest.mark.parametrize(("resets", "fits"), [(None, "no"), (2000, "no"), (500, "unlikely")])
def test_a_budget_that_resets_during_the_run_refuses_nothing(resets, fits):
    status = BudgetStatus(Budget("day", Amount(100), "day:1970-01-01", resets=resets), Spend(), Spend())
    assert fitting.fit_shared(status, Spend(900, 1), Spend(1000, 1), ends=1000)["fits"] == fits


def test_the_low_end_is_on_the_fewest_clusters():
    snapshot = WarehouseSnapshot(0, Pricing(1, 60, clusters=4), up=True, clusters=3, extra_clusters=2)
    assert _lowest_spend(SimpleNamespace(snapshot=lambda _: snapshot), XS, [(0, 100)]).seconds == 100


def test_the_operator_gives_each_node_the_budget_of_its_own_task(dex):
    remember(dex, time.time(), {"a": 300, "b": 300, "c": 300})
    dex.policy(TARGET, {"ceiling": 100}, overrides=[{"tasks": "a", "budget": {"ceiling": 600}}])
    path = write_manifest(dex.folder, node("a"), node("b"), node("c"))
    body = from_manifest(path) + "plan = DexDbtPlanOperator(task_id='plan', **shared)\n"
    for name, mapping in (("a", ""), ("b", "budget=600"), ("c", "")):
        body += f"""{from_manifest(path, mapping=mapping)}
plan >> DbtBuildLocalOperator(
    task_id={name!r}, project_dir="/project", profile_config=shared["profile_config"],
    extra_context={{"dbt_node_config": {{"unique_id": "model.small.{name}"}}}},
)
"""
    [reason] = dex.run(body)["tasks"]["plan"]["dex_plan"]["reasons"]
    assert reason.startswith("c needs")


def test_a_node_s_statements_are_added_up_by_run():
    statements = [
        ("merge", 5, 1000),
        ("stage", 20, 995),
        ("merge", 6, 970),
        ("stage", 30, 964),
        ("create", 90, 100),
    ]
    runs = _runs(("node", exact, 1, seconds, ended, False) for exact, seconds, ended in statements)
    assert [run.seconds for run in runs] == [25, 36, 90]


@pytest.mark.parametrize(
    ("flags", "names"),
    [
        (["-s", "tag:hot+"], "cdtv"),
        (["-s", "+b", "--exclude", "a"], "b"),
        (["-s", "d", "--exclude", "t"], "d"),
    ],
)
def test_selection(plan, flags, names):
    found = plan(*flags, nodes=[*DIAMOND, node("t", parents="d", kind="test")])
    assert "".join(sorted(n["name"] for n in found["nodes"])) == names


@pytest.mark.parametrize(
    "flags",
    [["-s", "nothing"], ["--selector", "nothing"], ["--against", "dex.yml"], ["--markdown", "no/where"]],
)
def test_bad_arguments(plan, flags):
    assert plan(*flags)["code"] == "bad_argument"


def test_markdown_compares_two_manifests(dex, plan):
    def macros(body):
        return {"outer": {"macro_sql": "", "depends_on": {"macros": ["inner"]}}, "inner": {"macro_sql": body}}

    remember(dex, time.time(), SECONDS)
    calls, odd = node("m", macros=["outer"]), node("x|<b>@you", materialized="view")
    before = write_manifest(
        dex.folder, *DIAMOND, calls, node("k"), node("old"), name="main.json", macros=macros("1")
    )
    after = [*DIAMOND, node("b", "select 2", parents="a"), calls, node("k", materialized="view"), odd]
    found = plan("--against", before, "--markdown", "plan.md", nodes=after, macros=macros("2"))
    assert {key.split(".")[-1]: why for key, why in found["changes"].items()} == {
        "b": "code", "m": "macro", "k": "config", "old": "removed", odd["name"]: "added"
    }  # fmt: skip
    text = (dex.folder / "plan.md").read_text()
    assert found["billed_seconds"] == 300 and "| a |" not in text and "<b>" not in text and "@you" not in text
    assert f"| b | table | code | {XS} | 200.0 | 200.0 | history of the old code |" in text
    assert f"| d | table | downstream | {XS} | 40.0 | 40.0 | history |" in text
    assert {line.count("|") for line in text.splitlines() if line.startswith("|")} == {8}
    assert plan("--against", "manifest.json")["billed_seconds"] == 0


def test_the_cost_is_shown_before_and_after(dex, plan, command):
    remember(dex, time.time(), {"a": 100, "b": 200, "gone": 30})
    sources = source("orders"), source("lineitem")
    orders, lineitem = ([each["unique_id"]] for each in sources)
    old = node("a", parents=orders), node("b", parents="a"), node("gone", parents="b")
    before = write_manifest(dex.folder, *sources, *old, name="main.json")
    after = node("a", "select 2", parents=lineitem), node("b", parents="a", materialized="view")
    found = plan("--against", before, nodes=[*sources, *after])
    with dex.sandbox.connect() as connection:
        sizes = {
            row["name"]: row["bytes"]
            for row in connection.cursor(DictCursor).execute(f"show objects in schema {TPCH}")
        }
    a, b = found["nodes"]
    assert a["estimated_seconds"] == pytest.approx(100 * sizes["LINEITEM"] / sizes["ORDERS"], abs=0.01)
    assert (a["edited_since_history"], b["estimate_quality"]) == ("yes", "free")
    assert found["before"]["billed_seconds"] == 390
    assert found["billed_seconds"] == pytest.approx(a["estimated_seconds"] + 60)
    table = command("plan", "--manifest", "manifest.json", "--against", before).out
    assert table.splitlines()[1].split()[:4] == ["a", "table", XS, "100.0"]
    assert "The price of a comes from runs of the old code." in table


def test_a_variable_is_compared_by_compiled_sql_or_named_as_unknown(dex, plan):
    macros = {"recent": {"macro_sql": "{% macro recent() %} day > {{ var('since') }} {% endmacro %}"}}

    def nodes(floor=None, schema="DBT"):
        a = node("a", "select 1 where x > {{ var('floor') }}", schema=schema)
        b = node(
            "b", "select 1 from {{ ref('c') }} where {{ recent() }}", "c", schema=schema, macros=["recent"]
        )
        if floor:
            a["compiled_code"] = f"select 1 where x > {floor}"
            b["compiled_code"] = f"select 1 from ANALYTICS.{schema}.c where day > 7"
        return [a, b, node("c", "select var(x)", schema=schema)]

    before = write_manifest(dex.folder, *nodes(20, "PROD"), name="main.json", macros=macros)
    found = plan("--against", before, nodes=nodes(30), macros=macros)
    assert (found["changes"], found["not_compared"]) == ({"model.small.a": "variable"}, {})
    found = plan("--against", before, "--markdown", "plan.md", nodes=nodes(), macros=macros)
    assert (found["changes"], found["not_compared"]) == (
        {},
        {"model.small.a": ["floor"], "model.small.b": ["since"]},
    )
    assert "2 more may have changed" in (dex.folder / "plan.md").read_text()


def test_which_variables_differ_between_two_folders(tmp_path):
    old = write_project(
        tmp_path / "old", {"dbt_project.yml": "vars: {same: 1, gone: 1, small: {floor: 20, kept: 1}}"}
    )
    new = write_project(
        tmp_path / "new",
        {"dbt_project.yml": "vars: {small: {floor: 30, kept: 1}}", "vars.yml": "vars: {same: 1}"},
    )
    assert variables.differing(old, new) == {"gone", "small", "floor"}


@only_in_full
def test_a_variable_is_compared_between_two_folders(dex, command):
    models = {
        f"models/{name}.sql": f"select 1 as x where x > {{{{ var('{name}') }}}}" for name in ("floor", "same")
    }
    old, new = (
        write_project(
            dex.folder / f"with_{n}",
            {**models, "dbt_project.yml": f"vars: {{same: 1, small: {{floor: {n}}}}}"},
        )
        for n in (20, 30)
    )
    found = command("plan", "--json", "--project-dir", new, "--against", old).json
    assert (found["changes"], found["not_compared"]) == ({"model.small.floor": "variable"}, {})


def test_the_operator_stops_a_run_before_its_first_model(dex):
    remember(dex, time.time(), SECONDS)
    dex.policy(TARGET, {"ceiling": 600, "run_ceiling": 200})
    path = write_manifest(dex.folder, *DIAMOND)
    body = (
        from_manifest(path)
        + "DexDbtPlanOperator(task_id='plan', **shared) >> Sql(task_id='first', sql='select 1')\n"
    )
    for name, mapping in (("skips", "on_refusal='skip'"), ("dares", "ignore_estimate=True")):
        body += from_manifest(path, mapping=mapping) + f"DexDbtPlanOperator(task_id={name!r}, **shared)\n"
    tasks = dex.run(body, retries=1)["tasks"]
    states = {"plan": "failed", "first": "upstream_failed", "skips": "skipped", "dares": "success"}
    assert {name: task["state"] for name, task in tasks.items()} == states
    assert (tasks["plan"]["tries"], tasks["plan"]["dex_ledger"]["code"]) == (1, "plan_over_budget")
    assert (
        "has 3 min 20 s left of 3 min 20 s. The run needs 5 min 35 s at the least"
        in tasks["plan"]["dex_summary"]
    )
    assert (tasks["plan"]["dex_plan"]["fits"], dex.sandbox.billed_seconds(XS)) == (False, 0)
