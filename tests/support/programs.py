"""Programs and ports that tests need."""

import os
import time

import pytest


def lacking(what):
    """CI installs everything, so there nothing may be skipped."""
    (pytest.fail if os.environ.get("CI") else pytest.skip)(f"{what} is not installed")


def free_port():
    from airflow_dex.tools.demo.server import reserved

    return reserved()


def until(condition, seconds=60, every=0.05):
    """Waits for something to happen, and returns it."""
    deadline = time.monotonic() + seconds
    while not (found := condition()):
        assert time.monotonic() < deadline, f"still not so after {seconds} s"
        time.sleep(every)
    return found
