"""A dbt project's run over the tables in memory: through the real gate, or straight to the tables."""

import itertools
import json
import random
from collections import Counter
from dataclasses import dataclass
from functools import partial
from types import SimpleNamespace

from airflow_dex.core.billing.budgets import TaskKey
from airflow_dex.core.gate.gate import Gate
from airflow_dex.core.gate.session import Reply, Rules
from airflow_dex.core.ledger import schema
from airflow_dex.core.ledger.ledger import Ledger
from airflow_dex.core.policy.model import Policy
from airflow_dex.core.reuse.session import SessionReuse
from airflow_dex.core.reuse.task import TaskReuse
from airflow_dex.core.snowflake import assumptions
from airflow_dex.core.warehouses.suspending import suspend
from airflow_dex.executions import connector
from airflow_dex.executions.dbt.invocation import Invocation
from airflow_dex.executions.dbt.relations import Unfinished
from airflow_dex.executions.dbt.sessions import DbtSessions
from tests.reuse import tables
from tests.simulation.account import Account
from tests.simulation.network import Network
from tests.simulation.worker import Worker
from tests.simulation.world import World

POLICY = Policy.model_validate(
    {"snowflake": {"warehouse": "XS"}, "budget": {"ceiling": "30m", "session_ceiling": "100h"}}
)


@dataclass(frozen=True)
class Node:
    name: str
    kind: str
    """table, view, seed, test, merge or snapshot; or sql, which is a SQL task's table."""
    parents: tuple = ()
    value: str = "value"
    rows: tuple = ()
    """A seed's."""
    grants: tuple = ()
    writes_in_hook: bool = False
    seconds: float = 1.0
    fresh_for: int = 0
    """In hours."""

    @property
    def id(self):
        return f"{self.kind if self.kind in ('seed', 'test', 'snapshot') else 'model'}.p.{self.name}"

    def statements(self, exists, full_refresh=False):
        """As dbt would send them."""
        this, scratch = f"D.S.{self.name}", f"D.S.{self.name}__dbt_tmp"
        query = f"select id, {self.value} from {' join '.join(f'D.S.{name}' for name in self.parents)}"
        if self.kind == "test":
            return [f"select count(*) as failures from D.S.{self.parents[0]} dbt_internal_test"]
        if self.kind == "seed":
            first, *rest = (f"({key}, {value})" for key, value in self.rows)
            sent = [f"drop table if exists {this}"] * (exists and full_refresh)
            sent += [f"create table {this} (id int, value int)"] * (full_refresh or not exists)
            sent += ["begin", f"insert overwrite into {this} values {first}"]
            sent += [*(f"insert into {this} values {row}" for row in rest), "commit"]
        elif self.kind in ("merge", "snapshot") and exists and not full_refresh:
            kind = "view" if self.kind == "merge" else "table"
            newer = f"{query} where id > (select max(id) from {this})"
            sent = [f"create or replace temporary {kind} {scratch} as ({newer})", "begin"]
            sent += [f"merge into {this} using {scratch} on 1 = 1 when not matched then insert values (1)"]
            sent += ["commit", f"drop {kind} if exists {scratch}"]
        else:
            sent = [f"create or replace {'view' if self.kind == 'view' else 'table'} {this} as ({query})"]
        sent += [f"update {this} set value = value + 1"] * self.writes_in_hook
        return sent + [f"grant select on {this} to {role}" for role in self.grants]


class Stage:
    """What the runs share: the time, the account, the tables and the ledger. It is also a worker's schedule."""

    def __init__(self, seed, folder, readings=None, ledger=None):
        self.random, self.world, self.folder = random.Random(seed), World(), folder
        self.account = Account(self.world, self.random, assumptions.readings(readings))
        self.account.inherited_timeout = None
        self.data, self.ledger = (
            tables.Data(self.account.readings),
            ledger or Ledger(f"sqlite:///{folder}/ledger.db"),
        )
        with self.ledger.database.transaction() as batch:
            batch.write(schema.builds.delete())
        self.ids, self.workers, self.seen = itertools.count(), [], Counter()
        self.faults = self.slow = False
        self.network = Network(self.world, self.random)
        self.folders = itertools.cycle(range(4))  # More than there are runs at once.
        self.round_trip = 0.08


class Run(Worker):
    """One task. With no `warehouse`, the gate reserves nothing, and a statement only takes its time."""

    def __init__(
        self,
        stage,
        nodes,
        *,
        full_refresh=False,
        warehouse=None,
        on_skip=None,
        reuses=True,
        run_after=None,
        is_cleared=False,
    ):
        """A run with no `run_after` is a manual one, triggered now."""
        super().__init__(stage, self._abandon)
        self._stage, self._warehouse, self._on_skip = stage, warehouse, on_skip
        self._seconds = {node.name: node.seconds for node in nodes}
        number = next(stage.ids)
        self.gate = Gate(TaskKey("d", f"r{number}", "t", -1, 1), lambda: stage.ledger, None, clock=self.clock)
        metadata, self._own = self.metadata_session(), tables.Session(stage.data)
        metadata.rows = partial(self._own_rows, metadata.rows)
        account = self.gate.add_account((), POLICY, metadata)
        self._rules = Rules(
            account, "write", POLICY.budget.ceiling, keeps_warehouse=not warehouse, reuses=reuses
        )
        self._reuse, self._sessions = TaskReuse(self.gate, lambda: stage.ledger), [self._own]
        self._reuse.must_run = "its task was cleared" if is_cleared else ""
        self._reuse.is_scheduled, self._reuse.run_after = bool(run_after), run_after or stage.world.now
        self._dbt = DbtSessions(self.gate)
        self._dbt.invocation = _invocation(stage.folder / f"run{next(stage.folders)}", nodes)
        self._dbt.is_full_refresh = full_refresh
        self._has_plugin = number % 3 > 0

    def step(self):
        self.sleep(self._stage.round_trip / 2)
        self.steps_left -= 1
        if self.steps_left == 0:
            self._stage.seen["crash"] += 1
            self.dead = True
            self._abandon()
            self.world.die()

    def _own_rows(self, of_account, sql):
        """The gate renames, swaps and drops tables in its own session."""
        if '"D"."S"' not in sql:
            return of_account(sql)
        self.step()
        try:
            return self._own.execute(sql)
        finally:
            self.step()

    def report(self, node, status):
        """As our plugin does in dbt 1."""
        try:
            if self._has_plugin and node.kind != "sql":
                self._dbt.take_report(status, {"nodes": {node.id: _declared(node)}})
        finally:
            self._own.has_been_answered()

    def client(self):
        return Client(self)

    def close(self, *, suspends=False):
        for each in list(self._dbt.sessions):
            each.end(in_order=True)
        self._dbt.close()
        self._own.has_been_answered()
        self.gate.close()
        self._reuse.write()
        if suspends:
            suspend(self.gate, self._rules.account, self._warehouse)

    def _abandon(self):
        for each in self._sessions:
            each.has_been_answered()


class Client:
    """One of dbt's threads, with its session."""

    def __init__(self, run):
        self._run, stage = run, run._stage
        self._session = run.gate.login(run._rules, run._warehouse, {})
        self._session.move_to("D", "S")
        self._server = run.log_in(self._session)
        self.tables = tables.Session(stage.data, self._work, lambda: stage.world.sleep(0.1))
        self.tables.wrote = run._own.wrote  # What the gate puts in place is this client's build.
        self._session.reuse, self.last_id = SessionReuse(run._reuse, self._session, self), "0"
        self._dbt = run._dbt.add(self._session, self._send)
        self._rows, self._states, self.report = [], [], run.report
        run._sessions.append(self.tables)

    def execute(self, node, sql):
        """The rows of its answer. Raises SqlError."""
        run, replies = self._run, []
        self._states = [self.tables.fork()] if run._on_skip else []

        def send(text, is_clients):
            reply = self._send(text)
            replies.extend([(text, reply, self._rows)] * is_clients)
            return reply

        try:
            if node.kind == "sql":
                self._dbt.execute(
                    "describe D.S.X", lambda text, _: self._send(text), connector.RequestOptions()
                )
                connector.execute(run.gate, self._session, sql, send)
            else:
                self._dbt.execute(
                    f'{sql}\n/* {{"node_id": "{node.id}"}} */', send, connector.RequestOptions()
                )
        finally:
            self.tables.has_been_answered()
        [(text, reply, rows)] = replies
        if not reply.ok:
            raise tables.SqlError(reply.message)
        if text.startswith("select") and "dbt_internal_test" not in text and run._on_skip:
            run._on_skip(node, sql, (*self._states, self.tables.fork()))
        return rows

    def _send(self, sql):
        try:
            rows = self.rows(sql)
        except tables.SqlError as error:
            return Reply(False, self.last_id, message=str(error))
        data = {
            "rowtype": [{"name": name} for name in rows[0]],
            "rowset": [list(row.values()) for row in rows],
        }
        return Reply(True, self.last_id, data=data)

    def _work(self, name):
        run = self._run
        seconds = run._seconds.get(name.removesuffix("__DBT_TMP"), 1.0)
        if run._warehouse:
            self.last_id = run._stage.account.send(run, self._server, f"insert {seconds}").query_id
        else:
            run.world.sleep(seconds)

    # As the gate's own statements

    def rows(self, sql):
        self._run._stage.seen["requests"] += 1
        self._run.step()
        try:
            if self._run._warehouse:
                self.last_id = self._run._stage.account.send(
                    self._run, self._server, sql if "TIMEOUT" in sql else "show"
                ).query_id
            self._states += (
                [self.tables.fork()] if self._states and sql.startswith("select current_role") else []
            )
            self._rows = self.tables.execute(sql)
            return self._rows
        finally:
            self._run.step()

    def result(self, query_id):
        self._run.step(), self._run.step()
        return self._rows


def build(client, nodes, *, full_refresh=False):
    """Each node in turn. Returns what became of each: a test's result, the rows that its DML affected, or "error"."""
    existing, results = set(client.tables.data.tables), {}
    for node in nodes:
        try:
            client.report(node, "started")
            answers = [
                client.execute(node, sql) for sql in node.statements(node.name in existing, full_refresh)
            ]
            client.report(node, "success")
            results[node.name] = answers[-1] if node.kind == "test" else _rows_affected(node, answers)
        except (tables.SqlError, Unfinished):
            client.tables.pending, results[node.name] = None, "error"
            client.report(node, "error")
    return results


def _rows_affected(node, answers):
    """dbt counts a seed's rows in its file, and not in Snowflake's answers."""
    counts = (count for [row] in answers for name, count in row.items() if name.startswith("number of"))
    return len(node.rows) or sum(counts)


def straight_to(data):
    """A client with no gate, which always builds."""
    session = tables.Session(data)

    def execute(node, sql):
        rows = session.execute(sql)
        session.has_been_answered()
        return rows

    return SimpleNamespace(tables=session, execute=execute, report=lambda *_: None)


def _invocation(folder, nodes):
    (folder / "target").mkdir(parents=True, exist_ok=True)
    (folder / "target/manifest.json").unlink(missing_ok=True)
    (folder / "dbt_project.yml").write_text("name: p")
    ids = {node.name: node.id for node in nodes}
    declared = {
        node.id: _declared(node)
        | {"depends_on": {"nodes": [ids[name] for name in node.parents if name in ids]}}
        for node in nodes
    }
    for node in nodes:
        if node.rows:
            (folder / f"{node.name}.csv").write_text(
                "\n".join(["id,value", *(f"{a},{b}" for a, b in node.rows)])
            )
    invocation = Invocation(["dbt", "build"], {}, folder)
    (folder / "target/manifest.json").write_text(json.dumps({"nodes": declared}))
    return invocation


def _declared(node):
    config = {
        "materialized": "incremental" if node.kind == "merge" else node.kind,
        "grants": {"select": node.grants},
        "meta": {"dex": {"fresh_for": f"{node.fresh_for}h"}} if node.fresh_for else {},
        "post-hook": [{"sql": "update {{ this }} set value = value + 1"}] * node.writes_in_hook,
    }
    return {
        "config": config,
        "original_file_path": f"{node.name}.csv",
        "raw_code": node.value,
        "relation_name": None if node.kind == "test" else f"D.S.{node.name}",
    }
