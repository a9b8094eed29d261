"""The allowlist, the relations that a statement reads, and scopes."""

import pytest

from airflow_dex.exceptions import DexRefusal
from airflow_dex.guard import Sources, check, display, narrow, relations

SOURCES = Sources((("D", "S"), ("OPEN",), ("D", "X", "ONE")), "D", "S")

# Each reads whatever stands in the braces.
PLACES = [
    "select * from {}",
    "select * from t, {} as u",
    "select * from t limit, {}",
    "select * from t left join u on t.set = v:group, {}",
    "select * from (t join ({} join u using (a, b)) on x in (1, 2))",
    "select * from t, lateral flatten(input => [1, 2]) f, {}",
    "select * from t at(offset => -1) sample (1) asof join {} match_condition (a > b)",
    "select * from values (1), (2), {}",
    "select * from (values (1), (a)) v (a), ({} join t)",
    "select (select max(a) from {}), extract(day from b) from t",
    "select {{'a': (select 1 from {})}}",
    "select * from t where a is distinct from b and exists (select distinct a from {})",
    "(select 1) union all (select 1 from {})",
    "with c as (select * from {}) select * from c",
    "select * from identifier('{}')",
    "select * from table($${}$$)",
    "select * from semantic_view({} metrics m)",
    "select * from table(to_query('select * from {}'))",
    "set v = (select 1 from {})",
    "show tables ->> select * from $1, {}",
    "insert into no.s.t select * from {}",
    "insert all into no.s.t into no.s.u select * from {}",
    "update no.s.t set a = 1, b = 2 from t, {}",
    "delete from no.s.t using t, {}",
    "merge into no.s.t using {} on a = b when matched then update set a = 1, b = 2",
    "create table no.s.t clone {}",
    "create table no.s.t like {}",
    "create stream no.s.t on table {}",
    "create view no.s.v as select * from {}",
    "copy into @stage from {} header = true, single = true",
    "copy into @stage from (select * from t, {})",
    "call p(table({}))",
    "declare c cursor for select * from {}; begin open c; end",
    "begin if ((select count(*) from {}) > 0) then return table(r); end if; end",
    "execute immediate 'select * from {}'",
]
PASSES = [
    "select * from t, s.t, open..t, d.x.one, d.information_schema.tables, dual",
    "select * from table(result_scan(last_query_id())), table(generator(rowcount => 1))",
    "select $1 from @no.s.stage/a (file_format => 'f'), '@stage/a b', directory(@s)",
    "select nth_value(a, 2) from first over (order by b), trim(both 'x' from a) from t",
    "use schema no.s; with a as (select 1), b (x) as (select * from a) select * from a, b",
    "use schema no.s; with r as (select 1 union all select * from r) select * from r",
    "use schema no.s; select * from values (a, 1), (b, 2)",
    "use schema no.s; select a is not distinct from b, v:from, t.from from d.s.t order by a, b",
    "use schema no.s; create view d.s.v as select * from t",
    "create recursive view no.s.v (a) as select a from d.s.t union all select a from v",
    "use database open; select * from t, any.t",
    "create temp table no.s.t (a int); select * from no.s.t",
    "begin create temp table no.s.t (a int); select * from no.s.t; exception when other then raise; end",
    "delete from table('no.s.t')",
    "create database mine clone open",
    "create procedure p() returns int as begin select * from no.s.t; end",
    "describe table no.s.t",
]
REFUSED = [
    "select * from d..t",
    "select * from x.two",
    'select * from "d".s.t',
    "select * from no.information_schema.tables",
    "select * from identifier($t)",
    "select * from identifier(?)",
    "select * from table(:t)",
    "select * from %s",
    "use schema x; select * from t",
    "use database d; select * from t",
    "use schema identifier($s); select * from t",
    "create schema d.new; select * from t",
    "use schema x; with t as (select * from t) select * from t",
    "use schema x; with a as (select * from b), b as (select 1) select * from a",
    "use schema x; select * from (with t as (select 1) select * from t), t",
    "use schema x; (with t as (select 1) select * from t) union select * from t",
    'use schema x; with "t" as (select 1) select * from t',
    "with t as (select 1) select * from x.t",
    "create view d.x.v as select * from t",
    "create database mine clone d",
    "create or replace table no.s.t as select * from no.s.t",
    "create table if not exists no.s.t (a int); select * from no.s.t",
    "create temp table no.s.t (a int); drop table no.s.t; select * from no.s.t",
    "use schema x; begin if (a) then use schema s; end if; end; select * from t",
    "use schema x; begin return 1; use schema s; end; select * from t",
    "begin loop select * from t; use schema x; end loop; end",
    "alter session set search_path = 'no.s'",
]


def refusal(sql, sources=SOURCES):
    try:
        check(sql, "write", sources=sources)
    except DexRefusal as error:
        return error.code
    return None


@pytest.mark.parametrize("place", PLACES)
def test_a_read_is_found_wherever_it_stands(place):
    assert refusal(place.format("open.s.t")) is None
    assert refusal(place.format("no.s.secret")) == "source_not_allowed"
    assert ("NO", "S", "SECRET") in relations(place.format("no.s.secret"), "D", "S")


@pytest.mark.parametrize("sql", PASSES)
def test_passes(sql):
    assert refusal(sql) is None


@pytest.mark.parametrize("sql", REFUSED)
def test_refused_only_with_a_list(sql):
    assert (refusal(sql), refusal(sql, Sources((), "D", "S"))) == ("source_not_allowed", None)


def test_a_bare_name_needs_a_current_database():
    assert refusal("select * from t", Sources((("D",),))) == "source_not_allowed"
    assert refusal("select * from t", Sources((("D", "PUBLIC"),), "D")) is None


def test_a_bare_name_that_may_fall_back_to_public_is_reported():
    assert check("select * from t, s.u", sources=SOURCES).fallbacks == (("D", "S", "T"),)
    assert check("select * from t", sources=Sources((("D",),), "D", "S")).fallbacks == ()


@pytest.mark.parametrize(
    ("sql", "expected"),
    [
        ("select * from b, a, b, identifier($x)", ["D.S.B", "D.S.A"]),
        ("create or replace secure view e.f.v (a comment 'x') as select * from t, g.u", ["E.F.T", "E.G.U"]),
        ("insert into t values (1)", []),
        ("select 'unclosed", []),
    ],
)
def test_relations(sql, expected):
    assert [display(*name) for name in relations(sql, "D", "S")] == expected


EXISTING = {"A": ["ONE", "BOTH"], "B": ["TWO", "BOTH", "HIDDEN"], "C": ["THREE"]}
ALLOWED = (("A",), ("B", "TWO"), ("B", "BOTH", "T"))


@pytest.mark.parametrize(
    ("allowed", "scope", "expected"),
    [
        (ALLOWED, [], ALLOWED),
        (ALLOWED, "one", (("A", "ONE"),)),
        (ALLOWED, ["b"], ALLOWED[1:]),
        (ALLOWED, ["b.both", "a", "A"], (("B", "BOTH", "T"), ("A",))),
        ((), ["three"], (("C", "THREE"),)),
    ],
)
def test_narrow(allowed, scope, expected):
    assert narrow(allowed, scope, EXISTING) == expected


@pytest.mark.parametrize(
    ("scope", "message"),
    [
        ("both", r"ambiguous.*A\.BOTH, B\.BOTH"),
        ("b.hidden", "outside snowflake.databases"),
        ("c", "outside snowflake.databases"),
        ("typo", r"names no database or schema.*A, A\.BOTH, A\.ONE, B, B\.BOTH, B\.TWO\."),
        ("a b", "is not a Snowflake name"),
    ],
)
def test_an_invalid_scope_is_refused(scope, message):
    with pytest.raises(DexRefusal, match=rf"scope_invalid.*{message}"):
        narrow(ALLOWED, [scope], EXISTING)
