"""One try of a task in the simulation, through each of the four executions."""

import math
from contextlib import suppress
from dataclasses import replace
from functools import partial
from types import SimpleNamespace

from airflow_dex.core.billing.amounts import Amount
from airflow_dex.core.billing.budgets import TaskKey
from airflow_dex.core.clock import Call
from airflow_dex.core.gate.admitting import Request
from airflow_dex.core.gate.session import Rules
from airflow_dex.core.policy.model import Policy
from airflow_dex.exceptions import DexRefusal
from airflow_dex.executions import connector
from airflow_dex.executions.container.in_container import ContainerGate
from airflow_dex.executions.container.messages import ContainerReservation
from airflow_dex.executions.container.on_worker import ContainerRun
from airflow_dex.executions.inside.fitting import fit
from airflow_dex.executions.inside.graph import STOPS_WITHIN
from airflow_dex.executions.inside.plan import Plan
from airflow_dex.executions.inside.task_graph import GraphStart, TaskGraphRun
from airflow_dex.executions.sql_api.request import SqlApiRequest, Submission
from tests.simulation.network import NetworkError
from tests.simulation.rest_api import RestApi
from tests.simulation.worker import Worker


class Task:
    """`script` is its requests, and the pauses between them."""

    is_delegated = False

    def __init__(self, schedule, key, script, budget, warehouse=None):
        self.schedule, self.key, self.script, self.budget = schedule, key, list(script), budget
        self.warehouse = warehouse or "XS"
        self.worker = Worker(schedule, self._retry)
        self.workers, self.sessions, self.refusal, self.waited = [self.worker], [], None, 0.0
        self.began = self.ended = None
        self.unwatched = 0.0
        """The seconds for which it was deferred with no triggerer."""

    @property
    def queries(self):
        return [query for session in self.sessions for query in session.queries]

    @property
    def holders(self):
        """The parts of the task that have a budget each."""
        return [self]

    def run(self):
        schedule, self.began = self.schedule, self.schedule.world.now
        self.gate, self.account = self.worker.new_gate(self.key, schedule.policy_of(self.key))
        self.rules = Rules(self.account, "write", Amount(self.budget))
        reserve = self.gate.reserve

        def timed(request):
            began = schedule.world.now
            try:
                return reserve(request)
            finally:
                self.waited = max(self.waited, schedule.world.now - began)

        self.gate.reserve = timed
        try:
            self.work()
            schedule.seen["success"] += 1
        except DexRefusal as refusal:
            schedule.seen[refusal.code] += 1
            self.refusal = refusal
        except NetworkError:  # Airflow retries it, as it would a stock task.
            schedule.seen["network error"] += 1
        schedule.seen[type(self).__name__] += 1
        self.gate.close()
        self.ended = schedule.world.now

    def _retry(self):
        rnd = self.schedule.random
        if self.key.try_number < 3 and rnd.random() < 0.5:
            self.schedule.start(replace(self.key, try_number=self.key.try_number + 1), rnd.uniform(1, 100))

    def _another_process(self):
        self.workers.append(worker := Worker(self.schedule))
        return worker


class DriverTask(Task):
    def work(self):
        session = self.gate.login(self.rules, self.warehouse, {})
        self.sessions.append(server := self.worker.log_in(session))
        run_script(self, self.worker, partial(connector.execute, self.gate, session), server)


class ThreadedTask(Task):
    """Several threads, each with a session and a script of its own. They share the task's budget."""

    charges_each_node = False

    def __init__(self, schedule, *arguments):
        super().__init__(schedule, *arguments)
        others = (list(schedule.script()) for _ in range(schedule.random.randint(1, 3)))
        self.run_in_threads([self.script, *others])

    def run_in_threads(self, scripts):
        self.scripts, self.script = scripts, [step for script in scripts for step in script]
        self.threads = [SimpleNamespace(queries=[], refusal=None) for _ in scripts]

    def work(self):
        calls = [Call(self.gate.clock, partial(self._in_thread, n)) for n in range(len(self.scripts))]
        errors = []
        for call in calls:
            try:
                call.result(math.inf)
            except (DexRefusal, NetworkError) as error:
                errors.append(error)
        if errors:  # As with dbt, a final refusal goes before one that a retry might cure.
            raise min(errors, key=lambda error: getattr(error, "retryable", True))

    def _in_thread(self, number):
        holder = self.gate.node_holder(f"model.{number}", None) if self.charges_each_node else None
        session = self.gate.login(self.rules, self.warehouse, {})
        self.sessions.append(server := self.worker.log_in(session))
        self.threads[number].queries = server.queries
        execute = partial(connector.execute, self.gate, session, holder=holder)
        try:
            run_script(self, self.worker, execute, server, self.scripts[number])
        except DexRefusal as refusal:
            self.threads[number].refusal = refusal
            raise
        finally:
            if holder:
                self.gate.flush_soon(holder)


class WatcherTask(ThreadedTask):
    """Each thread is a dbt node, with the whole budget to itself."""

    charges_each_node = True

    @property
    def holders(self):
        return self.threads


def run_script(task, worker, execute, server, script=None):
    send = worker.sender(server)
    try:
        for sql in script or task.script:
            execute(sql, send) if isinstance(sql, str) else worker.sleep(sql)
    except DexRefusal:
        before = server.committed
        with suppress(DexRefusal, NetworkError):
            execute("drop table if exists staging", send)
        if server.committed != before:
            task.schedule.problems.append(f"damaged: {task.key.task_id} committed half a transaction")
        raise


class ApiTask(Task):
    """It sends the script's first billed request. If it defers, its triggerer may be restarted."""

    deferred, triggerer_away = False, None

    def work(self):
        sql = next((sql for sql in self.script if "select" in str(sql)), "select a from t where b = 1")
        session = self.gate.login(self.rules, self.warehouse, {})
        self.follow(Request(session, self.gate.check(session, sql), sql), sql, SqlApiRequest)

    def follow(self, request, sql, execution_of):
        gate, running = self.gate, self.gate.reserve(request)
        reservation = running.reservation
        submission = Submission(request.session, {"sql": sql})
        execution = execution_of(gate, RestApi(self, self.worker), self.account, reservation, submission)
        if self.deferred:
            gate.run(running, execution, wait=False)
            gate.hand_over(running)
            self.worker.asked.clear()
            self.worker.steps_left = -1  # No worker is left to die.
            outcome = self._in_triggerer(reservation, partial(execution_of, query_ids=execution.query_ids))
            running = gate.take_over(reservation, self.account)
        else:
            outcome = gate.run(running, execution)
        gate.finish(running, outcome)
        if outcome.refusal:
            raise outcome.refusal

    def _in_triggerer(self, reservation, execution_of):
        world, outcomes = self.schedule.world, []

        def trigger(process):
            gate, account = process.new_gate(
                TaskKey(), Policy.model_validate(reservation.policy), self.key, in_trigger=True
            )
            try:
                account.identify()
            except (DexRefusal, NetworkError):  # The trigger fails, and the task's next try would take over.
                process.kill()
                return
            running = gate.take_over(reservation, account)
            process.spawn(partial(tick, process, gate))
            outcome = gate.run(running, execution_of(gate, RestApi(self, process), account, reservation))
            gate.finish(running, outcome)
            gate.close()
            outcomes.append(outcome)

        def tick(process, gate):
            while gate.is_running:
                process.sleep(min(max(0.1, gate.watchdog.tick()), 15))

        self.schedule.triggerers.append(self)
        while not outcomes:
            self.triggerer = process = self._another_process()
            world.spawn(partial(trigger, process), self.schedule.random.uniform(0.5, 5))
            while not (outcomes or process.dead):
                world.sleep(5)
            if not outcomes:
                self.schedule.seen["triggerer restart"] += 1
                world.sleep(self.triggerer_away or self.schedule.random.choice([10, 90]))
                self.unwatched += world.now - process.died_at + 5
        self.schedule.triggerers.remove(self)
        return outcomes[0]


class DeferredTask(ApiTask):
    deferred = True


class GraphTask(ApiTask):
    """A graph with a task in a row for each of the script's statements. Their timeouts share the budget."""

    is_delegated = True

    def work(self):
        self.deferred |= self.schedule.random.random() < 0.5
        self.steps = [sql for sql in self.script if str(sql).startswith(("select", "insert"))] or ["select 1"]
        self.step_timeout = max(1, int(self.budget / len(self.steps)) - 1)
        count = len(self.steps)
        plan = Plan(
            "It",
            {self.warehouse: count},
            count * self.step_timeout,
            "",
            count,
            STOPS_WITHIN,
            polled_on=self.warehouse,
        )
        session = self.gate.login(self.rules, self.warehouse, {})
        request = Request(session, delegated=fit(self.gate, session, plan))
        self.root = ("D", "S", f"ROOT_{self.schedule.tasks.index(self)}")
        graph = GraphStart(self.root, 1, frozenset())
        self.follow(request, "execute task root", partial(TaskGraphRun, plan=plan, graph=graph))


class DeferredGraphTask(GraphTask):
    deferred = True


class ContainerTask(Task):
    is_delegated, succeeded = True, False

    def work(self):
        process, log, started = self._another_process(), [], []

        def stop():
            for container in started:
                self.schedule.world.spawn(container.gate.stop, self.schedule.random.choice([1, 10, 20]))

        run = ContainerRun(self.gate, self.rules, self.warehouse, stop)
        self.script = [sql for sql in self.script if not str(sql).startswith("use ")]

        def in_container():
            container = ContainerGate(
                ContainerReservation.decoded(message),
                lambda *_: process.metadata_session(),
                process.clock,
            )
            started.append(container)
            with suppress(DexRefusal, NetworkError):
                session = container.gate.login(container.rules(), container.warehouse, {})
                self.sessions.append(server := process.log_in(session))
                run_script(self, process, partial(connector.execute_for_dbt, container.gate, session), server)
                self.succeeded = True
            outcome = container.finish()
            log.append(outcome.line() if outcome else "")

        message = run.message.encoded()
        self.schedule.world.spawn(in_container, self.schedule.random.choice([1, 10, 40]))
        while not (log or process.dead):
            self.worker.sleep(2)
        run.settle(log, has_exited=bool(log), succeeded=self.succeeded)
        if self.gate.holder.refusal:
            raise self.gate.holder.refusal
