"""How much work a call does under the ledger's lock, counted in round trips and in lines of Python."""

import sys
from dataclasses import replace
from pathlib import Path

import pytest

import airflow_dex
from airflow_dex.core.billing.admission import WindowRequest
from airflow_dex.core.billing.amounts import Spend
from airflow_dex.core.billing.warehouse import WarehouseSnapshot
from airflow_dex.core.ledger.ledger import Ledger
from tests.support.windows import NOON, PRICING, day, reserve, settle

LATER = NOON + 3600
PACKAGE = str(Path(airflow_dex.__file__).parent)


def leave_open(ledger, count, resumed_again=False):
    """Leases on one warehouse, whose workers have all died. Returns when each one's statement ended."""
    first = reserve(ledger, day(1e9), seconds=600, leased=True).window
    windows = [first, *(replace(first, id=str(n), opened=NOON + n / count) for n in range(1, count))]
    with ledger.transaction(NOON) as transaction:
        for window in windows:
            transaction.open(window)
        for resumed in (NOON, NOON + 30)[: 1 + resumed_again]:
            transaction.observe("A/W", WarehouseSnapshot(resumed + 2, PRICING, up=True, resumed_on=resumed))
    return {window.id: window.opened + 100 for window in windows}


def expire(ledger, ends):
    ledger.expire(ends, LATER, "seen_ended")


def catch_up(ledger, _):
    ledger.observe("A/W", WarehouseSnapshot(LATER, PRICING, up=False))


def correct(ledger, ends):
    with ledger.transaction(LATER) as transaction:
        transaction.correct(dict.fromkeys(ends, Spend(1, 1)), "reconciled")


def lines_run_by(call, *arguments):
    lines, before = 0, sys.gettrace()

    def trace(frame, *_):
        nonlocal lines
        lines += 1
        return trace if frame.f_code.co_filename.startswith(PACKAGE) else None

    sys.settrace(trace)
    try:
        call(*arguments)
    finally:
        sys.settrace(before)
    return lines


def trips_under_the_lock(relay, call, *arguments):
    """The lock is taken when the server has the first request, and freed when it has the last."""
    relay.requests.clear()
    call(*arguments)
    first = next(number for number, sent in enumerate(relay.requests) if b"pg_advisory_xact_lock" in sent)
    return len([sent for sent in relay.requests[first + 1 :] if not sent.startswith(b"X")])  # X logs out.


@pytest.mark.parametrize("resumed_again", [False, True])
@pytest.mark.parametrize("call", [expire, catch_up, correct])
def test_ten_times_the_windows_take_ten_times_the_work(call, resumed_again):
    lines = []
    for count in (100, 1000):
        ledger = Ledger("sqlite://")
        ends = leave_open(ledger, count, resumed_again)
        if call is correct:
            expire(ledger, ends)
        lines.append(lines_run_by(call, ledger, ends))
        assert len(ledger.entries(kind="correction" if call is correct else "expiry")) == count
    assert lines[1] < 15 * lines[0]


@pytest.mark.parametrize("call", [expire, catch_up])
def test_a_thousand_windows_take_two_round_trips(relay, call):
    ledger = Ledger(relay.url)
    ends = leave_open(ledger, 1000)
    assert trips_under_the_lock(relay, call, ledger, ends) == 2
    assert trips_under_the_lock(relay, correct, ledger, ends) == 2
    charged = sum(entry["billed_seconds"] for entry in ledger.entries())
    assert ledger.statuses([day(1e9)], LATER)[0].charged.seconds == pytest.approx(charged)
    assert (len(ledger.entries()), ledger.open_windows()) == (2000, [])


def test_reserving_renewing_and_settling_each_hold_the_lock_for_one_round_trip(relay):
    ledger = Ledger(relay.url)
    assert trips_under_the_lock(relay, lambda: reserve(ledger, day(500), leased=True)) == 1
    [window] = ledger.open_windows()
    assert trips_under_the_lock(relay, ledger.renew, WindowRequest(window, NOON + 5)) == 1
    assert trips_under_the_lock(relay, settle, ledger, window, 10) == 1
