"""A process with the real gate and watchdog in it, which can freeze and die: a worker, a triggerer or a container."""

import math
from contextlib import suppress

from airflow_dex.core.gate.account import AccountContext
from airflow_dex.core.gate.gate import Gate
from airflow_dex.core.snowflake.metadata import MetadataSession
from airflow_dex.exceptions import DexRefusal
from tests.simulation.account import Connection
from tests.simulation.world import Process, WorldClock

LATE_REPLY = 1.6


class UnreliableLedger:
    """The real ledger, behind a network that fails, repeats itself, and takes its time."""

    def __init__(self, schedule, worker):
        self._schedule, self._worker, self._step = schedule, worker, worker.step

    def __getattr__(self, name):
        schedule, method = self._schedule, getattr(self._schedule.ledger, name)

        def call(*args, **kwargs):
            self._step()
            if schedule.outage[0] <= schedule.world.now < schedule.outage[1]:
                raise DexRefusal("ledger_unreachable", "down")
            result = method(*args, **kwargs)
            if name in ("reserve", "renew"):
                self._worker.renewed_at = schedule.world.now
            self._step()
            if name in ("settle", "renew") and schedule.faults and schedule.random.random() < 0.2:
                method(*args, **kwargs)
            if schedule.faults and schedule.random.random() < 0.02:
                raise DexRefusal("ledger_unreachable", "the answer was lost")
            return result

        return call


class Worker(Process):
    def __init__(self, schedule, on_crash=lambda: None):
        super().__init__(schedule.world)
        self.schedule, self._on_crash, rnd = schedule, on_crash, schedule.random
        self.steps_left = rnd.randint(1, 70) if schedule.faults and rnd.random() < 0.3 else -1
        self.delayed = self.frozen = 0.0
        """The seconds that late replies and freezes have cost it."""
        self.connection, self.sessions, self.died_at = None, [], math.inf
        self.renewed_at = math.inf
        self.clock = WorldClock(self, rnd.uniform(-300, 300), schedule.ids)
        self._jobs, self._asleep = [], set()
        schedule.workers.append(self)

    def new_gate(self, task_key, policy):
        schedule = self.schedule
        gate = Gate(task_key, lambda: UnreliableLedger(schedule, self), schedule.outbox, clock=self.clock)
        account = AccountContext(policy, MetadataSession(self.connect), self.clock)
        account.reread_policy = lambda: schedule.policy
        return self.adopt(gate), account

    def adopt(self, gate):
        """The watchdog's own threads tick in real time. These do its two jobs when they are due."""
        settle = gate.settle

        def start():
            jobs = (gate.watchdog.cancel_overdue, gate.watchdog.renew_leases)
            self._jobs = self._jobs or [self.world.spawn(lambda job=job: self._repeat(job)) for job in jobs]
            self._wake(self._jobs)

        def settle_and_wake(*args, **kwargs):
            settle(*args, **kwargs)
            self._wake(self._jobs)

        gate.watchdog.start, gate.settle = start, settle_and_wake
        return gate

    def log_in(self, session):
        parameters = session.login_parameters()
        server = self.schedule.account.log_in(
            parameters.get("STATEMENT_TIMEOUT_IN_SECONDS"), session.warehouse
        )
        server.aborts_detached = parameters.get("ABORT_DETACHED_QUERY", False)
        session.id, session.cancelling = server.id, self.clock.new_lock()
        self.sessions.append(server)
        return server

    def sender(self, server):
        def send(sql, _):
            self.step()
            reply = self.schedule.account.send(self, server, sql)
            self.step()
            return reply

        return send

    def step(self):
        """Half a round trip, which may be late, or the last thing that the process does."""
        schedule, rnd = self.schedule, self.schedule.random
        late = LATE_REPLY if schedule.slow and rnd.random() < 0.03 else 0
        self.delayed += late
        self.sleep(rnd.uniform(0.001, 0.02) + late)
        self.steps_left -= 1
        if self.steps_left == 0:
            schedule.seen["crash"] += 1
            self.kill()
            self._on_crash()
            self.world.die()

    def kill(self):
        self.dead, self.died_at = True, min(self.died_at, self.world.now)
        for server in (server for server in self.sessions if server.aborts_detached):
            self.world.spawn(lambda server=server: self.schedule.account.cancel(server), 300)

    def freeze(self, seconds):
        self.frozen_until, self.frozen = self.world.now + seconds, self.frozen + seconds

    def expire_session(self):
        if self.connection:
            self.connection.session.ended = True

    def connect(self):
        self.schedule.seen["logged in again"] += bool(self.connection)
        self.connection = Connection(self.schedule.account, self.step)
        return self.connection

    def _repeat(self, job):
        me, due = self.world.current(), 0.0
        while True:
            with suppress(DexRefusal):
                due = job()
            if me is self._jobs[1]:  # A renewal may have brought a cancel nearer.
                self._wake(self._jobs[:1])
            self._asleep.add(me)
            self.sleep(None if due > 1e6 else max(due, 0) + 0.05)
            self._asleep.discard(me)

    def _wake(self, jobs):
        for job in jobs:
            if job in self._asleep:
                self.world.wake(job, 0.05)
