"""Joins the gate to Airflow and Cosmos."""
