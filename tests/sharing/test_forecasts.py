"""Forecasts: how good they are on made-up histories, what they say, and their alert."""

import time

import pytest

from airflow_dex.core.billing.pattern import Pattern
from airflow_dex.core.figures.forecasts import forecasts_of
from airflow_dex.integration.task import settings
from tests.insight.histories import judged
from tests.sharing.support import CRITICAL, DAY, HOUR, MIDNIGHT, Desk
from tests.support.diary import notifier, told
from tests.ui.support import page, words


def test_the_range_holds_the_months_total_and_beats_a_straight_line():
    found = judged(range(10_000, 10_400))
    assert 0.75 <= found["inside"] <= 0.9
    assert found["median error"] < found["straight line's median error"]
    assert found["mean error"] < found["straight line's mean error"]


@pytest.mark.parametrize("days", [[0] * 14, [0] * 20 + [5], [100] * 7 + [0] * 7, [-1] * 14, [1e-9, 1e9] * 7])
def test_an_odd_history_gives_a_finite_range(days):
    pattern, span = Pattern(0, days, [0] * 24), (len(days) * DAY, (len(days) + 30) * DAY)
    assert (0 <= pattern.expected(*span) < 1e12, 1 <= pattern.spread(*span) < 1e3) == (True, True)


def spend_on(desk, days, midnight=MIDNIGHT, **whose):
    """On each of the last days, 100 s at 06:00 and 300 s at 14:00."""
    desk.write("budget: {session_ceiling: 9h}")
    for day in range(-days, 0):
        for hour, seconds in ((6, 100), (14, 300)):
            desk.spend(seconds, midnight + day * DAY + hour * HOUR, **whose)


def said(desk, text, at):
    desk.write(text)
    found = forecasts_of(desk.ledger.database, list(desk.statuses(at).values()), at)
    return [str(each) for each in found.values()]


def test_what_it_says(desk):
    spend_on(desk, 15, **CRITICAL)
    desk.spend(100, MIDNIGHT + 6 * HOUR, **CRITICAL)
    now = MIDNIGHT + 8 * HOUR
    assert said(desk, "budget: {session_ceiling: 500}", now) == ["ends the day at 77 to 83%"]
    assert said(desk, "budget: {session_ceiling: 265, timezone: Europe/Berlin}", now) == [
        "runs out at about 15:30 Europe/Berlin, and without its limit ends the day at 145 to 157%"
    ]
    aside = "budget: {session_ceiling: 1000, set_aside: [{tags: %s, amount: 735%s}]}"
    for later in ("", ", until: '18:00'"):
        assert said(desk, aside % ("other", later), now) == [
            "runs out for work with no set-aside at about 14:30 UTC, and without its limit ends the day at 39 to 42%"
        ]
    for roomy in (("other", ", until: '10:00'"), ("critical", "")):
        assert said(desk, aside % roomy, now) == ["ends the day at 39 to 42%"]
    monthly = "budgets: {m: {limit: 11000, per: month, tags: %s}}"
    assert said(desk, monthly % "critical", now) == [
        "runs out on about Thu 28 Jan (Wed 27 Jan to Fri 29 Jan), and without its limit ends the month at 109 to 117%"
    ]
    assert said(desk, monthly % "other", now) == ["too little history (0 of 14 days)"]
    assert said(desk, monthly % "critical", now - 2 * DAY) == ["too little history (12 of 14 days)"]
    assert said(desk, "budget: {session_ceiling: 50}", now) == []


def test_the_page_and_status_show_it_and_each_notifier_hears_once(dex, published, command, monkeypatch):
    now = MIDNIGHT + 8 * HOUR
    monkeypatch.setattr(time, "time", lambda: now)
    spend_on(Desk(settings.ledger()), 16, dag_id="finance")
    diaries = {name: dex.folder / f"{name}.diary" for name in ("all", "finance", "sales")}
    notify = [notifier(path, **({} if name == "all" else {"dags": name})) for name, path in diaries.items()]
    budgets = {
        "tight": {"limit": 11_000, "per": "month"},
        "ample": {"limit": "90h", "per": "month"},
        "meant_to_be_used_up": {"limit": 11_000, "per": "month", "on_refusal": "wait"},
    }
    dex.policy(budgets=budgets, alerts={"notify": notify})
    published.publish()
    published.round()
    published.round()
    heard = {name: [each["name"] for each in told(path, "forecast")] for name, path in diaries.items()}
    assert heard == {"all": ["budgets.tight"], "finance": ["budgets.tight"], "sales": []}
    assert "Forecast: ends the month at" in words(page())
    forecasts = {each["name"]: each["forecast"] for each in command("status", "--json")[1]["budgets"]}
    assert forecasts["budgets.ample"]["runs_out"] == {"latest": None, "likely": None, "earliest": None}
    assert forecasts["budgets.ample"]["words"] in command("status")[1]
