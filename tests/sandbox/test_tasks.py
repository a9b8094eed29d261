import json
import math

import pytest

from tests.sandbox.support import XL, XS, fails, rows
from tests.support.programs import until

ROOT = "databases/analytics/schemas/public/tasks/root"
CANCEL = "select system$user_task_cancel_ongoing_executions('{}')"


@pytest.fixture(autouse=True)
def a_warehouse_for_the_rest_calls(other):
    other(
        "create warehouse polling initially_suspended = true",
        "alter user sandbox set default_warehouse = polling",
    )


def create(sql, **tasks):
    """Creates tasks, and resumes all but the root."""
    sql(
        *(f"create task {name} {rest}" for name, rest in tasks.items()),
        "select system$task_dependents_enable('root')",
    )


def finished(api, count=1):
    until(lambda: not api("GET", f"{ROOT}/current-graphs").json())
    graphs = api("GET", f"{ROOT}/complete-graphs").json()
    assert len(graphs) == count
    return graphs


def history(sql):
    return sql("select name, state from table(information_schema.task_history()) order by query_start_time")


def test_a_graph_runs_in_order_on_its_own_warehouse(sandbox, api, sql):
    create(
        sql,
        root=f"warehouse = {XL} as create table t as select 1 a",
        fin=f"warehouse = {XL} finalize = root as insert into t select sum(a) from t",
        off=f"warehouse = {XL} after root as drop table t",
        child=f"warehouse = '{XL}' after root, off as begin insert into t values (2); end",
    )
    sql("alter task off suspend", "execute task root")
    assert finished(api)[0]["state"] == "SUCCEEDED"
    assert (sandbox.billed_seconds(XS), sandbox.serverless_credits()) == (0, 0)
    assert sandbox.billed_seconds(XL) >= 60
    assert history(sql) == [(name, "SUCCEEDED") for name in ("ROOT", "CHILD", "FIN")]
    assert sandbox.billed_seconds(XS) >= 60
    assert sql("select a from t order by a") == [(1,), (2,), (3,)]


@pytest.mark.parametrize(
    ("on_root", "on_child"), [("user_task_timeout_ms = 2000", ""), ("", "user_task_timeout_ms = 100")]
)
def test_a_timeout_fails_the_graph_and_the_finalizer_still_runs(api, sql, on_root, on_child):
    create(
        sql,
        root=f"{on_root} as select 1",
        slow=f"{on_child} after root as select system$wait(100)",
        never="after slow as select 1",
        fin="finalize = root as select 1",
    )
    sql("execute task root")
    (graph,) = finished(api)
    assert (graph["state"], graph["first_error_task_name"], graph["first_error_code"]) == (
        "FAILED",
        "SLOW",
        630,
    )
    assert history(sql) == [("ROOT", "SUCCEEDED"), ("SLOW", "FAILED"), ("FIN", "SUCCEEDED")]


def test_a_run_outlives_its_caller_until_it_is_cancelled(sandbox, api, connection, sql, other):
    create(sql, root="user_task_managed_initial_warehouse_size = 'small' as select system$wait(100)")
    sql("execute task root", "execute task root")
    connection.close()
    current = "select state from table(information_schema.current_task_graphs(root_task_name => 'root'))"
    until(lambda: other(current) == [("SCHEDULED",), ("EXECUTING",)])
    other(CANCEL.format("analytics.public.root"))
    until(
        lambda: other(current) == [("EXECUTING",)]
    )  # The run that was only scheduled has not been cancelled.
    other(CANCEL.format("root"))
    assert {graph["state"] for graph in finished(api, 2)} == {"CANCELLED"}
    runs = (each for each in sandbox.statements() if each.sql == "select system$wait(100)")
    seconds = sum(math.ceil(each.ended - each.started) for each in runs)
    assert sandbox.serverless_credits() == pytest.approx(2 * 0.9 * seconds / 3600)


def test_a_cancel_answers_first_and_stops_only_the_task_that_it_names(sandbox, api, sql):
    create(
        sql,
        root="as select 1",
        a="after root as select system$wait(100)",
        b="after root as select system$wait(101)",
        fin="finalize = root as select 1",
    )
    sql("execute task root")
    until(lambda: len(history(sql)) == 3)
    assert "no currently running" in sql(CANCEL.format("root"))[0][0]
    assert "Marked 1 task runs" in sql(CANCEL.format("a"))[0][0]
    until(lambda: dict(history(sql))["A"] == "CANCELLED")
    ends = {each.sql: each.ended for each in sandbox.statements()}
    assert ends[CANCEL.format("a")] < ends["select system$wait(100)"]
    assert dict(history(sql))["B"] == "EXECUTING"

    sql(CANCEL.format("b"))
    assert (finished(api)[0]["state"], dict(history(sql))["FIN"]) == ("CANCELLED", "SUCCEEDED")


@pytest.mark.parametrize(("reading", "listed"), [("unlisted", []), ("listed", ["SKIPPED"])])
def test_a_root_whose_condition_is_false_is_only_in_the_tasks_history(sandbox, api, reading, listed):
    sandbox.reset(readings={"graph_skips": reading})
    admin = sandbox.connect().cursor()

    def sql(*statements):
        return [admin.execute(each).fetchall() for each in statements][-1]

    sql(f"alter user sandbox set default_warehouse = {XS}")
    create(sql, root=f"warehouse = {XL} when (1 = 2) or false as select 1", fin="finalize = root as select 1")
    sql("execute task root")
    assert [graph["state"] for graph in finished(api, len(listed))] == listed
    assert (history(sql), sandbox.billed_seconds(XL)) == ([("ROOT", "SKIPPED")], 0)
    assert sql("select * from table(information_schema.complete_task_graphs())") == []


def test_a_skipped_child_ends_its_branch_and_the_graph_succeeds(api, sql):
    create(
        sql,
        root="when true as select 1",
        off="after root when false as select 1",
        never="after off as select 1",
    )
    sql("execute task root")
    assert finished(api)[0]["state"] == "SUCCEEDED"
    assert dict(history(sql)) == {"ROOT": "SUCCEEDED", "OFF": "SKIPPED"}


def test_a_role_sees_and_operates_only_the_tasks_that_it_was_granted(sandbox, api, sql):
    create(sql, root="as select 1", child="after root as select 1")
    grants = ("usage on database analytics", "usage on schema public", f"usage on warehouse {XS}")
    sql("create role runner", *(f"grant {each} to role runner" for each in (*grants, "monitor on task root")))
    runner = sandbox.connect(user="SOMEBODY", role="RUNNER").cursor()

    def seen(statement, column=0):
        return sorted(row[column] for row in runner.execute(statement))

    for statement in ("execute task root", CANCEL.format("root")):
        with fails(3001):
            runner.execute(statement)
    sql("grant operate on task root to role runner")
    runner.execute("execute task root")  # Only the owner needs EXECUTE TASK.
    finished(api)
    assert (
        seen("show tasks", 1) == seen("select name from table(information_schema.task_history())") == ["ROOT"]
    )
    assert seen("select is_role_in_session('TRANSFORMER')") == [False]
    for statement, code in {
        CANCEL.format("child"): 2003,
        "desc task child": 2003,
        "drop task root": 3001,
    }.items():
        with fails(code):
            runner.execute(statement)

    sql("create role between_them", "grant role transformer to role between_them")
    sql("grant role between_them to role runner")
    assert (seen("show tasks", 1), seen("select is_role_in_session('TRANSFORMER')")) == (
        ["CHILD", "ROOT"],
        [True],
    )
    sql("revoke execute managed task on account from role transformer")
    with fails(3001):
        runner.execute("execute task root")


def test_a_retry_starts_from_the_failed_task(api, sql):
    create(sql, root="task_auto_retry_attempts = 1 as select 1", bad="after root as select * from absent")
    sql("execute task root")
    finished(api, 2)
    assert [name for name, _ in history(sql)] == ["ROOT", "BAD", "BAD"]
    since = "scheduled_time_range_start => dateadd('hour', -1, current_timestamp()), result_limit => 1"
    assert sql(f"select attempt_number from table(analytics.information_schema.task_history({since}))") == [
        (2,)
    ]


def test_show_describes_the_graph(connection, sql):
    create(
        sql,
        root=f"warehouse = {XL} as select 1",
        child="after root as select 2",
        fin="finalize = root as select 3",
    )
    sql("alter task child set user_task_timeout_ms = 5000")
    child, _, root = rows(connection, "show tasks in schema analytics.public")
    assert (json.loads(child["predecessors"]), child["warehouse"], child["state"]) == (
        ["ANALYTICS.PUBLIC.ROOT"],
        None,
        "started",
    )
    assert (json.loads(root["task_relations"])["FinalizerTask"], root["warehouse"]) == (
        "ANALYTICS.PUBLIC.FIN",
        XL,
    )
    assert sql("show parameters like 'user_task_timeout_ms' in task child")[0][1:4] == (
        "5000",
        "3600000",
        "TASK",
    )
    sql("drop task root")
    assert rows(connection, "describe task child")[0]["state"] == "suspended"


@pytest.mark.parametrize(
    ("statement", "code"),
    [
        ("execute task child", 91456),
        ("execute task absent", 2003),
        ("alter task root add after child", 91413),
        ("alter task root resume", 91453),
        ("create task t finalize = child as select 1", 91413),
        ("select system$cancel_task_graph('root')", 2),
    ],
)
def test_refusals(sql, statement, code):
    create(sql, root="as select 1", child="after root as select 1")
    with fails(code):
        sql(statement)
