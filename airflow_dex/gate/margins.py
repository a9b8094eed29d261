"""The seconds that lie between a window, its timeout and the server."""

LAG = 0.5
"""Allowed for a request to reach the server, where its timeout starts."""
MARGIN = 2.0
"""A window is this much longer than its timeout, so that the statements after the first fit in it too."""
LEASE = 60.0
"""In observe mode nothing ends a statement, so its window is this short and the watchdog renews it."""
SERVER_FIRST = 1.0
"""How long after its timeout a single statement is left for the server to end."""
