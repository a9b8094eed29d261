"""The features that no other benchmark times, from the shell, at a usual size and at ten times that.

python -m benchmarks.features [--only WORD ...] [--seed 1]

Each run is a new process. Its processor time leaves out the sandbox's, and its elapsed time does not.
"""

from __future__ import annotations

import json
import os
import random
import re
import resource
import shlex
import subprocess
import sys
import time
from argparse import ArgumentParser
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, NamedTuple

from airflow_dex.cli.output import print_table
from airflow_dex.core.billing.budgets import TaskKey
from airflow_dex.core.ledger.ledger import Ledger
from airflow_dex.sandbox import Sandbox
from airflow_dex.tools.demo import history
from benchmarks.stage import stage

XS, TPCH, DAY = "TRANSFORMING_XS", "SNOWFLAKE_SAMPLE_DATA.TPCH_SF1", 86400
SPEND, MANIFEST = "--confirm --budget 1h", "--manifest manifest.json"
RAW, LANDING, POINTS = "--scope ANALYTICS.RAW", "--scope ANALYTICS.LANDING", "ANALYTICS.PUBLIC.POINTS"
POLICY = f"""
snowflake: {{warehouse: {XS}, dev_database: ANALYTICS, dev_schema: DBT}}
budget: {{ceiling: 2h, session_ceiling: 1000h}}
budgets: {{some: {{limit: 300 credits, per: month, dags: ["dag_1*"]}}}}
"""
DAG_FILE = """
from airflow.providers.common.sql.operators.sql import SQLExecuteQueryOperator as Sql
from airflow.providers.standard.operators.bash import BashOperator as Bash
from airflow.providers.standard.operators.python import PythonOperator as Python
from airflow.sdk import DAG, chain

def load():
    from airflow.providers.snowflake.hooks.snowflake import SnowflakeHook
    SnowflakeHook().run("call load_{n}()")

with DAG("dag_{n}", tags=["team_{team}"]):
    chain({tasks}, Bash(task_id="away", bash_command="ssh etl snowsql -f {n}.sql"))
"""
DAG_TASKS = (
    'Sql(task_id="t{0}", conn_id="snowflake_default", sql="select {0}")',
    'Bash(task_id="t{0}", bash_command="dbt run --select m{0} && echo done")',
    'Python(task_id="t{0}", python_callable=load)',
)
MODELS = (
    "select id, parent_id, amount * {n} as amount, status from {0} where amount >= 0",
    "select a.id, a.parent_id, a.amount + b.amount as amount, b.status from {0} a join {1} b on a.parent_id = b.id",
    "with totals as (select parent_id, sum(amount) as total from {1} group by 1) select a.id, a.parent_id, "
    "coalesce(t.total, {n}) as amount, a.status from {0} a left join totals t on t.parent_id = a.id",
    "select id, parent_id, amount, case when amount > {n} then 'large' else status end as status from {0}",
)
OPERATOR = """
from types import SimpleNamespace
from airflow_dex.operators.explore import DexProfileOperator
ti = SimpleNamespace(dag_id="d", run_id="r", task_id="t", map_index=-1, try_number=1)
ti.xcom_push = lambda key, value: None
print({}.execute(dict(ti=ti)))
"""


@dataclass
class World:
    """What the inputs of one size are made in. The commands run in `home`."""

    sandbox: Sandbox
    home: Path
    seed: int
    rng: random.Random = field(default_factory=random.Random)
    made: set[object] = field(default_factory=set)

    def make(self, inputs: Callable[[World, int], None], count: int) -> None:
        """Make the inputs once, and the same whichever others have been made."""
        if inputs not in self.made:
            self.made.add(inputs)
            self.rng.seed(self.seed)
            inputs(self, count)

    @property
    def ledger(self) -> Ledger:
        return Ledger(f"sqlite:///{self.home}/dex/ledger.db")

    def write(self, name: str, text: str) -> None:
        (self.home / name).parent.mkdir(parents=True, exist_ok=True)
        (self.home / name).write_text(text)

    def sql(self, *statements: str) -> Any:
        cursor = self.sandbox.connect().cursor()
        for statement in statements:
            cursor.execute(statement)
        return cursor.fetchall()


def nothing(world: World, count: int) -> None:
    pass


def dags(world: World, count: int) -> None:
    """A file for each DAG, with 4 to 16 tasks, of which one is out of reach. Each DAG has an override."""
    for n in range(count):
        tasks = ", ".join(world.rng.choice(DAG_TASKS).format(t) for t in range(world.rng.randint(3, 15)))
        world.write(f"many/dag_{n}.py", DAG_FILE.format(n=n, team=n % 7, tasks=tasks))
    overrides = (f"  - {{dags: dag_{n}, tasks: 't*', budget: {{ceiling: {n + 1}m}}}}\n" for n in range(count))
    world.write("many.yml", f"{POLICY}overrides:\n{''.join(overrides)}")


def models(world: World, count: int) -> None:
    """A built dbt project, as its manifest. A fifth of the models read a source, and half of the rest have a join."""
    from tests.dbt_tools.support import node, source, write_manifest

    columns = "n_nationkey as id, n_regionkey as parent_id, n_nationkey as amount, n_name as status"
    nodes, relations = [], [f"dbt.m{n}" for n in range(count)]
    for n in range(count):
        if n < count // 5:
            code, parents = f"select * from {{{{ source('tpch', 's{n}') }}}}", [f"source.small.s{n}"]
            nodes.append(source(f"s{n}", "ANALYTICS.LANDING"))
            relations.append(f"landing.s{n}")
        else:
            template = world.rng.choice(MODELS)
            parents = [f"m{world.rng.randrange(n)}" for slot in ("{0}", "{1}") if slot in template]
            code = template.format(*(f"{{{{ ref('{name}') }}}}" for name in parents), n=n % 9 + 1)
        test = node(f"unique_m{n}", parents=[f"m{n}"], kind="test")
        nodes += [node(f"m{n}", code, sorted(set(parents))), test]
    builds = (f"create table {name} as select {columns} from {TPCH}.nation" for name in relations)
    world.sql("create schema dbt", "create schema landing", *builds)
    write_manifest(world.home, *nodes)


def mutable_model(world: World, count: int) -> None:
    """A real dbt project, whose one model has a column and a test for every five mutants."""
    from tests.support.dbt_project import write_project

    columns = [
        f"case when o_totalprice > {world.rng.randrange(10**5)} and o_custkey < {world.rng.randrange(1000)} "
        f"then o_totalprice * 2 + 1 else coalesce(o_shippriority, 0) end as c{n}"
        for n in range(count // 2)
    ]
    tests = [{"name": f"c{n}", "data_tests": ["not_null"]} for n in range(count // 5)]
    files = {"models/schema.yml": json.dumps({"version": 2, "models": [{"name": "wide", "columns": tests}]})}
    write_project(world.home, files | {"models/wide.sql": f"select {', '.join(columns)} from {TPCH}.orders"})


def tables(world: World, count: int) -> None:
    """Tables of 1,500 rows and 6 to 20 columns. Each refers to an earlier one."""
    kinds = ("c_acctbal", "c_mktsegment", "c_comment", "c_nationkey", "dateadd(day, c_custkey, '2020-01-01')")
    world.sql("create schema raw")
    for n in range(count):
        columns = [f"{world.rng.choice(kinds)} as f{c}" for c in range(world.rng.randint(4, 18))]
        keys = f"c_custkey as id, c_nationkey + 1 as thing{world.rng.randrange(n or 1)}_id"
        world.sql(f"create table raw.thing{n} as select {keys}, {', '.join(columns)} from {TPCH}.customer")


def drift(world: World, count: int) -> None:
    """A baseline of the models' sources, after which every other one loses a column."""
    world.make(models, count)
    run(world, f"snapshot {LANDING}")
    world.sql(*(f"alter table landing.s{n} drop column status" for n in range(0, count // 5, 2)))


def rows(world: World, count: int) -> None:
    """A profiled table of measurements, in four groups."""
    columns = (
        f"mod(l_orderkey, 4) * {world.rng.randint(5, 50)} + mod(l_partkey, {7 + n}) as x{n}" for n in range(6)
    )
    world.sql(f"create table points as select {', '.join(columns)} from {TPCH}.lineitem")
    run(world, f"profile ANALYTICS.PUBLIC.POINTS {SPEND}")


def script(world: World, count: int) -> None:
    """A file of reads, and a client that sends them."""
    read = f"select o_orderstatus, sum(o_totalprice) from {TPCH}.orders where o_custkey < {{}} group by 1;\n"
    world.write("script.sql", "".join(read.format(world.rng.randrange(1500)) for _ in range(count)))
    client = (
        "import snowflake.connector as c; print(len(c.connect().execute_string(open('script.sql').read())))"
    )
    world.write("client.py", client)


def week(world: World, count: int) -> None:
    """Six days of tasks, in the ledger and in Snowflake's history. One in ten is a serverless task graph.

    Each statement ran a little longer than the ledger has it, and other people ran a fifth as many.
    """
    [(region, name)] = world.sql("select current_region(), current_account()")
    world.sql("create task root as select 1", "create task child after root as select 2")
    tasks, graphs, since, rng = [], [], time.time() - 6.5 * DAY, world.rng
    for n in range(count):
        key = TaskKey(f"dag_{n % 50}", f"run_{n // 500}", f"task_{n // 50 % 10}")
        task = history.Task(since + 6 * DAY * (n + rng.random() / 2) / count, rng.uniform(2, 40), key)
        if n % 10:
            tasks.append(replace(task, sessions=(n + 1000,)))
            world.sandbox.add_history(XS, task.start, task.seconds + 2, session_id=n + 1000)
        else:
            graphs.append(task)
            world.sandbox.add_task_history("root", task.start + 1, dict.fromkeys(("ROOT", "CHILD"), 1))
        if n % 5 == 0:
            world.sandbox.add_history(XS, since + rng.uniform(0, 3 * DAY), 5, session_id=7, user="ANALYST")
    history.run(world.ledger, tasks, XS, account=f"{region}.{name}")
    history.run(world.ledger, graphs, "SERVERLESS:ANALYTICS.PUBLIC.ROOT", 0, 32, f"{region}.{name}")


def entries(world: World, count: int) -> None:
    """The hundred days of `pages`, of which the past ones have been summed."""
    from benchmarks import pages

    with world.ledger.transaction(pages.NOW, patient=True) as transaction:
        for entry in pages.entries(count):
            transaction.append(entry)
    pages.days.up_to_date(world.ledger.database, range(int(pages.NOW // DAY)))


class Feature(NamedTuple):
    name: str
    inputs: Callable[[World, int], None]
    size: int
    """The usual size, or 0 if the feature has none."""
    command: str
    """The words after `airflow-dex`, or a call of an operator. Here and in `proof`, {n} is the size."""
    proof: str
    """A pattern that the output must have. {last} is one less than the size."""
    status: int = 0


MUTATE = f"mutate wide --project-dir project --max-mutants {{n}} {SPEND}"
PROFILE_TASK = "DexProfileOperator(task_id='t', scope='ANALYTICS.RAW', refresh=True)"
RECONCILE = f"reconcile --tolerance 0.2 {SPEND}"
FEATURES = (
    Feature("setup-sql", nothing, 0, "setup-sql", "(?i)create role"),
    Feature("doctor", nothing, 0, "doctor", "warehouse +ok"),
    Feature("doctor, DAGs", dags, 50, "doctor --dags-folder many --config many.yml", "reach +warning"),
    Feature("ungated, DAGs", dags, 50, "ungated many", r"{n} task\(s\) in {n} DAG", 1),
    Feature("policy, overrides", dags, 50, "policy --config many.yml --dag dag_7 --task t1", "8 ?m"),
    Feature("doctor, models", models, 100, f"doctor {MANIFEST}", "guard +ok"),
    Feature("verify, models", models, 100, f"verify {MANIFEST} {SPEND}", r"(?s)(\nm\d+ .*?){{{n}}}"),
    Feature("check, models", drift, 100, f"check {MANIFEST} {LANDING}", "STATUS", 1),
    Feature("mutate, mutants", mutable_model, 5, MUTATE, r"\d+ survived", 1),
    Feature("profile, tables", tables, 10, f"profile {RAW} {SPEND}", "THING{last}"),
    Feature("relationships --verify, tables", tables, 10, f"relationships --verify {RAW} {SPEND}", "THING{last}"),
    Feature("DexProfileOperator, tables", tables, 10, PROFILE_TASK, "THING{last}"),
    Feature("query, rows", rows, 1000, f"query 'select * from {POINTS}' --max-rows {{n}} {SPEND}", r"(.*\n){{{n}}}"),
    Feature("cluster, rows", rows, 5000, f"cluster {POINTS} --sample-rows {{n}} {SPEND}", "X5"),
    Feature("guard, statements", script, 30, "guard script.sql", r"(?m)^ *{n} "),
    Feature("estimate, statements", script, 30, "estimate script.sql", rf"(?s)({XS}.*?){{{{{{n}}}}}}"),
    Feature("exec, statements", script, 30, f"exec {SPEND} -- {sys.executable} client.py", "(?m)^{n}$"),
    Feature("reconcile, tasks", week, 500, RECONCILE, "SERVERLESS.*yes"),
    Feature("reconcile --apply, tasks", week, 500, f"{RECONCILE} --apply", r"SERVERLESS.* -\d\S+ +yes"),
    Feature("report --csv, entries", entries, 5000, "report --csv --by model", "model.dag_9.task_7"),
    Feature("report --compare, entries", entries, 5000, "report --compare", "dag_9"),
    Feature("ledger export, entries", entries, 5000, "ledger export", r"(.*\n){{{n}}}"),
    Feature("top-up, entries", entries, 5000, "top-up budgets.some '5 credits' --why test --confirm", "5 credits"),
    Feature("ledger prune, entries", entries, 5000, "ledger prune --before 40d --confirm", r"Deleted [1-9]"),
)  # fmt: skip
DEX = [sys.executable, "-m", "airflow_dex"]


class Timing(NamedTuple):
    elapsed: float
    processor: float
    statements: int


def run(world: World, command: str, proof: str = "", status: int = 0) -> Timing:
    """Run a command or an operator in a new process, and check that it did its work."""
    is_operator = "Operator(" in command
    words = [sys.executable, "-c", OPERATOR.format(command)] if is_operator else [*DEX, *shlex.split(command)]
    before = _readings(world)
    done = subprocess.run(words, cwd=world.home, capture_output=True, text=True, check=False)
    timing = Timing(*(after - earlier for after, earlier in zip(_readings(world), before, strict=True)))
    if done.returncode != status or not re.search(proof, done.stdout):
        raise RuntimeError(f"{command} gave {done.returncode}:\n{done.stdout[:1500]}\n{done.stderr[-1500:]}")
    return timing


def _readings(world: World) -> tuple[Any, ...]:
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return time.perf_counter(), usage.ru_utime + usage.ru_stime, len(world.sandbox.statements())


def measure(features: list[Feature], scale: int, seed: int) -> Iterator[tuple[str, Timing]]:
    with stage() as sandbox:
        world = World(sandbox, Path(os.environ["AIRFLOW_HOME"]), seed)
        world.write("dex.yml", POLICY)
        run(world, "status")  # The first command of an Airflow home is slower.
        for feature in (each for each in features if each.size or scale == 1):
            n = feature.size * scale
            world.make(feature.inputs, n)
            yield (
                feature.name,
                run(
                    world, feature.command.format(n=n), feature.proof.format(n=n, last=n - 1), feature.status
                ),
            )


def main() -> None:
    parser = ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", default=[""], metavar="WORD", help="features with one of these")
    parser.add_argument("--seed", type=int, default=2)
    args = parser.parse_args()
    features = [each for each in FEATURES if any(word in each.name for word in args.only)]
    usual, large = (dict(measure(features, scale, args.seed)) for scale in (1, 10))
    table = []
    for name, _, size, *_ in features:
        both = [usual[name], *([large[name]] if size else [])]
        cells = [
            " / ".join(f"{each:,.{digits}f}" for each in figures)
            for figures, digits in zip(zip(*both, strict=True), (1, 1, 0), strict=True)
        ]
        ratio = f"{large[name].processor / usual[name].processor:.1f}" if size else ""
        table.append([name, f"{size:,} / {10 * size:,}" if size else "", *cells, ratio])
    print_table(["Feature", ">Size", ">Elapsed s", ">Processor s", ">Statements", ">Processor ratio"], table)


if __name__ == "__main__":
    main()
