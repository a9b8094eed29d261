"""DexRefreshDynamicTableOperator and DexExecuteDbtProjectOperator."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from airflow_dex.core.clock import Clock
from airflow_dex.core.gate import window as open_window
from airflow_dex.core.gate.account import AccountContext
from airflow_dex.core.gate.mode import Mode
from airflow_dex.core.policy.model import Policy
from airflow_dex.exceptions import DexRefusal
from airflow_dex.executions.inside.definitions import Definitions
from airflow_dex.integration.requests.deferring import DEFERRAL_FAILED
from airflow_dex.integration.task import settings
from airflow_dex.operators.inside import DexExecuteDbtProjectOperator, DexRefreshDynamicTableOperator
from tests.cli.test_commands import command  # noqa: F401
from tests.sql_api.by_hand import Tries
from tests.support.deployment import XL, XS
from tests.support.programs import until

LAZY = "target_lag = downstream initialize = on_schedule"


def limit(dex, seconds):
    dex.admin(*(f"alter warehouse {name} set statement_timeout_in_seconds = {seconds}" for name in (XS, XL)))


def create_runner(dex, *grants):
    """A role with the grants that the manual names, and no others."""
    usage = ("database analytics", "schema public", f"warehouse {XS}", f"warehouse {XL}")
    grants = (*(f"usage on {each}" for each in usage), *grants)
    dex.admin("create role runner", *(f"grant {each} to role runner" for each in grants))


@pytest.fixture
def refresh(dex):
    dex.admin(
        f"create dynamic table upstream {LAZY} warehouse = {XL} as select 1 a",
        "create view a_view as select 2 a",
        f"create dynamic table downstream {LAZY} warehouse = {XS} as select * from upstream union all select * from a_view",
    )
    create_runner(
        dex,
        "operate on dynamic table downstream",
        "monitor on dynamic table upstream",
        "select on view a_view",
    )
    return Tries(DexRefreshDynamicTableOperator, table="downstream", role="runner")


@pytest.fixture
def project(dex):
    create_runner(dex)
    return Tries(
        DexExecuteDbtProjectOperator, project="p", role="runner", profile_warehouse=XL, poll_interval=0.3
    )


def test_a_refresh_is_charged_on_the_warehouses_upstream_too(dex, refresh):
    limit(dex, 30)
    refresh.execute()

    assert set(refresh.ledger["warehouses"]) == {XS, XL}
    assert refresh.ledger["approximate"] is True
    dex.assert_ledger_equals_meter()


@pytest.mark.parametrize(
    ("source", "grant"),
    [
        ("upstream", "monitor on dynamic table"),
        ("plain", "select on table"),
        ("a_view", "select on view"),
    ],
)
def test_a_refresh_with_a_source_that_the_role_cannot_see_is_refused(dex, refresh, source, grant):
    limit(dex, 30)
    dex.admin(
        "create table plain (a int)",
        f"create dynamic table reader {LAZY} warehouse = {XS} as select * from {source}",
        "grant operate on dynamic table reader to role runner",
        f"revoke {grant} {source} from role runner",
    )
    with pytest.raises(DexRefusal, match=f'not_allowed.*GRANT MONITOR ON DYNAMIC TABLE .*"{source.upper()}"'):
        refresh.execute(table="reader")
    assert not dex.sent('" refresh')

    dex.admin(f"grant {grant} {source} to role runner")
    refresh.execute(table="reader")
    assert (XL in refresh.ledger["warehouses"]) == (source == "upstream")


def test_a_refresh_leaves_the_pin_asleep(dex, refresh):
    limit(dex, 30)
    dex.admin("grant operate on dynamic table upstream to role runner")
    refresh.execute(table="upstream")

    assert dex.sandbox.billed_seconds(XS) == 0
    assert dex.billed(XL) >= 60


def test_a_refresh_needs_every_tables_timeout_to_fit(dex, refresh):
    limit(dex, 31)
    with pytest.raises(
        DexRefusal, match=r"task_timeouts.*1 upstream, can run for 62 s.*STATEMENT_TIMEOUT_IN_SECONDS"
    ):
        refresh.execute()
    assert not dex.sent("refresh")


@pytest.mark.parametrize(("function", "kinds"), [("ai_sentiment", {"ai_functions"}), ("upper", set())])
def test_only_a_dynamic_tables_query_counts_as_its_outside_spend(function, kinds):
    """The sandbox has no AI functions, so it cannot create such a table."""
    refused = []
    definitions = Definitions(AccountContext(Policy(), Mode(), None, Clock()), refused.append)
    text = f"create dynamic table t {LAZY} warehouse = w cluster by (a) as select {function}(b) a from u"
    definitions.read_relation(("D", "S", "T"), text)
    assert [refusal.code for refusal in refused] == ["outside_spend"] * len(kinds)
    assert definitions.verdict.outside_spend == kinds


def test_a_project_is_charged_on_the_callers_warehouse_and_the_profiles(dex, project):
    limit(dex, 30)
    dex.sandbox.dbt_project("analytics.public.p", XL, ["select system$wait(0.5)"])
    project.execute(warehouse=XS, dbt_args="run --vars 'a: \\b'")

    [statement] = dex.sent("execute dbt project")
    assert statement.sql.endswith(r"args = 'run --vars ''a: \\b'''")
    assert set(project.ledger["warehouses"]) == {XS, XL}
    dex.assert_ledger_equals_meter()


def test_a_project_is_stopped_early_enough_for_its_last_statement_to_fit(dex, project):
    limit(dex, 4)
    dex.sandbox.dbt_project("analytics.public.p", XL, ["select system$wait(3)"] * 5)
    with pytest.raises(DexRefusal, match="killed_at_budget"):
        project.execute(budget=6)

    [statement] = dex.sent("system$wait(3)")
    assert statement.ended
    assert 2.9 <= project.ledger["statement_seconds"] <= 6
    assert dex.sandbox.billed_seconds(XS) == 0
    dex.assert_ledger_equals_meter()


def test_a_lowered_limit_stops_a_project_between_its_statements(dex, project, monkeypatch):
    monkeypatch.setattr(open_window, "RENEW_EVERY", 1.0)
    limit(dex, 30)
    dex.policy(budget={"session_ceiling": 5000})
    dex.sandbox.dbt_project("analytics.public.p", XL, ["select system$wait(1)"] * 200)
    with ThreadPoolExecutor() as pool:
        pool.submit(until, lambda: dex.sent("system$wait(1)")).add_done_callback(
            lambda _: dex.policy(budget={"session_ceiling": 70})
        )
        with pytest.raises(DexRefusal, match=r"killed_at_budget.*session_ceiling"):
            project.execute(budget=600)
    assert all(statement.ended for statement in dex.sent("system$wait(1)"))
    dex.assert_ledger_equals_meter()


def test_a_project_that_its_warehouses_timeout_ends_is_told_of_another_warehouse(dex, project):
    limit(dex, 1)
    dex.sandbox.dbt_project("analytics.public.p", XL, ["select system$wait(0.6)"] * 4)
    with pytest.raises(RuntimeError, match="pass another warehouse as warehouse="):
        project.execute(budget=60)


def test_a_project_on_a_warehouse_without_a_timeout_is_refused(dex, project):
    dex.sandbox.dbt_project("analytics.public.p", XL, ["select 1"])
    with pytest.raises(DexRefusal, match=f'task_timeouts.*ALTER WAREHOUSE "{XL}" SET'):
        project.execute()
    assert not dex.sent("execute dbt project")


@pytest.mark.parametrize(
    ("revoked", "code", "grant"),
    [
        (
            "monitor, operate on dynamic table upstream",
            "not_allowed",
            'MONITOR ON DYNAMIC TABLE "ANALYTICS"."PUBLIC"."UPSTREAM"',
        ),
        ("monitor, operate on dynamic table downstream", "not_allowed", "OPERATE ON DYNAMIC TABLE"),
        (f"all on warehouse {XL}", "warehouse_not_found", f'USAGE ON WAREHOUSE "{XL}"'),
    ],
)
def test_a_refresh_whose_warehouse_is_hidden_is_refused_with_the_grant(dex, refresh, revoked, code, grant):
    limit(dex, 30)
    dex.admin(
        *(f"grant select on dynamic table {name} to role runner" for name in ("upstream", "downstream")),
        f"revoke {revoked} from role runner",
    )
    with pytest.raises(DexRefusal, match=f"{code}.*GRANT {grant}"):
        refresh.execute()
    assert not dex.sent("refresh")


@pytest.mark.parametrize("status", ["422", "408"])
def test_a_refresh_that_the_admins_timeout_cuts_off_is_charged_until_it_ends(dex, status):
    dex.sandbox.reset(auto_suspend=600, readings={"api_timeout": status})
    limit(dex, 30)
    dex.admin(
        f"create dynamic table slow {LAZY} warehouse = {XL} as select system$wait(5) a",
        "alter user airflow set statement_timeout_in_seconds = 2",
    )
    with pytest.raises(RuntimeError, match="timeout of 2 second"):
        Tries(DexRefreshDynamicTableOperator, table="slow", poll_interval=0.3).execute()
    assert dex.billed(XL) > 604
    dex.assert_ledger_equals_meter()


@pytest.fixture
def slow_refresh(dex):
    """It is deferred, and the day's budget has room for only one tail."""
    dex.sandbox.reset(auto_suspend=600)
    limit(dex, 120)
    dex.policy(budget={"session_ceiling": 1000})
    dex.admin(f"create dynamic table slow {LAZY} warehouse = {XS} as select system$wait(100) a")
    tries = Tries(DexRefreshDynamicTableOperator, table="slow", budget=300)
    tries.defer()
    return tries


def test_the_task_after_a_killed_refresh_needs_no_room_for_a_second_tail(dex, slow_refresh):
    with pytest.raises(DEFERRAL_FAILED):
        slow_refresh.time_out()
    assert [entry["code"] for entry in settings.ledger().entries(kind="expiry")] == ["left_running"]

    dex.cursor().execute("select system$wait(0.2)").connection.close()
    assert 720 < dex.billed() < 1000


def test_release_names_the_task_whose_work_it_cannot_end(slow_refresh, command):  # noqa: F811
    [window] = settings.ledger().open_windows()
    refusal = command("ledger", "release", window.id, "--json")[1]
    assert "that by_hand.t started in run run, and then add --force" in refusal["message"]

    assert command("ledger", "release", window.id, "--force", "--json")[0] == 0
    assert settings.ledger().open_windows() == []
