"""What each access admits and refuses."""

import tracemalloc

import pytest

from airflow_dex.exceptions import DexRefusal
from airflow_dex.guard import OUTSIDE_SPEND, Known, Sources, check, fingerprint

LISTED = ("XS", "XL")


def outcome(sql, access, **options):
    try:
        return check(sql, access, **{"warehouses": LISTED, **options}).cost.name
    except DexRefusal as refusal:
        return refusal.code


READS = {
    "FREE": [
        "",
        " ; -- nothing\n/* at all */",
        "show terse objects in a.b limit 10000 /* {'app': 'dbt'} */",
        '/* {"app": "dbt"} */ describe table "A"."B"."C"',
        "explain using json select * from t",
        "explain insert into t select * from u",
        "list @stage/a--b//c/*.csv",
        "ALTER SESSION SET autocommit=False",
        "alter session set query_tag = 'statement_timeout_in_seconds'",
        "alter session set statement_queued_timeout_in_seconds = 5",
        "begin",
        "begin transaction name t1",
        "start transaction",
        "commit",
        "rollback",
        "use warehouse xl",
        "use warehouse identifier('xs')",
        "use role r",
        "use a.b",
        "set (a, b) = (-1, 'x')",
        "unset a",
    ],
    "LIGHT": [
        "select 1; -- note",
        "\ufeffselect\u00a01\r\n",
        "select current_warehouse() as warehouse",
        "select ';', '->> delete', $$; drop table t$$, 'a\\'; b', \"x;y\" // ; delete",
        "select /* /* */ 1",
        "set v = current_role()",
    ],
    "BILLED": [
        "((select * from t)) union all select * from u",
        "with a (x) as (select 1), ai_scores (y) as (select 2) select * from a, ai_scores",
        "select insert('abc', 1, 1, 'x'), v:update, t.delete, nextval, ai_score from t",
        "select * from (select 1) as ai_rows (a)",
        "select * from t where a = ? and b = :1 and c = %s and d = %(d)s",
        "select system$typeof(1), system$clustering_information('t')",
        "select * from identifier($t)",
        "select my_udf(1)",
        'show tables ->> select "name" from $1',
        "set v = (select max(a) from t)",
    ],
}
WRITES = {
    "FREE": [
        "/* dbt */ create or replace view a.b.c as (select * from t)",
        "alter table a.b.c rename to a.b.d",
        "comment on table t is $$it's$$",
        "grant execute task on account to role r",
        "drop table if exists t cascade",
        "create table t (a int default s.nextval)",
        "create table ai_results (a int)",
        "create table t clone u",
        "create schema if not exists a.b",
        "put file:///tmp/data/*.csv @s",
        "select system$cancel_all_queries(123)",
        "select \"SYSTEM$CANCEL_QUERY\"('id')",
        "alter warehouse xs set statement_timeout_in_seconds = 5",
        "alter warehouse other suspend",
        "alter task t suspend",
        "alter task t set comment = 'x'",
        "alter pipe p set pipe_execution_paused = true",
        "alter dynamic table t suspend",
        "alter table t suspend recluster",
        "alter table t drop search optimization",
        "alter table t cluster by (a)",
        "drop dynamic table t",
        "drop warehouse other",
    ],
    "LIGHT": [
        "select s.nextval",
        'select a.b.s."NEXTVAL"',
        "select s . /* */ nextval",
        "truncate table t",
        "alter table t add column a int",
        "create procedure p() returns int as $$ begin use warehouse other; end $$",
        "create procedure p() execute as caller as begin if (a) then use warehouse other; end if; end",
    ],
    "BILLED": [
        "insert into ai_results (a) values (1), (2)",
        "insert into identifier(?) (a) values (1)",
        "with a as (select 1) insert into t select * from a",
        "select 1 ->> delete from t",
        "select 1->>delete from t",
        "select 1 -- x\n->> drop table t ->> select * from $1",
        "select * from t for update",
        "select a into b from t",
        "select system$wait(5)",
        'select "system$wait"(5)',
        "select a.b.system$wait /* */ (5)",
        "select {'a': system$wait(5)}",
        "select identifier('system$wait')(5)",
        "select identifier('upper')('a')",
        "set v = system$wait(5)",
        "select * from t, table(getnextval(s))",
        "select * from table(to_query('select 1'))",
        "create table t as select 1",
        "create table t using template (select 1)",
        "copy into t from @s/dir//file file_format = (type = 'csv')",
        "call p()",
        "call identifier(:p)()",
        "begin select 1; end",
        "declare a int; begin return 1; end",
        "execute immediate 'select 1'",
        "execute immediate ($$ select ? $$) using (a)",
        "with p as procedure () returns int language python handler = 'f' as $$ it's $$ call p()",
        "with p as procedure () returns int as begin return 1; end call p()",
        "alter dynamic table t refresh copy session",
        "frobnicate the widgets",
    ],
}
ESCAPES = {
    "use warehouse other": "warehouse_not_listed",
    'use warehouse "xs"': "warehouse_not_listed",
    "alter warehouse other resume": "warehouse_not_listed",
    "alter warehouse identifier(?) set warehouse_size = large": "warehouse_not_listed",
    "execute task t": "outside_spend",
    "select ai_complete('m', 'p')": "outside_spend",
    "execute immediate :text": "dynamic_sql",
}
DISGUISES = [
    "{}",
    "select 1; {}; select 2",
    "select 1 ->> {}",
    "begin {}; end",
    "declare a int default 1; begin begin {}; end; end",
    "begin if (a) then null; elseif (b) then {}; end if; end",
    "begin case when (a) = case when b then 1 end then {}; end case; end",
    "begin for do in 1 to loop do {}; end for; end",
    "begin while (a) loop {}; end loop; end",
    "begin repeat {}; until (a) end repeat; end",
    "begin null; exception when other then {}; end",
    "begin let r resultset := ({}); end",
    "declare r resultset default (({})); begin null; end",
    "begin async ({}); end",
    "declare p procedure () returns int as begin {}; end; begin call p(); end",
    "execute immediate $$ begin {}; end $$",
    "execute immediate '{escaped}'",
    "execute immediate $$ execute immediate '{escaped}' $$",
    "with p as procedure () returns int language sql as $$ begin {}; end $$ call p()",
    "with p as procedure () returns int as begin {}; end call p()",
    "create procedure p() returns int as begin case when a then null; end; end; {}",
    "create table task as select 1 as begin; {}",
]
SPENDS = {
    "ai_functions": [
        "select snowflake.cortex.complete('m', 'p')",
        'select "SNOWFLAKE"."CORTEX"."SENTIMENT"(a) from t',
        "select identifier('snowflake.cortex.complete')('m', 'p')",
        "create view v as select ai_classify(a, ['x']) from t",
        "use schema snowflake.cortex",
        "alter session set search_path = '$current, snowflake.cortex'",
        "create cortex search service s on a as select a from t",
        "select docs.models.reader!predict(get_presigned_url(@s, path), 1) from t",
        'select model(m, v) ! "predict_proba"(a) from t',
        "select cortex.complete('m', 'p')",
        "select * from q, lateral cortex_search_batch(service_name => 's', query => q.text)",
        "create provisioned throughput p ptus = 64",
        "call ai_generate_table_desc('t', {'describe_columns': true})",
        "call system$classify('t', {'auto_tag': true, 'ai_mode': true})",
        "create or replace ai function f(a varchar) returns varchar as $$ ai_complete('m', a) $$",
        "execute experiment e",
        "select ai_count_tokens('ai_complete', 'm', ai_translate(a, '', 'en')) from t",
    ],
    "alerts": ["alter alert a resume", "execute alert a"],
    "apps": [
        "execute notebook n()",
        "execute notebook project p",
        "execute code bundle b entrypoint = 'main.py'",
        "create application service s from package p",
        "create application a from listing l background_install = true",
        "alter application a upgrade",
    ],
    "classification": [
        "alter schema s set classification_profile = 'p'",
        "call system$classify_schema('d.s', null)",
    ],
    "clustering": ["alter table t resume recluster"],
    "compute_pools": [
        "create compute pool p",
        "execute job service in compute pool p",
        "alter service s resume",
        "create openflow deployment d",
        "alter openflow runtime r restart",
        "alter openflow connector c start",
        "execute inference job service in compute pool p",
    ],
    "copy_files": ["copy files into @a from @b", "create schema s clone u include internal stages"],
    "data_metrics": [
        "alter table t add data metric function f on (a)",
        "alter table t modify data metric function f on (a) resume",
        "alter table t set data_metric_schedule = '5 minute'",
    ],
    "dbt_projects": ["execute dbt project p"],
    "dynamic_sql": [
        "execute immediate 'select ' || a",
        "execute immediate ('select ') || a",
        "execute immediate from @s/a.sql",
        "select identifier($f)()",
        "select * from table(to_query($q))",
    ],
    "dynamic_tables": [
        "create or replace transient dynamic table t as select 1",
        "alter dynamic table t refresh",
        "create online feature table f primary key (a) from t",
        "alter semantic view v add materialization m warehouse = w as dimensions a.b metrics a.c",
        "alter semantic view d.s.v resume materialization m",
        "call system$manage_semantic_view_materializations_from_yaml('v', $$ materializations: [{name: m}] $$)",
    ],
    "materialized_views": ["create secure materialized view v as select a from t"],
    "pipes": [
        "create pipe p as copy into t from @s",
        "select system$pipe_force_resume('p')",
        "create stage s directory = (enable = true auto_refresh = true)",
        "create stage s directory = (enable = true auto_refresh = 'true')",
        "alter iceberg table t set auto_refresh = 'true'",
        "create external table t location = @s file_format = (type = csv)",
        "create database d linked_catalog = (catalog = 'c')",
        "alter database d resume discovery",
    ],
    "postgres": ["create postgres instance p storage_size_gb = 10", "alter postgres instance p resume"],
    "replication": [
        "alter database d refresh",
        "select system$schedule_async_replication_group_refresh('g')",
        "create external listing l share s as $$ auto_fulfillment: {refresh_type: SUB_DATABASE} $$",
        "select system$trigger_listing_refresh('LISTING', 'l')",
    ],
    "search_optimization": ["alter table t add search optimization"],
    "storage": [
        "create backup set b for table t with backup policy p",
        "alter snapshot set b add snapshot",
        "alter table t add storage lifecycle policy p on (a)",
        "create table t (a date) with storage lifecycle policy p on (a)",
        "create table t from archive of u where a < 5",
    ],
    "tasks": [
        "create task t as begin select 1; end",
        "create task graph as begin use warehouse other; end",
        "alter task if exists a.b.t resume",
        "alter task graph g resume",
    ],
    "warehouses": [
        "create warehouse w",
        "create or replace adaptive warehouse w",
        "alter warehouse xl rename to w",
    ],
}


def rows(table):
    return [(sql, key) for key, texts in table.items() for sql in texts]


@pytest.mark.parametrize(("sql", "cost"), rows(READS))
def test_reads_pass_under_either_access(sql, cost):
    assert (outcome(sql, "read"), outcome(sql, "write")) == (cost, cost)


@pytest.mark.parametrize(("sql", "cost"), rows(WRITES))
def test_writes_pass_only_under_write_access(sql, cost):
    assert (outcome(sql, "read"), outcome(sql, "write")) == ("not_read_only", cost)


@pytest.mark.parametrize("disguise", DISGUISES)
def test_an_escape_is_refused_wherever_it_stands(disguise):
    for escape, code in ESCAPES.items():
        sql = disguise.format(escape, escaped=escape.replace("'", "''").replace("e", r"\x65"))
        assert outcome(sql, "write") == code, sql
        assert outcome(sql, "read") in (code, "not_read_only", "multiple_statements"), sql
    assert outcome(disguise.format("use warehouse xl", escaped="use warehouse xl"), "write").isupper()


@pytest.mark.parametrize(("sql", "kind"), rows(SPENDS))
def test_outside_spend_needs_its_own_name(sql, kind):
    with pytest.raises(DexRefusal, match=f"add {kind} to snowflake.allow_outside_spend"):
        check(sql, "write", allow=set(OUTSIDE_SPEND) - {kind})
    assert check(sql, "write", allow=[kind]).outside_spend == {kind}


def test_every_kind_of_outside_spend_is_tested():
    assert set(SPENDS) == set(OUTSIDE_SPEND) - {"query_acceleration"}  # No SQL shows that one.


PYTHON = "with p as procedure () returns int language python as $$ session.sql('{}') $$ call p()"


@pytest.mark.parametrize(
    ("sql", "access", "options", "expected"),
    [
        ("select 1; select 2", "read", {}, "multiple_statements"),
        ("select 1 ->> use role r", "read", {}, "not_read_only"),
        ("explain select system$wait(1)", "read", {}, "not_read_only"),
        ("select ai_complete('m', 'p')", "read", {}, "outside_spend"),
        ("select ai_complete('m', 'p')", "read", {"allow": ["ai_functions"]}, "not_read_only"),
        ("use warehouse any", "write", {"warehouses": None}, "FREE"),
        ("alter warehouse identifier($w) resume", "write", {"warehouses": None}, "FREE"),
        ("use warehouse any", "read", {"warehouses": None}, "warehouse_not_listed"),
        ("alter warehouse other resume", "write", {"allow": ["warehouses"]}, "FREE"),
        ("create warehouse w; select 1", "write", {"allow": ["warehouses"]}, "warehouse_not_listed"),
        ("create warehouse w; use warehouse xs; select 1", "write", {"allow": ["warehouses"]}, "LIGHT"),
        ("use warehouse identifier($w)", "write", {}, "FREE"),
        ("use warehouse identifier($w); select 1", "write", {}, "warehouse_not_listed"),
        (PYTHON.format("use warehouse other"), "write", {}, "warehouse_not_listed"),
        ("select 1", "Write", {}, "policy_invalid"),
        ("select 1", "read", {"allow": ["task"]}, "policy_invalid"),
    ],
)
def test_options(sql, access, options, expected):
    assert outcome(sql, access, **options) == expected


@pytest.mark.parametrize(
    ("sql", "line"),
    [
        ("select 'hunter2';\r\n\r\nuse warehouse other", 3),
        ("select 1;\nexecute immediate $$\nbegin\n  execute task t;\nend $$", 4),
        ("use warehouse identifier('hunter2')", 1),
        ("\nselect identifier('ai_hunter2')(1)", 2),
        ("select\n'hunter2", 2),
        ("create 'hunter2' t resume recluster", 1),
    ],
)
def test_a_refusal_gives_the_line_and_no_literal(sql, line):
    with pytest.raises(DexRefusal, match=f"Line {line}: ") as refusal:
        check(sql, "write", warehouses=LISTED)
    assert "hunter2" not in str(refusal.value).lower()


@pytest.mark.parametrize(
    "sql",
    [
        "select analytics.udf.ai_usage_bucket(x), udf.ai_score(x), mine.cortex.f(x), a.b.summarize_agg(x) from t",
        "select a != predict(b) from t",
        "select * from t as ai_t(a)",
        "call forecaster!forecast(forecasting_periods => 3)",
        "alter dynamic table d add row access policy p on (a)",
        "alter dynamic table d set aggregation policy p",
        "alter dynamic table d unset data_retention_time_in_days, comment",
        "alter dynamic table d set data_retention_time_in_days = 3 comment = 'x'",
        "alter materialized view v set secure",
        "alter semantic view v suspend materialization m",
        "alter semantic view v refresh materialization m",
        "alter table dbt_models add materialization varchar",
        "create interactive table t cluster by (a) as select a from u",
        "create notebook project d.s.p from '@s'",
        "create application package p",
        "create application role r",
        "alter application a set comment = 'x'",
        "alter openflow connector c stop",
        "alter warehouse other disable",
        "call system$classify('t', {'ai_mode': false})",
        "call ai_scores_of_my_own()",
        "alter task t remove after u",
        "alter task t set error_integration = e",
        "alter task graph g suspend",
        "alter task graph suspend",
        "alter postgres instance p suspend",
        "alter openflow runtime r terminate",
        "alter backup set b delete backup identifier 'id'",
        "alter dynamic table d set data_metric_schedule = ''",
        "alter table t modify data metric function f on (a) suspend",
        "alter table t drop storage lifecycle policy",
        "alter schema s unset classification_profile",
        "create storage lifecycle policy p as (a date) returns boolean -> a < current_date",
        "create external table t location = @s auto_refresh = false",
        "create external table t location = @s partition_type = user_specified",
        "create external listing l share s as $$ title: Orders $$",
        "create view v as select * from t where auto_refresh = true and data_metric_schedule = 'x'",
    ],
)
def test_what_starts_no_outside_spend_passes(sql):
    assert check(sql, "write", warehouses=LISTED).needs_allowing == frozenset()


@pytest.mark.parametrize(
    "call",
    [
        "ai_count_tokens('ai_sentiment', a)",
        "snowflake.cortex.count_tokens('m', a)",
        "snowflake.cortex.split_text_recursive_character(a, 'none', 15)",
        "snowflake.cortex.split_text_markdown_header(a, {'#': 'h'}, 15)",
    ],
)
def test_a_helper_that_bills_no_tokens_is_an_ordinary_read(call):
    assert outcome(f"select {call} from t", "read") == "BILLED"


@pytest.mark.parametrize(
    ("source", "expected"),
    [
        ("plain", "FREE"),
        ("identifier('plain') comment = 'x'", "FREE"),
        ("mixed", "BILLED"),
        ("mixed at (offset => -60)", "BILLED"),
        ("mixed ignore hybrid tables", "FREE"),
        ("mixed before (statement => 'id')", "FREE"),
        ("plain at (offset => -60)", "LIGHT"),  # It may have had some then.
        ("unknown", "LIGHT"),
        ("identifier(?)", "LIGHT"),
    ],
)
def test_the_clone_of_a_database_is_free_only_without_hybrid_tables(source, expected):
    known = Known(has_hybrid_tables={"PLAIN": False, "MIXED": True}.get)
    assert outcome(f"create or replace transient database d clone {source}", "write", known=known) == expected


def test_a_listed_adaptive_warehouse_is_created_as_one():
    verdict = check("create adaptive warehouse xl", "write", warehouses=LISTED, allow=["warehouses"])
    assert [change.settings for change in verdict.warehouse_changes] == [(("WAREHOUSE_TYPE", "ADAPTIVE"),)]


@pytest.mark.parametrize(
    "sql",
    [
        "alter dynamic table d set target_lag = '1 minute' comment = 'x'",
        "alter dynamic table d unset comment, initialization_warehouse",
        "alter dynamic table d add search optimization",
        "create interactive table t cluster by (a) target_lag = '1 minute' warehouse = w as select 1 as a",
        "alter task t add after u",
        "alter task t remove when",
    ],
)
def test_what_makes_an_object_run_more_is_refused(sql):
    assert outcome(sql, "write") == "outside_spend"


@pytest.mark.parametrize(
    ("sql", "expected"),
    [
        ("create warehouse if not exists xl warehouse_size = x6large", "FREE"),
        ("create warehouse if not exists other", "FREE"),
        ("create adaptive warehouse if not exists other", "FREE"),
        ("create adaptive warehouse if not exists new", "outside_spend"),
        ("create task if not exists t as select 1", "FREE"),
        ("create warehouse if not exists new", "outside_spend"),
        ("create task if not exists elsewhere.t as select 1", "outside_spend"),
        ("create or replace task t as select 1", "outside_spend"),
        ("drop task t; create task if not exists t as select 1", "outside_spend"),
        ("create warehouse if not exists other; select 1", "warehouse_not_listed"),
    ],
)
def test_creating_what_exists_starts_nothing(sql, expected):
    there = {("WAREHOUSE", ("XL",)), ("WAREHOUSE", ("OTHER",)), ("TASK", ("D", "S", "T"))}
    known = Known(exists=lambda *what: what in there)
    assert outcome(sql, "write", known=known, sources=Sources((), "D", "S")) == expected


@pytest.mark.parametrize(
    ("sql", "expected"),
    [
        ("use warehouse identifier($big); select 1", "LIGHT"),
        ("set w = 'x' || $l; use warehouse identifier($W); select 1", "LIGHT"),
        ("set (a, w) = (1, 'xs'); alter warehouse identifier($w) resume", "FREE"),
        ("set q = 'select 1'; execute immediate $q", "BILLED"),
        ("set q = 'execute task t'; execute immediate $q", "outside_spend"),
        ("set q = 'execute immediate $q'; execute immediate $q", "sql_too_large"),
        ("set big = 'other'; use warehouse identifier($big); select 1", "warehouse_not_listed"),
        ("set big = (select 'xl'); use warehouse identifier($big); select 1", "warehouse_not_listed"),
        ("unset big; use warehouse identifier($big); select 1", "warehouse_not_listed"),
        (
            "begin loop use warehouse identifier($big); set big = 'other'; end loop; end",
            "warehouse_not_listed",
        ),
        ("set f = 'ai_complete'; select identifier($f)('m', 'p')", "outside_spend"),
    ],
)
def test_a_session_variable_stands_for_its_value(sql, expected):
    assert outcome(sql, "write", known=Known({"BIG": "xl", "L": "l"}.get)) == expected


@pytest.mark.parametrize(
    "end", ["where a", "group by 1", "order by 1", "qualify a", "limit 5", "union select 1", ""]
)
@pytest.mark.parametrize("shape", ["{}", "select * from ({}) x"])
def test_a_from_clause_may_end_in_a_comma(shape, end):
    sql = shape.format(f"select * from orders o, lateral flatten(o.items) i, {end}")
    verdict = check(sql, sources=Sources((("D", "S", "ORDERS"),), "D", "S"))
    assert verdict.reads == (("D", "S", "ORDERS"),)


@pytest.mark.parametrize(
    ("start", "unit", "end"),
    [("select '", r"\n", "'"), ("select '", "''", "'"), ('select "', '""', '"'), ("select 1", "/**/", "")],
)
def test_a_long_token_takes_little_more_memory_than_its_text(start, unit, end):
    sql = start + unit * 200_000 + end
    tracemalloc.start()
    check(sql), fingerprint(sql)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 10 * len(sql)
