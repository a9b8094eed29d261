"""A connection's corporate proxy, which is the only way to the sandbox's result chunks."""

import select
import socket
import socketserver
import sys
import threading
from base64 import b64encode
from http.client import HTTPConnection
from http.server import BaseHTTPRequestHandler

import pytest

from airflow_dex.executions.proxy import tunnel
from airflow_dex.sandbox import Sandbox
from tests.proxy.test_children import OURS, POOL
from tests.proxy.test_commands import bash

MANY = "select seq4() from table(generator(rowcount => 5000))"
USER, PASSWORD = "staff", "corporate-password"


def basic(user, password):
    return f"Basic {b64encode(f'{user}:{password}'.encode()).decode()}"


class Corporate(BaseHTTPRequestHandler):
    """Leads every tunnel to the sandbox, whatever its target."""

    def do_CONNECT(self):
        if self._answer():
            with socket.create_connection(("127.0.0.1", self.server.sandbox_port)) as sandbox:
                other = {sandbox: self.connection, self.connection: sandbox}
                while part := (ready := select.select(list(other), [], [])[0][0]).recv(1 << 16):
                    other[ready].sendall(part)

    def _answer(self):
        is_known = self.headers["Proxy-Authorization"] == self.server.login
        self.server.targets.append(self.path)
        self.send_response(200 if is_known else 407)
        self.end_headers()
        return is_known

    do_GET = _answer

    def log_message(self, *_):
        pass


@pytest.fixture
def corporate(dex, monkeypatch):
    with (
        socketserver.ThreadingTCPServer(("127.0.0.1", 0), Corporate) as server,
        socket.socket() as unanswered,
    ):
        unanswered.bind(("127.0.0.1", 0))
        server.daemon_threads, server.targets, server.sandbox_port = True, [], dex.sandbox.port
        server.login, server.storage = basic(USER, PASSWORD), f"localhost:{unanswered.getsockname()[1]}"
        server.arguments = {"proxy_host": "http://127.0.0.1", "proxy_port": server.server_address[1]}
        monkeypatch.setattr(Sandbox, "plain_url", f"https://{server.storage}")
        for name in ("no_proxy", "NO_PROXY"):
            monkeypatch.setenv(name, "")
        dex.connection(**server.arguments, proxy_user=USER, proxy_password=PASSWORD)
        threading.Thread(target=server.serve_forever, args=(0.05,), daemon=True).start()
        yield server
        server.shutdown()


@pytest.mark.parametrize("has_login", [True, False])
def test_a_command_gets_its_chunks_and_not_the_login(dex, corporate, has_login):
    if not has_login:
        corporate.login = None
        dex.connection(**corporate.arguments)
    script = f"import snowflake.connector as c; print(len(c.connect().cursor().execute('{MANY}').fetchall()))"
    task = bash(dex, f'(env; cat "$SNOWFLAKE_HOME"/*) > {dex.folder}/seen; {sys.executable} -c "{script}"')
    assert (task["return_value"], corporate.storage in corporate.targets) == ("5000", True)
    assert PASSWORD not in (dex.folder / "seen").read_text()


def test_a_child_gets_its_chunks(dex, corporate):
    body = POOL.replace("{hook}.get_first(sql)[0]", "len({hook}.get_records(sql))")
    task = dex.run(body.format(hook=OURS.format(60), before="pass", statements=[MANY]))["tasks"]["t"]
    assert (task["return_value"], corporate.storage in corporate.targets) == ([5000], True)


def test_the_tunnel_takes_only_the_tasks_secret_and_serves_plain_http_too(corporate):
    login = {**corporate.arguments, "proxy_user": USER, "proxy_password": PASSWORD.replace("-", "%2D")}
    way = tunnel.arguments_for_client(login, "secret")

    def status(secret):
        http = HTTPConnection(way["proxy_host"], int(way["proxy_port"]))
        headers = {"Proxy-Authorization": basic(way["proxy_user"], secret)}
        http.request("GET", f"http://{corporate.storage}/revoked", headers=headers)
        return http.getresponse().status

    assert (status("wrong"), corporate.targets) == (407, [])
    assert (status("secret"), len(corporate.targets)) == (200, 1)
    corporate.shutdown()
    corporate.server_close()
    assert status("secret") == 502
