"""dags/orders_daily.py over four days, with its budget lowered to cover two of them."""

import json
from datetime import UTC, datetime, timedelta

import pytest

from tests.support.deployment import XS, _create_airflow_database
from tests.warehouse.examples import source_of

DAYS = [datetime(2026, 6, 1, tzinfo=UTC) + timedelta(days=n) for n in range(4)]

SET_UP = [
    "create schema etl",
    "create table etl.merged (day varchar)",
    "create table etl.mart (days int)",
    "create procedure etl.merge_orders(loaded varchar) returns varchar language sql as "
    "$$ begin insert into analytics.etl.merged values (:loaded); return 'ok'; end $$",
    "create procedure etl.refresh_marts() returns varchar language sql as $$ begin "
    "insert overwrite into analytics.etl.mart select count(*) from analytics.etl.merged; return 'ok'; end $$",
]


def test_a_backfill_stops_at_its_budget_and_resumes_when_it_is_raised(dex):
    dex.admin(*SET_UP)
    for day in DAYS:
        (folder := dex.folder / "orders" / str(day.date())).mkdir(parents=True)
        (folder / "_SUCCESS").touch()
    dex.setenv(AIRFLOW_CONN_FS_DEFAULT=json.dumps({"conn_type": "fs", "extra": {"path": str(dex.folder)}}))
    _create_airflow_database()
    dag = dex.parse(source_of(dex, "orders_daily")).dags["orders_daily"]
    policy = dex.policy_file.read_text()
    dex.policy_file.write_text(policy.replace("limit: 20m", "limit: 3m"))

    failed = [day for day in DAYS if dag.test(logical_date=day).state == "failed"]

    # Each run is billed one minimum. The last of the 3 minutes cannot also cover a statement and its tail.
    assert failed == DAYS[2:]
    assert dex.sandbox.billed_seconds(XS) <= 180
    refusals = dex.entries(kind="refusal")
    assert [(entry["code"], entry["try_number"]) for entry in refusals] == [("budget_spent", 1)] * 2
    assert "raise budgets.orders.limit to" in refusals[0]["detail"]["message"]

    dex.policy_file.write_text(policy)
    assert [dag.test(logical_date=day).state for day in failed] == ["success"] * 2

    assert dex.sandbox.billed_seconds(XS) == pytest.approx(4 * 60)
    dex.assert_ledger_equals_meter()
    assert dex.peek("select day from etl.merged order by 1") == [(str(day.date()),) for day in DAYS]
    assert dex.peek("select days from etl.mart") == [(4,)]
