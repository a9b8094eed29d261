"""A worker loads the gate for the tasks that it forks."""

import subprocess
import sys

WORKER = """
import os, sys, uuid
import airflow
from airflow.sdk.execution_time.supervisor import WatchedSubprocess

def loaded():
    print("LOADED", *(name in sys.modules for name in ("airflow_dex.core.gate.gate", "snowflake.connector")))

for _ in range(2):
    os.waitpid(os.fork() or os._exit(0), 0)
loaded()
for _ in range(2):
    os.waitpid(WatchedSubprocess.start(target=lambda: os._exit(0), id=uuid.uuid4()).pid, 0)
    loaded()
"""


def test_only_from_its_second_task_and_without_the_connector():
    done = subprocess.run([sys.executable, "-c", WORKER], capture_output=True, text=True, check=False)
    lines = [line for line in done.stdout.splitlines() if line.startswith("LOADED")]
    assert lines == ["LOADED False False", "LOADED False False", "LOADED True False"], done.stderr
