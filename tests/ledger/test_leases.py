"""A lease holds a minute and the tail, and outlives its worker's silence. Each test runs on each database."""

import json
from dataclasses import replace

import pytest
from sqlalchemy import NullPool, create_engine

from airflow_dex.core.billing.admission import WindowRequest
from airflow_dex.core.billing.budgets import TaskKey
from airflow_dex.core.billing.warehouse import Pricing, WarehouseSnapshot
from airflow_dex.core.billing.windows import Window, WindowUsage
from airflow_dex.core.ledger import schema, stored_json
from airflow_dex.core.ledger.database import upgrade
from airflow_dex.core.ledger.ledger import Ledger
from airflow_dex.core.ledger.records import Settlement
from tests.ledger.test_ledger import charges
from tests.support.windows import NOON, PRICING, day, reserve, settle

MIDNIGHT = NOON + 43_200


def lease(ledger, limit=10_000, now=NOON, seconds=7200, **more):
    return reserve(ledger, day(limit, now), now=now, seconds=seconds, leased=True, **more)


def renew(ledger, window, now, limit=10_000, idle=False):
    snapshot = WarehouseSnapshot(now, PRICING, up=True, resumed_on=window.opened + 0.01)
    busy = () if idle else ((window.opened, now),)
    return ledger.renew(WindowRequest(replace(window, budgets=(day(limit, now),)), now, busy=busy), snapshot)


def held(ledger, now):
    return ledger.statuses([day(10_000, now)], now)[0].held.seconds


def test_it_holds_the_time_that_has_passed_one_lease_and_the_tail(ledger):
    window = lease(ledger).window
    assert (window.deadline, held(ledger, NOON)) == (NOON + 7200, 60 + 60)
    renew(ledger, window, NOON + 500)
    assert held(ledger, NOON + 500) == pytest.approx(500 + 60 + 60)


def test_the_deadline_is_what_the_budget_could_pay_at_the_fewest_clusters(ledger):
    decision = lease(ledger, 6120, pricing=Pricing(1, 600, 10))
    assert decision.window.deadline - NOON == pytest.approx(6120 - 600, abs=0.1)


def test_the_deadline_reaches_into_the_next_days_budget(ledger):
    assert lease(ledger, 420, MIDNIGHT - 120).window.deadline == pytest.approx(MIDNIGHT + 420)


def test_a_lapsed_lease_rolls_forward_until_its_deadline_and_a_renewal_revives_it(ledger):
    window = lease(ledger, seconds=3000).window
    assert [held(ledger, NOON + at) for at in (1000, 2990)] == [1000 + 60 + 60, 3000 + 60]
    assert lease(ledger, now=NOON + 1000, warehouse="OTHER").lapsed == (window,)
    assert renew(ledger, window, NOON + 1001).window.lease_until == NOON + 1061
    assert charges(ledger) == []


def test_a_dead_workers_window_is_charged_five_minutes_past_its_last_renewal(ledger):
    renew(ledger, lease(ledger, aborts_detached=True).window, NOON + 15)
    lease(ledger, now=NOON + 1300, warehouse="OTHER")
    assert charges(ledger) == [("expiry", 15 + 300 + 60)]


def test_an_expiry_is_taken_back_if_the_worker_was_alive(ledger):
    window = lease(ledger).window
    ledger.expire({window.id: NOON + 100}, NOON + 100, "seen_ended", only_lapsed=True)
    assert renew(ledger, window, NOON + 200).answer == "granted"
    assert settle(ledger, window, 300) == pytest.approx(360)
    assert charges(ledger) == [("expiry", 160), ("correction", -160), ("settlement", 360)]


def test_a_settled_or_released_window_is_fenced(ledger):
    settled, released = lease(ledger).window, lease(ledger).window
    settle(ledger, settled, 10)
    ledger.expire({released.id: NOON + 10}, NOON + 10, "released")
    assert [renew(ledger, window, NOON + 15).answer for window in (settled, released)] == ["settled", "ended"]
    assert ledger.open_windows() == []


def test_a_lowered_limit_cuts_the_lease(ledger):
    decision = renew(ledger, lease(ledger).window, NOON + 100, limit=180)
    assert decision.window.lease_until == pytest.approx(NOON + 120, abs=0.1)
    assert (decision.lease_bound.budget.limit.value, decision.by_holds) == (180, False)


def test_each_day_is_charged_its_own_part(ledger):
    window = lease(ledger, now=MIDNIGHT - 120).window
    renew(ledger, window, MIDNIGHT + 1)
    assert settle(ledger, window, 400) == settle(ledger, window, 400) == pytest.approx(460)
    charged = [s.charged.seconds for s in ledger.statuses([day(1), day(1, MIDNIGHT)], MIDNIGHT + 999)]
    assert charged == pytest.approx([120, 280 + 60], abs=0.1)


def test_the_old_day_is_not_charged_for_a_window_that_ran_nothing_in_it(ledger):
    window = renew(ledger, lease(ledger, now=MIDNIGHT - 1).window, MIDNIGHT + 1, idle=True).window
    assert (window.opened, charges(ledger)) == (MIDNIGHT, [])


@pytest.mark.parametrize(("try_number", "seconds"), [(1, 4970), (2, 9940)])
def test_prepaid_work_takes_half_of_the_room_and_its_retry_all(ledger, try_number, seconds):
    window = lease(ledger, 1).window
    window = replace(window, deadline=NOON + 86_400, lease_until=None, budgets=(day(10_000),))
    window = replace(window, task_key=replace(window.task_key, try_number=try_number))
    decision = ledger.reserve(WindowRequest(window, NOON), WarehouseSnapshot(NOON, PRICING, up=False))
    assert decision.window.deadline - NOON == pytest.approx(seconds, abs=0.1)


@pytest.mark.parametrize(("stops_within", "clusters"), [(0, 1), (30, 4), (300, 4)])
def test_delegated_work_holds_its_lease_and_its_stop_on_the_most_clusters(ledger, stops_within, clusters):
    pricing, budget = Pricing(1, 600, 4), day(100_000)
    window = Window("w", TaskKey("dag"), "A", "W", NOON, NOON + 7200, pricing, (budget,), lease_until=NOON)
    request = WindowRequest(replace(window, stops_within=stops_within), NOON)
    granted = ledger.reserve(request, WarehouseSnapshot(NOON, pricing, up=False)).window
    lease = 60 + stops_within
    assert (granted.lease_until, granted.deadline) == (NOON + lease, NOON + 7200)
    [status] = ledger.statuses([budget], NOON)
    assert status.held.seconds == pytest.approx(lease + 600 + (clusters - 1) * (lease + 120))


@pytest.mark.parametrize(("every", "others_running"), [(900, 0), (120, 1)])
def test_on_a_warehouse_that_others_keep_up_only_statement_time_is_owed(ledger, every, others_running):
    pricing = Pricing(1, 600)
    for number in range(38):
        now = NOON + every * number
        before = WarehouseSnapshot(
            now, pricing, True, bool(others_running), resumed_on=1.0, statements=others_running
        )
        window = replace(lease(ledger, 0).window, opened=now, deadline=now + 60, pricing=pricing, budgets=())
        window = ledger.reserve(WindowRequest(window, now), before).window
        after = replace(before, at=now + 2, busy=False, statements=0)
        ledger.settle(Settlement(window, WindowUsage(((now, now + 2),), after=after, counted=1)), now + 2)
    owed = sum(entry["billed_seconds"] for entry in ledger.entries())
    assert owed == pytest.approx(
        38 * 2 + (12 if others_running else 600), abs=1
    )  # The last tail awaits its proof.


def busy_with(statements, at, resumed_on=1.0):
    return WarehouseSnapshot(
        at, PRICING, True, bool(statements), resumed_on=resumed_on, statements=statements
    )


def test_an_expiry_is_not_charged_the_part_of_its_tail_that_others_cover(ledger):
    window = replace(lease(ledger, 0).window, deadline=NOON + 20, lease_until=None, budgets=(day(10_000),))
    ledger.reserve(WindowRequest(window, NOON), busy_with(1, NOON))
    was_held = held(ledger, NOON)
    assert (
        ledger.expire({window.id: window.deadline}, NOON + 20, "left_running").seconds == was_held == 20 + 30
    )


def test_a_failed_statement_that_show_still_counts_is_not_taken_for_somebody_elses(ledger):
    window, after = lease(ledger).window, busy_with(1, NOON + 45, resumed_on=NOON)
    usage = WindowUsage(((NOON, NOON + 30),), after=after, counted=0)
    assert ledger.settle(Settlement(window, usage, "failed"), NOON + 45)[0].seconds == 30 + 60


def test_a_read_does_not_migrate(ledger_url):
    def revision():
        with create_engine(ledger_url, poolclass=NullPool).connect() as connection:
            return connection.exec_driver_sql(f"select * from {schema.VERSION_TABLE}").scalar()

    with create_engine(ledger_url, poolclass=NullPool).begin() as connection:
        upgrade(connection, "0001")
    newer = Ledger(ledger_url)
    assert (newer.entries(), newer.statuses([day(5)], NOON)[0].left, revision()) == ([], 5, "0001")
    lease(newer)
    assert revision() == schema.REVISION


def test_what_is_stored_keeps_the_names_of_the_format(ledger):
    window = lease(ledger, dag_id='"terms":"pricing":').window
    text = stored_json.encode(window)
    assert ('"work":{' in text, '"terms":{' in text) == (True, True)
    assert stored_json.decode(text, type(window)) == window


def test_an_older_worker_can_renew_its_window_after_the_migration(ledger_url):
    window = lease(Ledger("sqlite://")).window
    older = create_engine(ledger_url, poolclass=NullPool)
    with older.begin() as connection:
        upgrade(connection, "0005")
        connection.execute(schema.windows.insert().values(id=window.id, body=stored_json.encode(window)))
    newer = Ledger(ledger_url)
    assert lease(newer).statuses[0].held.seconds == 60 + 60
    with older.begin() as connection:
        renewed = stored_json.encode(replace(window, lease_until=NOON + 75))
        connection.execute(schema.windows.update().filter_by(id=window.id).values(body=renewed))
    assert held(newer, NOON + 15) == 75 + 60


def test_a_thousand_lapsed_leases_are_reported_whole_and_then_expire(ledger):
    first = lease(ledger, seconds=100).window
    windows = {first, *(replace(first, id=str(number)) for number in range(1100))}
    with ledger.transaction(NOON) as transaction:
        for window in [*windows, replace(first, id="elsewhere", account="AB", warehouse="W")]:
            transaction.open(window)
        transaction.observe("AB/W", WarehouseSnapshot(NOON, PRICING, up=False))
    decision = lease(ledger, now=NOON + 70)
    assert set(decision.lapsed) == windows
    ledger.observe("A/W", WarehouseSnapshot(NOON + 101, PRICING, up=True))
    assert ledger.open_windows() == [decision.window]


def test_an_outline_keeps_the_order_of_the_format(ledger):
    window = lease(ledger, aborts_detached=True).window
    with ledger.database.reading() as connection:
        [row] = connection.execute(schema.windows.select())
    times = [NOON + seconds for seconds in (0, 7200, 60, 300, 300 + 15 + 900)]
    names = [window.id, "A/W", "dag", "run:dag:run", ""]
    assert json.loads(row.outline) == [*names, *times, True, [1, 60, 1, 1, False], NOON, 0, 1, 0]
