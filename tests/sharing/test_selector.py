"""One selector chooses the tasks of overrides, budgets, set-asides, teams and alerts."""

import pytest

from airflow_dex.core.policy.in_force import InForce, Source
from airflow_dex.core.policy.labels import Labels
from airflow_dex.core.policy.mode import says_observe
from airflow_dex.exceptions import DexRefusal
from airflow_dex.integration.task import notifiers
from tests.sharing.support import CRITICAL, parsed
from tests.support.deployment import dag_source
from tests.ui.support import page, words

TEAMS = "teams: {ops: {tags: ops}, finance: ['fin*'], data: {airflow_teams: data}}\n"
CASES = [
    ("dags: 'sales_*'", {"dag_id": "sales_eu"}),
    ("tasks: '*.test'", {"task_id": "orders.test"}),
    ("tags: 'a/b|c'", {"tags": ("other", "a/b|c")}),
    ("owners: ann", {"owners": ("ann",)}),
    ("bundles: git", {"bundle": "git"}),
    ("run_types: [backfill, manual]", {"run_type": "backfill"}),
    ("airflow_teams: data", {"airflow_team": "data"}),
    ("teams: finance", {"dag_id": "finance_daily"}),
    ("teams: [ops, data]", {"airflow_team": "data"}),
    ("teams: finance, run_types: manual", {"dag_id": "fin", "run_type": "manual"}),
]


@pytest.mark.parametrize("ledger_url", ["sqlite"], indirect=True)
@pytest.mark.parametrize(("keys", "whose"), CASES)
def test_each_place_chooses_alike(desk, keys, whose):
    text = f"""{TEAMS}
budget: {{session_ceiling: 1000, set_aside: [{{{keys}, amount: 400}}]}}
budgets: {{theirs: {{limit: 900, per: week, {keys}}}}}
alerts: {{notify: [{{notifier: a.B, {keys}}}]}}
overrides: [{{{keys}, budget: {{max_wait: 7}}}}]
"""
    desk.write(text)
    in_force = InForce({"": Source("dex.yml", text.encode())})

    def chosen(dag_id="d", **labels):
        policy = desk.policy(dag_id, **labels)
        told = list(notifiers.for_task(in_force, dag_id, "snowflake_default", policy.labels))
        return policy.budget.max_wait == 7, bool(told), desk.room(dag_id=dag_id, **labels)

    assert (chosen(), chosen(**whose)) == ((False, False, 600), (True, True, 900))
    desk.spend(100, **whose)
    desk.spend(200)
    statuses = desk.statuses()
    charged = (statuses["theirs"].charged, statuses["session_ceiling"].set_asides[0].charged)
    assert [round(each.seconds) for each in charged] == [100, 100]


def test_work_belongs_to_the_first_team_that_matches():
    policies = parsed(TEAMS + "budgets: {f: {limit: 9, per: day, teams: finance}}")
    [budget] = policies.budgets
    stamps = [policies.policy("fin", "", Labels(tags=tags)).stamp for tags in ((), ("ops",))]
    assert [budget.counts(f"prod/fin|{stamp}") for stamp in stamps] == [True, False]
    assert (budget.covers("fin"), budget.covers("sales")) == (True, False)


@pytest.mark.parametrize("zone", ["UTC", "Asia/Tokyo"])
def test_a_new_or_changed_budget_counts_what_was_spent_before(desk, zone):
    desk.write("budget: {session_ceiling: 9h}")
    desk.spend(100, **CRITICAL)
    desk.spend(200, run_type="backfill")
    for keys, charged in (
        ("tags: critical", 100),
        ("run_types: backfill", 200),
        ("connections: 'snow*'", 300),
    ):
        desk.write(f"budgets: {{b: {{limit: 1000, per: month, timezone: {zone}, {keys}}}}}")
        assert round(desk.statuses()["b"].charged.seconds) == charged
        assert desk.room(run_type="backfill", **CRITICAL) == 1000 - charged


def test_a_dag_with_more_tags_than_a_key_can_hold_is_still_charged(desk):
    desk.write("budgets: {b: {limit: 1000, per: day, tags: 'z*'}}")
    desk.spend(100, tags=(*(f"{number:x}{hash(str(number))}" for number in range(500)), "zed"))
    assert round(desk.statuses()["b"].charged.seconds) == 100


def test_a_broken_file_still_observes_the_team_that_it_names():
    text = TEAMS + "budget: {celing: 5}\noverrides: [{teams: finance, budget: {mode: observe}}]"
    assert [says_observe(text.encode(), dag_id, "") for dag_id in ("fin", "sales")] == [True, False]


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ("overrides: [{run_types: backfills}]", "Input should be 'scheduled', 'backfill', 'manual'"),
        ("overrides: [{teams: fin, budget: {ceiling: 5}}]", "overrides[0].teams: 'fin' is no team"),
        ("overrides: [{dags: a, teams: {fin: a}}]", "chooses teams by name here"),
        ("budgets: {b: {limit: 5, per: day, team: a}}", "Did you mean `teams`?"),
        ("teams: {a: {}}", "A team needs one of `dags`"),
        ("teams: {a: {run_types: manual}}", "teams.a.run_types: is not a key"),
    ],
)
def test_a_mistake_is_named(text, said):
    with pytest.raises(DexRefusal) as refused:
        parsed(text)
    assert said in refused.value.message


def test_a_running_task_knows_its_run_type_and_chargeback_its_team(dex, command):
    budgets = {kind: {"limit": "1h", "per": "day", "run_types": kind} for kind in ("manual", "backfill")}
    dex.policy(budgets=budgets, teams={"ops": {"tags": "ops"}})
    source = dag_source("d", 'Sql(task_id="t", sql="select system$wait(0.1)", access="write")')
    run = dex.run_file(source.replace("default_args", "tags=['ops'], default_args"), "d")
    names = [each["name"] for each in run["tasks"]["t"]["dex_ledger"]["budgets"]]
    assert names == ["task", "budget.session_ceiling", "budgets.manual"]
    assert [row["name"] for row in command("report", "--by", "team", "--json")[1]["rows"]] == ["ops"]
    assert [len(page(dag_id="d", **run_id).shared) for run_id in ({}, {"run_id": run["run_id"]})] == [3, 2]
    assert "budgets.backfill" in command("policy", "--dag", "d", "--run-type", "backfill")[1]


def test_a_budget_shows_its_fair_share_and_why_that_differs(dex, command):
    dex.policy(budgets={"finance": {"limit": "1h", "per": "day", "tags": "finance"}})
    for dag_id, seconds in (("finance", 0.1), ("sales", 2)):
        source = dag_source(dag_id, f'Sql(task_id="t", sql="select system$wait({seconds})", access="write")')
        dex.run_file(source.replace("default_args", f"tags=['{dag_id}'], default_args"), dag_id)
    day, finance = command("status", "--json")[1]["budgets"]
    [share] = [
        row["billed_seconds"] for row in command("report", "--json")[1]["rows"] if row["name"] == "finance"
    ]
    assert (finance["charged"] > 60, finance["fair_share"]) == (True, pytest.approx(share, abs=1e-4))
    assert (share < 40, day["fair_share"]) == (True, pytest.approx(day["charged"], abs=1e-4))
    assert words(page()).count("splits that time among all the tasks that used the warehouse") == 1
