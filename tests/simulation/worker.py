"""A process with the real gate and watchdog in it, which can freeze and die: a worker, a triggerer or a container."""

import math
from collections import Counter, defaultdict
from functools import partial
from itertools import repeat

from airflow_dex.core.gate.gate import Gate
from airflow_dex.core.gate.work import CANCEL_TAKES
from airflow_dex.core.ledger.database import DEADLINE
from airflow_dex.core.snowflake.metadata import MetadataSession
from airflow_dex.exceptions import DexRefusal
from airflow_dex.executions.connector import telling_of_resends
from tests.simulation.account import Connection
from tests.simulation.network import NetworkError
from tests.simulation.world import Process, WorldClock

LATE_REPLY = 1.6

RETRIED_AFTER = 5
"""A renewal, a poll or a cancel that has failed is tried again within this many seconds."""

SOCKET_TIMEOUT, LOGIN_TIMEOUT = 60, 120
"""The connector's. It sends a silent request again after the first, and gives up on a login after the second."""


class UnreliableLedger:
    """The real ledger, behind a network that fails, repeats itself, and takes its time.

    Its deadline is a timer on a socket, which cannot run in simulated time. So it is modelled here.
    """

    def __init__(self, schedule, worker):
        self._schedule, self._worker, self._step = schedule, worker, worker.step

    def __getattr__(self, name):
        schedule, worker, method = self._schedule, self._worker, getattr(self._schedule.ledger, name)

        def suffer(fault):
            worker.lose("ledger", min(fault.seconds, DEADLINE))
            if fault.kind == "lost" or fault.seconds >= DEADLINE:
                worker.lost["ledger"] += RETRIED_AFTER
                raise DexRefusal("ledger_unreachable", fault.kind)

        def call(*args, **kwargs):
            if name in ("reserve", "renew", "settle"):
                worker.asked[args[0].window.id].append((schedule.world.now, args[0].window))
            self._step()
            if schedule.outage[0] <= schedule.world.now < schedule.outage[1]:
                raise DexRefusal("ledger_unreachable", "down")
            if (fault := schedule.network.fault("ledger")) and not fault.is_after:
                suffer(fault)
            result = method(*args, **kwargs)
            if name in ("reserve", "renew"):
                worker.renewed_at = args[0].now
                if result.answer != "granted":
                    worker.asked.pop(result.window.id, None)
            self._step()
            if name in ("settle", "renew") and schedule.faults and schedule.random.random() < 0.2:
                method(*args, **kwargs)
            if fault and fault.is_after:
                suffer(fault)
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
        self.asked = defaultdict(list)
        """By window id, each time that the worker turned to the ledger about it, with the window as it was then."""
        self.lost = Counter()
        """By kind of call, the seconds that the network's faults have cost it."""
        self.missed_a_record = False
        """The gate asked for Snowflake's record of a query, and went without."""
        schedule.workers.append(self)

    def new_gate(self, task_key, policy, working_for=None, **options):
        schedule = self.schedule
        reread = partial(schedule.policy_of, working_for or task_key)
        ledger = UnreliableLedger(schedule, self)
        gate = Gate(task_key, lambda: ledger, schedule.outbox, clock=self.clock, **options)
        account = gate.add_account(
            (), policy, self.metadata_session(), reread_policy=reread, logs_in_freely=True
        )
        account.query = partial(self._record_of, account.query)
        return gate, account

    def _record_of(self, ask, query_id):
        state = ask(query_id)
        self.missed_a_record |= state is None
        return state

    def metadata_session(self):
        return MetadataSession(self.connect, clock=self.clock)

    def log_in(self, session):
        parameters = session.login_parameters()
        server = self.schedule.account.log_in(
            parameters.get("STATEMENT_TIMEOUT_IN_SECONDS"), session.warehouse
        )
        server.aborts_detached = parameters.get("ABORT_DETACHED_QUERY", False)
        session.id = server.id
        self.sessions.append(server)
        return server

    def sender(self, server):
        account = self.schedule.account

        def send(sql, is_clients):
            if not is_clients:
                return self.call("set-up", lambda: account.send(self, server, sql))
            # As the connector does, it takes a pause from its policy for the request, and another at each resend.
            next(pauses := telling_of_resends(lambda: repeat(1))())
            fault = self.schedule.network.fault("statement")
            self.step()
            if fault and not fault.is_after:
                self._delay_statement(fault, pauses)
            query = account.submit(server, sql)
            if fault and fault.is_after:
                if fault.kind == "lost" and self.schedule.random.random() < 0.3:
                    raise NetworkError
                if fault.kind != "slow":  # Snowflake knows the resend by its request id.
                    self._delay_statement(fault, pauses)
            reply = account.reply_to(self, query)
            if fault and fault.is_after and fault.kind == "slow":
                self._delay_statement(fault, pauses)
            self.step()
            return reply

        return send

    def _delay_statement(self, fault, pauses):
        end = self.world.now + {"silent": SOCKET_TIMEOUT, "lost": 1}.get(fault.kind, fault.seconds)
        while self.world.now < end:
            self.lose(
                "statement",
                min(2, end - self.world.now) if fault.kind == "throttled" else end - self.world.now,
            )
            if fault.kind != "slow":
                next(pauses)

    def call(self, kind, effect):
        """One round trip of the gate's own to Snowflake."""
        fault = self.schedule.network.fault(kind)
        self.step()
        if fault and not fault.is_after:
            self._suffer(kind, fault)
        answer = effect()
        if fault and fault.is_after:
            self._suffer(kind, fault)
        self.step()
        return answer

    def _suffer(self, kind, fault):
        seconds = min(fault.seconds, LOGIN_TIMEOUT) if kind == "login" else fault.seconds
        if kind == "cancel":  # The next one does not wait for it.
            self.lost[kind] += min(seconds, CANCEL_TAKES) + RETRIED_AFTER
            self.sleep(seconds)
        else:
            self.lost[kind] += RETRIED_AFTER * (kind == "status")
            self.lose(kind, seconds)
        if fault.kind == "lost" or seconds < fault.seconds:
            raise NetworkError

    def lose(self, kind, seconds):
        self.lost[kind] += min(seconds, LOGIN_TIMEOUT)
        self.sleep(seconds)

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
        self.connection = self.call("login", lambda: Connection(self.schedule.account, self.call))
        return self.connection
