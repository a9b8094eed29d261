"""Names, splitting, hashes, and text that is malformed or huge."""

import pytest

from airflow_dex.exceptions import DexRefusal
from airflow_dex.guard import Sources, check, exact_hash, fingerprint, parse_name, quote, split


@pytest.mark.parametrize(
    ("text", "parts"), [("a", ("A",)), (' a$1 . "b.c" ', ("A$1", "b.c")), ('"a""b"', ('a"b',))]
)
def test_names(text, parts):
    assert parse_name(text) == parse_name(quote(*parts)) == parts


@pytest.mark.parametrize("text", ["", "a.", "a..b", "1a", "a b", "a-b", '"a', '""'])
def test_a_bad_name_is_an_error(text):
    with pytest.raises(ValueError, match="not a Snowflake name"):
        parse_name(text)


def test_split():
    parts = [
        "begin",
        "insert into t values (1, ';'), (2, ';')",
        "declare a int; begin case when a then null; end; repeat null; until (a) end repeat; end",
        "create task t as begin select case when a then 1 end; end",
        "show tables ->> select $$;$$",
        "commit",
    ]
    assert split(";; -- it's a note\n".join(parts)) == parts


@pytest.mark.parametrize(
    ("one", "other", "same_shape", "same_text"),
    [
        ("select a+1 from t", "/* x */ select a + 1\nfrom t;", True, True),
        ("select a from t", 'SELECT "A" FROM T', True, False),
        ("select 'a b'", "select 'a  b'", True, False),
        (
            "select a where b = 1 and c in ('x')",
            "select a where b = -2.5 and c in (?, :1, null)",
            True,
            False,
        ),
        ("insert into t values (1, 'a')", "insert into t values (2, null), /* */ (3, 'c')", True, False),
        ("values (1), (to_date('a', 'b'))", "values (2), /* */ (to_date('c')), (null)", True, False),
        ("insert into t values (1), (2)", "insert into t values (1), (3)", True, False),
        ("insert into t values (1, f('a'))", "insert into t values (2, f('b')), (3, f('c'))", True, False),
        ("execute immediate 'select 1'", "execute immediate $$ SELECT 2 $$", True, False),
        ("execute immediate 'select a'", "execute immediate 'select b'", False, False),
        ("select * from identifier('a')", "select * from identifier('b')", False, False),
        ("select a is null", "select a is true", False, False),
        ("select a from t", 'select "a" from t', False, False),
    ],
)
def test_hashes(one, other, same_shape, same_text):
    assert (fingerprint(one) == fingerprint(other)) == same_shape
    assert (exact_hash(one) == exact_hash(other)) == same_text


def nested_strings(depth):
    sql = "select 1"
    for _ in range(depth):
        sql = "execute immediate '" + sql.replace("\\", r"\134").replace("'", r"\047") + "'"
    return sql


CASES = {
    "open string": (lambda: "select 'a\\'", "sql_malformed"),
    "open name": (lambda: 'select "a""', "sql_malformed"),
    "open dollars": (lambda: "select $$$", "sql_malformed"),
    "open comment": (lambda: "select 1 /*/", "sql_malformed"),
    "open body": (lambda: "create procedure p() as begin select 1; use warehouse w", "sql_malformed"),
    "lone carriage return": (lambda: "select 1 -- a\r ->> delete from t", "sql_malformed"),
    "path or comment": (lambda: "select * from @s/a--b '\n ->> delete from t --'", "sql_malformed"),
    "10 MB of rows": (lambda: "insert into t values (0, '')" + ", (1, 'some more text')" * 440_000, "BILLED"),
    "10 MB of comment": (lambda: "select 1 /*" + "/* " * 3_400_000 + "*/", "LIGHT"),
    "many open comments": (lambda: "select 1 " + "/* " * 300_000, "sql_malformed"),
    "many paths": (lambda: "list " + "@s/*a--b " * 50_000, "FREE"),
    "too long": (lambda: " " * 16_000_001, "sql_too_large"),
    "too many tokens": (lambda: "," * 4_000_001, "sql_too_large"),
    "too many statements": (lambda: "commit;" * 100_001, "sql_too_large"),
    "deep parentheses": (lambda: "select * from (" * 10_000 + "select 1" + ")" * 10_000, "BILLED"),
    "deeper parentheses": (lambda: "select * from (" * 20_001, "sql_too_large"),
    "deep blocks": (lambda: "begin if (a) then " * 10_000 + "null;" + "end if; end;" * 10_000, "BILLED"),
    "deep bodies": (lambda: "create task t as begin " * 10_000 + "end;" * 10_000, "sql_too_large"),
    "deep assignments": (lambda: "begin r := (" * 10_000, "BILLED"),
    "strings at the limit": (lambda: nested_strings(8), "BILLED"),
    "deep strings": (lambda: nested_strings(100), "sql_too_large"),
}


@pytest.mark.parametrize("case", CASES)
def test_extreme_text_gets_a_verdict_or_a_refusal(case):
    build, expected = CASES[case]
    try:
        outcome = check(build(), "write", allow=["tasks"], sources=Sources((("D",),), "D", "S")).cost.name
    except DexRefusal as refusal:
        outcome = refusal.code
    assert outcome == expected
