"""`report` and `advise`, a run's timeline, and jumps in cost."""

import random
import time
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import pytest

from airflow_dex.core.billing.budgets import TaskKey
from airflow_dex.core.billing.warehouse import Pricing, WarehouseSnapshot
from airflow_dex.core.figures import uses
from airflow_dex.core.figures.bill import ALL, Scope
from airflow_dex.core.figures.runs import run_bill
from airflow_dex.core.figures.stretches import stretches
from airflow_dex.core.ledger.ledger import Ledger
from airflow_dex.tools.demo.history import Task, run
from airflow_dex.tools.reports import events
from tests.support.windows import NOON, day, reserve, settle

START = (time.time() // 86_400 - 3) * 86_400


def task_key(dag_id, task_id="t", run_id="r"):
    return TaskKey(dag_id, run_id, task_id, try_number=1)


def seconds(report):
    return {
        row["name"]: (round(row["busy_seconds"], 3), round(row["idle_seconds"], 3)) for row in report["rows"]
    }


def test_concurrent_seconds_are_shared_evenly_and_idle_time_pro_rata(dex, ledger, command):
    dex.policy(snowflake={"credit_price_usd": 3}, teams={"money": ["fin_*"], "rest": "*_b"})
    run(
        ledger,
        [
            Task(START, 100, task_key("fin_a"), "model.x"),
            Task(START + 60, 60, task_key("fin_b")),
            Task(START + 9999, 5, task_key("ops")),
        ],
    )
    _, report = command("report", "--json")
    assert seconds(report) == {"fin_a": (80, 40), "fin_b": (40, 20), "ops": (5, 60)}
    assert report["total"]["dollars"] == pytest.approx(245 / 3600 * 3)
    assert seconds(command("report", "--by", "team", "--json")[1]) == {
        "money": (120, 60),
        "(no team)": (5, 60),
    }
    assert seconds(command("report", "--by", "model", "--json")[1]).keys() == {"model.x", "fin_b.t", "ops.t"}
    assert command("report")[1].splitlines()[-1].split()[:3] == ["Total", "125.0", "120.0"]


def test_a_warehouse_that_never_rests_is_reported_without_keeping_its_windows():
    made = (
        uses.Use(n, str(n), "A", "W", f"dag_{n % 2}", "r", "t", "", 1, 1 / 3600, [(n, n + 2)], tail=60)
        for n in range(20_000)
    )
    tracemalloc.start()
    try:
        [shares] = (stretch.shares() for stretch in stretches(made, lambda use: use.dag_id))
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert [(round(share.busy_seconds), round(share.idle_seconds)) for share in shares.values()] == [
        (10_000, 0)
    ] * 2
    assert peak < 500_000


def test_the_report_sums_to_the_sandboxs_meter(dex, command):
    with ThreadPoolExecutor(3) as pool:
        list(pool.map(lambda n: dex.hook().run(f"select system$wait({n})"), (0.5, 1, 1.5)))
    total = command("report", "--json")[1]["total"]
    assert total["billed_seconds"] == pytest.approx(dex.sandbox.billed_seconds("TRANSFORMING_XS"), abs=2)
    assert 1.5 <= total["busy_seconds"] <= total["billed_seconds"] - 50


def test_the_report_sums_to_the_entries_whatever_happened(dex, ledger, command):
    rng = random.Random(7)
    for warehouse, tail, size in (("A", 10, 1), ("B", 300, 4)):
        tasks = [
            Task(START + rng.uniform(0, 9000), rng.uniform(1, 200), task_key(rng.choice("xyz"), f"t{n}"))
            for n in range(40)
        ]
        run(ledger, tasks, warehouse, tail, size)
    late, _ = (reserve(ledger, day(1e6, START), now=START, warehouse=name).window for name in "CD")
    reserve(ledger, day(1e6, START), now=START + 99, warehouse="E")
    settle(ledger, late, 10, START + 100)
    assert {entry["kind"] for entry in dex.entries()} == {"settlement", "expiry", "correction"}

    bill = pytest.approx(sum(entry["credits"] for entry in dex.entries()))
    for by in ("dag", "model", "warehouse"):
        rows = command("report", "--by", by, "--json")[1]["rows"]
        assert sum(row["busy_credits"] + row["idle_credits"] for row in rows) == bill
        assert min(min(row["busy_credits"], row["idle_credits"]) for row in rows) >= 0


def test_a_jump_is_twice_the_usual_in_time_or_in_size(ledger_url):
    ledger = Ledger(ledger_url)
    tries = {
        "slower": [20, 22, 18, 50],
        "steady": [20, 30, 20, 35],
        "new": [5, 90],
        "tiny": [1, 1, 1, 5],
        "over": [20, 20, 20, 90, 20],
        "resized": [20] * 3,
    }
    for task_id, lengths in tries.items():
        run(
            ledger,
            [Task(NOON + n * 999, s, task_key("d", task_id, f"r{n}")) for n, s in enumerate(lengths)],
            task_id,
        )
    run(
        ledger,
        [Task(NOON + 5000 + n * 99, 10, task_key("d", "resized", "r3")) for n in range(2)],
        "LARGE",
        size=8,
    )
    jumps = events.jumps(ledger.database, ALL, (NOON, None))
    assert [(row["task_id"], row["usual_seconds"], row["seconds"]) for row in jumps] == [
        ("resized", 20, 20),
        ("over", 20, 90),
        ("slower", 20, 50),
    ]
    assert [row["task_id"] for row in jumps if row["is_over"]] == ["over"]
    assert events.jumps(ledger.database, Scope(["other"]), (NOON, None)) == []


@pytest.mark.parametrize(("days", "usual"), [(4, [20]), (29, [20]), (32, [])])
def test_a_jump_is_listed_until_it_has_lasted_a_month(ledger, days, usual):
    lengths = [20] * 5 + [60] * 4 * days
    run(ledger, [Task(NOON + n * 21600, s, task_key("d", run_id=f"r{n}")) for n, s in enumerate(lengths)])
    jumps = events.jumps(ledger.database, ALL, (0, None))
    assert [row["usual_seconds"] for row in jumps if not row["is_over"]] == usual


def test_a_timeline_has_statements_idle_time_and_tails(ledger):
    run(
        ledger,
        [
            Task(0, 10, task_key("d", "a")),
            Task(5, 10, task_key("d", "b")),
            Task(40, 5, task_key("d", "c")),
            Task(500, 1, task_key("d", "a")),
        ],
    )
    [lane] = run_bill(ledger.database, TaskKey("d", "r")).lanes
    assert (lane.statements, lane.idle, lane.tail) == (
        [(0, 15), (40, 45), (500, 501)],
        [(15, 40)],
        [(45, 105), (501, 561)],
    )
    assert [task.name for task in lane.tasks] == ["a", "b", "c"]


@pytest.mark.parametrize(
    ("by", "tail", "later"), [("r", (100, 110), []), ("other", (100, 700), [(110, 700)])]
)
def test_a_suspend_cuts_the_tail_and_is_a_later_correction_unless_the_run_sent_it(ledger, by, tail, later):
    run(ledger, [Task(0, 100, task_key("d"))], tail=600)
    suspended = WarehouseSnapshot(110, Pricing(1, 600), up=False, resumed_on=0, updated_on=0)
    ledger.observe("A/W", suspended, "suspended", task_key("d", "last", by))
    bill = run_bill(ledger.database, TaskKey("d", "r"))
    assert (bill.lanes[0].tail, bill.lanes[0].taken_back_later, bill.total.seconds) == ([tail], later, 110)


def advice(command):
    return {
        a["change"]: (round(a["credits_now"] * 3600), round(a["credits_then"] * 3600))
        for a in command("advise", "--json")[1]
    }


def test_40_s_every_15_minutes_costs_18_times_more_on_an_untuned_warehouse_than_serverless(ledger, command):
    run(ledger, [Task(START + n * 900, 40) for n in range(96)], tail=600)
    found = advice(command)
    assert found == {
        "serverless": (96 * 640, 96 * 36),
        "suspend_when_done": (96 * 640, 96 * 60),
        "auto_suspend": (96 * 640, 96 * 100),
    }
    assert round(found["serverless"][0] / found["serverless"][1]) == 18
    assert 'ALTER WAREHOUSE "W" SET AUTO_SUSPEND = 60;' in command("advise")[1]


def test_watcher_saves_the_pauses_between_dbt_tasks(ledger, command):
    run(ledger, [Task(START + n * 30, 10, task_key("d", f"t{n}"), f"model.{n}") for n in range(10)])
    assert advice(command) == {"watcher": (340, 160), "suspend_when_done": (340, 280)}


def test_like_warehouses_can_share_their_uptime(ledger, command):
    for name, size in (("A", 2), ("B", 2), ("C", 4)):
        run(ledger, [Task(START, 3000, model="m")], name, size=size)
    assert advice(command) == {"shared_warehouse": (4 * 3060, 2 * 3060)}


def test_a_change_that_has_been_made_is_not_advised_again(ledger, command):
    assert "No change" in command("advise")[1]
    run(ledger, [Task(START, 40)], tail=600)
    run(ledger, [Task(START + 9000, 40)], tail=60)
    assert "auto_suspend" not in advice(command)


def test_a_temporary_resize_does_not_reprice_the_rest(ledger, command):
    run(ledger, [Task(START + n * 900, 40) for n in range(50)], tail=600)
    run(ledger, [Task(START + 50_000, 40)], tail=600, size=64)
    assert advice(command)["auto_suspend"] == ((50 + 64) * 640, (50 + 64) * 100)


def test_an_x_large_that_is_woken_for_a_moment_gets_advice_with_a_months_figures(dex, ledger, command):
    dex.policy(snowflake={"credit_price_usd": 3})
    work = [Task(START - n * 86400, 0.2, task_key("d", "tiny", f"r{n}")) for n in range(10)]
    run(ledger, [*work, Task(START + 9000, 400, task_key("d", "heavy"))], size=16)
    until = time.strftime("%Y-%m-%d", time.gmtime(START + 86400))
    found = {a["change"]: a for a in command("advise", "--until", until, "--json")[1]}["smaller_warehouse"]
    assert "X-Small: d.tiny." in found["how"]
    now, then = 16 * (10 * 60.2 + 460) / 3600, (10 * 63.2 + 16 * 460) / 3600
    assert found["month"] == pytest.approx(
        {
            "credits_now": 3 * now,
            "credits_then": 3 * then,
            "credits_saved": 3 * (now - then),
            "dollars_saved": 9 * (now - then),
        }
    )


def test_newer_entries_elsewhere_take_nothing_from_a_saving(ledger, command):
    run(ledger, [Task(START + n * 900, 40) for n in range(9)], tail=600)
    before = advice(command)["auto_suspend"]
    run(ledger, [Task(START + 86400 + n, 1, model="m") for n in range(300)], "BUSY")
    assert advice(command)["auto_suspend"] == before == (9 * 640, 9 * 100)
