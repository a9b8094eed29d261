"""Ways to test overlaps and durations that hold on a busy machine too."""

import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import pytest

from airflow_dex.sandbox.query import Query

HELD = "select system$wait(599)"
"""A statement that runs until its `while_running` block ends."""


@contextmanager
def while_running(*calls):
    """Give `HELD` to each call, in a thread. All those statements run throughout the block, and then succeed."""
    wait, running, released = Query.wait, threading.Semaphore(0), threading.Event()

    def wait_for_release(query, ready, seconds):
        if (query.sql, seconds) != (HELD, 599):
            return wait(query, ready, seconds)
        running.release()
        while not released.is_set():
            wait(query, ready, 0.02)
        return False

    with pytest.MonkeyPatch.context() as patch, ThreadPoolExecutor(len(calls)) as pool:
        patch.setattr(Query, "wait", wait_for_release)
        futures = [pool.submit(call, HELD) for call in calls]
        try:
            assert all(running.acquire(timeout=60) for _ in calls), [each.exception(0) for each in futures]
            yield
        finally:
            released.set()
        for future in futures:
            future.result()


def seconds_of(call, *arguments):
    """Make the call, and return how long it took."""
    began = time.monotonic()
    call(*arguments)
    return time.monotonic() - began


def between(low, high):
    """A value that equals any number in this range, give or take the rounding of timestamps.

    The gate times a statement from outside, so its figure lies between the sandbox's record and the caller's wait.
    """
    return pytest.approx((low + high) / 2, abs=(high - low) / 2 + 0.02)
