"""Tasks that send one request through the SQL API, and wait for it on the worker or in a trigger."""
