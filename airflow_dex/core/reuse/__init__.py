"""Leaves a build unsent if its result would be what is already there. Start reading at `session.py`."""
