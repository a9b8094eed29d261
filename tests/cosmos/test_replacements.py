"""Replacements under a dbt that tells no results, and what other tasks make of them. Its statements are sent by hand."""

import json
import subprocess
import sys
import time

import httpx
import pytest
from snowflake.connector.errors import Error

from airflow_dex.core.gate.session import Reply
from airflow_dex.core.gate.tries import Processes
from airflow_dex.executions.dbt.invocation import Invocation
from airflow_dex.executions.dbt.leftovers import Leftovers
from airflow_dex.executions.dbt.relations import Relations, Unfinished
from airflow_dex.executions.dbt.statements import Statement
from tests.proxy.conftest import Served
from tests.support.deployment import XS

S, M = "analytics.public.s", "analytics.public.m"
OLD, NEW = [(1, "old")], [(2, "new")]
REFRESH = (f"drop table if exists {S} cascade", f"create table {S} (id int, note text)")
BATCH = ("begin", f"insert into {S} values (2, 'new')", "commit")
RELOAD = ("begin", f"truncate table {S}", "commit")
FIRST_BATCH = f"create or replace transient table {M} as select 2 id, 'new' note"
PROCEDURE = "() returns string language python runtime_version = '3.11' handler = 'main' as $$ pass $$"
NODES = {
    "seed.small.s": {"relation_name": S},
    "model.small.v": {"depends_on": {"nodes": ["seed.small.s"]}},
    "model.small.child": {"depends_on": {"nodes": ["model.small.v"]}},
    "model.small.other": {},
    "model.small.m": {
        "relation_name": M,
        "config": {"materialized": "incremental", "incremental_strategy": "microbatch"},
    },
}


class Dbt:
    def __init__(self, dex, *, has_manifest=True, process=None):
        """`process` is the id of another process, in whose name its windows are opened."""
        self.served = Served(dex)
        self.gate, self._target = self.served.context.gate, dex.folder / f"run{id(self)}" / "target"
        if process:
            self.gate.tries.processes.own = f"{self.gate.tries.processes.own.rpartition('/')[0]}/{process}"
        if has_manifest:
            self._target.mkdir(parents=True)
            self.served.proxy.dbt.invocation = Invocation(["dbt"], {}, self._target.parent)
            (self._target / "manifest.json").write_text(json.dumps({"nodes": NODES}))

    def thread(self, node):
        cursor = self.served.connect(application="dbt", warehouse=XS).cursor()
        return lambda *sent, node=node: [
            cursor.execute(f'{sql}\n/* {{"node_id": "{node}"}} */').fetchall() for sql in sent
        ][-1]

    def end(self, **statuses):
        results = [
            {"unique_id": key, "status": statuses[name]}
            for key in NODES
            if (name := key.split(".")[2]) in statuses
        ]
        if results:
            (self._target / "run_results.json").write_text(json.dumps({"results": results}))
        self.served.proxy.dbt.read_results()
        self.served.proxy.close(succeeded=True)

    def stop(self):
        self.gate.stop()
        self.served.proxy.close()


@pytest.fixture(autouse=True)
def old_tables(dex):
    dex.admin(*(f"create table {name} as select 1 id, 'old' note" for name in "sm"))


def tables(dex, name):
    """The rows of the relation and of its spares, each under the start of its suffix."""
    names = [row[1] for row in dex.admin(f"show objects like '{name}%' in schema analytics.public")]
    return {"".join(each.split("_")[3:4]): dex.peek(f"select id, note from {each}") for each in names}


@pytest.mark.parametrize("start", [REFRESH, RELOAD])
@pytest.mark.parametrize(("starts", "rows"), [("other", OLD), ("child", NEW)])
def test_only_a_node_that_depends_on_a_seed_proves_it(dex, start, starts, rows):
    dbt = Dbt(dex)
    dbt.thread("seed.small.s")(*start, *BATCH)
    dbt.thread(f"model.small.{starts}")("select 1")
    assert tables(dex, "s")[""] == rows
    dbt.stop()
    assert tables(dex, "s") == {"": rows}


@pytest.mark.parametrize("start", [REFRESH, RELOAD])
@pytest.mark.parametrize(
    ("query", "left"), [("select 1", {"": OLD}), (f"select * from {S}", {"": NEW, "KEPT": OLD})]
)
def test_with_no_manifest_any_node_sees_the_seed_and_a_stop_puts_it_back_unless_it_was_read(
    dex, start, query, left, caplog
):
    dbt = Dbt(dex, has_manifest=False)
    dbt.thread("seed.small.s")(*start, *BATCH)
    dbt.thread("model.small.other")(query)
    assert tables(dex, "s") == {"": NEW, "SAVED": OLD}
    dbt.stop()
    assert (tables(dex, "s"), "for you to drop" in caplog.text) == (left, "KEPT" in left)


def test_a_seed_that_goes_on_after_it_was_read_was_not_whole(dex):
    dbt = Dbt(dex, has_manifest=False)
    (seed := dbt.thread("seed.small.s"))(*REFRESH)
    assert dbt.thread("model.small.other")(f"select * from {S}") == []
    seed(*BATCH)
    dbt.stop()
    assert tables(dex, "s") == {"": OLD}


@pytest.mark.parametrize(
    ("statuses", "left"),
    [
        ({"s": "success"}, {"": NEW}),
        ({"s": "error"}, {"": OLD}),
        ({"other": "success"}, {"": NEW, "KEPT": OLD}),
    ],
)
@pytest.mark.parametrize("start", [REFRESH, RELOAD])
def test_only_its_own_result_decides_a_seed(dex, start, statuses, left):
    dbt = Dbt(dex)
    dbt.thread("seed.small.s")(*start, *BATCH)
    dbt.end(**statuses)
    assert tables(dex, "s") == left


def test_a_seed_with_the_longest_name_is_protected(dex):
    dex.admin(f"create table {'x' * 255} as select 1 id, 'old' note")
    (dbt := Dbt(dex, has_manifest=False)).thread("seed.small.s")(
        *(sql.replace(S, S[:-1] + "x" * 255) for sql in REFRESH)
    )
    dbt.stop()
    assert tables(dex, "x") == {"": OLD}


def test_a_load_that_the_proxy_does_not_know_keeps_the_old_table_until_its_result(dex):
    dbt = Dbt(dex)
    with pytest.raises(Error):
        dbt.thread("seed.small.s")(*REFRESH, "create temporary stage loading", f"copy into {S} from @missing")
    assert tables(dex, "s") == {"": OLD}


def test_the_batches_after_a_failed_one_do_not_reach_the_old_table(dex):
    dbt = Dbt(dex)
    with pytest.raises(Error):
        dbt.thread("model.small.m")(FIRST_BATCH, f"insert into {M} select nonsense")
    with pytest.raises(Error, match="airflow-dex: Not every batch"):
        dbt.thread("model.small.m")(f"delete from {M} DBT_INTERNAL_TARGET where true")
    dbt.end(m="partial success")
    assert tables(dex, "m") == {"": OLD}


def test_a_batchs_end_in_the_log_is_not_its_nodes(dex):
    dbt = Dbt(dex)
    dbt.thread("model.small.m")(FIRST_BATCH)
    dbt.served.proxy.dbt.node_ended("model.small.m", succeeded=True)
    dbt.stop()
    assert tables(dex, "m") == {"": OLD}


def test_a_swap_that_gets_no_answer_loses_neither_table(dex, monkeypatch):
    def unanswered(relations, *names, swap=Relations.try_to_swap):
        swap(relations, *names)
        raise Unfinished("No answer came.")

    monkeypatch.setattr(Relations, "try_to_swap", unanswered)
    (dbt := Dbt(dex, process=ended_process())).thread("model.small.m")(FIRST_BATCH)
    dbt.end(m="success")
    assert (tables(dex, "m"), str(dbt.served.proxy.dbt.failure)) == (
        {"": NEW, "TMP": OLD},
        "No answer came.",
    )
    Dbt(dex).thread("model.small.m")("show objects in analytics.public", "select 1")
    assert tables(dex, "m") == {"": NEW, "KEPT": OLD}


@pytest.mark.parametrize("is_stopped", [True, False])
def test_dbts_own_backup_is_no_gap(dex, is_stopped):
    """That is how it makes a dynamic table of a table."""
    dbt = Dbt(dex, has_manifest=False)
    send = dbt.thread("model.small.m")
    send(
        f"create table {M}__dbt_tmp as select 2 id, 'new' note", f"alter table {M} rename to {M}__dbt_backup"
    )
    if not is_stopped:
        send(f"alter table {M}__dbt_tmp rename to {M}", f"drop table if exists {M}__dbt_backup cascade")
    dbt.stop()
    assert tables(dex, "m") == ({"": OLD, "TMP": NEW} if is_stopped else {"": NEW})


@pytest.mark.parametrize("has_manifest", [False, True])
def test_a_python_model_that_fails_leaves_the_old_relation(dex, has_manifest):
    """With the manifest it is a microbatch, whose table dbt does not drop."""
    dbt = Dbt(dex, has_manifest=has_manifest)
    drop = [] if has_manifest else [f"drop table if exists {M} cascade"]
    with pytest.raises(Error):
        dbt.thread("model.small.m")(*drop, f"with m__dbt_sp as procedure {PROCEDURE} call m__dbt_sp()")
    dbt.end()
    assert (tables(dex, "m"), bool(dex.sent("m__dbt_sp")), bool(dex.sent("__dex_saved"))) == (
        {"": OLD},
        True,
        True,
    )


def test_only_the_call_of_a_python_models_procedure_builds_its_table():
    sent = (f"create or replace procedure {M}__dbt_sp {PROCEDURE}", f"call {M}__dbt_sp()")
    assert [Statement.read(sql).builds(("ANALYTICS", "PUBLIC", "M")) for sql in sent] == [False, True]


def ended_process():
    with subprocess.Popen([sys.executable, "-S", "-c", ""]) as process:
        return process.pid


@pytest.mark.parametrize("has_ended", [False, True])
@pytest.mark.parametrize("node", ["other", "m"])
def test_another_dbt_puts_a_saved_relation_back_only_if_its_task_has_ended(dex, node, has_ended):
    changing = Dbt(dex, has_manifest=False, process=ended_process() if has_ended else None).thread(
        "model.small.m"
    )
    changing(
        f"select * from {S}",
        f"drop table if exists {M} cascade",
        f"grant select on table {S} to role transformer",
    )
    assert tables(dex, "m") == {"SAVED": OLD}

    send = Dbt(dex).thread(f"model.small.{node}")
    assert ("M" in [row[1] for row in send("show objects in analytics.public")]) == has_ended
    if has_ended:
        assert send(f"select * from {M}") == OLD
    else:
        with pytest.raises(Error, match="does not exist"):
            send(f"select * from {M}")
        changing(f"create or replace view {M} as select 2 id, 'new' note")
    assert tables(dex, "m") == {"": OLD if has_ended else NEW}


@pytest.mark.parametrize("was_rebuilt", [False, True])
def test_a_killed_full_refresh_that_was_in_place_is_undone_unless_somebody_has_built_since(dex, was_rebuilt):
    Dbt(dex, process=ended_process()).thread("model.small.m")(FIRST_BATCH, "create table audit (a int)")
    assert tables(dex, "m") == {"": NEW, "SAVED": OLD}
    if was_rebuilt:
        time.sleep(3.5)  # The name has its time in whole seconds, and allows for two clocks.
        dex.admin("create or replace table m as select 2 id, 'new' note")
    Dbt(dex).thread("model.small.m")("show objects in analytics.public", "select 1")
    assert tables(dex, "m") == ({"": NEW, "KEPT": OLD} if was_rebuilt else {"": OLD, "KEPT": NEW})


def test_an_ordinary_run_leaves_a_running_full_refreshs_copy_alone(dex):
    (refresh := Dbt(dex)).thread("model.small.m")(FIRST_BATCH)
    Dbt(dex).thread("model.small.m")("show objects in analytics.public", f"delete from {M} where false")
    refresh.end(m="success")
    assert tables(dex, "m") == {"": NEW}


def test_leftovers_are_asked_for_only_if_the_listing_has_one_or_comes_in_chunks():
    asked = []
    rowtype = [{"name": name} for name in ("name", "database_name", "schema_name")]
    for more in ({}, {"chunks": [{"rowCount": 9000}]}):
        answer = {"rowtype": rowtype, "rowset": [["M__DEX_KEPT_20270101_000000", "D", "S"]], **more}
        Leftovers().note_listing(answer, lambda sql: asked.append(sql) or Reply(ok=True), None, None)
    assert asked == ["""show objects like '%__DEX_%' in schema "D"."S\""""]


def test_only_the_tasks_secret_can_tell_a_result(dex):
    (dbt := Dbt(dex)).thread("model.small.m")(FIRST_BATCH)
    told = {"status": "success", "manifest": {"nodes": {"model.small.m": NODES["model.small.m"]}}}
    for secret, rows in (("guess", OLD), (dbt.served.secret, NEW)):
        httpx.post(f"{dbt.served.url}/airflow-dex/dbt-node", json={**told, "secret": secret}, trust_env=False)
        assert tables(dex, "m")[""] == rows


def forbid_spares(dex):
    """The role owns the tables and may create views, but can neither rename nor clone a table."""
    dex.admin("revoke create table on schema analytics.public from role transformer")


def test_a_relation_that_cannot_be_renamed_fails_its_node_and_stays(dex):
    forbid_spares(dex)
    with pytest.raises(Error, match="refused to rename"):
        Dbt(dex, has_manifest=False).thread("model.small.m")(
            f"drop table if exists {M} cascade", f"create or replace view {M} as select nonsense"
        )
    assert tables(dex, "m") == {"": OLD}


def test_a_seed_that_cannot_be_cloned_is_not_committed_for_its_hook(dex):
    forbid_spares(dex)
    with pytest.raises(Error, match="refused to clone"):
        Dbt(dex).thread("seed.small.s")(*RELOAD, *BATCH, f"update {S} set note = nonsense")
    assert tables(dex, "s") == {"": OLD}


def test_a_seed_that_cannot_be_cloned_when_its_session_moves_on_fails_the_task(dex):
    forbid_spares(dex)
    (send := (dbt := Dbt(dex)).thread("seed.small.s"))(*RELOAD, *BATCH)
    send("commit", node="model.small.other")
    dbt.end(s="success")
    assert (tables(dex, "s"), "refused to clone" in str(dbt.served.proxy.dbt.failure)) == ({"": OLD}, True)


def dbt_that_knows_no_owner(dex):
    """As a container does. Nor can a task tell anything of a container's session, or of another ledger's."""
    (dbt := Dbt(dex)).gate.tries.processes = Processes()
    return dbt


def test_the_copy_of_an_unknown_task_is_left_alone_for_a_week(dex):
    dex.admin(f"create table m__dex_tmp_1_{int(time.time()) - 8 * 86400} (id int, note text)")
    (refresh := Dbt(dex)).thread("model.small.m")(FIRST_BATCH)
    dbt_that_knows_no_owner(dex).thread("model.small.m")("show objects in analytics.public", "select 1")
    refresh.end(m="success")
    assert (tables(dex, "m"), refresh.served.proxy.dbt.failure) == ({"": NEW}, None)


@pytest.mark.parametrize("goes_on", [False, True])
@pytest.mark.parametrize("start", [REFRESH, RELOAD])
def test_a_live_build_that_was_taken_for_dead_fails_and_leaves_the_old_rows_alone(dex, start, goes_on):
    (seed := (live := Dbt(dex)).thread("seed.small.s"))(*start, *BATCH, "create table audit (a int)")
    dbt_that_knows_no_owner(dex).thread("seed.small.s")("show objects in analytics.public", "select 1")
    if goes_on:
        with pytest.raises(Error, match="Another dbt"):
            seed(*BATCH)
    live.end(s="error" if goes_on else "success")
    assert tables(dex, "s") == {"": OLD, "KEPT": NEW}
    assert goes_on or "Another dbt" in str(live.served.proxy.dbt.failure)
