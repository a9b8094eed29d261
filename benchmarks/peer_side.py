"""Runs in the peer's virtualenv, and drives dex through the calls that its own commands make."""

import json
import statistics
import sys
import tempfile
import time
import timeit

import snowflake.connector
from exmergo_dex_core.adapters.snowflake import SnowflakeAdapter
from exmergo_dex_core.config import DexConfig
from exmergo_dex_core.connect import new_cost_gate
from exmergo_dex_core.guards.sql_guard import assert_select_only
from exmergo_dex_core.storage.filesystem import FilesystemStore

CONFIG = DexConfig(
    connector="snowflake",
    snowflake={"warehouse": "TRANSFORMING_XS", "databases": ["SNOWFLAKE_SAMPLE_DATA.TPCH_SF1"]},
    budget={"ceiling": 900, "session_ceiling": 1e12},
)


def gate(store):
    return new_cost_gate("snowflake", CONFIG, store, confirmed=True, command="explore query")


def guard(texts, rounds):
    def run():
        return [assert_select_only(sql, dialect="snowflake") for sql in texts]

    return min(timeit.repeat(run, number=1, repeat=rounds)) / len(texts)


def reserve_and_settle(entries, rounds):
    def once():
        (command := gate(store)).preflight_command(5)
        command.record_billed(1, statement="select 1")
        command.settle()

    with tempfile.TemporaryDirectory() as folder:
        store = FilesystemStore(folder)
        once()
        log = store.dex_dir / "spend.jsonl"
        log.write_text(log.read_text() * (entries // 3))
        return statistics.median(timeit.repeat(once, number=1, repeat=rounds))


def adapter(login, command):
    connection = snowflake.connector.connect(**login)
    return SnowflakeAdapter(connection=connection, cost_gate=command, target=CONFIG.snowflake)


def tasks(login, sql, count, pause):
    """The seconds that dex charges for running this statement as so many commands."""
    billed = 0
    with tempfile.TemporaryDirectory() as folder:
        for _ in range(count):
            warehouse = adapter(login, command := gate(FilesystemStore(folder)))
            command.preflight_command(warehouse.query_estimate(sql))
            warehouse.run_query(sql, max_rows=10, timeout_seconds=60)
            command.settle()
            warehouse.close()
            billed += command.billed
            time.sleep(pause)
    return billed


def estimates(login, texts):
    """dex's formula for each statement, without its line for uptime."""
    with tempfile.TemporaryDirectory() as folder:
        warehouse = adapter(login, gate(FilesystemStore(folder)))
        return [warehouse._statement_estimate(sql) for sql in texts]


print(json.dumps(globals()[sys.argv[1]](**json.load(sys.stdin))))
