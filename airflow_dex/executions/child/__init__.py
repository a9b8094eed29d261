"""The modules that a task puts on the path of each Python child. They need only Python 3.7's standard library."""
