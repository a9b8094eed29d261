"""What a task puts on the path of each Python that it starts. It needs only Python 3.7 and its standard library."""
