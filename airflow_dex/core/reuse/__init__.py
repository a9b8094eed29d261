"""Leaves a build unsent if its result would be what is already there. `session.py` has the whole of it in order."""
