"""Warehouses and their meter. Pure: every method is handed the time."""
