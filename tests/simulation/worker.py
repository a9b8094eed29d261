"""One try of a task in the simulation: the real gate and watchdog, in a process that can freeze and die."""

from contextlib import suppress
from dataclasses import replace

from airflow_dex.billing.amounts import Amount
from airflow_dex.exceptions import DexRefusal
from airflow_dex.gate.gate import Gate
from airflow_dex.gate.link import Link
from airflow_dex.gate.session import Rules
from airflow_dex.snowflake.control import Control
from tests.simulation.account import Connection
from tests.simulation.world import Process, WorldClock, WorldLock

LATE_REPLY = 1.6


class UnreliableLedger:
    """The real ledger, behind a network that fails, repeats itself, and takes its time."""

    def __init__(self, schedule, step):
        self._schedule, self._step, self.database = schedule, step, schedule.ledger.database

    def __getattr__(self, name):
        schedule, method = self._schedule, getattr(self._schedule.ledger, name)

        def call(*args, **kwargs):
            self._step()
            if schedule.outage[0] <= schedule.world.now < schedule.outage[1]:
                raise DexRefusal("ledger_unreachable", "down")
            result = method(*args, **kwargs)
            self._step()
            if name == "settle" and schedule.faults and schedule.random.random() < 0.2:
                method(*args, **kwargs)
            if schedule.faults and schedule.random.random() < 0.02:
                raise DexRefusal("ledger_unreachable", "the answer was lost")
            return result

        return call


class Worker(Process):
    def __init__(self, schedule, work, budget=None):
        super().__init__(schedule.world)
        self.schedule, self.work, rnd = schedule, work, schedule.random
        self.budget = budget or rnd.choice([3, 20, 90, 900])
        self.steps_left = rnd.randint(1, 70) if schedule.faults and rnd.random() < 0.3 else -1
        self.delayed = self.frozen = 0.0
        """The seconds that late replies and freezes have cost it."""
        self.refusal = self.server = self.connection = None
        self._threads, self._closed = [], False
        clock = WorldClock(self, skew=rnd.uniform(-300, 300))
        self.gate = gate = Gate(
            work, lambda: UnreliableLedger(schedule, self.step), schedule.outbox, clock=clock
        )
        gate.new_id = gate.desk.new_id = lambda: str(next(schedule.ids))
        gate.lock, gate.watchdog.start = WorldLock(self), self._start_watchdog

    def step(self):
        """Half a round trip, which may be late, or the last thing that the process does."""
        schedule, rnd = self.schedule, self.schedule.random
        late = LATE_REPLY if schedule.slow and rnd.random() < 0.03 else 0
        self.delayed += late
        self.sleep(rnd.uniform(0.001, 0.02) + late)
        self.steps_left -= 1
        if self.steps_left == 0:
            schedule.seen["crash"] += 1
            if self.work.try_number < 3 and rnd.random() < 0.5:
                schedule.start(replace(self.work, try_number=self.work.try_number + 1), rnd.uniform(1, 100))
            self.dead = True
            self.world.die()

    def freeze(self, seconds):
        self.frozen_until, self.frozen = self.world.now + seconds, self.frozen + seconds

    def expire_session(self):
        if self.connection:
            self.connection.session.ended = True

    def run(self, script):
        gate, account, seen = self.gate, self.schedule.account, self.schedule.seen
        link = Link(self.schedule.policy, Control(self._connect), gate.clock)
        session = gate.login(Rules(link, "write", Amount(self.budget)), None, {})
        self.server = account.log_in(session.timeout)
        session.id, session.cancelling = self.server.id, WorldLock(self)

        def send(sql, _):
            self.step()
            reply = account.send(self, self.server, sql)
            self.step()
            return reply

        try:
            for sql in script:
                gate.execute(session, sql, send) if isinstance(sql, str) else self.sleep(sql)
            seen["success"] += 1
        except DexRefusal as refusal:
            seen[refusal.code] += 1
            self.refusal, before = refusal, self.server.committed
            with suppress(DexRefusal):
                gate.execute(session, "drop table if exists staging", send)
            if self.server.committed != before:
                self.schedule.problems.append(f"damaged: {self.work.task_id} committed half a transaction")
        gate.close()
        self._closed = True

    def _connect(self):
        self.schedule.seen["logged in again"] += bool(self.connection)
        self.connection = Connection(self.schedule.account, self.step)
        return self.connection

    def _start_watchdog(self):
        """Its own threads tick in real time. These do their work when it is due."""
        if not self._threads:
            self._threads = [self.world.spawn(self._tend)]
        self.world.spawn(lambda flight=self.gate.flights[-1]: self._cancel(flight))

    def _cancel(self, flight):
        self.sleep(min(flight.cancel_at - self.gate.clock.now(), 1e6) + 0.05)
        for _ in range(20):
            if flight in self.gate.flights:
                self.gate.watchdog.cancel_overruns()
                self.sleep(0.1)

    def _tend(self):
        while not self._closed:
            windows = self.gate.tab.windows.values()
            slow = windows and all(w.watch.running and w.window.terms.clusters == 1 for w in windows)
            self.sleep(7.6 if slow and self.world.now - min(w.active_at for w in windows) > 15 else 1.05)
            with suppress(DexRefusal):
                self.gate.watchdog.tend_windows()
