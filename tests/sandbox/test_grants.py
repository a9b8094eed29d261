import pytest

from tests.sandbox.conftest import runner
from tests.sandbox.support import XL, XS, fails, rows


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
