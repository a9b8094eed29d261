"""Which positions in a request reach an earlier request, and so are rewritten."""

import pytest

from airflow_dex.guard.look_backs import LookBacks

SCAN = "select * from table(result_scan({}))"


@pytest.mark.parametrize(
    ("sql", "expected"),
    [
        (
            "select last_query_id() a, f(1, LAST_QUERY_ID( -2 ), last_query_id(1))",
            "select 'q-1' a, f(1, 'q-2', 'q1')",
        ),
        ("select f(1), last_query_id() from t", "select f(1), 'q-1' as \"LAST_QUERY_ID()\" from t"),
        ("select 1 order by a, last_query_id()", "select 1 order by a, 'q-1'"),
        (SCAN.format("-1 - 1"), SCAN.format("'q-2'")),
        (SCAN.format("last_query_id($n)"), SCAN.format("'q-2'")),
        ("execute immediate $code", "execute immediate 'select ''q-3'' a'"),
        ("execute immediate ($code)", "execute immediate ('select ''q-3'' a')"),
        (SCAN.format(""), SCAN.format("'q-1'")),
        (SCAN.format("last_query_id()"), SCAN.format("'q-1'")),
        (
            "select 1; select last_query_id(), last_query_id(-3) a",
            "select 1; select last_query_id(), 'q-2' a",
        ),
        ("select 1 ->> select last_query_id(-2) a", "select 1 ->> select 'q-1' a"),
        (
            "execute immediate $$select last_query_id() q, 'a'$$",
            "execute immediate 'select ''q-1'' q, ''a'''",
        ),
        ("declare n int; begin let i := last_query_id(); end", "declare n int; begin let i := 'q-1'; end"),
        ("call p(last_query_id())", "call p('q-1')"),
        ("select 'last_query_id()'", None),
        ("create view v as select last_query_id()", None),
        ("call p(); select last_query_id(-2)", None),
    ],
)
def test_a_position_becomes_an_id(sql, expected):
    variables = {"N": "-2", "CODE": "select last_query_id(-3) a"}
    assert LookBacks(sql, lambda position: f"q{position}", variables).sql == (expected or sql)


def test_a_position_that_has_no_known_id_is_moved():
    sql = "select 1; select last_query_id(-2) a"
    assert LookBacks(sql, lambda position: position - 3).sql == "select 1; select last_query_id(-5) a"


@pytest.mark.parametrize(
    ("sql", "is_hidden"),
    [
        ("call p()", True),
        ("execute immediate 'call p()'", True),
        ("execute immediate $text", True),
        ("select last_query_id($unknown)", True),
        (f"begin if (true) then {SCAN.format('')}; end if; end", True),
        ("with p as procedure () returns int language sql as $$ select last_query_id() $$ call p()", True),
        ("with p as procedure () returns int language sql as $$ select 1 $$ call p()", False),
        ("select 1; call p()", False),
        ("call system$wait(1)", False),
        ("execute immediate 'select last_query_id()'", False),
        (SCAN.format("'01ab'"), False),
    ],
)
def test_code_that_cannot_be_rewritten_is_told(sql, is_hidden):
    assert LookBacks(sql, lambda position: "q").has_hidden == is_hidden
