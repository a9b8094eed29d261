"""A request through the SQL API, which runs on after its worker has left."""
