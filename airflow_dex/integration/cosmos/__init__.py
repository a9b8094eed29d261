"""Puts the gate around Cosmos's operators."""
