"""Resizes and suspends warehouses, and tells the ledger."""
