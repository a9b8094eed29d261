"""Amounts, rates, windows and uptime arithmetic. No I/O, and the time is always passed in."""
