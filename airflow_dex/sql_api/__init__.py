"""Requests that run on after their worker has left: sent, followed and settled through the SQL API."""
