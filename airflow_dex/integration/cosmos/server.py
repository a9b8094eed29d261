"""The gate's end of the lines from dbt: one line, and one thread, for each of dbt's connections."""

from __future__ import annotations

import socket
import tempfile
import threading
from collections.abc import Callable
from contextlib import closing, suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from airflow_dex.core.gate.session import Reply, Rules, Session
from airflow_dex.core.gate.usage import BudgetUsage
from airflow_dex.exceptions import DexRefusal
from airflow_dex.executions.client.dbt_airflow_dex import logins
from airflow_dex.executions.client.dbt_airflow_dex.line import Line
from airflow_dex.executions.connector import execute_for_dbt
from airflow_dex.guard import parse_name
from airflow_dex.integration.cosmos.rules import node_budget
from airflow_dex.integration.task.gate_context import GateContext, Parameters


class GateServer:
    """Only this user can reach the socket, which is in a private folder."""

    def __init__(
        self,
        gate_context: GateContext,
        rules: Rules,
        parameters: Parameters,
        node_ended: Callable[[BudgetUsage], None] | None = None,
        *,
        builds: bool = True,
    ) -> None:
        """With `node_ended`, every node is admitted and charged by itself, and reported as it ends.

        For a dbt that `builds` nothing, a node's own budget adds nothing, and its history stays as it is.
        """
        self._gate_context, self._gate, self._rules, self._parameters = (
            gate_context,
            gate_context.gate,
            rules,
            parameters,
        )
        self._node_ended, self._builds = node_ended, builds
        self._usages: dict[str, BudgetUsage] = {}
        self._adding_node = threading.Lock()
        self._sockets: list[socket.socket] = []

    def __enter__(self) -> GateServer:
        self._folder = tempfile.TemporaryDirectory(prefix="dex-")
        self.address = str(Path(self._folder.name) / "gate")
        self._listener = socket.socket(socket.AF_UNIX)
        self._listener.bind(self.address)
        self._listener.listen(128)
        self._ended = False
        threading.Thread(target=self._accept, name="dex-gate", daemon=True).start()
        return self

    def __exit__(self, *_: object) -> None:
        self._ended = True
        Line.to(self.address).close()  # Wakes the thread that accepts.
        self._folder.cleanup()
        for connected in self._sockets:
            with suppress(OSError):
                connected.shutdown(socket.SHUT_RDWR)

    def _accept(self) -> None:
        with self._listener:
            while True:
                connected, _ = self._listener.accept()
                if self._ended:
                    return connected.close()
                self._sockets.append(connected)
                threading.Thread(
                    target=self._serve, args=(Line(connected),), name="dex-gate", daemon=True
                ).start()

    def _serve(self, line: Line) -> None:
        with closing(line), suppress(ConnectionError):
            try:
                session = self._log_in(line)
            except DexRefusal as refusal:
                return line.say(refused=str(self._gate.refuse(refusal)))
            except ConnectionError:
                raise
            except Exception as error:  # The gate's own login has failed, as dbt's would.
                return line.say(refused=str(error))
            usage = self._gate.usage
            while True:
                message = line.hear()
                if "released" in message:
                    self._release(usage)
                    usage = self._gate.usage
                    line.say()
                    continue
                refused, node = None, message["node"] if self._builds else ""
                try:
                    usage = self._usage_of(node, message["meta"])
                    if usage.refusal and usage.refusal.code == "policy_invalid":
                        raise usage.refusal
                    self._execute(line, session, message["sql"], usage, node)
                except ConnectionError:
                    raise
                except Exception as error:
                    refused = str(error)
                line.say(refused=refused, in_transaction=session.begun)

    def _log_in(self, line: Line) -> Session:
        message = line.hear()
        wanted, rules, given = message["wanted"], self._rules, self._parameters()
        if rules.sources:
            rules = replace(rules, sources=(*rules.sources, *map(parse_name, message["builds"])))
        session, login = self._gate_context.login(
            rules, logins.merged(given, wanted), wanted.get("warehouse")
        )
        line.say(login=logins.packed(login))
        opened = line.hear()
        session.id, session.database, session.schema = opened["id"], opened["database"], opened["schema"]
        return session

    def _execute(self, line: Line, session: Session, sql: str, usage: BudgetUsage, node: str) -> None:
        def send(text: str, is_clients: bool) -> Reply:
            line.say(send=None if text is sql else text, is_clients=is_clients)
            return Reply(**line.hear())

        execute_for_dbt(self._gate, session, sql, send, usage, node)

    def _usage_of(self, node: str, meta: Any) -> BudgetUsage:
        with self._adding_node:
            if node and node not in self._usages and (meta is not None or self._node_ended):
                budget = partial(node_budget, self._rules.account.policy, node, meta)
                self._usages[node] = self._gate.node_usage(node, budget)
        return self._usages.get(node, self._gate.usage)

    def _release(self, usage: BudgetUsage) -> None:
        if usage is not self._gate.usage:
            self._gate.rest(usage)
            if self._node_ended:
                self._node_ended(usage)
