"""How a statement is spelt never changes its verdict, and no text breaks the guard."""

from dataclasses import replace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from airflow_dex.exceptions import DexRefusal
from airflow_dex.guard import Cost, Sources, Verdict, check, exact_hash, fingerprint, lexer, relations, split

# Tokens are separated by spaces, and a name that may be quoted starts with ~.
STATEMENTS = [
    "select ~a , count ( * ) from ~d . ~s . ~t join ~u using ( ~a ) group by 1 ;",
    "with ~c as ( select * from ~no . ~s . ~t ) select * from ~c",
    "use schema ~no . ~s ; with ~c as ( select 1 ) select * from ~c",
    "select ~system$wait ( 1 )",
    "select ~system$cancel_query ( 'a' )",
    "select ~current_warehouse ( )",
    "select ~s . ~nextval",
    "select ~snowflake . ~cortex . ~complete ( 'a' , 'b' )",
    "select * from ~t for update",
    "select * from ~information_schema . ~tables",
    "show tables ->> delete from ~t",
    "insert into ~t values ( 1 , 'a' ) , ( 2 , 'b' ) , ( 3 , ( select 1 from ~no . ~t ) )",
    "alter session set ~statement_timeout_in_seconds = 1",
    "alter session set ~query_tag = 'a'",
    "use warehouse ~xs ; select 1",
    "use warehouse ~other",
    "alter warehouse ~xs set ~auto_suspend = 5",
    "create or replace temporary table ~t as select * from ~u",
    "alter task ~t resume",
    "begin if ( ~a ) then execute immediate 'commit' ; end if ; end",
]
GAPS = [" ", "\t", "\r\n", "\u00a0", "\ufeff", "/* ; ' */", "/**/", " -- ' ; $$\n", ' // " ->> \r\n']
LOOSE_ENDS = "' \" $$ /* -- \\ @s/ := declare procedure identifier table let case when loop ? \0 \ud800"
FRAGMENTS = sorted({token.lstrip("~") for sql in [*STATEMENTS, LOOSE_ENDS] for token in sql.split()})
SEEDED = settings(derandomize=True, deadline=None, database=None, max_examples=300)


def outcome(sql, access):
    try:
        verdict = check(sql, access, warehouses=["XS"], sources=Sources((("D", "S"),), "D", "S"))
    except DexRefusal as refusal:
        return refusal.code
    return verdict


def respell(token, random):
    if token.startswith("~") and random.random() < 0.5:
        return f'"{token[1:].upper()}"'
    if token.startswith("'"):
        return random.choice([token, f"$${token[1:-1]}$$"])
    return "".join(random.choice([letter, letter.upper()]) for letter in token.lstrip("~"))


@SEEDED
@given(st.sampled_from(STATEMENTS), st.randoms(use_true_random=True))
def test_spelling_never_changes_a_verdict(template, random):
    plain = template.replace("~", "")
    spaced = "".join(random.choice(GAPS) + token for token in plain.split()) + random.choice(GAPS)
    respelt = "".join(random.choice(GAPS) + respell(token, random) for token in template.split())
    for access in ("read", "write"):
        assert outcome(spaced, access) == outcome(respelt, access) == outcome(plain, access)
    assert fingerprint(respelt) == fingerprint(plain)
    assert exact_hash(spaced) == exact_hash(plain)


@SEEDED
@given(st.lists(st.sampled_from(FRAGMENTS), max_size=25).map(" ".join) | st.text())
def test_any_text_gets_a_verdict_or_a_refusal(sql):
    if isinstance(read := outcome(sql, "read"), Verdict):
        assert outcome(sql, "write") == read
    assert isinstance(outcome(sql, "write"), Verdict | str)
    assert isinstance(relations(sql, "D", "S"), tuple)
    assert len(fingerprint(sql)) == len(exact_hash(sql)) == 16


IN_ROWS = """1 2.5e3 'a' 'it''s' null ? %s - + * / || , ( ) :: as date int upper( cast( to_date( t . $ ; ' -- /* */ ->>
select from table( identifier( to_query( system$wait( ai_complete( s.nextval no.s.t last_query_id() update"""
AROUND_ROWS = [
    "insert into t values (0) {}",
    "select (0) {} from t",
    "select * from values (0) {} ; drop table t",
]


@settings(SEEDED, max_examples=1500)
@given(
    st.sampled_from(AROUND_ROWS),
    st.lists(st.lists(st.sampled_from(IN_ROWS.split()), max_size=5), min_size=1, max_size=3),
    st.sampled_from(["", " "]),
)
def test_skipping_the_rows_of_a_bulky_text_never_changes_a_verdict(around, rows, gap):
    rows = [gap.join(["0,", *row]) for row in rows]
    sql = around.format("".join(f", ({row}{')' * row.count('(')})" for row in rows))
    for access in ("read", "write"):
        small, bulky = (outcome(" " * padding + sql, access) for padding in (0, lexer.BULKY))
        assert bulky == small or bulky == replace(small, cost=Cost.BILLED)


@pytest.mark.parametrize(
    "row",
    [
        "(-1, 'a''b', null, %s, 2.5e3::number(9, 2))",
        "(upper(trim(' a ')) || 'b', 12.5 * (2 - 1) / 3)",
        "(cast('2024-01-01' as date), current_timestamp(), TRY_TO_DATE('x', 'y'))",
    ],
)
def test_a_bulky_insert_is_read_as_its_first_row(row):
    one = f"insert into t values {row}"
    many = one + f",\n{row}" * 1000
    assert lexer.tokenize(many) == lexer.tokenize(one)
    assert fingerprint(many) == fingerprint(one)
    assert exact_hash(many) != exact_hash(f"{many}, {row}")
    assert split(f"{many}; select 1") == [many, "select 1"]


@pytest.mark.parametrize("hidden", ["date", "upper", "no.s.t", "table('no.s.t')", "select 1 from no.s.t"])
def test_a_relation_after_skipped_rows_is_still_read(hidden):
    sql = " " * lexer.BULKY + f"select * from (d.s.t), (upper(1)), ({hidden})"
    assert len(relations(sql, "X", "Y")) == 2
