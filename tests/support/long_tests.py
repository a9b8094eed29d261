"""A pytest plugin for the long tests, which are those with a timeout of their own."""

import faulthandler
import os

import pytest


@pytest.hookimpl(trylast=True)
def pytest_collection_modifyitems(items):
    """Start each worker on long tests, so that none is left with one at the end.

    xdist gives each worker an equal stretch of the list, and an idle worker takes tests from the end of another's.
    """
    workers = int(os.environ.get("PYTEST_XDIST_WORKER_COUNT", 1))
    long = [item for item in items if _is_long(item)]
    short = [item for item in items if not _is_long(item)]
    ordered = []
    for worker in range(workers):
        first = long[worker::workers]
        room = max(0, (len(items) - len(ordered)) // (workers - worker) - len(first))
        ordered, short = ordered + first + short[:room], short[room:]
    items[:] = ordered + short


def pytest_runtest_setup(item):
    if _is_long(item):
        faulthandler.cancel_dump_traceback_later()  # It is set for the usual timeout.


def _is_long(item):
    return item.get_closest_marker("timeout") is not None
