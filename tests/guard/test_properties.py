"""How a statement is spelt never changes its verdict, and no text breaks the guard."""

from dataclasses import replace

from hypothesis import given, settings
from hypothesis import strategies as st

from airflow_dex.exceptions import DexRefusal
from airflow_dex.guard import Sources, Verdict, check, exact_hash, fingerprint, relations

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
    return replace(verdict, last_query_ids=())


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
