"""Periods that begin at midnight in a time zone."""

from dataclasses import replace
from datetime import datetime

import pytest

from airflow_dex.core.billing.admission import WindowRequest
from airflow_dex.core.billing.amounts import Amount
from airflow_dex.core.billing.budgets import Budget, period_of, start_of
from airflow_dex.core.ledger.ledger import Ledger
from tests.support.windows import NOON, day, reserve, settle

TOKYO = "Asia/Tokyo"
MIDNIGHT = NOON + 3 * 3600
"""There."""


def local(limit, at=NOON):
    total, resets = period_of("day", at, TOKYO)
    return Budget("budget.session_ceiling", Amount(limit), total, resets=resets)


@pytest.mark.parametrize(
    ("zone", "period", "at", "hours"),
    [
        ("Europe/Berlin", "day", "2027-03-28T12:00Z", 23),
        ("Europe/Berlin", "week", "2027-10-31T22:59Z", 169),
        ("America/Santiago", "day", "2027-09-05T12:00Z", 23),  # That day has no 00:00.
        ("Asia/Kathmandu", "month", "2027-01-31T18:15Z", 28 * 24),
    ],
)
def test_a_period_follows_the_zones_clock(zone, period, at, hours):
    at = datetime.fromisoformat(at).timestamp()
    (key, end), start = period_of(period, at, zone), start_of(period, at, zone)
    assert (end - start) / 3600 == hours
    assert [period_of(period, each, zone)[0] == key for each in (start - 1, start, end - 1, end)] == [
        0,
        1,
        1,
        0,
    ]


def test_a_new_zone_counts_what_was_spent_and_what_other_policies_spend(ledger):
    for at in (MIDNIGHT - 90_000, NOON):
        settle(ledger, reserve(ledger, day(1000, at), now=at).window, 10)
    assert ledger.statuses([local(200)], NOON + 500)[0].charged.seconds == pytest.approx(70)
    assert reserve(ledger, local(130), now=NOON + 500).answer != "granted"
    settle(ledger, reserve(ledger, day(1000), now=NOON + 1000).window, 10)
    assert ledger.statuses([local(200)], NOON + 2000)[0].charged.seconds == pytest.approx(140)
    assert reserve(ledger, local(130, MIDNIGHT), now=MIDNIGHT).answer == "granted"


def test_a_window_across_the_zones_midnight_is_charged_to_both_days(tmp_path):
    ledger = Ledger(f"sqlite:///{tmp_path}/ledger.db")
    window = reserve(ledger, local(1000), now=MIDNIGHT - 40, seconds=500, leased=True).window
    asked = replace(window, budgets=(local(1000, MIDNIGHT),))
    ledger.renew(WindowRequest(asked, MIDNIGHT + 1, busy=((window.opened, MIDNIGHT + 1),)))
    assert settle(ledger, asked, 100) == pytest.approx(160, abs=0.1)
    statuses = ledger.statuses([local(1000), local(1000, MIDNIGHT), day(1000)], MIDNIGHT + 70)
    assert [status.charged.seconds for status in statuses] == pytest.approx([60, 100, 160], abs=0.1)
