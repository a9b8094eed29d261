"""Installing the package changes nothing for DAGs that do not use it."""

import json
import os
import subprocess
import sys
import sysconfig
from pathlib import Path

ENDS_IN_TRIGGER = """
from datetime import timedelta
from airflow.sdk import DAG
from airflow.providers.standard.sensors.time_delta import TimeDeltaSensor

with DAG("ends_in_trigger"):
    TimeDeltaSensor(task_id="wait", delta=timedelta(1), deferrable=True, end_from_trigger=True)
"""
PROGRAM = """
import json, os, site, sys
from pathlib import Path

packages, ours, result, *switches = sys.argv[1:]
site.addsitedir(packages)

def stay_offline(event, arguments):
    if event in ("socket.connect", "socket.sendto", "socket.getaddrinfo", "socket.gethostbyname"):
        raise OSError("This test has no network.")

sys.addaudithook(stay_offline)
from airflow.dag_processing.dagbag import DagBag

found = []
for switch in switches:
    os.environ["AIRFLOW__DEX__GATE_ALL"] = switch
    bags = [DagBag(folder) for folder in [ours, *sorted(Path(packages, "airflow").rglob("example_dags"))]]
    errors = {Path(file).name: text.splitlines()[-1] for bag in bags for file, text in bag.import_errors.items()}
    found.append({"dags": sorted(name for bag in bags for name in bag.dags), "errors": errors})
Path(result).write_text(json.dumps(["airflow_dex" in sys.modules, found]))
"""


def test_example_dags_import_as_they_do_without_the_package(tmp_path):
    (dags := tmp_path / "dags").mkdir()
    (dags / "ends_in_trigger.py").write_text(ENDS_IN_TRIGGER)
    (dags / "dex.yml").write_text("budget: {mode: observe}")

    def parse(left_out, *switches):
        packages = tmp_path / "-".join(left_out)
        packages.mkdir()
        for entry in Path(sysconfig.get_path("purelib")).iterdir():
            if not any(name in entry.name for name in left_out):
                (packages / entry.name).symlink_to(entry)
        result = tmp_path / "result.json"
        command = [sys.executable, "-I", "-S", "-c", PROGRAM, packages, dags, result, *switches]
        env = {**os.environ, "AIRFLOW_HOME": str(tmp_path)}
        done = subprocess.run(command, env=env, capture_output=True, text=True, check=False)
        assert done.returncode == 0, done.stderr
        return json.loads(result.read_text())

    # Cosmos has listeners of its own, which would hide one of ours.
    was_loaded, [stock] = parse(["cosmos", "airflow_dex"], "False")
    assert not was_loaded
    assert {"ends_in_trigger", "tutorial", "example_sensors"} <= set(stock["dags"])
    assert parse(["cosmos"], "False", "True") == [True, [stock, stock]]
