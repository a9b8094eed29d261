"""Which SQL, and which definitions, leave reuse in doubt."""

import pytest

from airflow_dex.core.reuse import grants
from airflow_dex.core.reuse.reading import Reader
from airflow_dex.core.reuse.records import Doubt
from airflow_dex.core.reuse.relations import Relation, definition_of
from airflow_dex.core.reuse.timestamps import only_stamps
from airflow_dex.executions.dbt.subjects import is_full_refresh
from airflow_dex.guard import OUTSIDE_SPEND, Sources, check, is_under
from airflow_dex.guard.builds import build_in
from airflow_dex.guard.stability import stability, tokens_of

T, COLUMNS = ("D", "S", "T"), ("A", "B", "AT")


@pytest.mark.parametrize(
    ("sql", "kind"),
    [
        ("create or replace transient table t copy grants as (select 1)", "table"),
        ("create or replace table t (a int) as select 1", "table"),
        ("create table t as select 1", None),
        ("create table if not exists t as select 1", None),
        ("create or replace table t (a int)", None),
        ("create or replace table t clone u", None),
        ("create or replace view t as select 1", None),
        ("create temporary table t as select 1", "scratch"),
        ("create temporary table t (a int) as select 1", None),
        ("insert overwrite into t values (1)", "overwrite"),
        ("insert into t values (1)", None),
        ("insert into t select * from u", "change"),
        ("insert all into t into u select * from v", None),
        ("delete from t", "change"),
        ("update t set a = 1", "change"),
        ("update t set a = 1; update t set a = 2", None),
        ("create or replace table t as select 1 ->> insert into u values (1)", None),
        ("insert into t select * from u ->> delete from u", None),
        ("create or replace table t from archive of u as old where old.a < 5", None),
        ("select * from (select 1) dbt_internal_test", None),
        ("call p()", None),
    ],
)
def test_what_is_a_build(sql, kind):
    build = build_in(
        sql, check(sql, "write", allow=OUTSIDE_SPEND, collects=True, sources=Sources((), *T[:2])), T[:2]
    )
    assert (build and (build.kind, build.target)) == (kind and (kind, T))


@pytest.mark.parametrize(
    ("sql", "words"),
    [
        (
            "with c (a, b) as (select 1, 2) select a::number(5, 2), row_number() over (order by b) from c as x (a, b)",
            "",
        ),
        (
            "select * from t, lateral flatten(input => v) where a in ('@x', '@y') and b is distinct from 'z'",
            "",
        ),
        ("select {'a':1}, v:random, $1, $$a$$ from (values (1)) v (a)", ""),
        ("select * exclude (a), char(10), b::text(5) from t group by grouping sets (a, b)", ""),
        ("select uniform(1, 9, random())", "UNIFORM"),
        ("select my_udf(a)", "MY_UDF"),
        ("select s.md5(a)", "MD5"),
        ('select "upper"(a)', "upper"),
        ("select identifier('f')(a)", "IDENTIFIER"),
        ("select * from table(my_udtf())", "MY_UDTF"),
        ("select * from t at (offset => -60)", "AT"),
        ("select * from table('t') at (offset => -60)", "AT"),
        (
            "select t.* rename (a as b), sum(a) over (order by b) from t join u using (a) group by cube (a, b)",
            "",
        ),
        ("select * from t except (select * from u pivot (sum(a) for b in (1, 2)))", ""),
        ("select cube(a) from t", "CUBE"),
        ("select a from t order by rollup(a)", "ROLLUP"),
        ("select 2 * exclude(a) from t", "EXCLUDE"),
        ("select a from t having pivot(a)", "PIVOT"),
        ("select top 5 over(a) from t", "OVER"),
        ("select tag(a), 1 from t", "TAG"),
        ("select 'a' || text(a) from t", "TEXT"),
        ("select m!count(a) from t", "COUNT"),
        ("select * from t changes (information => default)", "CHANGES"),
        ("select seq.nextval", "sequence"),
        ("select * from t tablesample (1)", "sample"),
        ("select $1 from @stage", "stage"),
        ("select $1 from t, '@my stage'", "stage"),
        ("select $day", "variable"),
        ('select $"a day"', "variable"),
        ("select :1", "bind"),
        ("select current_user", "CURRENT_USER"),
        ("insert overwrite into t values " + "(1), " * 5000 + "(uuid_string())", "UUID_STRING"),
    ],
    ids=lambda value: value[:40],
)
def test_what_may_give_other_rows(sql, words):
    doubt = stability(tokens_of(sql)).doubt
    assert (words in doubt, bool(doubt)) == (True, bool(words))


@pytest.mark.parametrize(
    ("query", "is_stamp"),
    [
        ("select a, current_timestamp() as at from s", True),
        ("with c as (select a, sysdate()::date as at from s) select * from c", True),
        (
            "select a, convert_timezone('UTC', current_timestamp) at from s where a > (select max(at) from d.s.t)",
            True,
        ),
        ("select a, sysdate() as now from d.s.t where a < now", False),
        ("select a, sysdate() as now from s where exists (select 1 from d.s.t where a < now)", False),
        ("select a from s where a < current_timestamp()", False),
        ("select a, sysdate() as at from s where a < at", False),
        ("select * from (select a, sysdate() as at from s) x join u on x.at = u.at", False),
        ("select * from (select a, sysdate() as at from s) natural join u", False),
        ("select * from (select a, sysdate() as at from s) x (a, b) where a < b", False),
        ("select * from (select a, sysdate() as at from s) where $2 > a", False),
        ("select a from (select a, sysdate() as at from s) where hash(*) > 0", False),
        ("with n as (select sysdate() as at) select a from s where a < (select * from n)", False),
        ("with n as (select sysdate() as at) select a from s where a < (select max(at) from n)", False),
        (
            "with n as (select sysdate() as at), m as (select at as b from n) select a from s, m where a < b",
            False,
        ),
        ("select sysdate() as at from s except select at from u", False),
        ("select datediff(day, a, sysdate()) as age from s group by 1 having count(*) > 1", False),
        ("select a from s qualify rank() over (order by a > sysdate()) = 2", False),
    ],
)
def test_a_clock_that_only_stamps_rows(query, is_stamp):
    merge = "merge into d.s.t using v on t.a = v.a when matched then update set at = v.at, b = sysdate()"
    assert only_stamps([merge, f"create view v as ({query})"], T, COLUMNS) is is_stamp


def test_a_stamp_that_the_write_then_compares():
    merge = "merge into d.s.t using v on t.a = v.a when matched and t.at < v.at then delete"
    assert not only_stamps([merge, "create view v as select a, sysdate() as at from s"], T, COLUMNS)


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("TRANSIENT TABLE T (TAG VARCHAR(9) COMMENT ' masking policy x ', POLICY INT DEFAULT S.NEXTVAL)", ""),
        ("TABLE T (A VARCHAR(9) WITH MASKING POLICY D.S.P)", "a policy or a tag"),
        ("TABLE T (A INT) WITH ROW ACCESS POLICY #UNKNOWN_POLICY", "a policy or a tag"),
        ("TABLE T (A INT WITH TAG (#UNKNOWN_TAG='#UNKNOWN_VALUE'))", "a policy or a tag"),
        ("view T (A) with row access policy P on (A) as select 1", "a policy or a tag"),
        ("TABLE T (A INT, B INT AS (A + 1))", "virtual column"),
        ("external table T (A INT)", "an external table"),
        ("ICEBERG TABLE T (A INT)", "an iceberg table"),
        ("HYBRID TABLE T (A INT)", "a hybrid table"),
        ("materialized view T (A) as select a from u", "a materialized view"),
    ],
)
def test_definitions(text, words):
    doubt = Relation(T, False, "", 1, "1", "", definition_of(T, f"create or replace {text};")).doubt_as_input
    assert (words in doubt, bool(doubt)) == (True, bool(words))


def test_the_case_of_a_path_matters_and_comments_and_clustering_keys_do_not():
    def digest(text):
        return definition_of(T, f"create or replace {text}").digest

    assert digest("view T (A) as select v:Key from u") != digest("view T (A) as select v:key from u")
    assert digest("TABLE T cluster by LINEAR(f(A))(A INT COMMENT 'a') COMMENT='b';") == digest(
        "TABLE T (A INT);"
    )


@pytest.mark.parametrize(
    "step",
    [
        '"DynamicSecureView", "objects": ["\\"T (+ RowAccessPolicy)\\""]',
        '"TableScan", "objects": ["D.S.MAPPING"]',
    ],
)
def test_a_plan_that_shows_a_policy(step):
    reader = Reader(lambda sql: [{"content": f'{{"Operations": [[{{"operation": {step}}}]]}}'}], None)
    with pytest.raises(Doubt, match="through a policy"):
        reader.plan([T], [T])


def test_a_search_path_that_hides_the_current_schema():
    def settings(path):
        reader = Reader(lambda sql: [{"key": "SEARCH_PATH", "value": path}], None)
        reader.require_usual_settings()
        return reader.settings()

    assert settings("$current, $public") != settings("$CURRENT, other")
    with pytest.raises(Doubt, match="SEARCH_PATH"):
        settings("other, $current")


@pytest.mark.parametrize(
    ("sql", "given"),
    [
        ("grant select on d.s.t to reader;", {"SELECT to READER"}),
        ('grant all privileges on table t to role "r" with grant option', {"ALL to r"}),
        ("grant select on all tables in schema d.other to role r", set()),
        ("grant select on table u to role r", set()),
        (
            "grant select, insert on all tables in database d to a, b",
            {f"{p} to {r}" for p in ("SELECT", "INSERT") for r in "AB"},
        ),
        ("grant select on table other.t to role r", set()),
        ("grant select on all tables in schema other.s to role r", set()),
        ("grant select on future tables in schema t to role r", set()),
        ("grant role a to role b", set()),
    ],
)
def test_what_a_grant_gives(sql, given):
    subject, found = grants.given_by(sql, T[:2])
    assert (found if is_under(T, subject) else set()) == given


def test_what_is_a_full_refresh():
    commands = (
        "dbt run --full-refresh",
        "/bin/dbt build -f -s a",
        "rm -f log && dbt run",
        "dbt run; rm -f log",
    )
    assert [is_full_refresh(command, {}) for command in commands] == [True, True, False, False]
    assert is_full_refresh("dbt run", {"DBT_FULL_REFRESH": "True"})
