"""The self-test from start to end: its price, its experiments in order, a small gated job, and the report."""

from __future__ import annotations

import logging
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager, suppress
from importlib.metadata import version
from typing import Any

from snowflake.connector.errors import ProgrammingError

from airflow_dex import __version__
from airflow_dex.core.billing.amounts import Amount, Spend, show_cost, show_seconds
from airflow_dex.core.billing.budgets import OWN
from airflow_dex.core.billing.warehouse import MINIMUM, SUSPEND_CHECK
from airflow_dex.core.gate import refusals
from airflow_dex.core.gate.account import AccountContext
from airflow_dex.core.gate.session import TIMEOUT
from airflow_dex.core.policy.shared import written_in
from airflow_dex.core.reuse import tested
from airflow_dex.core.snowflake.assumptions import ASSUMPTIONS
from airflow_dex.core.snowflake.tags import query_tag
from airflow_dex.core.warehouses.altering import needing
from airflow_dex.exceptions import DexRefusal
from airflow_dex.executions.connector import reserved
from airflow_dex.executions.inside.plan import full_name
from airflow_dex.executions.inside.reading import tasks_beside
from airflow_dex.executions.sql_api.hook import SqlApiHook
from airflow_dex.guard import display
from airflow_dex.integration.task.logins import listed_warehouse
from airflow_dex.integration.task.options import Options
from airflow_dex.tools.context import ToolContext
from airflow_dex.tools.selftest import rest, sessions, tokens, warehouses
from airflow_dex.tools.selftest.lab import LONGEST_STATEMENT, TABLE, Lab, Unexpected, Untested, busy_for

log = logging.getLogger(__name__)

Experiment = Callable[[Lab], str]

_FIRST_CYCLE: tuple[Experiment, ...] = (
    warehouses.columns,
    sessions.free_statements,
    sessions.session_timeout,
    sessions.abort_session,
    sessions.ended_session,
    tokens.token_cost,
    sessions.free_batch,
    sessions.alter_session,
    sessions.write_plans,
    tokens.token,
    tokens.token_of_no_op,
    tokens.token_of_ddl,
    tokens.added_column,
    sessions.timeout,
    sessions.stopped_transaction,
    sessions.batch_timeout,
    sessions.block_timeout,
    sessions.cancel,
    sessions.query_status,
    rest.api_timeout,
    warehouses.running,
    warehouses.suspend_under_load,
)
_GRAPH_CYCLE = (rest.graph_calls, rest.graph_reply, rest.graph_times)
_LAST_CYCLE = (warehouses.result_cache, warehouses.resume)
_AFTERWARDS = (warehouses.suspend_check, warehouses.updated_on)

_FIRST_TAKES, _OTHERS_TAKE = 90, 30
"""The seconds that are allowed for the experiments of a cycle."""

_JOB_BUDGET = 5
_NOT_RUNNING = 90064


class SelfTest:
    """One self-test, which spends nothing until `run`. Its work is enforced whatever the policy's mode."""

    def __init__(self, context: ToolContext, warehouse: str | None, task: str | None) -> None:
        self._gate_context, self._conn_id = context.gate_context, context.conn_id
        self._account = _enforcing(context.account)
        name, metadata = listed_warehouse(self._account, warehouse), self._account.metadata.open()
        if not metadata.schema:
            raise DexRefusal(
                "bad_argument",
                "The self-test makes a temporary table, and the connection has no schema that its role can use. "
                "Give the connection a database and a schema, and its role USAGE on both.",
            )
        root = full_name(task, "task", metadata.database, metadata.schema) if task else None
        if root:
            tasks_beside(self._account.metadata, root)  # Refuses a wrong name before anything is spent.
        tag = query_tag(context.task_key)
        self._lab = Lab(self._account, context.parameters, name, tag, _api(context.conn_id), root)
        self._snapshot = self._account.snapshot(name)
        if self._snapshot.pricing.per_query:
            raise DexRefusal(
                "warehouse_unsupported",
                f"{display(name)} is adaptive, and the experiments need resumes and suspends. Name a standard one.",
            )
        if not self._snapshot.pricing.tail:
            raise refusals.never_suspends(name)
        self._found: dict[str, dict[str, Any]] = {}

    @property
    def quote(self) -> dict[str, Any]:
        """The most that the test costs, if nobody else uses the warehouse."""
        snapshot, price = self._snapshot, self._account.policy.snowflake.credit_price_usd
        last = snapshot.pricing.cycle_seconds(_OTHERS_TAKE + SUSPEND_CHECK)
        seconds = (_FIRST_TAKES + MINIMUM * bool(self._lab.task) + last) * snapshot.pricing.clusters
        credits = Spend.of(seconds, snapshot.pricing.rate).credits
        return {"billed_seconds": seconds, "credits": credits, "dollars": price and credits * price}

    def run(self, options: Options) -> dict[str, Any]:
        gate_context, lab = self._gate_context, self._lab
        self._must_be_ready(options)
        gate_context.gate.pay_own_bill()
        with lab.closing:
            with self._spending(options, _FIRST_TAKES):
                self._try(_FIRST_CYCLE)
                self._end_cycle()
            with self._spending(options, _OTHERS_TAKE):
                self._try(_GRAPH_CYCLE)
                self._end_cycle()
            with self._spending(options, _OTHERS_TAKE):
                self._try(_LAST_CYCLE)
        now = gate_context.gate.clock.now()
        tested.keep(gate_context.ledger().database, self._account.name, now, self._found)
        gated = self._gated_job()
        self._try(_AFTERWARDS)
        return self._report(gated)

    def _must_be_ready(self, options: Options) -> None:
        name, quote = self._lab.warehouse, self.quote
        limit = self._gate_context.rules(self._account, options).budget
        if not limit or limit.measure(Spend(quote["billed_seconds"], quote["credits"])) > limit.value:
            raise DexRefusal(
                "budget_too_small",
                f"The self-test can cost {show_cost(quote)}, and its budget is {limit or 'not set'}. Give it that "
                "much, or a smaller warehouse, or one with a shorter AUTO_SUSPEND.",
                OWN,
            )
        if self._account.snapshot(name).up:
            raise DexRefusal(
                "bad_argument",
                f"{display(name)} is up, and the self-test suspends its warehouse. Wait until it has suspended, "
                "or name a listed one that nobody else uses.",
            )
        self._suspend()  # It is suspended already, so this only shows whether the role may.

    @contextmanager
    def _spending(self, options: Options, seconds: float) -> Iterator[None]:
        gate_context = self._gate_context
        session = gate_context.gate.login(gate_context.rules(self._account, options), self._lab.warehouse, {})
        with reserved(gate_context.gate, session) as reservation:
            if (granted := reservation.timeout or 0) < seconds:
                raise DexRefusal(
                    "budget_too_small",
                    f"The self-test's next step needs {show_seconds(seconds)}, and the budgets or the "
                    f"execution_timeout leave it {show_seconds(granted)}. Raise them, or run it when they have room.",
                )
            yield
        gate_context.gate.flush()

    def _try(self, experiments: tuple[Experiment, ...]) -> None:
        for experiment in experiments:
            if self._gate_context.gate.stopping:
                raise refusals.stopped()
            result, reading, note = "found", None, ""
            try:
                reading = experiment(self._lab)
            except DexRefusal:
                raise
            except Untested as why:
                result, note = "untested", str(why)
            except Unexpected as why:
                result, note = "unexpected", str(why)
            except Exception as error:
                # Its text may name the account's objects, so it goes to the log alone.
                log.warning("The experiment %s failed: %s", experiment.__name__, error)
                response = getattr(error, "response", None)
                code = getattr(error, "errno", None) or getattr(response, "status_code", "")
                result, note = (
                    "unexpected",
                    f"the experiment failed with {type(error).__name__} {code}".strip(),
                )
            self._found[experiment.__name__] = {"result": result, "reading": reading, "note": note}

    def _suspend(self) -> None:
        try:
            with needing(self._account, self._lab.warehouse, "OPERATE"):
                self._lab.suspend()
        except ProgrammingError as error:
            if error.errno != _NOT_RUNNING:
                raise

    def _end_cycle(self) -> None:
        if self._account.snapshot(self._lab.warehouse).up:
            self._suspend()
            self._lab.await_suspended(LONGEST_STATEMENT)

    def _gated_job(self) -> dict[str, Any]:
        """A write, a read, and a statement that the budget has to stop."""
        gate_context, gate, lab = self._gate_context, self._gate_context.gate, self._lab
        gate.pay_own_bill(False)
        options = Options(
            "write", gate.holder.used(gate.clock.now()).seconds + _JOB_BUDGET, ignore_estimate=True
        )
        answered, began = False, gate.clock.now()
        code: str | None = None

        def parameters() -> dict[str, Any]:
            """The parameters, with a timeout so that a lower one on the user does not come before the budget."""
            return {**lab.parameters(), "session_parameters": {TIMEOUT: LONGEST_STATEMENT}}

        with closing(
            gate_context.connect(self._conn_id, parameters, options, display(lab.warehouse))
        ) as connection:
            cursor = connection.cursor()
            try:
                cursor.execute(f"create temporary table {TABLE} as select 1 as n")
                answered = cursor.execute(f"select n from {TABLE}").fetchall() == [(1,)]
                cursor.execute(busy_for(LONGEST_STATEMENT))
            except DexRefusal as refusal:
                code = refusal.code
            except ProgrammingError as error:  # Its text may name the account's objects.
                log.warning("The gated job failed: %s", error)
                code = f"Snowflake's error {error.errno}"
        seconds = gate.clock.now() - began
        gate.holder.replace_refusal(None)  # The budget was meant to stop it.
        gate_context.failed = False
        return {"answered": answered, "stopped_by": code, "seconds": round(seconds, 1)}

    def _report(self, gated: dict[str, Any]) -> dict[str, Any]:
        lab, snapshot = self._lab, self._snapshot
        seen = sum(max(MINIMUM, end - start) for start, end in lab.cycles.items()) * snapshot.clusters
        charged = self._gate_context.gate.holder.billed.get(lab.warehouse, Spend()).seconds
        agrees = -(SUSPEND_CHECK + 3) * snapshot.clusters <= charged - seen <= 3 * snapshot.clusters
        # Without Snowflake's record of the statement, a stop by the watchdog is one to retry.
        has_record = self._found.get("query_status", {}).get("reading") == "readable"
        was_stopped = gated["stopped_by"] == "killed_at_budget" or (
            gated["stopped_by"] == "stopped" and not has_record
        )
        job_passed = gated["answered"] and was_stopped and agrees
        assumptions = {
            name: self._found.get(name)
            or {"result": "untested", "reading": None, "note": f"checked by {each.checked_by}"}
            for name, each in ASSUMPTIONS.items()
        }
        return {
            "passed": job_passed and all(each["result"] != "unexpected" for each in assumptions.values()),
            "versions": {"airflow-dex": __version__, "connector": version("snowflake-connector-python")},
            "warehouse": {"credits_an_hour": snapshot.pricing.rate, "auto_suspend": snapshot.pricing.tail},
            "assumptions": assumptions,
            "job": {
                **gated,
                "charged_seconds": round(charged, 1),
                "seen_up_seconds": round(seen, 1),
                "passed": job_passed,
            },
        }


def failure(report: dict[str, Any]) -> DexRefusal:
    causes = [
        f"{name} ({each['note']})"
        for name, each in report["assumptions"].items()
        if each["result"] == "unexpected"
    ]
    causes += [] if report["job"]["passed"] else ["the gated job"]
    return DexRefusal(
        "verify_failed",
        f"This account did not behave as assumed: {'; '.join(causes)}. Run the self-test again on a warehouse that "
        "nobody else uses. If it fails again, keep a resource monitor, and report it. "
        "The report names nothing private.",
    )


def _enforcing(account: AccountContext) -> AccountContext:
    """Enforces, and ensures a shared budget to pay the tail, so that the test's own budget can be a few seconds."""
    budget = account.policy.budget
    changes = {"mode": "enforce", "session_ceiling": budget.session_ceiling or Amount(1e12)}
    policy = account.policy.model_copy(update={"budget": budget.model_copy(update=changes)})
    shared = {each.name: each for each in (written_in(policy)[0], *(policy.shared or ()))}
    account.enforce(policy.model_copy(update={"shared": tuple(shared.values())}))
    return account


def _api(conn_id: str) -> SqlApiHook | None:
    with suppress(Exception):  # There is no such Airflow connection, or the APIs do not take its credential.
        hook = SqlApiHook(conn_id)
        hook.get_headers()
        return hook
    return None
