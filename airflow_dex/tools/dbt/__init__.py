"""Checks and prices a dbt project. Nothing here imports dbt, which may live in another virtualenv."""
