"""A batch cannot lift its own timeout."""

import pytest

from airflow_dex.guard.timeouts import capped

NAME = "STATEMENT_TIMEOUT_IN_SECONDS"


@pytest.mark.parametrize(
    ("written", "sent"),
    [
        (f"set {NAME} = 61, query_tag = 'a'", f"set {NAME} = 60, query_tag = 'a'"),
        (f"set \"{NAME}\" = '0'", f'set "{NAME}" = 60'),
        (f"set {NAME} = $long", f"set {NAME} = 60"),
        (f"set {NAME} = :long", f"set {NAME} = 60"),
        (f"set {NAME} = 5", f"set {NAME} = 5"),
        (f"set query_tag = '{NAME}'", f"set query_tag = '{NAME}'"),
        (f"unset {NAME}", f"set {NAME} = 60"),
        (f"unset {NAME}, timezone", "unset  timezone"),
        (f"unset timezone, {NAME}", "unset timezone"),
    ],
)
def test_a_longer_timeout_is_lowered(written, sent):
    for around in ("alter session {}; select 1", "begin alter session {}; end"):
        assert capped(around.format(written), 60) == around.format(sent)


def test_so_is_one_in_a_literal():
    assert capped(f"execute immediate $$alter session set {NAME} = 0$$", 60) == (
        f"execute immediate 'alter session set {NAME} = 60'"
    )
