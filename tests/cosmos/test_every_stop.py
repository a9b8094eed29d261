"""Real dbt is stopped after each statement of each kind of node, and every table is as it was or as it should become.

One project has a copy of each node for each of its statements, and a plugin holds each copy after another one. So one
stop meets them all. What a table should become is what dbt makes of it in observe mode, where nothing is rewritten.

CI takes a seeded sample of the copies and of the cases. DEX_FULL=1 takes all.
"""

import itertools
import os
import random
import shutil
import subprocess
import sys
import time
from collections import Counter
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path
from typing import NamedTuple

import psutil
import pytest
from airflow import settings as airflow_settings
from snowflake.connector.errors import ProgrammingError

from tests.dbt_tools.support import IS_FULL
from tests.support import virtualenvs
from tests.support.dbt_project import IMPORTS, mapped, model, write_project
from tests.support.deployment import _create_airflow_database, dag_source
from tests.support.programs import until

PATIENCE = 400 if IS_FULL else 150
YEAR = datetime.now(UTC).year
ROWS = " union all ".join(
    f"select {n} id, '{YEAR - n}-01-01'::timestamp_ntz as at, '{{note}}' note" for n in range(3)
)
OLD = f"{ROWS.format(note='old')} union all select 9, '{YEAR - 2}-01-01'::timestamp_ntz, 'old'"
NEW, AS_BATCHES = "select * from analytics.public.fresh", "select * from {{ source('raw', 'fresh') }}"
CSV = f"id,at,note\n{''.join(f'{n},{YEAR}-01-01 00:00:00,new{chr(10)}' for n in range(5))}"
BATCHES = {
    "materialized": "incremental",
    "incremental_strategy": "microbatch",
    "event_time": "at",
    "batch_size": "year",
    "begin": f"{YEAR - 2}-01-01",
}
MACROS = """
{% macro get_batch_size() %}{{ return(2) }}{% endmacro %}
{% macro get_incremental_stepwise_sql(arguments) %}
  delete from {{ arguments.target_relation }};
  insert into {{ arguments.target_relation }} select * from {{ arguments.temp_relation }}
{% endmacro %}
"""
SOURCES = "sources: [{name: raw, schema: public, tables: [{name: fresh, config: {event_time: at}}]}]"
NOT_YET = "{% if is_incremental() %} where (id, note) not in (select id, note from {{ this }}) {% endif %}"
SNAPSHOT = """{% snapshot NAME %}
{{ config(target_schema='public', unique_key='id', strategy='check', check_cols=['note']) }}
select * from analytics.public.fresh
{% endsnapshot %}"""


class Kind(NamedTuple):
    path: str
    text: str
    old: str = f"create table NAME as {OLD}"


def incremental(strategy, select=NEW, **more):
    return Kind(
        "models/NAME.sql", model(select, materialized="incremental", incremental_strategy=strategy, **more)
    )


VIEW = f"create view NAME as {OLD}"
KINDS = {
    "new_seed": Kind("seeds/NAME.csv", CSV, ""),
    "seed": Kind("seeds/NAME.csv", CSV),
    "empty_seed": Kind("seeds/NAME.csv", "id,at,note\n"),
    "refreshed_seed": Kind("seeds/refreshed/NAME.csv", CSV),
    "a_table": Kind("models/NAME.sql", model(NEW)),
    "a_view": Kind("models/NAME.sql", model(NEW, materialized="view"), VIEW),
    "view_to_table": Kind("models/NAME.sql", model(NEW, cluster_by=["id"]), VIEW),
    "table_to_view": Kind("models/NAME.sql", model(NEW, materialized="view")),
    "merged": incremental("merge", unique_key="id"),
    "appended": incremental("append", NEW + NOT_YET),
    "deleted_and_inserted": incremental("delete+insert", unique_key="id"),
    "overwritten": incremental("insert_overwrite"),
    "stepwise": incremental("stepwise"),
    "refreshed_increment": incremental("merge", unique_key="id", full_refresh=True),
    "batches": Kind("models/NAME.sql", model(AS_BATCHES, **BATCHES, lookback=2)),
    "new_batches": Kind("models/NAME.sql", model(AS_BATCHES, **BATCHES), ""),
    "view_to_batches": Kind("models/NAME.sql", model(AS_BATCHES, **BATCHES), VIEW),
    "refreshed_batches": Kind(
        "models/NAME.sql",
        model(
            AS_BATCHES
            + NOT_YET.replace("is_incremental()", f"model.batch and model.batch.id > '{YEAR - 2}'"),
            **BATCHES,
            full_refresh=True,
            copy_grants=True,
            persist_docs={"relation": True},
        ),
    ),
    "a_snapshot": Kind(
        "snapshots/NAME.sql",
        SNAPSHOT,
        "create table NAME as select *, md5(id::text) dbt_scd_id, at dbt_updated_at, at dbt_valid_from, "
        f"null::timestamp_ntz dbt_valid_to from ({OLD})",
    ),
    "failures": Kind("tests/NAME.sql", "{{ config(store_failures=true, severity='warn') }}" + NEW),
}
SHARED = {
    "macros/all.sql": MACROS + "{% macro generate_schema_name(custom, node) %}public{% endmacro %}",
    "models/sources.yml": SOURCES,
    "models/late.sql": model(NEW),
    "dbt_project.yml": "seeds: {small: {refreshed: {+full_refresh: true}}}",
}
RUN_DAG = (
    "import runpy, sys; [dag] = runpy.run_path(sys.argv[1])['dags']; sys.exit(dag.test().state != 'success')"
)


class Stage:
    """A project with these nodes, and their tables as they were."""

    def __init__(self, dex, version, names):
        self.dex, self.names, self.signals = dex, names, dex.folder / "signals"
        self._dbt = virtualenvs.build({"1.10": "dbt-1.10", "1.12": "dbt"}[version]) / "bin/dbt"
        kinds = {name: KINDS[name.partition("__")[0]] for name in names}
        files = {
            kind.path.replace("NAME", name): kind.text.replace("NAME", name) for name, kind in kinds.items()
        }
        for folder in (self.signals, dex.folder / "project"):
            shutil.rmtree(folder, ignore_errors=True)
        self.signals.mkdir()
        self.project = write_project(dex.folder, files | SHARED)
        self._admin(
            f"create or replace table fresh as {ROWS.format(note='new')}",
            *(kind.old.replace("NAME", name) for name, kind in kinds.items() if kind.old),
        )

    def start(self, through):
        threads = ["--threads", str(2 * len(self.names) + 4)]
        env = {"PYTHONPATH": str(Path(__file__).with_name("pausing")), "DEX_PAUSING": str(self.signals)}
        command = [
            "-m",
            "airflow_dex",
            "exec",
            "--confirm",
            "--budget",
            "3000",
            "--",
            self._dbt,
            "build",
            *threads,
        ]
        if through == "cosmos":
            _create_airflow_database()
            body = f"""{IMPORTS}
DbtBuildLocalOperator(task_id="build", project_dir={str(self.project)!r}, profile_config={mapped()}, env={env},
    dbt_executable_path={str(self._dbt)!r}, invocation_mode=InvocationMode.SUBPROCESS, dbt_cmd_flags={threads},
    install_deps=False, emit_datasets=False, should_store_compiled_sql=False, append_env=True)
"""
            (file := self.dex.folder / "dags/stops.py").parent.mkdir(exist_ok=True)
            file.write_text(dag_source("stops", body).replace("}):", "}) as dag:", 1) + "dags = [dag]")
            command, env = (
                ["-c", RUN_DAG, file],
                {"AIRFLOW__DATABASE__SQL_ALCHEMY_CONN": self._own_database()},
            )
        with (self.dex.folder / "task.log").open("a") as log:
            return psutil.Popen(
                [sys.executable, *command],
                cwd=self.project,
                env=os.environ | env,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
            )

    def run(self, through):
        (self.signals / "go").touch()
        task = self.start(through)
        try:
            assert task.wait(PATIENCE) == 0, self.log
        finally:
            _kill(_family(task))

    @property
    def log(self):
        return (self.dex.folder / "task.log").read_text()[-6000:]

    def contents(self):
        found = dict.fromkeys(self.names)
        with self.dex.sandbox.connect() as connection:
            connection.cursor().execute("use warehouse peek")
            for name in self.names:
                with suppress(ProgrammingError):
                    found[name] = sorted(connection.cursor().execute(f"select id, note from {name}"))
        return found

    def _admin(self, *statements):
        self.dex.admin("create warehouse if not exists peek", "use warehouse peek", *statements)

    def _own_database(self):
        if not (copy := self.dex.folder / "airflow.db").exists():
            with airflow_settings.engine.connect() as connection:
                connection.exec_driver_sql("vacuum into ?", (str(copy),))
        return f"sqlite:///{copy}"


def _family(task):
    return [task, *task.children(recursive=True)] if task.poll() is None else []


def _kill(processes):
    for process in processes:
        with suppress(psutil.NoSuchProcess):
            process.kill()


_unstopped = {}


def unstopped(dex, version):
    """Each kind's number of statements, and its contents after a run."""
    if version not in _unstopped:
        dex.policy(budget={"mode": "observe", "ceiling": 3000})
        stage = Stage(dex, version, list(KINDS))
        stage.run("command")
        _unstopped[version] = Counter((stage.signals / "sent").read_text().split()), stage.contents()
    return _unstopped[version]


def is_whole(name, rows, old, new):
    if name.startswith("batches"):  # The rows with ids 2 and 9 are in one batch.
        batches = [
            [[row for row in each if row[0] in ids] for each in (rows, old, new)]
            for ids in ([0], [1], [2, 9])
        ]
        return all(batch in both for batch, *both in batches)
    return rows in (old, new)


CASES = list(
    itertools.product(["1.10", "1.12"], ["cosmos", "command"], [0, 6], ["sigterm", "sigkill", "dbt_dies"])
)
SAMPLE = [("1.12", "cosmos", 6, "sigterm")]


@pytest.mark.timeout(1200)
@pytest.mark.parametrize(("version", "through", "pause", "stop"), CASES if IS_FULL else SAMPLE)
def test_every_table_is_old_or_new_and_the_same_command_finishes_it(dex, version, through, pause, stop):
    counts, built = unstopped(dex, version)
    assert all(counts[kind] and built[kind] is not None for kind in KINDS)
    pick = random.Random(f"{version} {through}").randint
    numbers = {kind: range(1, counts[kind] + 1) if IS_FULL else [pick(1, counts[kind])] for kind in KINDS}
    stage = Stage(dex, version, [f"{kind}__{number}" for kind in KINDS for number in numbers[kind]])
    old, new = stage.contents(), {name: built[name.partition("__")[0]] for name in stage.names}
    dex.policy(budget={"ceiling": 3000})

    task = stage.start(through)
    try:
        until(
            lambda: task.poll() is not None or len(list(stage.signals.glob("*.held"))) == len(new),
            PATIENCE,
            0.5,
        )
        assert task.poll() is None, stage.log
        if pause:
            (stage.signals / "late").touch()
            time.sleep(pause)
    finally:
        family = _family(task)
        _kill({"sigterm": [], "sigkill": family, "dbt_dies": family[1:]}[stop])
        if stop == "sigterm":
            task.terminate()
        (stage.signals / "go").touch()
    assert task.wait(PATIENCE) != 0
    stopped = stage.contents()
    assert {
        name: rows for name, rows in stopped.items() if not is_whole(name, rows, old[name], new[name])
    } == {}
    assert stopped != new

    stage.run(through)
    assert stage.contents() == new
    assert [row[1] for row in dex.admin("show objects like '%__DEX_%' in schema analytics.public")] == []
