"""The gate's end of the lines from dbt: one line, and one thread, for each of dbt's connections."""

from __future__ import annotations

import socket
import tempfile
import threading
from collections.abc import Callable
from contextlib import closing, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from airflow_dex.client.dbt_airflow_dex import logins
from airflow_dex.client.dbt_airflow_dex.line import Line
from airflow_dex.cosmos.terms import node_budget
from airflow_dex.exceptions import DexRefusal
from airflow_dex.gate.session import Reply, Rules, Session
from airflow_dex.gate.tab import Tab
from airflow_dex.guard import parse_name
from airflow_dex.runtime.job import Job, Parameters


class GateServer:
    """Only this user can reach the socket, which is in a private folder."""

    def __init__(
        self,
        job: Job,
        rules: Rules,
        parameters: Parameters,
        node_ended: Callable[[Tab], None] | None = None,
        *,
        builds: bool = True,
    ) -> None:
        """With `node_ended`, every node is admitted and charged by itself, and reported as it ends.

        For a dbt that `builds` nothing, a node's own budget adds nothing, and its history stays as it is.
        """
        self._job, self._gate, self._rules, self._parameters = job, job.gate, rules, parameters
        self._node_ended, self._builds = node_ended, builds
        self._tabs: dict[str, Tab] = {}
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
                return line.say(refused=str(self._gate.refuse(refusal, self._gate.tab)))
            except ConnectionError:
                raise
            except Exception as error:  # The gate's own login has failed, as dbt's would.
                return line.say(refused=str(error))
            tab = self._gate.tab
            while True:
                message = line.hear()
                if "released" in message:
                    self._release(tab)
                    tab = self._gate.tab
                    line.say()
                    continue
                refused, node = None, message["node"] if self._builds else ""
                try:
                    tab = self._tab_of(node, message["meta"])
                    if tab.refusal and tab.refusal.code == "policy_invalid":
                        raise tab.refusal
                    self._execute(line, session, message["sql"], tab, node)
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
        session, login = self._job.login(rules, logins.merged(given, wanted), wanted.get("warehouse"))
        line.say(login=logins.packed(login))
        opened = line.hear()
        session.id, session.database, session.schema = opened["id"], opened["database"], opened["schema"]
        return session

    def _execute(self, line: Line, session: Session, sql: str, tab: Tab, node: str) -> None:
        failed = False

        def send(text: str, is_clients: bool) -> Reply:
            nonlocal failed
            line.say(send=None if text is sql else text, is_clients=is_clients)
            reply = Reply(**line.hear())
            failed |= not reply.ok
            return reply

        session.lost_transaction = None  # dbt ends a node at its first error.
        self._gate.execute(session, sql, send, tab, node)
        if failed:  # dbt would go on to its next node in the same transaction.
            session.roll_back(send)

    def _tab_of(self, node: str, meta: Any) -> Tab:
        with self._gate.lock:
            if node and node not in self._tabs and (meta is not None or self._node_ended):
                tab = self._tabs[node] = self._gate.node_tab(node, None)
                try:
                    tab.budget = node_budget(self._rules.link.policy, node, meta)
                except DexRefusal as refusal:
                    self._gate.refuse(refusal, tab)
            return self._tabs.get(node, self._gate.tab)

    def _release(self, tab: Tab) -> None:
        if tab is not self._gate.tab:
            self._gate.rest(tab)
            if self._node_ended:
                self._node_ended(tab)
