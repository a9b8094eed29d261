"""Late replies, a frozen worker, a session that ends, and a disk that fills."""

import json
import os
import signal
import subprocess
import sys
import time

import pytest

from airflow_dex.core.snowflake.metadata import MetadataSession
from tests.gate.test_budgets import QUERY, refusal, wait
from tests.gate.test_readings import each
from tests.support.deployment import XS
from tests.support.programs import lacking, until
from tests.support.timing import between


@pytest.mark.parametrize("way", ["there", "back"])
@pytest.mark.parametrize(("request_name", "times"), [("account", 1), ("account", 9), ("warehouse", 1)])
def test_a_late_reply_does_not_double_the_tail(dex, monkeypatch, request_name, times, way):
    dex.sandbox.reset(auto_suspend=600)
    ask, delays = getattr(MetadataSession, request_name), [1.6] * times

    def late(*arguments):
        delay = delays.pop() if delays else 0
        time.sleep(delay * (way == "there"))
        answer = ask(*arguments)
        time.sleep(delay * (way == "back"))
        return answer

    with monkeypatch.context() as slow:
        slow.setattr(MetadataSession, request_name, late)
        dex.hook().run(QUERY)
    dex.hook().run(QUERY)
    assert dex.billed() == pytest.approx(dex.sandbox.billed_seconds(XS), abs=1.5)


@each("ended_session")
def test_the_gate_logs_in_again_when_its_own_session_has_ended(dex, readings):
    dex.sandbox.reset(readings=readings)

    def end_the_gates_session():
        dex.admin(f"select system$abort_session({dex.sent('show warehouses like')[-1].session_id})")

    cursor = dex.cursor(budget=5)
    cursor.execute(QUERY)
    end_the_gates_session()
    cursor.execute(f"use warehouse transforming_xl; {QUERY}; use warehouse {XS}", num_statements=0)
    end_the_gates_session()
    assert refusal(cursor.execute, "; ".join([wait(3)] * 6), num_statements=0).code == "killed_at_budget"
    assert len(dex.sent(wait(3))) == 3  # The batch, and two of its statements.
    cursor.connection.close()
    dex.assert_ledger_equals_meter(cycles=3)


def test_a_frozen_worker_is_charged_for_its_statement_and_not_for_the_freeze(dex):
    script = f"""
from airflow_dex.hooks.snowflake import DexSnowflakeHook
DexSnowflakeHook(access="write", budget=5).run([{wait(2)!r}, {wait(0.5)!r}])
"""
    with subprocess.Popen([sys.executable, "-c", script]) as worker:
        until(lambda: dex.sent(wait(2)), every=0.01)
        worker.send_signal(signal.SIGSTOP)
        time.sleep(9)
        worker.send_signal(signal.SIGCONT)
        thawed = time.time()
    assert worker.returncode == 0
    charged = sum(entry["statement_seconds"] for entry in dex.entries())
    assert charged == between(dex.ran("system$wait"), dex.ran(wait(2)) + time.time() - thawed)
    dex.assert_ledger_equals_meter()


ON_A_FULL_DISK = """
import json, os, pathlib
from airflow_dex.hooks.snowflake import DexSnowflakeHook
from airflow_dex.core.ledger import reading
from airflow_dex.integration.task import settings

filler = pathlib.Path(os.environ["AIRFLOW_HOME"], "dex", "filler")
with DexSnowflakeHook(access="write", budget="1h").get_conn() as connection:
    for _ in range({statements}):
        connection.cursor().execute("select system$wait(0.001)")
    try:
        filler.write_bytes(bytes(8 << 20))
    except OSError:
        pass
kept = [path.suffix for path in filler.with_name("outbox").iterdir()]
filler.unlink()
DexSnowflakeHook(access="write").run("select system$wait(0.001)")
entries = [(entry["kind"], entry["billed_seconds"]) for entry in reading.find(settings.ledger().database)]
print(json.dumps([kept, entries, len(settings.ledger().open_windows()), os.listdir(filler.with_name("outbox"))]))
"""


@pytest.mark.parametrize("statements", [1, 300])
def test_a_settlement_outlasts_a_full_disk(dex, statements):
    own_mounts = ["unshare", "--user", "--map-root-user", "--mount"]
    if subprocess.run(["sh", "-c", " ".join([*own_mounts, "true"])], check=False).returncode:
        lacking("unshare, with user namespaces,")
    (folder := dex.folder / "dex").mkdir()
    mounted = ["sh", "-c", 'mount -t tmpfs -o size=2m small "$0" && exec "$@"', folder]
    script = ON_A_FULL_DISK.format(statements=statements)
    done = subprocess.run(
        [*own_mounts, *mounted, sys.executable, "-c", script],
        capture_output=True,
        text=True,
        env=os.environ,
        check=True,
    )

    kept, entries, still_open, left = json.loads(done.stdout.splitlines()[-1])
    assert (kept, still_open, left, [kind for kind, _ in entries]) == ([".json"], 0, [], ["settlement"] * 2)
    assert sum(seconds for _, seconds in entries) == pytest.approx(dex.sandbox.billed_seconds(XS), abs=1)
