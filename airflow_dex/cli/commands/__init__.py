"""The commands. Each module lists its own in COMMANDS, and imports what is slow only when one runs.

A new command also needs a place in `cli.groups.JOBS`.
"""
