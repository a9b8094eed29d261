"""Faults between a client and the sandbox, which itself stays as it is."""

import asyncio
import gzip
import time
from contextlib import contextmanager
from dataclasses import dataclass, field

import pytest
from starlette.responses import Response

from airflow_dex.sandbox import sandbox as sandbox_module
from tests.support.sent import SENT


@dataclass(eq=False)
class Fault:
    """It meets the requests that have this text in their path or their body."""

    containing: str
    status: int = 0
    """Answered in the sandbox's place."""
    before: float = 0
    after: float = 0
    """The seconds by which the request, and its answer, are held up. Ending the fault lets both go."""
    lasts: float = float("inf")
    """From the first request that it meets."""
    met: list = field(default_factory=list)
    has_ended: bool = False

    def meets(self, text):
        is_over = self.has_ended or (self.met and time.monotonic() > self.met[0] + self.lasts)
        return (
            not is_over
            and self.containing.lower() in text
            and ("explain using" in text) == ("explain" in self.containing)
        )

    async def hold(self, seconds):
        end = time.monotonic() + seconds
        while not self.has_ended and time.monotonic() < end:
            await asyncio.sleep(0.01)


class FaultyNetwork:
    def __init__(self):
        self.faults = []

    def add(self, containing, **how):
        self.faults.append(fault := Fault(containing, **how))
        return fault

    def mend(self):
        while self.faults:
            self.faults.pop().has_ended = True

    def before(self, app):
        async def faulty(scope, receive, send):
            SENT.note_call(scope["method"], scope["path"])
            if not self.faults:
                return await app(scope, receive, send)
            messages = [await receive()]
            while messages[-1].get("more_body"):
                messages.append(await receive())
            body = b"".join(message.get("body", b"") for message in messages)
            body = gzip.decompress(body) if body[:2] == b"\x1f\x8b" else body
            text = f"{scope['path']} {body.decode()}".lower()
            fault = next((each for each in self.faults if each.meets(text)), None) or Fault("")
            fault.met.append(time.monotonic())

            async def replayed():
                return messages.pop(0) if messages else await receive()

            async def held_up(message):
                await fault.hold(fault.after if message["type"] == "http.response.start" else 0)
                await send(message)

            await fault.hold(fault.before)
            return await (Response(status_code=fault.status) if fault.status else app)(
                scope, replayed, held_up
            )

        return faulty


NETWORK = FaultyNetwork()


@contextmanager
def in_front_of_new_sandboxes():
    create = sandbox_module.create_app
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(sandbox_module, "create_app", lambda *given: NETWORK.before(create(*given)))
        yield
