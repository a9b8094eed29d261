"""`replay` and `init`."""

import random
import time

import pytest
from ruamel.yaml import YAML

from airflow_dex.core.billing.budgets import TaskKey
from airflow_dex.core.policy import file
from airflow_dex.integration.task import settings
from airflow_dex.tools.demo import history
from airflow_dex.tools.replay.cause import dumped, lay_over
from tests.gate.test_budgets import QUERY
from tests.support.deployment import XL, XS

DAY = 86400
START = (time.time() // DAY - 3) * DAY


def past(*tasks, **warehouse):
    """Each is a start, the seconds, and the DAG, run and task."""
    played = [history.Task(START + at, seconds, TaskKey(*key.split())) for at, seconds, key in tasks]
    history.run(settings.ledger(), played, **{"warehouse": XS, **warehouse})


def hits(result):
    return {
        cause["message"]: {
            f"{t['dag_id']}.{t['task_id']}": (t["refused"], t["stopped"]) for t in cause["tasks"]
        }
        for cause in result["causes"]
    }


def follow_its_advice(dex, result):
    keys = YAML().load(dex.policy_file)
    for cause in result["causes"]:
        comment, change = cause["yaml"].partition("\n")[0], YAML(typ="safe").load(cause["yaml"])
        if "Add after" in comment:
            keys["overrides"] = [*keys.get("overrides", ()), *change["overrides"]]
        else:
            lay_over(keys if "top" in comment else keys["overrides"][int(comment.split("[")[1][:-2])], change)
    dex.policy_file.write_text(dumped(keys))


def test_it_names_who_would_be_stopped_or_refused_and_its_yaml_admits_them(dex_on_each_ledger, command):
    dex = dex_on_each_ledger
    past(
        (0, 500, "sales r1 load"),
        (1000, 50, "finance r1 a"),
        (2000, 100, "finance r1 b"),
        (3000, 10, "finance r1 c"),
        (3020, 10, "finance r1 d"),
        (DAY, 50, "finance r2 a"),
    )
    override = {"dags": "fin*", "budget": {"run_ceiling": 250}}
    dex.policy(budget={"mode": "observe", "ceiling": 200}, overrides=[override])
    status, result = command("replay", "--json")

    # The run has 140 s left for b, which needs 160. With c refused, d finds the warehouse suspended.
    assert (status, result["tasks"], result["tasks_hit"]) == (1, 5, 4)
    assert hits(result) == {
        "overrides[0].budget.run_ceiling is 4 min 10 s.": {
            "finance.b": (0, 1),
            "finance.c": (1, 0),
            "finance.d": (1, 0),
        },
        "budget.ceiling is 3 min 20 s.": {"sales.load": (0, 1)},
    }
    assert "# Set in overrides[0]:" in command("replay", dex.policy_file)[1]
    follow_its_advice(dex, result)
    assert command("replay", "--json") == (
        0,
        {
            "passed": True,
            "tasks": 5,
            "tasks_hit": 0,
            "tasks_moved": 0,
            "tries_waiting": 0,
            "causes": [],
            "notes": [],
        },
    )


def test_a_day_ends_in_the_budgets_zone_and_an_observing_override_is_spared(dex, command):
    past((14 * 3600, 100, "a r1 t"), (16 * 3600, 100, "a r2 t"), (17 * 3600, 9000, "soft r1 t"))
    soft = {"dags": "soft", "budget": {"mode": "observe"}}
    for zone, hit in (("UTC", {"a.t": (1, 0)}), ("Asia/Tokyo", None)):
        dex.policy(budget={"ceiling": 999, "session_ceiling": 200, "timezone": zone}, overrides=[soft])
        assert hits(command("replay", "--json")[1]).get("budget.session_ceiling is 3 min 20 s.") == hit


@pytest.mark.parametrize("seed", range(5))
def test_whatever_ran_its_yaml_admits_it_and_init_passes(dex, command, seed):
    rnd = random.Random(seed)
    for name, size in ((XS, 1), (XL, 16)):
        keys = (f"d{rnd.randrange(3)} r{rnd.randrange(4)} t{rnd.randrange(3)}" for _ in range(25))
        past(
            *((rnd.uniform(0, 2 * DAY), 10 ** rnd.uniform(0, 3.5), key) for key in keys),
            warehouse=name,
            size=size,
            tail=600,
        )
    week = {"w": {"limit": "$40", "per": "week", "dags": ["d1"], "timezone": "America/New_York"}}
    dex.policy(
        {"credit_price_usd": 3, "other_warehouses": []},
        {"run_ceiling": "5 credits", "session_ceiling": "3h"},
        budgets=week,
    )
    assert command("init", "--output", dex.folder / "new.yml")[0] == 0
    assert command("replay", dex.folder / "new.yml", "--json")[1]["causes"] == []
    assert file.read(dex.folder / "new.yml").policy().snowflake.credit_price_usd == 3

    status, result = command("replay", "--json")
    follow_its_advice(dex, result)
    assert (status, command("replay", "--json")[1]["causes"]) == (1, [])


def test_it_sees_every_need_of_a_task_and_not_only_the_first(dex, command):
    dex.admin("create table t (n int)")
    dex.connection(warehouse=XS)
    dex.policy_file.write_text(
        f"{{snowflake: {{warehouse: {XS}, databases: other}}, budget: {{mode: observe}}}}"
    )
    dex.run(f"""
        Sql(task_id="all", split_statements=False, sql=";".join([
            "insert into t select 1 from ({QUERY})", "use warehouse {XL}", "select * from t", "create task k as select 1"
        ]))
        Sql(task_id="own", sql="{QUERY} where system$wait(1.1) <> ''", access="write", budget=1)
        Sql(task_id="reads", sql="delete from t", access="read")
    """)
    result = command("replay", "--json")[1]
    assert sorted(
        (cause["code"], [task["task_id"] for task in cause["tasks"]]) for cause in result["causes"]
    ) == [
        ("killed_at_budget", ["own"]),
        ("no_budget", ["all", "reads"]),
        ("not_read_only", ["all"]),
        ("not_read_only", ["reads"]),
        ("outside_spend", ["all"]),
        ("source_not_allowed", ["all", "own"]),
        ("warehouse_not_listed", ["all"]),
    ]
    written = command("init", "--output", dex.folder / "new.yml", "--json")[1]
    assert sorted(task["task_id"] for task in written["only_observed"]) == ["own", "reads"]
    assert command("replay", dex.folder / "new.yml")[0] == 0


def test_init_leaves_room_to_resume_at_the_most_clusters(dex, command):
    dex.admin(
        "create warehouse wide warehouse_size = medium generation = '1' max_cluster_count = 3 auto_suspend = 300"
    )
    dex.connection(warehouse="wide")
    dex.policy_file.write_text("# Ours.\nteams: {fin: [d]}\nbudget: {mode: observe}\n")
    body = f"Sql(task_id='t', sql='{QUERY}')"
    dex.run(body, dag_id="d")
    assert command("init", "--output", dex.folder / "new.yml")[0] == 0
    (dex.folder / "new.yml").replace(dex.policy_file)

    policy = file.read(dex.policy_file).policy("d")
    assert (policy.budget.run_ceiling.value >= 1, policy.teams["fin"].dags) == (True, ("d",))
    assert "# Ours." in dex.policy_file.read_text()
    dex.admin("alter warehouse wide suspend")
    assert dex.run(body, dag_id="d")["tasks"]["t"]["state"] == "success"


def test_init_keeps_what_was_written_by_hand_and_names_what_it_raised(dex, command):
    past((0, 100, "seen r t"), (999, 100, "small r t"))
    dex.policy_file.write_text("""\
snowflake:
  warehouse: ${WH:-TRANSFORMING_XS}
  other_warehouses: ["load_*"]
  allow_outside_spend: [tasks]
budget:
  # Nothing is refused or stopped yet. In a week, `airflow-dex init --output new.yml` writes a policy from the runs.
  mode: observe
budgets: {fin: {limit: 0.01 credits, per: day}}
overrides:
  - {dags: quarterly, budget: {ceiling: 8h, run_ceiling: 200 credits}}
  - {dags: [seen], budget: {ceiling: 8h, run_ceiling: 200 credits}}
  - {dags: [small], budget: {ceiling: 1s, run_ceiling: 0.01 credits}}
""")
    text = command("init", "--output", dex.folder / "new.yml", "--json")[1]["policy"]
    policies = file.read(dex.folder / "new.yml")
    assert [policies.policy(dag).budget.ceiling.value for dag in ("quarterly", "seen", "small")] == [
        28800,
        28800,
        300,
    ]
    listed = policies.policy().snowflake
    assert (listed.other_warehouses, listed.allow_outside_spend) == (("LOAD_*",), ("tasks",))
    assert "${WH:-TRANSFORMING_XS}" in text and "Nothing is refused" not in text
    assert "# Your own overrides come last, and win." in text
    assert "# Changed, to admit what was seen: budgets.fin.limit is 0.01 credits." in text
    assert command("replay", "--since", "1h", "--json")[1]["tasks"] == 0


def test_with_no_budget_it_offers_one_ceiling_that_pays_for_a_resume(dex, command):
    past((0, 1, "a r t"), (5, 1, "b r t"), tail=600)
    dex.policy(budget={"ceiling": None, "session_ceiling": None})
    [cause] = command("replay", "--json")[1]["causes"]
    assert cause["yaml"] == "# Set at the top of the file:\nbudget: {ceiling: 13m}\n"


def test_entries_are_played_in_the_order_in_which_they_began(dex_on_each_ledger, command):
    past((0, 200, "d r early"))
    past((-500, 100, "d r earlier"), warehouse=XL)
    dex_on_each_ledger.policy(budget={"ceiling": "1h", "run_ceiling": 300})
    assert hits(command("replay", "--json")[1]) == {"budget.run_ceiling is 5 min.": {"d.early": (0, 1)}}


@pytest.mark.parametrize(
    ("budget", "first", "counts"),
    [
        ({"ceiling": 100, "run_ceiling": 30}, "budget.run_ceiling is 30 s.", (1, 0)),
        ({"run_ceiling": 300, "session_ceiling": 30}, "budget.session_ceiling is 30 s.", (1, 0)),
        ({"run_ceiling": 200, "session_ceiling": 300}, "budget.run_ceiling is 3 min 20 s.", (0, 1)),
        ({"ceiling": 100, "run_ceiling": 300}, "budget.ceiling is 100 s.", (0, 1)),
    ],
)
def test_a_try_counts_under_the_one_limit_that_it_reaches_first(dex, command, budget, first, counts):
    past((0, 500, "d r t"))
    dex.policy(budget={"ceiling": "1h", **budget})
    result = command("replay", "--json")[1]
    assert {message: hit["d.t"] for message, hit in hits(result).items() if any(hit["d.t"])} == {
        first: counts
    }
    follow_its_advice(dex, result)
    assert command("replay")[0] == 0


def test_a_try_that_its_own_budget_stops_leaves_the_rest_of_the_run_budget(dex, command):
    past((0, 500, "d r long"), (1000, 10, "d r short"))
    dex.policy(budget={"ceiling": 100, "run_ceiling": 300})
    counted = [
        name for hit in hits(command("replay", "--json")[1]).values() for name in hit if any(hit[name])
    ]
    assert counted == ["d.long"]


def test_init_keeps_the_pin_and_replay_says_where_another_moves_tasks(dex, command):
    past((0, 10, "small r t"), (0, 10, "mixed r t"))
    past((0, 900, "mixed r big"), warehouse=XL, size=16)
    dex.policy()
    new = dex.folder / "new.yml"
    assert command("init", "--output", new)[0] == 0
    assert file.read(new).policy().snowflake.warehouses == (XS, XL)

    def pinning(name):
        new.write_text(f"snowflake: {{warehouse: {name}, other_warehouses: ['*']}}\nbudget: {{ceiling: 1h}}")
        return command("replay", new, "--json")

    status, result = pinning(XL)
    [cause] = result["causes"]
    assert (status, result["tasks_hit"], result["tasks_moved"]) == (1, 0, 2)
    assert f"moves tasks from {XS} to {XL}, which costs 16 times as much" in cause["message"]
    assert YAML(typ="safe").load(cause["yaml"])["overrides"] == [
        {"dags": ["small"], "snowflake": {"warehouse": XS}},
        {"dags": "mixed", "tasks": "t", "snowflake": {"warehouse": XS}},
    ]
    assert "It would move 2 to a more expensive warehouse" in command("replay", new)[1]

    status, result = pinning("UNSEEN")
    assert (status, len(result["notes"])) == (0, 1)
    assert "to UNSEEN: mixed.t, small.t. The ledger has not seen both" in result["notes"][0]
    dex.policy({"warehouse": XL, "other_warehouses": [XS]})
    assert f"from {XL} to {XS}: mixed.big. It costs less" in pinning(XS)[1]["notes"][0]


def test_init_keeps_an_observed_task_off_a_more_expensive_pin(dex, command):
    past((0, 900, "big r t"), warehouse=XL, size=16)
    dex.connection(warehouse=XS)
    dex.policy({"warehouse": XL}, {"mode": "observe"})
    dex.run(f"Sql(task_id='t', sql='{QUERY}')", dag_id="small")
    assert [cause["code"] for cause in command("replay", "--json")[1]["causes"]][:1] == [
        "more_expensive_warehouse"
    ]
    assert f"moves tasks from {XS} to {XL}" in command("init", "--output", dex.folder / "new.yml")[1]
    policies = file.read(dex.folder / "new.yml")
    assert [policies.policy(dag).snowflake.warehouse for dag in ("big", "small", "new")] == [XL, XS, XL]


def test_on_an_empty_ledger_init_keeps_the_present_policy(dex, command):
    dex.policy_file.write_text(present := "# Ours.\nbudget:\n  ceiling: 10m\n")
    assert "no limit was worked out" in command("init", "--output", dex.folder / "same.yml")[1]
    assert (dex.folder / "same.yml").read_text() == present
    command("init", "--output", dex.folder / "pinned.yml", "--warehouse", XL)
    policy = file.read(dex.folder / "pinned.yml").policy()
    assert (policy.enforced, policy.budget.ceiling.value, policy.snowflake.warehouse) == (True, 600, XL)


def test_it_names_the_overrides_that_match_nothing(dex, command):
    past((0, 1, "sales r load"))
    whom = [{"dags": ["sal*", "Sales"]}, {"dags": "sales", "tasks": "lod"}, {"run_types": "backfill"}]
    dex.policy(overrides=[{**each, "budget": {"ceiling": 99}} for each in whom])
    status, result = command("replay", "--json")
    assert (status, [note.partition(" that used")[0] for note in result["notes"]]) == (
        0,
        ["In overrides[0], Sales matches no DAG", "overrides[1] (dags: sales; tasks: lod) matches no task"],
    )
    assert result["notes"][0] in command("replay")[1]


def test_a_pin_that_is_changed_in_the_file_in_force_moves_tasks_too(dex, command):
    past((0, 10, "big r t"), warehouse=XL, size=16)
    dex.run(f"Sql(task_id='t', sql='{QUERY}')", dag_id="small")
    dex.policy({"warehouse": XL, "other_warehouses": []})
    result = command("replay", "--json")[1]
    assert (result["tasks_hit"], result["tasks_moved"]) == (0, 1)
