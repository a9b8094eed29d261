"""A relay in front of a Postgres on loopback, which counts round trips and can go silent."""

import math
import socket
import threading
from contextlib import suppress

from sqlalchemy import make_url


class Relay:
    """While it is silent, it keeps connections open and holds their bytes back, as a stalled network does."""

    def __init__(self, url):
        url = make_url(url)
        self._port, self._listener = url.port, socket.create_server(("127.0.0.1", 0))
        self.url = url.set(port=self._listener.getsockname()[1]).render_as_string(hide_password=False)
        self.requests, self.logins = [], 0
        """What clients sent, each time up to the server's next answer."""
        self.silent_from, self.silent_at, self.takes_replies = math.inf, None, True
        """It goes silent at the request with this number, or at the first that holds these bytes."""
        self.is_holding, self._resumed = threading.Event(), threading.Event()
        self.loses_answer_to = None
        """A connection that sends these bytes hears nothing more, and the others go on."""
        self._sockets, self._threads = [], []

    def __enter__(self):
        threading.Thread(target=self._accept, daemon=True).start()
        return self

    def __exit__(self, *_):
        for each in [self._listener, *self._sockets]:
            with suppress(OSError):
                each.shutdown(socket.SHUT_RDWR)
            each.close()
        self.resume()

    def go_silent(self):
        self.silent_from = len(self.requests)

    def resume(self):
        """Deliver what was held back."""
        self.silent_from, self.silent_at = math.inf, None
        self._resumed.set()

    def wait_until_all_have_closed(self):
        for thread in self._threads:
            thread.join(60)
            assert not thread.is_alive()

    def _accept(self):
        with suppress(OSError):
            while True:
                client, _ = self._listener.accept()
                server, last_sender = socket.create_connection(("127.0.0.1", self._port)), [None]
                self.logins += 1
                self._sockets += [client, server]
                for ends in ((client, server, True), (server, client, False)):
                    thread = threading.Thread(target=self._carry, args=(*ends, last_sender), daemon=True)
                    thread.start()
                    self._threads.append(thread)

    def _carry(self, source, target, is_request, last_sender):
        with suppress(OSError):
            while data := source.recv(1 << 16):
                if is_request and last_sender[0] is not source:
                    self.requests.append(data)
                last_sender[0] = source
                if is_request and self.loses_answer_to and self.loses_answer_to in data:
                    last_sender.append("is deaf")
                if not is_request and len(last_sender) > 1:
                    continue
                if is_request and self.silent_at and self.silent_at in data:
                    self.silent_from = 0
                if len(self.requests) > self.silent_from or not (is_request or self.takes_replies):
                    self.is_holding.set()
                    self._resumed.wait()
                with suppress(OSError):
                    target.sendall(data)
        with suppress(OSError):
            target.shutdown(socket.SHUT_WR)
