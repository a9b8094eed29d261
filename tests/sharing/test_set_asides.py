"""A set-aside is kept from other work, and every reader agrees on what is left of it."""

import re
import time

import pytest

from airflow_dex.core.billing.admission import KEPT_AFTER_WORK
from airflow_dex.core.ledger import top_ups
from airflow_dex.core.policy import file
from airflow_dex.exceptions import DexRefusal
from airflow_dex.integration.task import settings
from tests.insight.test_replay import follow_its_advice, hits
from tests.sharing.support import CRITICAL, DAY, HOUR, MIDNIGHT, Desk, parsed
from tests.support.deployment import XS, dag_source
from tests.support.windows import NOON, settle
from tests.ui.support import page, words

POLICY = "budget: {session_ceiling: 1000, set_aside: [{tags: critical, amount: 400%s}]}"
UNTIL_TEN, TEN = POLICY % ', until: "10:00"', MIDNIGHT + 10 * HOUR


def test_other_work_can_neither_spend_nor_hold_it(desk):
    desk.write(POLICY % "")
    assert (desk.room(), desk.room(**CRITICAL)) == (600, 1000)
    assert [desk.reserve(240).answer for _ in range(3)] == ["granted", "granted", "held"]
    assert [desk.reserve(140, **CRITICAL).answer for _ in range(3)] == ["granted", "granted", "held"]


def test_matching_work_spends_it_first_and_then_the_rest(desk):
    desk.write(POLICY % "")
    desk.spend(300, **CRITICAL)
    assert (desk.room(), desk.room(**CRITICAL)) == (600, 700)
    desk.spend(300, **CRITICAL)
    assert (desk.room(), desk.room(**CRITICAL)) == (400, 400)


def test_it_holds_when_the_rest_is_overspent(desk):
    desk.write(POLICY % "")
    settle(desk.ledger, desk.reserve().window, 1500)
    assert (desk.reserve().answer, desk.room(**CRITICAL)) == ("spent", 400)
    status = desk.statuses()["session_ceiling"]
    assert (round(status.left), status.unspent(0), round(status.common_left)) == (-560, 400, -960)


def test_other_work_does_not_ride_on_its_hold(desk):
    """Whichever settles first pays for the seconds that they share."""
    desk.write(POLICY % "")
    desk.spend(550)
    assert desk.reserve(300, warehouse="W", **CRITICAL).answer == "granted"
    assert desk.reserve(100, warehouse="W").answer != "granted"


def test_work_spends_only_the_first_that_matches(desk):
    desk.write("""
        budgets:
          month:
            limit: 1000
            per: month
            set_aside: [{tags: critical, amount: 30%}, {run_types: scheduled, amount: 200}]
    """)
    both = {"run_type": "scheduled", **CRITICAL}
    assert [desk.room(), desk.room(run_type="scheduled"), desk.room(**both)] == [500, 700, 800]


def test_a_top_up_goes_to_the_common_part_and_no_withdrawal_takes_from_a_set_aside(desk):
    desk.write((POLICY % "").replace("400", "40%"))
    budget, by = desk.statuses()["session_ceiling"].budget, top_ups.Signature("ann", "why", NOON)
    top_ups.top_up(desk.ledger, [top_ups.Raise.of(budget, 500, None)], by)
    assert desk.room() == 1100
    desk.spend(1000)
    top_ups.withdraw(desk.ledger, budget, None, None, by)
    status = desk.statuses()["session_ceiling"]
    assert (round(status.budget.limit.value), round(status.left)) == (1400, 400)


def test_until_frees_what_is_left_for_good(desk):
    desk.write(UNTIL_TEN)
    desk.spend(100, TEN - HOUR, **CRITICAL)
    assert (desk.room(TEN - 1), desk.room(TEN + 1)) == (600, 900)
    desk.spend(700, TEN + 10)
    late = desk.reserve(at=TEN + 2000, **CRITICAL)
    assert (late.answer, desk.room(TEN + 2001), desk.room(TEN + 2001, **CRITICAL)) == ("granted", 200, 200)
    settle(desk.ledger, late.window, 40)
    assert not desk.statuses(TEN + 2100)["session_ceiling"].set_asides[0].is_kept
    assert desk.room(NOON + DAY - 3 * HOUR) == 600


def test_until_waits_for_running_work_and_for_its_next_task(desk):
    desk.write(UNTIL_TEN)
    first = desk.reserve(100, TEN - 10, **CRITICAL).window
    assert desk.room(TEN + 50) == 600
    settle(desk.ledger, first, 90)
    desk.spend(100, TEN + 400, **CRITICAL)
    ended = TEN + 440
    assert (desk.room(ended + KEPT_AFTER_WORK - 5), desk.room(ended + KEPT_AFTER_WORK + 5)) == (600, 750)


def test_until_is_in_the_budgets_zone(desk):
    desk.write(UNTIL_TEN.replace("1000,", "1000, timezone: Asia/Tokyo,"))
    assert (desk.room(MIDNIGHT + HOUR - 1), desk.room(MIDNIGHT + HOUR + 1)) == (600, 1000)


def test_an_override_that_lowers_the_limit_sets_nothing_aside(desk):
    desk.write(POLICY % "" + "\noverrides: [{run_types: backfill, budget: {session_ceiling: 300}}]")
    assert (desk.room(), desk.room(run_type="backfill")) == (600, 300)


@pytest.mark.parametrize(
    ("text", "said"),
    [
        (
            "{tags: a, amount: 60%}, {tags: b, amount: 5 credits}",
            "adds up to 11 credits, which is more than the limit",
        ),
        ("{tags: a, amount: 120 per cent}", "adds up to 12 credits"),
        (
            "{tags: a, amount: 2h}",
            "set_aside[0].amount: is 2 h, and the limit is 10 credits. Write it in credits",
        ),
        ("{tags: a, amount: 80}", "Write it in credits, or in per cent"),
        ("{tags: a, amount: 0.25}", "a resume bills a minute. Give it a unit"),
        ("{dags: a, tags: , amount: 1%}", "budget.set_aside[0].tags: has no value"),
        ("{tags: [], amount: 1%}", "tags: is empty. List at least one"),
        ("{tags: a, amount: 1%, until: '00:00'}", "Remove it, to keep the set-aside all day"),
        ("{tags: a, amount: $5}", "set_aside[0].amount: $5.00 is in dollars, but no price is set"),
        ("{tags: a, amount: half}", 'Or write a share of the limit ("25%")'),
        ("{tags: a}", "set_aside[0].amount: is required"),
        ("{amount: 1 credit}", "A set-aside needs one of `dags`"),
        ("{tag: a, amount: 1 credit}", "Did you mean `tags`?"),
        ("{tags: a, amount: 1 credit, untill: '9:00'}", "Did you mean `until`?"),
        ("{tags: a, amount: 1 credit, until: 10}", 'is not a time of day. Write it from "00:00" to "23:59"'),
        ("{tags: a, amount: 1 credit, until: '24:00'}", "is not a time of day"),
        (
            "{tags: a, amount: 1 credit}, {tags: a, amount: 2 credits}",
            "is for the same tasks as an earlier one",
        ),
        ("{teams: a, amount: 1 credit}", "set_aside[0].teams: 'a' is no team"),
    ],
)
def test_a_mistake_is_named(text, said):
    with pytest.raises(DexRefusal) as refused:
        parsed(f"budget: {{session_ceiling: 10 credits, set_aside: [{text}]}}")
    assert said in refused.value.message


@pytest.mark.parametrize(
    ("text", "said"),
    [
        (
            "budget: {set_aside: [{tags: a, amount: 1%}]}",
            "a part of budget.session_ceiling, which is not set",
        ),
        (
            "budgets: {m: {limit: 9, per: week, set_aside: [{tags: a, amount: 1%, until: 9:00}]}}",
            "only for a daily",
        ),
        (POLICY % "" + "\noverrides: [{dags: a, budget: {set_aside: []}}]", "cannot be in an override"),
    ],
)
def test_a_set_aside_in_the_wrong_place_is_named(text, said):
    with pytest.raises(DexRefusal, match=said):
        parsed(text)


@pytest.mark.parametrize("written", ["9:05", '"09:05"', "09:05:00"])
def test_amounts_and_times_as_people_write_them(written):
    [budget] = parsed(f"""
        snowflake: {{credit_price_usd: 2}}
        budget:
          session_ceiling: $100
          set_aside:
            - {{tags: a, amount: 5 credits, until: {written}}}
            - {{tags: b, amount: 12.5 %}}
    """).budgets
    assert [(each.amount, each.until) for each in budget.set_asides] == [(10, "09:05"), (12.5, "")]


def test_the_refusal_status_the_page_and_the_xcom_show_it(dex, command):
    dex.policy(budget={"session_ceiling": 200, "set_aside": [{"tags": "critical", "amount": "75%"}]})
    body = 'Sql(task_id="t", sql="select system$wait(0.1)", access="write")'
    refused = dex.run(body)["tasks"]["t"]["dex_ledger"]
    assert "(2 min 30 s is set aside for [tags: critical])" in refused["message"]
    assert "raise budget.session_ceiling to 520s (or top it up by 80s)" in refused["message"]
    source = dag_source("morning", body).replace("default_args", "tags=['critical'], default_args")
    assert dex.run_file(source, "morning")["run_state"] == "success"

    [budget] = command("status", "--json")[1]["budgets"]
    [part] = budget["set_asides"]
    assert (part["for"], part["left"], budget["common_left"]) == (
        "tags: critical",
        pytest.approx(150 - dex.billed()),
        pytest.approx(50),
    )
    assert "tags: critical" in command("status")[1]
    assert "left of 2 min 30 s Left for any task 50 s" in words(page())
    assert "leaves 50 s for other tasks, and one resume" in command("doctor")[1]


def played(dex, *tasks):
    """Each is an hour of three days ago, its seconds and its DAG. The DAG `morning` is critical."""
    desk, start = Desk(settings.ledger()), (time.time() // DAY - 3) * DAY
    desk.write("budget: {session_ceiling: 9h}")
    for hour, seconds, dag_id in tasks:
        desk.spend(seconds, start + hour * HOUR, warehouse=XS, dag_id=dag_id, run_id=f"r{hour}")
    for dag_id in {each[2] for each in tasks}:
        source = dag_source(dag_id, 'Sql(task_id="t", sql="select system$wait(0.1)", access="write")')
        tags = ["critical"] if dag_id == "morning" else []
        dex.run_file(source.replace("default_args", f"tags={tags}, default_args"), dag_id)


def test_replay_plays_them_and_init_suggests_them(dex, command):
    played(dex, (1, 500, "backfill"), (2, 450, "backfill"), (7, 300, "morning"), (12, 150, "backfill"))

    def replayed(**more):
        dex.policy(budget={"ceiling": "1h", "session_ceiling": 1000, **more})
        return command("replay", "--json")[1]

    assert [*hits(replayed()).values()] == [{"morning.t": (1, 0), "backfill.t": (1, 0)}]
    aside = {"tags": "critical", "amount": "55%"}
    assert [*hits(replayed(set_aside=[aside])).values()] == [{"backfill.t": (2, 1)}]
    result = replayed(set_aside=[aside | {"until": "10:00"}])
    assert hits(result) == {
        "budget.session_ceiling is 16 min 40 s, of which 9 min 10 s is set aside.": {"backfill.t": (1, 1)}
    }
    follow_its_advice(dex, result)
    assert command("replay")[0] == 0
    waiting = replayed(set_aside=[aside], on_refusal="wait")
    assert (waiting["passed"], waiting["tries_waiting"]) == (True, 2)

    dex.policy()
    new = dex.folder / "new.yml"
    assert command("init", "--set-aside", "critical", "--output", new)[0] == 0
    [budget] = file.read(new).budgets
    assert [(each.name, each.amount) for each in budget.set_asides] == [("tags: critical", 0.2)]
    assert command("replay", new)[0] == 0
    status, said = command("init", "--set-aside", "critcal", "--output", dex.folder / "other.yml", "--json")
    assert (status, "The tags that were seen: critical" in str(said)) == (1, True)


def test_a_suggested_limit_allows_for_the_share_that_goes_to_a_set_aside(dex):
    def run(limit):
        dex.policy(budget={"session_ceiling": limit, "set_aside": [{"tags": "critical", "amount": "75%"}]})
        return dex.run('Sql(task_id="t", sql="select system$wait(0.1)", access="write")')["tasks"]["t"]

    [limit] = re.findall(r"raise budget.session_ceiling to (\w+)", run(200)["dex_ledger"]["message"])
    assert run(limit)["state"] == "success"
