"""Generates the reference pages and the JSON Schema of the policy file from the code."""
