import pytest

from tests.sandbox.conftest import runner
from tests.sandbox.support import TPCH, XL, XS, ended, fails, rows, start


@pytest.fixture
def user(sandbox):
    return runner(sandbox.connect(user="AIRFLOW"))


@pytest.mark.parametrize(
    ("privilege", "statement", "code"),
    [
        (f"operate on warehouse {XL}", f"alter warehouse {XL} resume", 3001),
        (f"modify on warehouse {XL}", f"alter warehouse {XL} set auto_suspend = 5", 3001),
        (f"all on warehouse {XL}", f"alter warehouse {XL} resume", 2003),
        (f"usage on warehouse {XL}", f"use warehouse {XL}", 2043),
        (f"usage on warehouse {XS}", "select * from t", 606),
        ("usage on database analytics", "select * from t", 2003),
        ("usage on schema public", "show tables in schema analytics.public", 2043),
        ("create schema on database analytics", "create schema s", 3001),
        ("create table on schema public", "create table u (a int)", 3001),
        ("insert on table t", "insert into t values (1)", 3001),
        ("select on table t", "select * from t", 3001),
    ],
)
def test_a_revoked_privilege_stops_the_role_until_it_is_granted(sql, user, privilege, statement, code):
    sql("create table t (a int)", f"revoke {privilege} from role transformer")
    with fails(code):
        user(statement)
    sql(f"grant {privilege} to role transformer")
    user(statement)


def test_show_hides_from_the_role_but_not_from_admin(sql, user):
    sql("create table t (a int)")
    for target in (f"warehouse {XL}", "database snowflake_sample_data", "table t"):
        sql(f"revoke all on {target} from role transformer")
    shows = ("show warehouses", "show databases", "show tables in account")
    assert [len(user(show)) for show in shows] == [1, 1, 0]
    assert [len(sql(show)) for show in shows] == [2, 2, 9]


def test_a_created_role_holds_only_what_it_is_granted(connection, sql):
    sql("create role r", f"grant usage, operate on warehouse {XS} to role r")
    held = [(row["privilege"], row["name"]) for row in rows(connection, "show grants to role r")]
    assert held == [("OPERATE", XS), ("USAGE", XS)]
    assert {row["grantee_name"] for row in rows(connection, f"show grants on warehouse {XL}")} == {
        "TRANSFORMER"
    }


@pytest.fixture
def strict(shared_sandbox):
    """Runs statements as the role R, which can use a warehouse and ANALYTICS.PUBLIC. THEIRS is another's table."""
    shared_sandbox.reset(strict_roles=True)
    usable = (f"warehouse {XS}", "database analytics", "schema public")
    shared_sandbox.set_up(
        "create role r",
        *(f"grant usage on {each} to role r" for each in usable),
        "grant create table, create view on schema public to role r",
        "create table theirs (a int)",
        "grant all on table theirs to role r",
        "create table hidden (a int)",
        "create secure view secret as select 1 as a",
        "grant select on view secret to role r",
    )
    shared_sandbox.dbt_project("p", XS, [])
    return runner(shared_sandbox.connect(user="AIRFLOW", role="R"))


@pytest.mark.parametrize(
    ("statement", "code", "grant"),
    [
        ("drop table theirs", 3001, "ownership on table theirs"),
        ("create or replace table theirs (b int)", 3001, "ownership on table theirs"),
        ("alter table theirs rename to other", 3001, "ownership on table theirs"),
        ("alter table theirs add column b int", 3001, "ownership on table theirs"),
        ("alter table mine swap with theirs", 3001, "ownership on table theirs"),
        ("grant select on table theirs to role public", 3001, "ownership on table theirs"),
        ("drop schema public", 3001, "ownership on schema public"),
        (f"drop warehouse {XS}", 3001, f"ownership on warehouse {XS}"),
        ("select get_ddl('view', 'secret')", 3001, "ownership on view secret"),
        ("create table c clone hidden", 2003, "select on table hidden"),
        ("explain using json select * from hidden", 2003, "select on all tables in schema public"),
        ("execute dbt project p", 2003, "usage on dbt project p"),
        (f"select * from {TPCH}.region", 2003, "imported privileges on database snowflake_sample_data"),
        (
            "select * from snowflake.account_usage.query_history",
            2003,
            "database role snowflake.governance_viewer",
        ),
    ],
)
def test_a_strict_role_needs_the_documented_privilege(shared_sandbox, strict, statement, code, grant):
    strict("create table mine (a int)")
    with fails(code):
        strict(statement)
    shared_sandbox.set_up(f"grant {grant} to role r")
    strict(statement)


def test_grants_follow_a_table_through_a_rename_and_a_swap_and_end_with_a_replace(shared_sandbox, strict):
    def readable():
        return [row[1] for row in runner(shared_sandbox.connect(user="U", role="TRANSFORMER"))("show tables")]

    shared_sandbox.set_up(
        *(f"grant usage on {each} to role public" for each in ("database analytics", "schema public"))
    )
    strict("create table a (n int)", "create table b (n int)", "grant select on table a to role transformer")
    strict("alter table a rename to c")
    assert readable() == ["C"]
    strict("alter table c swap with b", "create or replace table b copy grants as select 1 as n")
    assert readable() == ["B"]
    strict(
        "create table d clone b copy grants", "create table e clone b", "create or replace table b (n int)"
    )
    assert readable() == ["D"]
    strict("drop table d", "create table d (n int)")
    assert readable() == []


def test_a_temporary_table_gives_no_right_to_the_table_that_it_hides(strict):
    strict("create temporary table theirs (a int)", "drop table theirs")
    with fails(3001):
        strict("drop table theirs")


def test_a_secure_view_s_text_is_hidden_from_all_but_its_owner(strict):
    assert [row[7] for row in strict("show views")] == [""]
    assert strict("select view_definition from information_schema.views") == [(None,)]


def test_another_user_s_query_takes_operate_to_cancel_and_its_session_cannot_be_ended(shared_sandbox, strict):
    theirs = shared_sandbox.connect()
    query_id = start(shared_sandbox, theirs, "select system$wait(60)")
    for call in (
        f"cancel_query('{query_id}')",
        *(f"{f}({theirs.session_id})" for f in ("cancel_all_queries", "abort_session")),
    ):
        with fails(3001):
            strict(f"select system${call}")
    shared_sandbox.set_up(f"grant operate on warehouse {XS} to role r")
    strict(f"select system$cancel_query('{query_id}')")
    assert ended(shared_sandbox, query_id).error_code == 604


def test_locks_are_listed_for_the_user_s_own_sessions_on_tables_that_the_role_sees(shared_sandbox, strict):
    shared_sandbox.set_up("create role s", "grant role r to role s", "grant all on table hidden to role s")
    runner(shared_sandbox.connect(user="AIRFLOW", role="S"))(
        "begin", "delete from hidden", "delete from theirs"
    )
    assert [row[0] for row in strict("show locks")] == ["ANALYTICS.PUBLIC.THEIRS"]
    others = runner(shared_sandbox.connect(user="OTHER", role="S"))
    assert (others("show locks"), others("show transactions")) == ([], [])


def test_query_history_lists_other_users_only_on_a_warehouse_that_the_role_monitors(shared_sandbox, strict):
    runner(shared_sandbox.connect())("select * from theirs")
    users = "select distinct user_name from table(information_schema.query_history()) order by 1"
    assert strict(users) == [("AIRFLOW",)]
    shared_sandbox.set_up(f"grant monitor on warehouse {XS} to role r")
    assert strict(users) == [("ADMIN",), ("AIRFLOW",)]
